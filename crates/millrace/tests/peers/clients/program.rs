//! The client libraries, and the commands of the programs that drive them.

use std::process::Command;

pub use millrace_harness::Program;
use millrace_harness::{client_source, go_client, installed, java_app, python_client};
use millrace_wire::Codec;

const ALL_CODECS: &[(&str, Codec)] = &[
    ("none", Codec::None),
    ("gzip", Codec::Gzip),
    ("snappy", Codec::Snappy),
    ("lz4", Codec::Lz4),
    ("zstd", Codec::Zstd),
];

pub struct Library {
    pub command: fn() -> Command,
    pub codecs: &'static [(&'static str, Codec)],
}

pub fn java() -> Library {
    Library { command: || java_command("Client"), codecs: ALL_CODECS }
}

pub fn java_2_1() -> Library {
    Library { command: || java_app("java-2.1", "Client"), codecs: ALL_CODECS }
}

pub fn java_3_9() -> Library {
    Library { command: || java_app("java-3.9", "Client"), codecs: ALL_CODECS }
}

pub fn librdkafka() -> Library {
    Library { command: || python_client("librdkafka_client.py"), codecs: ALL_CODECS }
}

pub fn kafka_python() -> Library {
    Library { command: || python_client("kafka_python_client.py"), codecs: ALL_CODECS }
}

pub fn kcat() -> Library {
    Library { command: || python_client("kcat_client.py"), codecs: ALL_CODECS }
}

pub fn franz_go() -> Library {
    Library { command: || go_client("franz-go"), codecs: ALL_CODECS }
}

pub fn sarama() -> Library {
    Library { command: || go_client("sarama"), codecs: ALL_CODECS }
}

pub fn kafka_go() -> Library {
    Library { command: || go_client("kafka-go"), codecs: ALL_CODECS }
}

pub fn kafkajs() -> Library {
    Library { command: node_command, codecs: &ALL_CODECS[..2] }
}

pub fn java_command(class: &str) -> Command {
    java_app("java", class)
}

fn node_command() -> Command {
    let mut command = Command::new("node");
    command
        .arg(client_source("node/client.js"))
        .env("NODE_PATH", installed("node").join("node_modules"));
    command
}
