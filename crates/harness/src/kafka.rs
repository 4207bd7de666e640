//! Apache Kafka in KRaft mode, run from the jars that `scripts/install-peers kafka` installs.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::MetadataRequest;

use crate::cluster::voters;
use crate::{Client, Host, MORE_LISTENERS, Port, Server, kafka_classpath};

/// Trades top speed for a cheap start.
const TEST_JVM_OPTIONS: &[&str] =
    &["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"];

const TEST_SETTINGS: &[(&str, &str)] = &[
    ("group.initial.rebalance.delay.ms", "0"),
    ("offsets.topic.num.partitions", "1"),
    ("log.cleaner.dedupe.buffer.size", "4194304"),
    ("num.network.threads", "1"),
    ("num.io.threads", "2"),
    // An overloaded machine must not make the controller fence its only broker.
    ("broker.session.timeout.ms", "300000"),
];

/// What any cluster of one needs.
const ONE_NODE: &str = "\
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
";

const CLUSTER_ID: &str = "bWlsbHJhY2UtaGFybmVzcw";

/// One Apache Kafka process. It is a [`Server`] with a controller listener.
#[derive(Debug)]
pub struct Kafka {
    server: Server,
    controller: Port,
}

impl Kafka {
    /// Starts a Kafka that is cheap to run, with no initial rebalance delay, and waits until it serves.
    #[track_caller]
    pub fn start(settings: &[(&str, &str)]) -> Self {
        Self::start_with(TEST_JVM_OPTIONS, &[TEST_SETTINGS, settings].concat())
    }

    /// Starts a Kafka that keeps its own and the JVM's defaults, but for what is given here.
    #[track_caller]
    pub fn start_with(jvm_options: &[&str], settings: &[(&str, &str)]) -> Self {
        let mut kafka = Self::prepare(1, jvm_options, ONE_NODE, settings).remove(0);
        kafka.restart();
        kafka
    }

    /// The formatted nodes of one cluster, which have not been started.
    #[track_caller]
    pub(crate) fn prepare(
        count: usize,
        jvm_options: &[&str],
        defaults: &str,
        settings: &[(&str, &str)],
    ) -> Vec<Self> {
        let new = |_| Self {
            server: Server::new("Kafka", &Host::loopback(), Path::new("java"), lists_itself),
            controller: Port::reserve(),
        };
        let mut nodes: Vec<_> = (0..count).map(new).collect();
        let voters = voters(nodes.iter().map(|node| node.controller.address()));
        for (id, Self { server, controller }) in (1..).zip(&mut nodes) {
            let (clients, quorum) = (server.bootstrap(), controller.address());
            let listeners = format!("PLAINTEXT://{clients},CONTROLLER://{quorum}");
            let mut properties = format!(
                "{defaults}process.roles=broker,controller\nnode.id={id}\n\
                 listeners={listeners}\n\
                 controller.listener.names=CONTROLLER\ncontroller.quorum.voters={voters}\n\
                 log.dirs={}\n",
                server.data_dir().display()
            );
            properties.extend(settings.iter().map(|(key, value)| match *key {
                MORE_LISTENERS => format!("listeners={listeners},{value}\n"),
                _ => format!("{key}={value}\n"),
            }));
            // So that a setting can add a listener to the node's own.
            let own = format!("PLAINTEXT://{clients},CONTROLLER://{quorum}");
            let properties = properties.replace("$LISTENERS", &own);
            let file = server.path("server.properties");
            fs::write(&file, properties).expect("a writable directory");

            format_storage(&file);
            server.command.args(jvm_options).arg("-Dorg.apache.logging.log4j.level=WARN");
            server.command.args(["-cp", &kafka_classpath(), "kafka.Kafka"]).arg(file);
        }
        nodes
    }
}

#[track_caller]
fn format_storage(properties: &Path) {
    let output = Command::new("java")
        .args(TEST_JVM_OPTIONS)
        .args([
            "-cp",
            &kafka_classpath(),
            "kafka.tools.StorageTool",
            "format",
            "-t",
            CLUSTER_ID,
            "-c",
        ])
        .arg(properties)
        .output()
        .expect("java 17 or later on the PATH");
    let said = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "Kafka's storage tool failed: {}",
        String::from_utf8_lossy(&said)
    );
}

/// Kafka can place partitions only once its own metadata shows it as a live broker.
fn lists_itself(server: &Server) -> bool {
    Client::try_connect(&server.bootstrap())
        .and_then(|mut client| {
            client.try_call(1, &MetadataRequest::default().with_topics(Some(Vec::new())))
        })
        .is_ok_and(|metadata| {
            let mut brokers = metadata.brokers.iter();
            brokers.any(|broker| format!("{}:{}", broker.host, broker.port) == server.bootstrap())
        })
}

impl Deref for Kafka {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Kafka {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}
