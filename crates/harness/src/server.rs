//! What a Millrace node and a Kafka broker have in common: a command, a port, a directory and a log.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Client, Host, Port, Process, wait_for_some};

const LOG_LINES_SHOWN: usize = 60;

/// A broker process that can be stopped, killed and started again on the same ports and data.
#[derive(Debug)]
pub struct Server {
    /// First, so that the process is gone before its port and directory are.
    process: Option<Process>,
    is_frozen: bool,
    name: &'static str,
    pub(crate) command: Command,
    is_ready: fn(&Self) -> bool,
    /// Where the latest run's output begins in the log.
    run_start: usize,
    port: Port,
    dir: TempDir,
}

impl Server {
    pub(crate) fn new(
        name: &'static str,
        host: &Host,
        program: &Path,
        is_ready: fn(&Self) -> bool,
    ) -> Self {
        let dir = TempDir::with_prefix(format!("{}-", name.to_lowercase()))
            .expect("a temporary directory");
        Self {
            process: None,
            is_frozen: false,
            name,
            command: host.command(program),
            is_ready,
            run_start: 0,
            port: host.reserve_port(),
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

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.exit_status().is_none())
    }

    /// Started, and neither ended nor frozen by its owner.
    pub fn should_answer(&self) -> bool {
        self.process.is_some() && !self.is_frozen
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn log_path(&self) -> PathBuf {
        self.path("log")
    }

    /// Standard output and standard error of all runs so far.
    pub fn log(&self) -> String {
        self.log_from(0)
    }

    pub fn log_of_this_run(&self) -> String {
        self.log_from(self.run_start)
    }

    fn log_from(&self, start: usize) -> String {
        let bytes = fs::read(self.log_path()).unwrap_or_default();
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

    /// Kills the server and replaces its disk with an empty one.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.data_dir()).expect("a data directory");
    }

    /// SIGSTOP: the server's connections stay open, and nothing answers on them.
    #[track_caller]
    pub fn freeze(&mut self) {
        self.process.as_mut().expect("a running server").signal(Signal::STOP);
        self.is_frozen = true;
    }

    #[track_caller]
    pub fn thaw(&mut self) {
        self.process.as_mut().expect("a running server").signal(Signal::CONT);
        self.is_frozen = false;
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.process.take().expect("a running server").terminate()
    }

    /// Starts the server again, after a clean stop if it still runs, and waits until it serves.
    #[track_caller]
    pub fn restart(&mut self) {
        self.launch();
        self.wait_until_ready();
    }

    /// Like `restart`, but a server that refuses to start is an error with its exit status.
    #[track_caller]
    pub fn try_restart(&mut self) -> Result<(), ExitStatus> {
        self.launch();
        wait_for_some(|| self.poll_start())
    }

    /// Like `restart`, but does not wait: the nodes of a cluster need each other to get ready.
    #[track_caller]
    pub fn launch(&mut self) {
        if self.process.is_some() {
            self.stop();
        }
        let log =
            File::options().create(true).append(true).open(self.log_path()).expect("a log file");
        self.run_start = log.metadata().expect("the log's size").len() as usize;
        self.command
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("a second handle"))
            .stderr(log);
        self.process = Some(Process::spawn_in(&mut self.command, self.dir.path()));
        self.is_frozen = false;
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        if let Err(status) = wait_for_some(|| self.poll_start()) {
            panic!("{} did not start: {status}", self.name);
        }
    }

    /// `None` while a launched server neither serves nor has ended.
    fn poll_start(&mut self) -> Option<Result<(), ExitStatus>> {
        if let Some(status) = self.process.as_mut().expect("a launched server").exit_status() {
            self.process = None;
            return Some(Err(status));
        }
        (self.is_ready)(self).then_some(Ok(()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
    }
}
