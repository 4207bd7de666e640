//! The client libraries, and the commands of the programs that drive them.

use std::path::{Path, PathBuf};
use std::process::Command;

pub use millrace_harness::Program;
use millrace_harness::{installed, java_app};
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
    Library { command: || python_command("librdkafka_client.py"), codecs: ALL_CODECS }
}

pub fn kafka_python() -> Library {
    Library { command: || python_command("kafka_python_client.py"), codecs: ALL_CODECS }
}

pub fn kcat() -> Library {
    Library { command: || python_command("kcat_client.py"), codecs: ALL_CODECS }
}

pub fn franz_go() -> Library {
    Library { command: || go_command("franz-go"), codecs: ALL_CODECS }
}

pub fn sarama() -> Library {
    Library { command: || go_command("sarama"), codecs: ALL_CODECS }
}

pub fn kafka_go() -> Library {
    Library { command: || go_command("kafka-go"), codecs: ALL_CODECS }
}

pub fn kafkajs() -> Library {
    Library { command: node_command, codecs: &ALL_CODECS[..2] }
}

pub fn java_command(class: &str) -> Command {
    java_app("java", class)
}

fn python_command(script: &str) -> Command {
    let mut command = Command::new(installed("python").join("bin/python"));
    command.arg(source("python").join(script));
    command
}

fn go_command(library: &str) -> Command {
    let mut command = Command::new(installed("go").join("clients"));
    command.arg(library);
    command
}

fn node_command() -> Command {
    let mut command = Command::new("node");
    command.arg(source("node/client.js")).env("NODE_PATH", installed("node").join("node_modules"));
    command
}

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clients").join(path)
}
