//! The connector runtime, with the HTTP sink and a receiver of the test's own.

mod api;
mod delivery;
mod failover;
mod guards;
mod objects;
mod receiver;

use millrace_harness::Node;
use serde_json::{Value, json};

use self::api::{Api, BINARY, SMALL};
use self::receiver::Receiver;

fn start(partitions: i32) -> (Node, Api, Receiver) {
    let node = Node::start(BINARY, SMALL);
    let api = Api::of(&node);
    api.create_topics(partitions);
    (node, api, Receiver::start(None))
}

fn to(receiver: &Receiver) -> Value {
    json!({"url": receiver.url})
}
