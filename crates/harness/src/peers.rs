//! Where to find what `scripts/install-peers` installs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Where installed clients and brokers live: `$MILLRACE_PEERS_DIR`, or else `target/peers`.
pub fn peers_dir() -> PathBuf {
    env::var_os("MILLRACE_PEERS_DIR").map_or_else(
        || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/peers"),
        PathBuf::from,
    )
}

/// The directory of one peer.
#[track_caller]
pub fn installed(peer: &str) -> PathBuf {
    let dir = peers_dir().join(peer);
    let is_whole = dir.join("installed").is_file();
    assert!(is_whole, "{} is missing: run scripts/install-peers {peer}", dir.display());
    dir
}

/// The value for `java -cp` that holds Kafka's broker, clients and tools.
#[track_caller]
pub fn kafka_classpath() -> String {
    format!("{}/libs/*", installed("kafka").display())
}

/// Runs `class` in a JVM that is cheap to start, on the classes and jars of an application of
/// `tests/apps`. A peer with no jars of its own gets Kafka's.
#[track_caller]
pub fn java_app(app: &str, class: &str) -> Command {
    let dir = installed(app);
    let has_jars = dir.join("libs").is_dir();
    let jars = if has_jars { format!("{}/libs/*", dir.display()) } else { kafka_classpath() };
    let mut command = Command::new("java");
    command.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    command.args(["-Dfile.encoding=UTF-8", "-cp", &format!("{}:{jars}", dir.display()), class]);
    command
}

/// Runs one of the Python programs of `tests/clients`.
#[track_caller]
pub fn python_client(script: &str) -> Command {
    let mut command = Command::new(installed("python").join("bin/python"));
    command.arg(client_source("python").join(script));
    command
}

/// Runs the Go program of `tests/clients` with one of its libraries.
#[track_caller]
pub fn go_client(library: &str) -> Command {
    let mut command = Command::new(installed("go").join("clients"));
    command.arg(library);
    command
}

pub fn client_source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clients").join(path)
}
