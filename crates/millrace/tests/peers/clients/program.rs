//! The client libraries, and a running program that drives one.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::{fs, thread};

use millrace_harness::{PATIENCE, Process, kafka_classpath, peers_dir};
use millrace_wire::Codec;
use tempfile::NamedTempFile;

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
    let mut command = Command::new("java");
    command.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    let classpath = format!("{}:{}", installed("java").display(), kafka_classpath());
    command.args(["-Dfile.encoding=UTF-8", "-cp", &classpath, class]);
    command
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

fn installed(peer: &str) -> PathBuf {
    let dir = peers_dir().join(peer);
    assert!(dir.is_dir(), "{} is missing: run scripts/install-peers", dir.display());
    dir
}

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clients").join(path)
}

/// A child that is fed and read by the line. Threads move the lines, so no call here waits for
/// ever. A failing test shows the child's standard error.
pub struct Program {
    process: Process,
    description: String,
    input: Option<Sender<String>>,
    output: Receiver<String>,
    errors: NamedTempFile,
}

impl Program {
    pub fn start(mut command: Command) -> Self {
        let (stdin, mut to_child) = io::pipe().expect("a pipe");
        let (from_child, stdout) = io::pipe().expect("a pipe");
        let errors = NamedTempFile::new().expect("a temporary file");
        command.stdin(stdin).stdout(stdout).stderr(errors.reopen().expect("a second handle"));

        let (input, to_write) = mpsc::channel::<String>();
        thread::spawn(move || to_write.iter().try_for_each(|line| writeln!(to_child, "{line}")));
        let (read, output) = mpsc::channel();
        let lines = BufReader::new(from_child).lines();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| read.send(line)));

        let (process, description) = (Process::spawn(&mut command), format!("{command:?}"));
        Self { process, description, input: Some(input), output, errors }
    }

    #[track_caller]
    pub fn write_line(&self, line: String) {
        self.input.as_ref().expect("open input").send(line).expect("the program reads its input");
    }

    /// The next line, or `None` once the program has ended.
    #[track_caller]
    pub fn read_line(&self) -> Option<String> {
        let line = self.output.recv_timeout(PATIENCE);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "the program is silent");
        line.ok()
    }

    /// The lines that have arrived. The program must not have ended.
    #[track_caller]
    pub fn read_arrived(&mut self) -> Vec<String> {
        assert_eq!(self.process.exit_status(), None, "{} ended", self.description);
        self.output.try_iter().collect()
    }

    /// Ends the input, expects a clean exit, and returns the lines that were not read yet.
    #[track_caller]
    pub fn finish(&mut self) -> Vec<String> {
        self.input = None;
        let status = self.process.wait();
        assert!(status.success(), "the program ended with {status}");
        self.output.iter().collect()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if thread::panicking() {
            let errors = fs::read(&self.errors).unwrap_or_default();
            let tail = String::from_utf8_lossy(&errors[errors.len().saturating_sub(4000)..]);
            eprintln!("---- standard error of {} ----\n{tail}", self.description);
        }
    }
}
