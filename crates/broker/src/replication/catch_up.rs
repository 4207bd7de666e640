//! Batches that a follower needs from the segments.
//!
//! They are read beside the link and get a small part of its window, so live batches never wait for
//! the leader's disk, and for little of the follower's.

use std::collections::VecDeque;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use millrace_wire::{Batch, NodeId};

use crate::Broker;
use crate::partitions::{Behind, Cargo, Throttle};

/// Reads under way for one link.
const READS: usize = 3;

pub(super) struct CatchUp<'a> {
    broker: &'a Broker,
    pub waiting: VecDeque<Behind>,
    reads: FuturesUnordered<BoxFuture<'a, (Behind, Vec<Batch>)>>,
    ready: Vec<(Behind, Vec<Batch>)>,
    /// Where each frame with such batches starts on the link, and how many bytes they are.
    unsettled: VecDeque<(u64, u64)>,
    unsettled_bytes: u64,
    window: u64,
}

impl<'a> CatchUp<'a> {
    pub fn new(broker: &'a Broker, window: u64) -> Self {
        Self {
            broker,
            waiting: VecDeque::new(),
            reads: FuturesUnordered::new(),
            ready: Vec::new(),
            unsettled: VecDeque::new(),
            unsettled_bytes: 0,
            window,
        }
    }

    pub fn is_reading(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Waits for a read to end. It may be cancelled.
    pub async fn read(&mut self) {
        self.ready.extend(self.reads.next().await);
    }

    /// Adds what was read to the frame that will start at `sent`, and starts further reads.
    pub fn load(
        &mut self,
        follower: NodeId,
        cargo: &mut Cargo,
        throttle: &mut Throttle,
        (sent, settled): (u64, u64),
    ) {
        let (broker, first) = (self.broker, cargo.batches.len());
        for (behind, batches) in self.ready.drain(..) {
            throttle.charge(behind.partition, &batches);
            broker.partitions.load_stored(follower, &behind, batches, cargo);
        }
        let bytes: u64 = cargo.batches[first..].iter().map(|batch| batch.size() as u64).sum();
        if bytes > 0 {
            self.unsettled.push_back((sent, bytes));
            self.unsettled_bytes += bytes;
        }
        while let Some((_, bytes)) = self.unsettled.pop_front_if(|(start, _)| *start < settled) {
            self.unsettled_bytes -= bytes;
        }
        while self.reads.len() < READS
            && self.unsettled_bytes < self.window
            && let Some(behind) = self.waiting.pop_front()
        {
            if throttle.admit(behind.partition).is_none() {
                continue;
            }
            self.reads.push(Box::pin(async move {
                // A fault is logged, and damage reported, where it is found.
                let stored = broker.read_stored(&behind.log, behind.partition, behind.read).await;
                (behind, stored.map(|stored| stored.batches).unwrap_or_default())
            }));
        }
    }
}
