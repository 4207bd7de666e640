//! Checks what the clients of a cluster saw against what the cluster promises.
//!
//! A test keeps one [`History`] for each partition, tells it what happens in the order in which it
//! happens, and calls [`History::check`] at the end. It knows nothing of brokers, clocks or
//! networks, so it serves the simulation and real processes alike.
//!
//! An acknowledgement and a read each *place* a message at an offset. All placements must agree,
//! and every reader and replica that passes an offset must find the message that was placed there.
//! [`Transactions`] adds what spans partitions, and [`KeyOrder`] follows keys through splits and merges.

mod check;
mod key_order;
mod transactions;
mod violation;

use std::collections::BTreeMap;
use std::fmt;

pub use key_order::{KeyOrder, Place};
pub use transactions::{TransactionId, Transactions};
pub use violation::{Violation, Violations};

pub type Offset = i64;

/// Names a message. A producer sends its messages in the order of their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Message {
    pub producer: u32,
    pub number: u64,
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "message {}.{}", self.producer, self.number)
    }
}

/// What a message does to a key of a compacted topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keyed {
    Value(u64),
    Tombstone(u64),
}

/// Counts the calls to a history, which orders them.
type Tick = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Sent {
    keyed: Option<Keyed>,
    refused: bool,
    expired: Option<Tick>,
}

/// All that someone found between two offsets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Pass {
    by: String,
    from: Offset,
    found: Vec<(Offset, Message, Tick)>,
    /// For a pass over all that is left at the end.
    is_final: bool,
}

/// What happened to one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History {
    tick: Tick,
    sent: BTreeMap<Message, Sent>,
    acknowledged: Vec<(Offset, Message)>,
    deletions: Vec<(Offset, Tick)>,
    passes: Vec<Pass>,
    /// The pass that each reader is in.
    readers: BTreeMap<String, usize>,
    /// The greatest value that each rising offset has had.
    marks: BTreeMap<String, Offset>,
    went_back: Vec<Violation>,
    repeats_allowed: bool,
    losses_allowed: bool,
}

impl History {
    /// For producers that are not idempotent: their retries may repeat and reorder messages.
    pub fn allow_repeats(&mut self) {
        self.repeats_allowed = true;
    }

    /// For faults beyond the topic's promise. Replicas must still agree, and invent nothing.
    pub fn allow_losses(&mut self) {
        self.losses_allowed = true;
    }

    /// Call this before the message first leaves. `keyed` is only for compacted topics.
    pub fn sent(&mut self, message: Message, keyed: Option<Keyed>) {
        self.sent.insert(message, Sent { keyed, ..Sent::default() });
    }

    /// The message was acknowledged with `acks=all`.
    pub fn acknowledged(&mut self, message: Message, offset: Offset) {
        self.acknowledged.push((offset, message));
    }

    /// Every attempt to send the message was answered with an error that says "not written".
    pub fn refused(&mut self, message: Message) {
        self.sent.entry(message).or_default().refused = true;
    }

    /// Retention may delete the message from now on.
    pub fn expired(&mut self, message: Message) {
        let now = self.next_tick();
        self.sent.entry(message).or_default().expired.get_or_insert(now);
    }

    /// Someone is about to ask for the messages below `offset` to be deleted.
    pub fn deleting_before(&mut self, offset: Offset) {
        let now = self.next_tick();
        self.deletions.push((offset, now));
    }

    /// The reader goes on from `offset`, by its own choice. A new reader is at offset 0.
    pub fn seek(&mut self, reader: &str, offset: Offset) {
        self.readers.insert(reader.to_owned(), self.passes.len());
        let by = reader.to_owned();
        self.passes.push(Pass { by, from: offset, found: Vec::new(), is_final: false });
    }

    /// The reader was given this message next.
    pub fn read(&mut self, reader: &str, offset: Offset, message: Message) {
        if !self.readers.contains_key(reader) {
            self.seek(reader, 0);
        }
        let now = self.next_tick();
        self.passes[self.readers[reader]].found.push((offset, message, now));
    }

    /// Notes a value of an offset that must never fall, such as the end offset that one client is
    /// told, or a group's committed offset.
    pub fn rising(&mut self, what: &str, offset: Offset) {
        match self.marks.get_mut(what) {
            Some(&mut from) if offset < from => {
                self.went_back.push(Violation::WentBack { what: what.to_owned(), from, to: offset })
            }
            Some(mark) => *mark = offset,
            None => drop(self.marks.insert(what.to_owned(), offset)),
        }
    }

    /// All that a replica holds, or that a consumer finds, once writing has ended and the cluster
    /// has healed.
    pub fn remains(&mut self, holder: &str, found: impl IntoIterator<Item = (Offset, Message)>) {
        let now = self.next_tick();
        let found = found.into_iter().map(|(offset, message)| (offset, message, now)).collect();
        self.passes.push(Pass { by: holder.to_owned(), from: 0, found, is_final: true });
    }

    /// Drops every producer's messages below `number`, so that a long history stays small.
    pub fn forget_below(&mut self, number: u64) {
        self.sent.retain(|message, _| message.number >= number);
        self.acknowledged.retain(|(_, message)| message.number >= number);
        for pass in &mut self.passes {
            pass.found.retain(|(_, message, _)| message.number >= number);
        }
    }

    /// Whether anyone has asked for `offset` to be deleted, whatever came of it.
    pub fn is_condemned(&self, offset: Offset) -> bool {
        self.deletions.iter().any(|&(end, _)| offset < end)
    }

    pub fn acknowledged_count(&self) -> usize {
        self.acknowledged.len()
    }

    pub fn last_acknowledged(&self) -> Option<Offset> {
        self.acknowledged.iter().map(|&(offset, _)| offset).max()
    }

    /// A message comes once for each time that it was acknowledged.
    pub fn acknowledged_messages(&self) -> impl Iterator<Item = Message> {
        self.acknowledged.iter().map(|(_, message)| *message)
    }

    fn next_tick(&mut self) -> Tick {
        self.tick += 1;
        self.tick
    }
}
