//! Distributed Kafka Connect, which keeps its group, configs, offsets and status in the broker.

mod worker;

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use millrace_harness::wait_for;
use serde_json::json;
use tempfile::TempDir;

use crate::clients::broker::own_broker;
use worker::Worker;

#[test]
fn a_source_and_a_sink_go_on_when_a_worker_is_killed() {
    let broker = own_broker();
    broker.client().create_topic("lines", 1, &[]);
    let dir = TempDir::new().unwrap();
    let [input, output] = ["input", "output"].map(|name| dir.path().join(name));
    let files = Files { input, output };

    let mut first = Worker::start(&broker.bootstrap(), "connect", "");
    let source =
        json!({"connector.class": "FileStreamSource", "file": files.input, "topic": "lines"});
    let sink =
        json!({"connector.class": "FileStreamSink", "file": files.output, "topics": "lines"});
    first.add("source", &source);
    first.add("sink", &sink);
    files.copy(0..1000, &mut first);

    let mut second = Worker::start(&broker.bootstrap(), "connect", "");
    wait_for(|| second.runner_of("source") != second.runner_of("sink"));
    files.copy(1000..2000, &mut second);

    // The first is the leader too.
    drop(first);
    files.copy(2000..3000, &mut second);
    wait_for(|| second.runner_of("source") == second.runner_of("sink"));
}

struct Files {
    input: PathBuf,
    output: PathBuf,
}

impl Files {
    /// Adds lines to the input, and expects the output to equal it once both connectors have stored
    /// their progress. So whoever takes over has no excuse to repeat a line.
    #[track_caller]
    fn copy(&self, lines: Range<i64>, worker: &mut Worker) {
        let text: String = lines.clone().map(|number| format!("line {number}\n")).collect();
        let mut input =
            File::options().create(true).append(true).open(&self.input).expect("a file");
        input.write_all(text.as_bytes()).expect("a writable file");
        let expected = fs::read_to_string(&self.input).expect("the input");

        let ends =
            [("source", "position", expected.len() as i64), ("sink", "kafka_offset", lines.end)];
        for (connector, field, end) in ends {
            wait_for(|| {
                let stored = worker.get(&format!("{connector}/offsets")).unwrap_or_default();
                stored["offsets"][0]["offset"][field].as_i64() >= Some(end)
            });
        }
        assert_eq!(fs::read_to_string(&self.output).expect("the output"), expected);
    }
}
