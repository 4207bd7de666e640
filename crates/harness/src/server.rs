//! What a Millrace node and a Kafka broker have in common: a command, a port, a directory and a log.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::thread;

use tempfile::TempDir;

use crate::{Client, Port, Process, wait_for};

const LOG_LINES_SHOWN: usize = 60;

/// A broker process that can be stopped, killed and started again on the same ports and data.
#[derive(Debug)]
pub struct Server {
    /// First, so that the process is gone before its port and directory are.
    process: Option<Process>,
    name: &'static str,
    pub(crate) command: Command,
    is_ready: fn(&Self) -> bool,
    /// Where the latest run's output begins in the log.
    run_start: usize,
    port: Port,
    dir: TempDir,
}

impl Server {
    pub(crate) fn new(name: &'static str, program: &Path, is_ready: fn(&Self) -> bool) -> Self {
        let dir = TempDir::with_prefix(format!("{}-", name.to_lowercase()))
            .expect("a temporary directory");
        Self {
            process: None,
            name,
            command: Command::new(program),
            is_ready,
            run_start: 0,
            port: Port::reserve(),
            dir,
        }
    }

    /// `HOST:PORT` of the Kafka listener.
    pub fn bootstrap(&self) -> String {
        self.port.address().to_string()
    }

    /// A new connection to the Kafka listener.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(&self.bootstrap())
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("a running server").pid()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Standard output and standard error of all runs so far.
    pub fn log(&self) -> String {
        self.log_from(0)
    }

    pub(crate) fn log_of_this_run(&self) -> String {
        self.log_from(self.run_start)
    }

    fn log_from(&self, start: usize) -> String {
        let bytes = fs::read(self.path("log")).unwrap_or_default();
        String::from_utf8_lossy(bytes.get(start..).unwrap_or_default()).into_owned()
    }

    /// The end of the log, under a heading.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        format!("---- log of {} on {} ----\n{tail}", self.name, self.bootstrap())
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.process.take().expect("a running server").terminate()
    }

    /// Starts the server again, after a clean stop if it still runs, and waits until it serves.
    #[track_caller]
    pub fn restart(&mut self) {
        if self.process.is_some() {
            self.stop();
        }
        let log =
            File::options().create(true).append(true).open(self.path("log")).expect("a log file");
        self.run_start = log.metadata().expect("the log's size").len() as usize;
        self.command
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("a second handle"))
            .stderr(log);
        let mut process = Process::spawn_in(&mut self.command, self.dir.path());
        wait_for(|| process.exit_status().is_some() || (self.is_ready)(self));
        if let Some(status) = process.exit_status() {
            panic!("{} did not start: {status}", self.name);
        }
        self.process = Some(process);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
    }
}
