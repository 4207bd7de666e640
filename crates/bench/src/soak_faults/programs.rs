//! The stock clients of `tests/clients`.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use millrace_harness::{Process, go_client, java_app, python_client};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug)]
pub(super) enum Library {
    Java,
    Librdkafka,
    FranzGo,
}

impl Library {
    fn command(self) -> Command {
        match self {
            Self::Java => java_app("java", "Client"),
            Self::Librdkafka => python_client("librdkafka_client.py"),
            Self::FranzGo => go_client("franz-go"),
        }
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Record {
    pub partition: usize,
    pub offset: i64,
    pub key: Option<String>,
    pub value: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    Acknowledged(Record),
    Record(Record),
    Revoked(Vec<usize>),
}

/// Programs with the same task. They print into one pipe, so their events are in the order in which
/// they happened.
pub(super) struct Programs {
    verb: &'static str,
    options: Value,
    log: PathBuf,
    output: PipeWriter,
    lines: Receiver<String>,
    /// Each with its input, until it is told to end.
    running: VecDeque<(Process, Option<PipeWriter>)>,
}

impl Programs {
    /// Their standard error goes to `NAME.log` in `logs`.
    pub(super) fn new(
        logs: &Path,
        name: &str,
        verb: &'static str,
        mut options: Value,
    ) -> Result<Self> {
        options["faults"] = json!(true);
        let ((from_programs, output), (read, lines)) = (io::pipe()?, mpsc::channel());
        let printed = BufReader::new(from_programs).lines();
        thread::spawn(move || printed.map_while(Result::ok).try_for_each(|line| read.send(line)));
        let log = logs.join(format!("{name}.log"));
        Ok(Self { verb, options, log, output, lines, running: VecDeque::new() })
    }

    pub(super) fn add(&mut self, library: Library) -> Result<()> {
        let ((stdin, input), mut command) = (io::pipe()?, library.command());
        command.arg(self.verb).arg(self.options.to_string());
        command.stdin(stdin).stdout(self.output.try_clone()?);
        command.stderr(File::options().create(true).append(true).open(&self.log)?);
        self.running.push_back((Process::spawn(&mut command), Some(input)));
        Ok(())
    }

    pub(super) fn count(&self) -> usize {
        self.running.len()
    }

    /// Tells the oldest to end.
    pub(super) fn dismiss(&mut self) {
        if let Some((_, input)) = self.running.front_mut() {
            *input = None;
        }
    }

    /// Has the oldest send each partition, key and value.
    pub(super) fn send(
        &mut self,
        records: impl Iterator<Item = (usize, String, String)>,
    ) -> Result<()> {
        let records = Value::from_iter(records.map(|(partition, key, value)| {
            json!({"partition": partition, "key": key, "value": value, "headers": []})
        }));
        let input = self.running.front_mut().and_then(|it| it.1.as_mut()).context("no producer")?;
        Ok(input.write_all(format!("{records}\n").as_bytes())?)
    }

    /// What has been printed since the last call.
    pub(super) fn events(&mut self) -> Result<Vec<Event>> {
        let log = self.log.display();
        for at in (0..self.running.len()).rev() {
            let (process, input) = &mut self.running[at];
            let Some(status) = process.exit_status() else { continue };
            if input.is_some() {
                bail!("a client ended with {status}: see {log}");
            }
            ensure!(status.success(), "a client closed with {status}: see {log}");
            self.running.remove(at);
        }
        let parse = |line: String| serde_json::from_str::<Event>(&line).context(line);
        self.lines.try_iter().map(parse).collect()
    }
}
