//! Copying a backlog from Kafka: by MirrorMaker 2 into Kafka, and by `kafka-source` into Millrace.
//!
//! The copier is stopped while each round's backlog is written, so it stays warm and connected.

use std::fs;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::MetadataRequest;
use millrace_harness::requests::{LATEST, list_offsets};
use millrace_harness::{Client, Node, PATIENCE, Process, Topic, installed};
use millrace_load::{Limits, Load, Plan, Shape};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::figures::{Figures, Metric};
use crate::rounds::Trial;
use crate::system::{Running, System, binary};
use crate::web::{TOKEN, Web};

const WARM_UP_ROUNDS: u32 = 3;
const POLL: Duration = Duration::from_millis(10);

/// Large batches and buffers, and none of the work that a migration does not need.
const MIRROR_MAKER: &str = "\
clusters=source,target
source->target.enabled=true
replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy
tasks.max=2
emit.heartbeats.enabled=false
emit.checkpoints.enabled=false
sync.topic.acls.enabled=false
replication.factor=1
offset-syncs.topic.replication.factor=1
offset.storage.replication.factor=1
status.storage.replication.factor=1
config.storage.replication.factor=1
source.consumer.max.poll.records=10000
source.consumer.receive.buffer.bytes=-1
target.producer.batch.size=524288
target.producer.linger.ms=20
target.producer.send.buffer.bytes=-1
";

/// `own` is the target of MirrorMaker. Millrace gets a node that has a token.
pub(crate) fn measure(trial: &Trial, shape: &Shape, own: &Running) -> Result<Figures> {
    let source = Running::start(System::Kafka, trial.options)?;
    let mut load = Load::prepare(&Plan::new(source.bootstrap(), shape.clone()))?;
    let mut origin = Client::connect(&source.bootstrap());
    let listed = origin.try_call(12, &MetadataRequest::default().with_topics(None))?.topics;
    let listed = listed.into_iter().find(|it| !it.is_internal).context("the load has no topic")?;
    let name = listed.name.context("a nameless topic")?.to_string();
    let topic = Topic { name, id: listed.topic_id };
    let mut rounds = |copier: u32, target: String| {
        let pid = Pid::from_raw(copier as i32).context("a process id")?;
        let mut copy = Client::connect(&target);
        let mut round = |bytes: u64| {
            kill_process(pid, Signal::STOP)?;
            let written = load.round(Limits { bytes, ..trial.limits() }, |_| trial.carry_on());
            let wanted = end(&mut origin, &topic, shape.partitions);
            kill_process(pid, Signal::CONT)?;
            let (start, written, wanted) = (Instant::now(), written?, wanted?);
            while end(&mut copy, &topic, shape.partitions)? < wanted {
                ensure!(start.elapsed() < PATIENCE, "the copy does not catch up");
                thread::sleep(POLL);
            }
            let megabytes = written.bytes as f64 / 1e6;
            Ok(vec![(Metric::MegabytesPerSecond, megabytes / start.elapsed().as_secs_f64())])
        };
        let bytes = trial.limits().bytes / 8;
        for _ in 0..trial.options.warm_up.min(WARM_UP_ROUNDS) {
            round(bytes)?;
        }
        trial.count(&[copier], || round(bytes))
    };
    if trial.system == System::Kafka {
        let (process, _settings) =
            mirror_maker(&source.bootstrap(), &own.bootstrap(), &topic.name)?;
        let figures = rounds(process.pid(), own.bootstrap());
        drop(process);
        Client::connect(&own.bootstrap()).delete_topic(&topic);
        return figures;
    }
    let node = Node::start(binary(trial.options)?, &[("http.admin.token", TOKEN)]);
    let config = json!({"bootstrap": source.bootstrap(), "topics": [&topic.name]});
    let connector = json!({"name": "migration", "type": "kafka-source", "config": config});
    Web::log_in(&node)?.send("POST /api/v1/connectors", &connector.to_string())?;
    rounds(node.pid(), node.bootstrap())
}

/// The sum of the partitions' ends. One that does not exist yet counts -1.
fn end(client: &mut Client, topic: &Topic, partitions: usize) -> Result<i64> {
    let mut request = list_offsets(topic, 0, LATEST);
    let first = request.topics[0].partitions.remove(0);
    let all = (0..partitions as i32).map(|index| first.clone().with_partition_index(index));
    request.topics[0].partitions.extend(all);
    let answer = client.try_call(7, &request)?;
    Ok(answer.topics.iter().flat_map(|it| &it.partitions).map(|it| it.offset).sum())
}

fn mirror_maker(source: &str, target: &str, topic: &str) -> Result<(Process, NamedTempFile)> {
    let file = NamedTempFile::new()?;
    let own = format!(
        "source.bootstrap.servers={source}\ntarget.bootstrap.servers={target}\n\
         source->target.topics={topic}\n"
    );
    fs::write(&file, MIRROR_MAKER.to_owned() + &own)?;
    let jars = format!("{}/libs/*", installed("mirrormaker").display());
    let mut command = Command::new("java");
    command.args(["-Xms1G", "-Xmx1G", "-cp", &jars, "org.apache.kafka.connect.mirror.MirrorMaker"]);
    command.arg(file.path()).args(["--clusters", "target"]).stdout(Stdio::null());
    Ok((Process::spawn(&mut command), file))
}
