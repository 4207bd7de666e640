//! franz-go writing to a topic in the cluster, and the history of what it saw.

use std::thread;
use std::time::Duration;

use millrace_harness::{Program, installed, wait_for};
use millrace_history::{History, Message};
use serde_json::{Value, json};

use super::cluster::Kubernetes;

const PARTITIONS: usize = 6;
/// Each partition gets a message this often.
const PACE: Duration = Duration::from_millis(50);

pub struct Traffic<'a> {
    kubernetes: &'a Kubernetes,
    bootstrap: String,
    producer: Program,
    histories: [History; PARTITIONS],
    sent: u64,
}

impl<'a> Traffic<'a> {
    /// The topic that must be created first.
    pub fn topic() -> Value {
        json!({"name": "traffic", "partition_count": PARTITIONS})
    }

    pub fn start(kubernetes: &'a Kubernetes, bootstrap: &str) -> Self {
        let producer = client(kubernetes, bootstrap, "produce", json!({"idempotent": true}));
        let (bootstrap, histories) = (bootstrap.to_owned(), Default::default());
        let mut traffic = Self { kubernetes, bootstrap, producer, histories, sent: 0 };
        traffic.during(|| ());
        traffic
    }

    /// Writes while `action` runs and once after it, and waits until all of that is acknowledged.
    pub fn during<T: Send>(&mut self, action: impl FnOnce() -> T + Send) -> T {
        let result = thread::scope(|scope| {
            let acting = scope.spawn(action);
            while !acting.is_finished() {
                self.send();
                thread::sleep(PACE);
            }
            acting.join().expect("the action succeeds")
        });
        self.send();
        wait_for(|| {
            for line in self.producer.read_arrived() {
                let (partition, offset, message) = parse(&line, "acknowledged");
                self.histories[partition].acknowledged(message, offset);
            }
            self.histories.iter().all(|it| it.acknowledged_count() as u64 == self.sent)
        });
        result
    }

    fn send(&mut self) {
        let message = Message { producer: 0, number: self.sent };
        self.histories.iter_mut().for_each(|history| history.sent(message, None));
        let record =
            |at| json!({"partition": at, "value": message.number.to_string(), "headers": []});
        self.producer.write_line(Value::from_iter((0..PARTITIONS).map(record)).to_string());
        self.sent += 1;
    }

    /// Expects a new consumer to find each message once, at the offset that its writer was told.
    pub fn check(mut self) {
        self.producer.finish();
        for (partition, history) in self.histories.iter_mut().enumerate() {
            let options = json!({"partition": partition, "offset": 0, "count": self.sent});
            let lines = client(self.kubernetes, &self.bootstrap, "read", options).finish();
            let found = lines.iter().map(|line| parse(line, "record"));
            history.remains("a consumer", found.map(|(_, offset, message)| (offset, message)));
            history.check().unwrap_or_else(|wrong| panic!("partition {partition}: {wrong}"));
        }
        eprintln!("{} messages were written and read", self.sent * PARTITIONS as u64);
    }
}

fn client(kubernetes: &Kubernetes, bootstrap: &str, command: &str, mut options: Value) -> Program {
    options["bootstrap"] = json!(bootstrap);
    options["topic"] = Traffic::topic()["name"].take();
    options["faults"] = json!(true);
    let mut program = kubernetes.inside(&[(installed("go").join("clients"), "/clients")]);
    program.args(["/clients", "franz-go", command]).arg(options.to_string());
    Program::start(program)
}

fn parse(line: &str, event: &str) -> (usize, i64, Message) {
    let record = serde_json::from_str::<Value>(line).unwrap()[event].take();
    let number = record["value"].as_str().unwrap().parse().unwrap();
    let partition = record["partition"].as_u64().unwrap() as usize;
    (partition, record["offset"].as_i64().unwrap(), Message { producer: 0, number })
}
