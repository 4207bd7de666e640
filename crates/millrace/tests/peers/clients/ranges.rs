//! Stock producers and groups of stock consumers on a range topic, which is split and merged at random
//! while nodes are killed and consumers come and go.
//!
//! The members of a group print into one file, so its lines are in the order in which they were consumed.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use millrace_harness::{BRISK, Cluster, Node, PATIENCE};
use millrace_history::KeyOrder;
use rand::RngExt;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::program::{Library, Program, franz_go, java, librdkafka};
use super::record::Record;
use super::stage::{Event, Stage};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const LIBRARIES: [fn() -> Library; 3] = [java, librdkafka, franz_go];
const LANES: usize = 3;
/// Of each producer. It sends the next message of each this often.
const KEYS: usize = 12;
const PACE: Duration = Duration::from_millis(100);

#[test]
fn splits_and_merges_during_failures_and_churn_lose_repeat_and_reorder_nothing() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    let create = "create orders -p 2 -c partitioning=range -c range.lanes=3";
    topic_command(&cluster[1].http_url(), create).expect("a topic");
    let mut scene = Scene::start(&cluster);
    scene.flows("at the start");
    for id in cluster.ids() {
        let url = cluster[id % 3 + 1].http_url();
        scene.groups.iter_mut().for_each(|group| group.admit(&cluster));
        scene.reshaping(&url, || {});
        scene.reshaping(&url, || cluster[id].kill());
        scene.reshaping(&url, || {});
        scene.flows(&format!("node {id} is killed"));
        scene.reshaping(&url, || cluster[id].restart());
        let leavers = Vec::from_iter(scene.groups.iter_mut().flat_map(|it| it.members.pop_front()));
        scene.reshaping(&url, || leavers.into_iter().for_each(|mut it| drop(it.finish())));
        scene.during(|| {
            ["orders", "inlet.orders", "__consumer_offsets"]
                .map(|it| cluster.wait_until_in_sync(it))
        });
    }
    scene.flows("at the end");
    for group in &scene.groups {
        assert!(group.partitions.len() > 2, "{}: no child has had messages", group.name);
    }
}

#[test]
fn a_cooperative_java_leader_survives_owning_partitions_that_it_has_not_heard_of() {
    let (node, library) = (Node::start(BINARY, &[]), java());
    let stage = Stage::new(&node, &library);
    stage.create_topic(2, &[("partitioning", "range")]);
    let mut client = node.client();
    let inlet = client.find_topic(&format!("inlet.{}", stage.name)).expect("an inlet");
    let mut consumer = stage.start("consume", json!({"cooperative": true}));
    for parent in [0, 2, 4] {
        client.produce(&inlet, 0, &["value"; 40]);
        consumer.receive(40);
        topic_command(&node.http_url(), &format!("split {} {parent}", stage.name))
            .expect("a split");
    }
    consumer.finish();
}

/// `None` if it fails.
fn topic_command(url: &str, arguments: &str) -> Option<Value> {
    let mut command = Command::new(BINARY);
    command.args(["--json", "--url", url, "topic"]).args(arguments.split(' '));
    let output = command.env_remove("MILLRACE_TOKEN").output().expect("a run");
    output.status.success().then(|| serde_json::from_slice(&output.stdout).expect("JSON"))
}

/// Splits or merges some partition. It may be refused while a node is being replaced.
fn reshape(url: &str) -> Option<Value> {
    let partitions = topic_command(url, "describe orders")?["partitions"].take();
    let mut open = Vec::from_iter(partitions.as_array()?.iter().filter(|it| it["state"] == "open"));
    open.sort_by_key(|partition| partition["range"]["from"].as_str());
    let place = rand::rng().random_range(0..open.len());
    let verb = match place > 0 && open.len() > rand::rng().random_range(1..6) {
        true => format!("merge orders {} {}", open[place - 1]["id"], open[place]["id"]),
        false => format!("split orders {}", open[place]["id"]),
    };
    topic_command(url, &verb)
}

struct Scene {
    producers: Vec<Program>,
    groups: Vec<Group>,
    /// The number of every key's next message.
    next: u64,
}

struct Group {
    /// Also the option that chooses its protocol.
    name: &'static str,
    members: VecDeque<Program>,
    /// Chooses the next member's library.
    turn: usize,
    output: NamedTempFile,
    lines: BufReader<File>,
    unfinished_line: String,
    order: KeyOrder,
    /// Those from which it has read.
    partitions: BTreeSet<i32>,
}

impl Scene {
    fn start(cluster: &Cluster) -> Self {
        let options = json!({
            "bootstrap": cluster.bootstrap(), "topic": "inlet.orders", "faults": true, "idempotent": true
        });
        let producers = LIBRARIES.map(|library| {
            let mut command = (library().command)();
            command.args(["produce", &options.to_string()]);
            Program::start(command)
        });
        let groups = ["eager", "cooperative", "server_assigned"].into_iter().enumerate();
        let groups = groups.map(|(turn, name)| Group::start(name, turn, cluster)).collect();
        Self { producers: producers.into(), groups, next: 0 }
    }

    /// Keeps the clients busy while `action` runs.
    fn during<T: Send>(&mut self, action: impl FnOnce() -> T + Send) {
        thread::scope(|scope| {
            let acting = scope.spawn(action);
            self.step();
            while !acting.is_finished() {
                self.step();
            }
        });
    }

    /// Runs `action` and a change of the topic at once.
    fn reshaping(&mut self, url: &str, action: impl FnOnce() + Send) {
        thread::scope(|scope| {
            let reshaping = scope.spawn(|| reshape(url));
            self.during(action);
            self.during(|| reshaping.join().expect("no panic"));
        });
    }

    /// Goes on until every group has read each key's next message, and so all before it.
    #[track_caller]
    fn flows(&mut self, when: &str) {
        let (start, number) = (Instant::now(), self.next);
        let keys =
            || (0..LIBRARIES.len()).flat_map(|it| (0..KEYS).map(move |key| format!("{it}.{key}")));
        let is_behind = |group: &&Group| keys().any(|key| group.order.count(&key) <= number);
        while let Some(group) = self.groups.iter().find(is_behind) {
            assert!(
                start.elapsed() < PATIENCE,
                "{when}: {} is stuck at {:?}",
                group.name,
                group.order
            );
            self.step();
        }
        eprintln!("{when}: traffic flows after {:.1?}", start.elapsed());
    }

    fn step(&mut self) {
        for (producer, program) in self.producers.iter_mut().enumerate() {
            let records = (0..KEYS).map(|key| Record {
                key: Some(format!("{producer}.{key}")),
                value: Some(self.next.to_string()),
                ..Record::plain((key % LANES) as i32, 0)
            });
            program.write_line(json!(Vec::from_iter(records)).to_string());
            // A producer ends at its first failed write, which fails this.
            program.read_arrived();
        }
        self.next += 1;
        thread::sleep(PACE);
        self.groups.iter_mut().for_each(Group::take_lines);
    }
}

impl Group {
    fn start(name: &'static str, turn: usize, cluster: &Cluster) -> Self {
        let output = NamedTempFile::new().expect("a file");
        let lines = BufReader::new(output.reopen().expect("a second handle"));
        let (members, unfinished_line, order, partitions) = Default::default();
        let mut group =
            Self { name, members, turn, output, lines, unfinished_line, order, partitions };
        group.admit(cluster);
        group
    }

    fn admit(&mut self, cluster: &Cluster) {
        let options = json!({
            "bootstrap": cluster.bootstrap(), "topic": "orders", "faults": true,
            "group": self.name, self.name: true
        });
        let program = (LIBRARIES[self.turn % LIBRARIES.len()]().command)();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" >> "$0""#]).arg(self.output.path());
        command.arg(program.get_program()).args(program.get_args());
        command.args(["consume", &options.to_string()]);
        self.members.push_back(Program::start(command));
        self.turn += 1;
    }

    fn take_lines(&mut self) {
        self.members.iter_mut().for_each(|member| drop(member.read_arrived()));
        while self.lines.read_line(&mut self.unfinished_line).is_ok()
            && self.unfinished_line.ends_with('\n')
        {
            if let Event::Record(record) = Event::parse(&std::mem::take(&mut self.unfinished_line))
            {
                self.take(record);
            }
        }
    }

    fn take(&mut self, record: Record) {
        let Record { partition, offset, key: Some(key), value: Some(value), .. } = record else {
            panic!("nobody sent {record:?}");
        };
        let read = self.order.read(&key, value.parse().expect("a number"), (partition, offset));
        read.unwrap_or_else(|wrong| panic!("{}: {wrong}", self.name));
        self.partitions.insert(partition);
    }
}
