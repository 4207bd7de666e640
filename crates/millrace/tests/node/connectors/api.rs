//! The calls that every test of a connector makes.

use millrace_harness::{Node, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::http_client::Http;

pub const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
pub const SMALL: &[(&str, &str)] = &[("offsets.topic.num.partitions", "2")];

/// Of a cluster whose connector is named `c`, reads topic `t`, and may have dead letters in `dead`.
pub struct Api(pub Http);

impl Api {
    pub fn of(node: &Node) -> Self {
        Self(Http::of(node))
    }

    #[track_caller]
    pub fn create_topics(&self, partitions: i32) {
        for (name, count) in [("t", partitions), ("dead", 1)] {
            self.0.post("/topics", json!({"name": name, "partition_count": count})).expect(201);
        }
    }

    #[track_caller]
    pub fn create(&self, kind: &str, mut config: Value) -> Value {
        config["topics"] = json!(["t"]);
        self.0.post("/connectors", json!({"name": "c", "type": kind, "config": config})).expect(201)
    }

    #[track_caller]
    pub fn change(&self, config: Value) {
        self.0.send("PATCH", "/connectors/c", json!({ "config": config })).expect(200);
    }

    /// `pause` or `resume`. Gives the state.
    #[track_caller]
    pub fn ask_to(&self, verb: &str) -> Value {
        self.0.post(&format!("/connectors/c/{verb}"), Value::Null).expect(200)["state"].take()
    }

    /// It is repeated through a failover, so the topic may get messages twice.
    #[track_caller]
    pub fn write(&self, messages: impl IntoIterator<Item = Value>) {
        let body = json!({"messages": Vec::from_iter(messages)});
        let answer = wait_for_some(|| {
            Some(self.0.post("/topics/t/messages", body.clone())).filter(|it| it.status != 503)
        });
        answer.expect(200);
    }

    #[track_caller]
    pub fn write_values(&self, values: &[&str]) {
        self.write(values.iter().map(|value| json!({ "value": value })));
    }

    /// Each partition's latest offset.
    #[track_caller]
    pub fn ends(&self) -> Vec<i64> {
        wait_for_some(|| {
            let topic = self.0.get("/topics/t").json;
            topic["partitions"].as_array()?.iter().map(|it| it["latest_offset"].as_i64()).collect()
        })
    }

    /// Waits for a status that `is_wanted`.
    #[track_caller]
    pub fn status(&self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for_some(|| {
            let status = self.0.get("/connectors/c").json;
            let is_wanted = is_wanted(&status);
            assert!(is_wanted || status["state"] != "failed", "{status}");
            is_wanted.then_some(status)
        })
    }

    #[track_caller]
    pub fn drain(&self) -> Value {
        self.status(|it| it["lag"] == 0 && it["error"].is_null())
    }

    /// Waits for an error in this state, and gives it.
    #[track_caller]
    pub fn error(&self, state: &str) -> String {
        let status = self.status(|it| it["state"] == state && it["error"].is_string());
        status["error"].as_str().expect("an error").to_owned()
    }

    #[track_caller]
    pub fn wait_for_nodes(&self, nodes: &[i32]) {
        wait_for(|| self.0.get("/connectors/c").json["nodes"] == json!(nodes));
    }

    /// Each with its `value`, and its headers as fields.
    #[track_caller]
    pub fn dead_letters(&self) -> Vec<Value> {
        let page = self.0.get("/topics/dead/messages?offset=0").expect(200);
        let flatten = |message: &Value| {
            let mut letter = json!({"value": message["value"], "key": message["key"]});
            for header in message["headers"].as_array().expect("headers") {
                letter[header["key"].as_str().expect("a name")] = header["value"].clone();
            }
            letter
        };
        page["messages"].as_array().expect("messages").iter().map(flatten).collect()
    }
}
