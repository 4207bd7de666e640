//! Stock clients, which write a topic and then read all of it back.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_harness::{PATIENCE, Process, kafka_classpath};
use millrace_load::{Plan, Shape, Topic, Workload, write_event};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde::Serialize;

use crate::figures::{Figures, Metric};
use crate::machine::Watched;
use crate::rounds::Trial;
use crate::system::Running;

const RECORD_BYTES: usize = 1000;
const PARTITIONS: usize = 10;
/// The clients are slower than the generator, so their rounds are this many times smaller.
const SMALLER: u64 = 4;
const POLL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tool {
    /// `kafka-producer-perf-test` and `kafka-consumer-perf-test`.
    KafkaPerf,
    /// librdkafka's command line.
    Kcat,
}

pub(crate) fn measure(trial: &Trial, tool: Tool, server: &Running) -> Result<Figures> {
    let records = (trial.limits().bytes / SMALLER).div_ceil(RECORD_BYTES as u64);
    let shape = Shape { partitions: PARTITIONS, ..Workload::Typical.shape() };
    let (plan, watched) = (Plan::new(server.bootstrap(), shape), Watched::new(&server.pids())?);
    let lines = matches!(tool, Tool::Kcat).then(|| lines(records)).transpose()?;
    // Three JVMs have had their long warm-up.
    let patience = u32::from(trial.options.nodes == 1);
    trial.repeat(&server.pids(), patience, || {
        let mut topic = Topic::create(&plan)?;
        let clients = Clients { trial, bootstrap: &plan.bootstrap, topic: topic.name(), records };
        let before = watched.begin_round()?;
        let rates = match &lines {
            Some(lines) => clients.kcat(lines)?,
            None => clients.kafka_perf()?,
        };
        let costs = watched.end_round(before, records)?;
        topic.delete()?;
        let metrics = [Metric::ProducedMegabytesPerSecond, Metric::ConsumedMegabytesPerSecond];
        let megabytes = rates.map(|records| records * RECORD_BYTES as f64 / 1e6);
        Ok(metrics.into_iter().zip(megabytes).chain(costs).collect())
    })
}

/// A file with one record on each line.
fn lines(records: u64) -> Result<File> {
    let mut file = BufWriter::new(tempfile::tempfile()?);
    let (mut line, mut random) = (Vec::new(), SmallRng::seed_from_u64(0));
    while line.len() < RECORD_BYTES {
        write_event(&mut line, &mut random);
    }
    line.truncate(RECORD_BYTES);
    line.push(b'\n');
    (0..records).try_for_each(|_| file.write_all(&line))?;
    Ok(file.into_inner()?)
}

struct Clients<'a> {
    trial: &'a Trial<'a>,
    bootstrap: &'a str,
    topic: &'a str,
    records: u64,
}

impl Clients<'_> {
    /// Records per second, produced and consumed, as the tools report them.
    fn kafka_perf(&self) -> Result<[f64; 2]> {
        let tool = |class: &str| {
            let mut command = Command::new("java");
            command.args(["-Xmx512M", "-cp", &kafka_classpath()]);
            command.arg(format!("org.apache.kafka.tools.{class}")).stdin(Stdio::null());
            command.args(["--bootstrap-server", self.bootstrap, "--topic", self.topic]);
            command.args(["--num-records", &self.records.to_string()]);
            command
        };
        let size = RECORD_BYTES.to_string();
        let options =
            ["--record-size", &size, "--throughput", "-1", "--command-property", "acks=all"];
        let (said, _) = self.run(tool("ProducerPerformance").args(options))?;
        // 500000 records sent, 123456.7 records/sec (117.7 MB/sec), ...
        let produced = last_line_field(&said, 1)?;

        let (said, _) = self.run(&mut tool("ConsumerPerformance"))?;
        // start, end, MB, MB/s, records, records/s, rebalance ms, fetch ms, fetch MB/s, fetch records/s
        self.check_count(last_line_field(&said, 4)? as u64)?;
        Ok([produced, last_line_field(&said, 9)?])
    }

    /// Records per second, produced and consumed, over the life of each process.
    fn kcat(&self, mut lines: &File) -> Result<[f64; 2]> {
        let kcat = |mode: &str, settings: &[&str]| {
            let mut command = Command::new("kcat");
            command.args([mode, "-q", "-b", self.bootstrap, "-t", self.topic]).stdin(Stdio::null());
            command.args(settings.iter().flat_map(|setting| ["-X", setting]));
            command
        };
        lines.rewind()?;
        let mut producer = kcat("-P", &["acks=all", "enable.idempotence=true"]);
        let (_, producing) = self.run(producer.stdin(lines.try_clone()?))?;

        // With its default queue, librdkafka sleeps for a second whenever that fills.
        let queue = ["queued.min.messages=10000000", "queued.max.messages.kbytes=2097151"];
        let count = self.records.to_string();
        let options = ["-o", "beginning", "-e", "-c", &count, "-f", "."];
        let (dots, consuming) = self.run(kcat("-C", &queue).args(options))?;
        self.check_count(dots.len() as u64)?;
        Ok([producing, consuming].map(|time| self.records as f64 / time.as_secs_f64()))
    }

    fn check_count(&self, consumed: u64) -> Result<()> {
        ensure!(consumed == self.records, "{consumed} of {} records came back", self.records);
        Ok(())
    }

    /// What `command` printed, and how long it ran.
    fn run(&self, command: &mut Command) -> Result<(String, Duration)> {
        let mut output = tempfile::tempfile()?;
        let start = Instant::now();
        let mut process = Process::spawn(command.stdout(output.try_clone()?));
        let status = loop {
            if let Some(status) = process.exit_status() {
                break status;
            }
            ensure!(self.trial.carry_on().is_continue(), "interrupted");
            ensure!(start.elapsed() < PATIENCE, "{command:?} hangs");
            thread::sleep(POLL);
        };
        let elapsed = start.elapsed();
        output.rewind()?;
        let said = io::read_to_string(output)?;
        ensure!(status.success(), "{command:?} ended with {status}: {said}");
        Ok((said, elapsed))
    }
}

/// The number that opens one of the comma-separated fields of the last line.
fn last_line_field(said: &str, field: usize) -> Result<f64> {
    let number =
        || said.lines().last()?.split(',').nth(field)?.split_whitespace().next()?.parse().ok();
    number().with_context(|| format!("cannot find a figure in: {said}"))
}
