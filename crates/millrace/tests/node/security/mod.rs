//! Who may do what over HTTP, and what the audit log says of it.

mod audit;
mod backup;
mod commands;
mod connectors;
mod console;
mod instances;
mod policies;
mod routes;
mod traffic;
mod users;

use millrace_harness::Node;
use serde_json::{Value, json};

use crate::http_client::{Answer, Http};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const ADMIN_TOKEN: &str = "open-sesame";
const SECURED: &[(&str, &str)] = &[
    ("http.admin.token", ADMIN_TOKEN),
    ("connection.failed.authentication.delay.ms", "0"),
    ("offsets.topic.num.partitions", "2"),
];
const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");

fn start(more: &[(&str, &str)]) -> (Node, Bearer) {
    let node = Node::start(BINARY, &[SECURED, more].concat());
    let admin = Bearer::new(&node, ADMIN_TOKEN);
    (node, admin)
}

/// A client with a token, or with none if that is empty.
struct Bearer {
    http: Http,
    token: String,
}

impl Bearer {
    fn new(node: &Node, token: &str) -> Self {
        Self { http: Http::of(node), token: token.to_owned() }
    }

    fn with(&self, token: &str) -> Self {
        Self { http: Http { address: self.http.address.clone() }, token: token.to_owned() }
    }

    /// `request` is such as `PUT /groups/g`, under `/api/v1`.
    fn send(&self, request: &str, body: Value) -> Answer {
        self.send_raw(&request.replacen(' ', " /api/v1", 1), &body)
    }

    fn send_raw(&self, request: &str, body: &Value) -> Answer {
        let header = format!("Authorization: Bearer {}", self.token);
        let headers = Vec::from_iter((!self.token.is_empty()).then_some(header.as_str()));
        self.http.raw(
            request,
            &headers,
            &if body.is_null() { String::new() } else { body.to_string() },
        )
    }

    fn ask(&self, request: &str) -> Answer {
        self.send(request, Value::Null)
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}")).expect(200)
    }

    #[track_caller]
    fn create_user(&self, name: &str, roles: &[&str]) -> Self {
        let issued = self.send("POST /users", json!({"name": name, "roles": roles})).expect(201);
        self.with(issued["token"].as_str().unwrap())
    }

    #[track_caller]
    fn put_policy(&self, name: &str, cedar: &str) {
        self.send(&format!("PUT /policies/{name}"), json!({"cedar": cedar})).expect(200);
    }
}

/// One field of each item of a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
