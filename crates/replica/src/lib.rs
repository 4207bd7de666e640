//! One partition's replica: who leads it, what is committed, and what leader and followers say to
//! each other.
//!
//! It sees offsets, epochs and sync events, and does no I/O. Its owner gives it an input, and then
//! takes what is to be done from [`Replica::effects`]. Invariants:
//!
//! - The high watermark is the lowest end that every replica has confirmed which is, or may be, in
//!   the controller's ISR. So whoever is elected has all that was acknowledged.
//! - A write is acknowledged only in the leader epoch in which it was appended.
//! - A follower takes batches only after its log was found to be a prefix of its leader's.
//! - A replica that can be elected never drops a committed record, even to repair itself.
//!
//! Start reading at `messages.rs`, then `replica.rs`.

mod follower;
mod isr;
mod lane;
mod leader;
mod messages;
mod replica;
mod seal;

use millrace_wire::{LeaderEpoch, NodeId, Offset};

pub use follower::Work;
pub use isr::{IsrProposal, Tick};
pub use messages::{Marks, Push, Reply, Stored, Stream};
pub use replica::Replica;

/// What a producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None,
    /// The leader's operating system has the batch.
    Leader,
    /// The batch is committed.
    All,
}

/// What the controller has decided for the partition.
#[derive(Clone, Copy, Debug)]
pub struct Assignment<'a> {
    pub leader: Option<NodeId>,
    pub epoch: LeaderEpoch,
    /// Rises with every decision about the partition.
    pub version: i32,
    pub replicas: &'a [NodeId],
    pub isr: &'a [NodeId],
    /// Replicas outside the ISR that may be elected all the same.
    pub eligible: &'a [NodeId],
    pub min_in_sync: usize,
    /// Whether a replica confirms only what it has synced.
    pub needs_sync: bool,
}

/// What a replica looks up in its own log, to compare it with another's.
pub trait History {
    fn start(&self) -> Offset;

    /// Where a replica that lacks it begins: an object store has the records below.
    fn uploaded(&self) -> Offset {
        self.start()
    }

    /// The epoch in which `offset` was given, if the log reaches it and still knows.
    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch>;

    /// The newest epoch up to `epoch` that has records, and the offset at which it ends.
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset);
}

/// What the owner must do. None is repeated until the call that it names was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The high watermark has moved.
    Committed,
    /// Call [`Replica::poll_push`] for this follower.
    Push(NodeId),
    /// Call [`Replica::remind`] for this follower soon. A batch may take the news along before that.
    Remind(NodeId),
    /// Call [`Replica::tick`] for this follower, for as long as it asks.
    Watch(NodeId),
    /// Call [`Replica::poll_isr`].
    ChangeIsr,
    /// Call [`Replica::poll_reply`] for this leader.
    Reply(NodeId),
    /// Delete the records below this offset, and call [`Replica::start_moved`].
    Trim(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this node does not lead the partition")]
    NotLeader,
    #[error("the leader epoch in the request has ended")]
    FencedEpoch,
    #[error("this node has not yet heard of the leader epoch in the request")]
    UnknownEpoch,
    #[error("fewer replicas are in sync than min.insync.replicas")]
    NotEnoughReplicas,
    #[error("this node does not yet know how far the partition is committed")]
    OffsetNotAvailable,
    // After these three, what was asked for may still take effect.
    #[error("this node stopped leading the partition; the write may still take effect")]
    Deposed,
    #[error("the in-sync replicas fell below min.insync.replicas; the write may still take effect")]
    NotEnoughReplicasAfterAppend,
    #[error("the in-sync replicas did not confirm in time; the write may still take effect")]
    TimedOut,
}
