//! Stock producers and consumers that keep working on one topic, and the history of what they saw.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::OffsetFetchRequest;
use millrace_harness::{Client, Cluster, PATIENCE, Topic, requests, text, wait_for, wait_for_some};
use millrace_history::{History, Message};
use serde_json::json;

use super::program::{Library, Program, franz_go, java, librdkafka};
use super::record::Record;
use super::stage::Event;

pub const TOPIC: &str = "traffic";
pub const LIGHT: Load = Load { key_bytes: &[16; 6], pace: Duration::from_millis(50) };
/// Until all clients run, so that the traffic leaves the processor to their start.
const FIRST_PACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Load {
    /// The size of each partition's keys.
    pub key_bytes: &'static [usize],
    /// Each producer gets one message for each partition this often.
    pub pace: Duration,
}

pub struct Traffic {
    topic: Topic,
    users: Vec<User>,
    histories: Vec<History>,
    /// The number of every producer's next message.
    next: u64,
    load: Load,
}

/// One library's idempotent producer, and its consumer, which is alone in its group.
struct User {
    name: &'static str,
    producer: Program,
    consumer: Program,
    /// How many messages each partition has acknowledged.
    acknowledged: Vec<u64>,
    /// The number after the last one that was read, by partition and producer.
    read: BTreeMap<(usize, u32), u64>,
    positions: Vec<i64>,
    /// Partitions that the consumer gave up, and may therefore read again from its last commit.
    revoked: BTreeSet<usize>,
}

impl Traffic {
    pub fn start(cluster: &Cluster) -> Self {
        let topic = cluster.create_topic(TOPIC, LIGHT.key_bytes.len() as i32, &[]);
        let libraries = [("java", java()), ("librdkafka", librdkafka()), ("franz-go", franz_go())];
        Self::on(topic, &cluster.bootstrap(), &libraries, LIGHT)
    }

    /// For a cluster that the harness does not run.
    pub fn at(bootstrap: &str, libraries: &[(&'static str, Library)], load: Load) -> Self {
        let mut client = Client::connect(bootstrap.split(',').next().expect("an address"));
        let topic =
            requests::creatable(TOPIC, load.key_bytes.len() as i32, &[]).with_replication_factor(3);
        Self::on(client.create(topic), bootstrap, libraries, load)
    }

    fn on(
        topic: Topic,
        bootstrap: &str,
        libraries: &[(&'static str, Library)],
        load: Load,
    ) -> Self {
        let partitions = load.key_bytes.len();
        let users = libraries.iter().map(|(name, it)| User::start(name, it, bootstrap, partitions));
        let (users, first) = (users.collect(), Load { pace: FIRST_PACE, ..load });
        let histories = (0..partitions).map(|_| History::default()).collect();
        let mut traffic = Self { topic, users, histories, next: 0, load: first };
        traffic.flows("at the start");
        Self { load, ..traffic }
    }

    /// Keeps the clients busy while `action` runs.
    pub fn during<T: Send>(&mut self, action: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let acting = scope.spawn(action);
            while !acting.is_finished() {
                self.step();
            }
            acting.join().expect("the action succeeds")
        })
    }

    /// Goes on until a message that every producer sends to every partition from now on is
    /// acknowledged, and read by every consumer.
    #[track_caller]
    pub fn flows(&mut self, when: &str) {
        let (start, number, mut last) = (Instant::now(), self.next, String::new());
        while let Some(laggard) = self.waiting_for(number) {
            assert!(start.elapsed() < PATIENCE, "{when}: {laggard} is stuck");
            last = laggard;
            self.step();
        }
        eprintln!("{when}: traffic flows after {:.1?}; the last was {last}", start.elapsed());
    }

    fn waiting_for(&self, number: u64) -> Option<String> {
        let (producers, partitions) = (0..self.users.len() as u32, self.histories.len());
        let pairs = || self.users.iter().flat_map(|user| (0..partitions).map(move |at| (user, at)));
        let writer = pairs().find(|(user, at)| user.acknowledged[*at] <= number);
        let reader = pairs().find(|(user, at)| {
            producers.clone().any(|producer| user.read.get(&(*at, producer)) <= Some(&number))
        });
        let (role, (user, at)) =
            writer.map(|it| ("producer", it)).or(reader.map(|it| ("consumer", it)))?;
        Some(format!("{}'s {role} on partition {at}", user.name))
    }

    fn step(&mut self) {
        for (producer, user) in (0..).zip(&self.users) {
            let message = Message { producer, number: self.next };
            self.histories.iter_mut().for_each(|history| history.sent(message, None));
            let keys = self.load.key_bytes.iter().enumerate();
            let records: Vec<_> = keys.map(|(at, bytes)| record_of(message, at, *bytes)).collect();
            user.producer.write_line(json!(records).to_string());
        }
        self.next += 1;
        thread::sleep(self.load.pace);
        for user in &mut self.users {
            let lines = [user.producer.read_arrived(), user.consumer.read_arrived()].concat();
            user.take(lines, &mut self.histories);
        }
    }

    /// Expects every message to be acknowledged and read. Gives each partition's end offset.
    #[track_caller]
    fn drain(&mut self) -> i64 {
        let end = self.next as i64 * self.users.len() as i64;
        for user in &mut self.users {
            let lines = user.producer.finish();
            user.take(lines, &mut self.histories);
            assert_eq!(user.acknowledged, vec![self.next; self.histories.len()], "{}", user.name);
        }
        for user in &mut self.users {
            wait_for(|| {
                let lines = user.consumer.read_arrived();
                user.take(lines, &mut self.histories);
                user.positions.iter().all(|&position| position >= end)
            });
        }
        end
    }

    /// Checks the history against what each partition's leader holds. `brokers` are the nodes from 1 up.
    #[track_caller]
    pub fn check_leaders(mut self, brokers: &mut [Client]) {
        let end = self.drain();
        for (partition, history) in (0..).zip(&mut self.histories) {
            // Where it leads by preference, it stays.
            let leader = wait_for_some(|| {
                let it = brokers[0].partitions(TOPIC).remove(partition as usize);
                (it.leader_id == it.replica_nodes[0]).then_some(it.leader_id.0)
            });
            let held = brokers[leader as usize - 1].fetch_all(&self.topic, partition);
            assert_eq!(held.len() as i64, end);
            let held =
                held.into_iter().map(|it| (it.offset, message_in(&it.value.expect("a value"))));
            history.remains("the leader", held);
            history.check().unwrap_or_else(|wrong| panic!("partition {partition}: {wrong}"));
        }
    }

    /// Expects every message to be acknowledged, read and committed. Then kills and restarts all
    /// nodes, so that replicas answer from their disks, and checks the history against each.
    #[track_caller]
    pub fn check(mut self, cluster: &mut Cluster) {
        let end = self.drain();
        for user in &mut self.users {
            wait_for(|| committed(cluster, user.name) == Some(user.positions.clone()));
            let lines = user.consumer.finish();
            user.take(lines, &mut self.histories);
        }

        cluster.servers_mut().for_each(|server| server.kill());
        cluster.start_all();
        cluster.wait_until_in_sync(TOPIC);
        for (partition, history) in (0..).zip(&mut self.histories) {
            for id in cluster.ids() {
                let held = cluster.replica(id, &self.topic, partition, end).into_iter();
                let held = held.map(|it| (it.offset, message_in(&it.value.expect("a value"))));
                history.remains(&format!("node {id}"), held);
            }
            history.check().unwrap_or_else(|wrong| panic!("partition {partition}: {wrong}"));
        }
        for user in &self.users {
            let offsets = wait_for_some(|| committed(cluster, user.name));
            assert_eq!(offsets, vec![end; self.histories.len()], "the offsets of {}", user.name);
        }
    }
}

impl User {
    fn start(name: &'static str, library: &Library, bootstrap: &str, partitions: usize) -> Self {
        let options = json!({
            "bootstrap": bootstrap, "topic": TOPIC, "group": name, "faults": true
        });
        let start = |command: &str, options: &serde_json::Value| {
            let mut program = (library.command)();
            program.arg(command).arg(options.to_string());
            Program::start(program)
        };
        let mut producing = options.clone();
        producing["idempotent"] = json!(true);
        Self {
            name,
            producer: start("produce", &producing),
            consumer: start("consume", &options),
            acknowledged: vec![0; partitions],
            read: BTreeMap::new(),
            positions: vec![0; partitions],
            revoked: BTreeSet::new(),
        }
    }

    fn take(&mut self, lines: Vec<String>, histories: &mut [History]) {
        let parts = |record: Record| {
            let message = message_in(record.value.expect("a value").as_bytes());
            (record.partition as usize, record.offset, message)
        };
        for line in lines {
            match Event::parse(&line) {
                Event::Acknowledged(record) => {
                    let (at, offset, message) = parts(record);
                    // Without an offset, the count of messages at the end shows a loss.
                    if offset >= 0 {
                        histories[at].acknowledged(message, offset);
                    }
                    self.acknowledged[at] += 1;
                }
                Event::Record(record) => {
                    let (at, offset, message) = parts(record);
                    if self.revoked.remove(&at) {
                        histories[at].seek(self.name, offset.min(self.positions[at]));
                    }
                    histories[at].read(self.name, offset, message);
                    self.positions[at] = offset + 1;
                    self.read.insert((at, message.producer), message.number + 1);
                }
                Event::Revoked(partitions) => {
                    eprintln!("{} gave up the partitions {partitions:?}", self.name);
                    self.revoked.extend(partitions.into_iter().map(|at| at as usize));
                }
                Event::Answer(answer) => panic!("nothing asked for {answer}"),
            }
        }
    }
}

/// Its key is noise, so that a client's compression leaves its size alone.
fn record_of(Message { producer, number }: Message, partition: usize, key_bytes: usize) -> Record {
    let (mut key, mut noise) = (String::new(), DefaultHasher::new());
    while key.len() < key_bytes {
        (producer, number).hash(&mut noise);
        key.push_str(&format!("{:016x}", noise.finish()));
    }
    key.truncate(key_bytes);
    let value = Some(format!("{producer}.{number}"));
    Record { key: Some(key), value, ..Record::plain(partition as i32, 0) }
}

fn message_in(value: &[u8]) -> Message {
    let parse = || {
        let (producer, number) = str::from_utf8(value).ok()?.split_once('.')?;
        Some(Message { producer: producer.parse().ok()?, number: number.parse().ok()? })
    };
    parse().unwrap_or_else(|| panic!("nobody sent {value:?}"))
}

/// The group's offsets in the order of their partitions, if a node is ready to coordinate it.
fn committed(cluster: &Cluster, group: &str) -> Option<Vec<i64>> {
    let all = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None);
    let mut answers = cluster.servers().map(|server| server.client().call(5, &all));
    let topics = answers.find(|answer| answer.error_code == 0)?.topics;
    let partitions = topics.iter().flat_map(|topic| &topic.partitions);
    let offsets: BTreeMap<_, _> =
        partitions.map(|it| (it.partition_index, it.committed_offset)).collect();
    Some(offsets.into_values().collect())
}
