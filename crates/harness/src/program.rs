//! A program that a test talks to.

use std::io::{self, BufRead, BufReader, Write};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::{fs, thread};

use tempfile::NamedTempFile;

use crate::{PATIENCE, Process};

/// A child that is fed and read by the line. Threads move the lines, so no call here waits for
/// ever. A failing test shows the child's standard error.
#[derive(Debug)]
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
