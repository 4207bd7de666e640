//! Range topics, through HTTP and the Kafka protocol.

mod converting;
mod expiring;
mod lanes;
mod reshaping;
mod resizing;
mod unordered;

use std::collections::BTreeMap;
use std::ops::Range;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use millrace_harness::{Client, Node, text, wait_for};
use serde_json::{Value, json};

use crate::http_client::{Answer, Http};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const RETENTION_CHECK: (&str, &str) = ("log.retention.check.interval.ms", "100");
const KEYS: usize = 20;

/// Deletes from partition 0 of `orders`, and gives its new start.
fn delete_below(client: &mut Client, offset: i64) -> i64 {
    let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
    let topic = DeleteRecordsTopic::default().with_name(text("orders")).with_partitions(partitions);
    let request = DeleteRecordsRequest::default().with_timeout_ms(60_000).with_topics(vec![topic]);
    client.call(2, &request).topics[0].partitions[0].low_watermark
}

/// The topic `orders`, whose messages have rising numbers as their values.
struct Orders(Http);

impl Orders {
    fn create(node: &Node, partitions: i32, mut config: Value) -> Self {
        config["partitioning"] = json!("range");
        let topic = json!({"name": "orders", "partition_count": partitions, "config": config});
        Http::of(node).post("/topics", topic).expect(201);
        Self(Http::of(node))
    }

    fn describe(&self) -> Value {
        self.0.get("/topics/orders").expect(200)
    }

    /// One field of each partition.
    fn each(&self, field: &str) -> Value {
        self.describe()["partitions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it[field].clone())
            .collect()
    }

    fn split(&self, partition: i32, body: Value) -> Answer {
        self.0.post(&format!("/topics/orders/partitions/{partition}/split"), body)
    }

    fn merge(&self, partition: i32, with: i32) -> Answer {
        self.0.post(&format!("/topics/orders/partitions/{partition}/merge"), json!({"with": with}))
    }

    fn write(&self, numbers: Range<usize>) {
        let message = |n| json!({"key": format!("key-{}", n % KEYS), "value": format!("{n}")});
        let messages = Vec::from_iter(numbers.map(message));
        self.0.post("/topics/orders/messages", json!({"messages": messages})).expect(200);
    }

    fn await_routing(&self) {
        wait_for(|| self.describe()["routing"]["lag"] == 0);
    }

    /// Reads parents before children, and expects each number below `count` once, in order by key.
    #[track_caller]
    fn assert_holds(&self, count: usize) {
        self.await_routing();
        let mut by_key = BTreeMap::<String, Vec<usize>>::new();
        for partition in self.each("id").as_array().unwrap() {
            let path = format!("/topics/orders/messages?partition={partition}&limit=10000");
            for message in self.0.get(&path).expect(200)["messages"].as_array().unwrap() {
                let [key, value] = ["key", "value"].map(|field| message[field].as_str().unwrap());
                by_key.entry(key.to_owned()).or_default().push(value.parse().unwrap());
            }
        }
        let of_key = |key| (format!("key-{key}"), (key..count).step_by(KEYS).collect());
        assert_eq!(by_key, (0..KEYS).map(of_key).collect());
    }
}
