//! The three servers that are compared.

use std::env;
use std::fmt;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use millrace_harness::{Kafka, Node, Port, Process, Server, wait_for};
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
    // A deleted topic's files go at once, which bounds the disk, and not in the middle of a later round.
    ("log.segment.delete.delay.ms", "0"),
    ("log.initial.task.delay.ms", "0"),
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

/// A server's process. Dropping it ends the process and removes its data.
pub(crate) enum Running {
    Kafka(Kafka),
    Millrace(Node),
    Limit(Process, Port),
}

impl Running {
    pub(crate) fn start(system: System, options: &Options) -> Result<Self> {
        Ok(match system {
            System::Kafka => {
                let settings = [KAFKA_SETTINGS, &borrowed(&options.kafka_set)].concat();
                Self::Kafka(Kafka::start_with(KAFKA_JVM_OPTIONS, &settings))
            }
            System::Millrace => {
                Self::Millrace(Node::start(binary(options)?, &borrowed(&options.set)))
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

    /// `None` for the least-work server, which cannot restart and has no directory.
    pub(crate) fn broker(&mut self) -> Option<&mut Server> {
        match self {
            Self::Kafka(kafka) => Some(kafka),
            Self::Millrace(node) => Some(node),
            Self::Limit(..) => None,
        }
    }

    pub(crate) fn bootstrap(&self) -> String {
        match self {
            Self::Kafka(kafka) => kafka.bootstrap(),
            Self::Millrace(node) => node.bootstrap(),
            Self::Limit(_, port) => port.address().to_string(),
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        match self {
            Self::Kafka(kafka) => kafka.pid(),
            Self::Millrace(node) => node.pid(),
            Self::Limit(process, _) => process.pid(),
        }
    }

    pub(crate) fn log_tail(&mut self) -> String {
        self.broker().map(|broker| broker.log_tail()).unwrap_or_default()
    }
}

pub(crate) fn binary(options: &Options) -> Result<PathBuf> {
    let path = options.binary.clone().unwrap_or(env::current_exe()?.with_file_name("millrace"));
    ensure!(path.is_file(), "{} is missing: run scripts/bench, or give --binary", path.display());
    Ok(path)
}

fn borrowed(settings: &[(String, String)]) -> Vec<(&str, &str)> {
    settings.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}
