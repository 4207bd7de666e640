//! What a group sees and produces while it handles one input.

use std::sync::Arc;

use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use millrace_metadata::Image;
use millrace_wire::Timestamp;
use rand::RngExt;
use rand::rngs::StdRng;
use uuid::Uuid;

use crate::{Allowance, Config, Rebalance, Record};

/// The driver's name for a request that may be answered later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// The answer to a request that came with a [`Ticket`]. Each ticket gets exactly one.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

/// What the driver must do: append the records, and send the replies once they are committed.
#[derive(Debug, Default)]
pub struct Output {
    pub records: Vec<Record>,
    pub replies: Vec<(Ticket, Reply)>,
}

/// One group's surroundings for the length of one input.
pub(crate) struct Turn<'a> {
    pub group: &'a Arc<str>,
    pub now: Timestamp,
    pub config: &'a Config,
    pub image: &'a Arc<Image>,
    pub allowance: &'a Allowance,
    pub rng: &'a mut StdRng,
    pub output: &'a mut Output,
    /// What this input adds to the group's history.
    pub rebalances: Vec<Rebalance>,
}

impl Turn<'_> {
    pub fn random_id(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.rng.random()).into_uuid()
    }

    pub fn reply(&mut self, ticket: Ticket, reply: Reply) {
        self.output.replies.push((ticket, reply));
    }
}
