//! Debezium on Kafka Connect, from a real PostgreSQL into three nodes.

use std::ops::RangeInclusive;

use millrace_harness::{Cluster, PATIENT, Topic, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::postgres::Postgres;
use crate::worker::Worker;

const CONVERTERS: &str = "\
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter.schemas.enable=false
";

#[test]
fn the_snapshot_and_every_change_arrive_once_and_in_order() {
    let cluster = Cluster::start(env!("CARGO_BIN_EXE_millrace"), 3, PATIENT);
    let mut table = Table::create();
    table.insert(1..=1000, "r");

    let mut worker = Worker::start(&cluster.bootstrap(), "debezium", CONVERTERS);
    worker.add("shop", &connector(&table.postgres));
    worker.runner_of("shop");
    let topic = wait_for_some(|| cluster.client().find_topic("shop.public.items"));
    table.expect_in(&cluster, &topic);

    table.insert(1001..=1200, "c");
    table.restock(101..=300);
    table.delete(251..=350);
    let last = table.expect_in(&cluster, &topic);

    // A new worker finds the connector and its place in the log of PostgreSQL in the cluster.
    wait_for(|| {
        let stored = worker.get("shop/offsets").unwrap_or_default();
        stored["offsets"][0]["offset"]["lsn"].as_i64() >= Some(last)
    });
    drop(worker);
    table.restock(901..=1100);
    let _worker = Worker::start(&cluster.bootstrap(), "debezium", CONVERTERS);
    table.delete(1..=50);
    table.expect_in(&cluster, &topic);
}

fn connector(postgres: &Postgres) -> Value {
    json!({
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": postgres.port().to_string(),
        "database.user": "postgres",
        "database.dbname": "postgres",
        "topic.prefix": "shop",
        "topic.creation.default.partitions": "1",
        "topic.creation.default.replication.factor": "3",
    })
}

/// A table, and the events that its history must give: `[key, op, before, after]`, or `[key]` for a
/// tombstone.
struct Table {
    postgres: Postgres,
    events: Vec<Value>,
}

impl Table {
    fn create() -> Self {
        let postgres = Postgres::start();
        postgres.execute(
            "create table items (id int primary key, name text, stock int);
             alter table items replica identity full",
        );
        Self { postgres, events: Vec::new() }
    }

    fn insert(&mut self, ids: RangeInclusive<i32>, op: &str) {
        self.change(op, ids, "insert into items values (ID, 'größe ID', ID % 7);");
    }

    fn restock(&mut self, ids: RangeInclusive<i32>) {
        self.change("u", ids, "update items set stock = stock + 100, name = null where id = ID;");
    }

    fn delete(&mut self, ids: RangeInclusive<i32>) {
        self.change("d", ids, "delete from items where id = ID;");
    }

    /// Runs `statement` for each id, in one transaction. PostgreSQL says what the rows were and became.
    fn change(&mut self, op: &str, ids: RangeInclusive<i32>, statement: &str) {
        let before = self.rows();
        let sql: String = ids.clone().map(|id| statement.replace("ID", &id.to_string())).collect();
        self.postgres.execute(&sql);
        let after = self.rows();
        for id in ids {
            let (key, row) = (json!({"id": id}), id.to_string());
            self.events.push(json!([key, op, before[&row], after[&row]]));
            if op == "d" {
                self.events.push(json!([key]));
            }
        }
    }

    fn rows(&self) -> Value {
        let rows = self.postgres.execute("select json_object_agg(id, items) from items");
        if rows.trim().is_empty() { Value::Null } else { parse(rows.as_bytes()) }
    }

    /// Expects the topic to hold exactly the events so far, and gives the last one's place in the log.
    #[track_caller]
    fn expect_in(&self, cluster: &Cluster, topic: &Topic) -> i64 {
        let messages =
            cluster.replica(cluster.leader(topic, 0), topic, 0, self.events.len() as i64);
        let mut last = 0;
        for (message, expected) in messages.iter().zip(&self.events) {
            let key = parse(message.key.as_deref().expect("a key"));
            let event = message.value.as_deref().map(parse).map_or(json!([key]), |value| {
                last = value["source"]["lsn"].as_i64().expect("a place in the log");
                json!([key, value["op"], value["before"], value["after"]])
            });
            assert_eq!(&event, expected, "at offset {}", message.offset);
        }
        assert_eq!(messages.len(), self.events.len());
        last
    }
}

#[track_caller]
fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).expect("JSON")
}
