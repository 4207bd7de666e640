//! Input that is meant to hurt: the node refuses it, serves others, and stays near its memory budget.

mod bombs;
mod floods;
mod frames;
mod repeats;

use bytes::BufMut;
use kafka_protocol::messages::ApiKey;
use millrace_harness::{Client, Node, Topic};

use crate::memory::peak_bytes;

const MIB: usize = 1 << 20;
const BUDGET: usize = 32 * MIB;
/// For the one frame that may overdraw, and for freed memory that the allocator keeps for a while.
const SLACK: usize = 128 * MIB;

/// A node with a small budget, and a well-behaved client of it.
struct Target {
    node: Node,
    bystander: Client,
    topic: Topic,
    peak_at_start: Option<usize>,
}

impl Target {
    fn start(settings: &[(&str, &str)]) -> Self {
        let budget = BUDGET.to_string();
        // Each network thread may go over the budget by one request.
        let own = [("memory.max.bytes", &*budget), ("network.threads", "2")];
        let node = Node::start(env!("CARGO_BIN_EXE_millrace"), &[&own, settings].concat());
        let mut bystander = node.client();
        let topic = bystander.create_topic("bystander", 1, &[]);
        bystander.produce(&topic, 0, &["first"]);
        Self { peak_at_start: peak_bytes(&node), node, bystander, topic }
    }

    /// Checks that old and new connections are served, and that memory never ran away.
    #[track_caller]
    fn assert_unharmed(&mut self) {
        let offset = self.bystander.produce(&self.topic, 0, &["still here"]);
        let mut fetched = Vec::new();
        self.node.client().fetch_into(&mut fetched, &self.topic, 0, offset);
        assert_eq!(fetched[0].value.as_deref(), Some(&b"still here"[..]));
        assert!(!self.node.log().contains("panicked"));
        if let Some((before, now)) = self.peak_at_start.zip(peak_bytes(&self.node)) {
            let grown = now.saturating_sub(before);
            assert!(grown < BUDGET + SLACK, "memory grew by {} MiB", grown / MIB);
        }
    }
}

/// A request header with no client id.
fn header(api: ApiKey, version: i16) -> Vec<u8> {
    let mut header = Vec::new();
    header.put_i16(api as i16);
    header.put_i16(version);
    header.put_i32(1);
    header.put_i16(-1);
    header.put_bytes(0, usize::from(api.request_header_version(version) >= 2));
    header
}

/// The start of a frame of `length` bytes.
fn frame_start(api: ApiKey, version: i16, length: i32) -> Vec<u8> {
    [&length.to_be_bytes()[..], &header(api, version)].concat()
}
