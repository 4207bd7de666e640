//! `object-sink` and `object-source`, on a directory. `apps/objects` has them on an S3 server.

mod bucket;
mod guards;
mod sink;
mod source;

use millrace_harness::Node;
use serde_json::json;
use tempfile::TempDir;

use self::bucket::Bucket;
use super::api::{Api, BINARY, SMALL};

fn directory() -> (TempDir, Bucket) {
    let directory = TempDir::new().unwrap();
    let bucket = Bucket::at(json!({"url": format!("file://{}", directory.path().display())}));
    (directory, bucket)
}

fn start(partitions: i32) -> (Node, Api) {
    let node = Node::start(BINARY, SMALL);
    let api = Api::of(&node);
    api.create_topics(partitions);
    (node, api)
}
