//! The three servers that are compared.

use std::env;
use std::fmt;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use millrace_harness::{
    Cluster, Host, Kafka, MORE_LISTENERS, Node, Port, Process, Server, wait_for,
};
use serde::Serialize;

use crate::Options;

/// What Kafka's own start script passes.
const KAFKA_JVM_OPTIONS: &[&str] = &[
    "-Xms1G",
    "-Xmx1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
];

const KAFKA_SETTINGS: &[(&str, &str)] = &[
    // The kernel sizes socket buffers better than Kafka's default of 100 KB does.
    ("socket.send.buffer.bytes", "-1"),
    ("socket.receive.buffer.bytes", "-1"),
    ("group.initial.rebalance.delay.ms", "0"),
    // By default a transaction that finds its predecessor still ending sleeps for 20 ms.
    ("add.partitions.to.txn.retry.backoff.ms", "1"),
    // A deleted topic's files go at once, which bounds the disk, and not in the middle of a later round.
    ("log.segment.delete.delay.ms", "0"),
    ("log.initial.task.delay.ms", "0"),
];

const KAFKA_CLUSTER_SETTINGS: &[(&str, &str)] = &[
    ("default.replication.factor", "3"),
    ("min.insync.replicas", "2"),
    ("replica.socket.receive.buffer.bytes", "-1"),
    // The nodes share their cores, so more threads would only take turns.
    ("num.io.threads", "2"),
    ("num.network.threads", "1"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum System {
    Kafka,
    Millrace,
    /// The least-work server
    Limit,
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A system's processes. Dropping it ends them and removes their data.
pub(crate) enum Running {
    Kafka(Cluster<Kafka>),
    Millrace(Cluster),
    Limit(Process, Port),
}

impl Running {
    pub(crate) fn start(system: System, options: &Options) -> Result<Self> {
        let mut running = Self::prepare(system, options)?;
        running.start_all();
        Ok(running)
    }

    /// A single broker with further settings, and perhaps a further listener.
    pub(crate) fn start_one(
        system: System,
        options: &Options,
        settings: &[(String, String)],
        listener: Option<&str>,
    ) -> Result<Self> {
        let mut more = borrowed(settings);
        more.extend(listener.map(|listener| (MORE_LISTENERS, listener)));
        Self::prepare_with(system, options, &more)
    }

    /// A single server is started too. The nodes of a cluster are left to `start_all`.
    pub(crate) fn prepare(system: System, options: &Options) -> Result<Self> {
        Self::prepare_with(system, options, &[])
    }

    fn prepare_with(system: System, options: &Options, more: &[(&str, &str)]) -> Result<Self> {
        let theirs = [more, &borrowed(&options.kafka_set)].concat();
        let ours = [more, &borrowed(&options.set)].concat();
        Ok(match system {
            System::Kafka if options.nodes == 1 => {
                let settings = [KAFKA_SETTINGS, &theirs].concat();
                Self::Kafka(Cluster::of(Kafka::start_with(KAFKA_JVM_OPTIONS, &settings)))
            }
            System::Kafka => {
                let settings = [KAFKA_SETTINGS, KAFKA_CLUSTER_SETTINGS, &theirs].concat();
                Self::Kafka(Cluster::prepare_kafka(options.nodes, KAFKA_JVM_OPTIONS, &settings))
            }
            System::Millrace if options.nodes == 1 => {
                Self::Millrace(Cluster::of(Node::start(binary(options)?, &ours)))
            }
            System::Millrace => {
                let hosts = vec![Host::loopback(); options.nodes];
                Self::Millrace(Cluster::prepare(binary(options)?, &hosts, &ours))
            }
            System::Limit => {
                let port = Port::reserve();
                let mut process = Process::spawn(
                    Command::new(env::current_exe()?)
                        .arg(format!("--least-work-server={}", port.address()))
                        .arg(format!("--round-bytes={}", options.round_bytes)),
                );
                wait_for(|| {
                    process.exit_status().is_some() || TcpStream::connect(port.address()).is_ok()
                });
                ensure!(process.exit_status().is_none(), "the least-work server did not start");
                Self::Limit(process, port)
            }
        })
    }

    /// Starts the brokers that do not run, and waits until each names all of them.
    pub(crate) fn start_all(&mut self) {
        match self {
            Self::Kafka(cluster) => cluster.start_all(),
            Self::Millrace(cluster) => cluster.start_all(),
            Self::Limit(..) => {}
        }
    }

    /// None for the least-work server, which cannot restart and has no directory.
    pub(crate) fn brokers(&mut self) -> Vec<&mut Server> {
        match self {
            Self::Kafka(cluster) => cluster.servers_mut().collect(),
            Self::Millrace(cluster) => cluster.servers_mut().collect(),
            Self::Limit(..) => Vec::new(),
        }
    }

    pub(crate) fn bootstrap(&self) -> String {
        match self {
            Self::Kafka(cluster) => cluster.bootstrap(),
            Self::Millrace(cluster) => cluster.bootstrap(),
            Self::Limit(_, port) => port.address().to_string(),
        }
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        match self {
            Self::Kafka(cluster) => cluster.servers().map(Server::pid).collect(),
            Self::Millrace(cluster) => cluster.servers().map(Server::pid).collect(),
            Self::Limit(process, _) => vec![process.pid()],
        }
    }

    pub(crate) fn log_tail(&mut self) -> String {
        self.brokers().iter().map(|broker| broker.log_tail() + "\n").collect()
    }
}

pub(crate) fn binary(options: &Options) -> Result<PathBuf> {
    let path = options.binary.clone().unwrap_or(env::current_exe()?.with_file_name("millrace"));
    ensure!(path.is_file(), "{} is missing: run scripts/bench, or give --binary", path.display());
    Ok(path)
}

pub(crate) fn borrowed(settings: &[(String, String)]) -> Vec<(&str, &str)> {
    settings.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}
