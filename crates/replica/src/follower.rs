//! The follower's side of the exchange.

use std::mem::replace;

use millrace_wire::{NodeId, Offset};

use crate::replica::{Own, Role};
use crate::{Effect, History, Marks, Push, Replica, Reply, Stored, Stream};

/// What a follower's owner must do to its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Append the batches that came, and call [`Replica::appended`] or [`Replica::append_failed`].
    Append,
    /// Remove the batch that holds this offset and all after it, and call [`Replica::reshaped`].
    Truncate(Offset),
    /// Replace the log with the snapshot that came, and call [`Replica::reshaped`].
    Install,
}

#[derive(Debug)]
pub(crate) struct Following {
    pub leader: NodeId,
    generation: u32,
    phase: Phase,
    /// The last that each side heard of the other.
    marks: Marks,
    told: Stored,
    trimming_to: Offset,
    is_reply_queued: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Closed,
    ToAnswer,
    Answered,
    /// The leader has found this log to be a prefix of its own.
    Flowing,
    ToRefuse,
}

impl Following {
    pub fn new(leader: NodeId) -> Self {
        Self {
            leader,
            generation: 0,
            phase: Phase::Closed,
            marks: Marks::default(),
            told: Stored::default(),
            trimming_to: Offset(0),
            is_reply_queued: false,
        }
    }

    pub fn is_flowing(&self) -> bool {
        self.phase == Phase::Flowing
    }

    pub fn refuse(&mut self) {
        if self.phase != Phase::Closed {
            self.phase = Phase::ToRefuse;
        }
    }

    pub fn advance(&self, own: &mut Own) {
        own.high_watermark = own.high_watermark.max(self.marks.high_watermark.min(own.end));
        own.compacted_everywhere = self.marks.compacted;
    }

    pub fn effects(&mut self, own: &Own, act: &mut impl FnMut(Effect)) {
        // Also when the batches that came with it were refused: this may be what makes room.
        let start = self.marks.start;
        if start > own.stored.start.max(self.trimming_to) && start <= own.end {
            self.trimming_to = start;
            act(Effect::Trim(start));
        }
        if self.has_reply(own) && !replace(&mut self.is_reply_queued, true) {
            act(Effect::Reply(self.leader));
        }
    }

    fn has_reply(&self, own: &Own) -> bool {
        match self.phase {
            _ if own.is_reshaping => false,
            Phase::Closed | Phase::Answered => false,
            Phase::ToAnswer | Phase::ToRefuse => true,
            Phase::Flowing => self.told != own.confirmation(),
        }
    }

    fn open(&mut self, own: &mut Own, generation: u32, log: &impl History) -> Option<Work> {
        (self.generation, self.phase, self.is_reply_queued) = (generation, Phase::ToAnswer, false);
        (self.marks, self.trimming_to) = (Marks::default(), Offset(0));
        let damage = own.damage?;
        if own.is_relied_on || own.is_reshaping || own.is_mending {
            self.refuse();
            return None;
        }
        // A leader is there to copy from. With no sound record to keep, the answer is `Blank`.
        (damage > log.start()).then_some(Work::Truncate(damage))
    }
}

impl Replica {
    /// The node that it follows.
    pub fn leader(&self) -> Option<NodeId> {
        match &self.role {
            Role::Follower(following) => Some(following.leader),
            _ => None,
        }
    }

    /// Ignores all but the leader and the epoch that the controller named.
    pub fn handle_push(
        &mut self,
        sender: NodeId,
        stream: Stream,
        push: Push,
        log: &impl History,
    ) -> Option<Work> {
        let (own, Role::Follower(following)) = (&mut self.own, &mut self.role) else { return None };
        if (sender, stream.epoch) != (following.leader, own.epoch) {
            return None;
        }
        let work = match (following.phase, push) {
            (_, Push::Open) => following.open(own, stream.generation, log)?,
            _ if stream.generation != following.generation => return None,
            (Phase::Answered, Push::Cut { epoch, end }) => {
                Work::Truncate(end.min(log.end_of_epoch(epoch).1))
            }
            (Phase::Answered, Push::Install) => {
                own.damage = None;
                Work::Install
            }
            (Phase::Answered | Phase::Flowing, Push::Append { from, marks }) if from == own.end => {
                (following.phase, following.marks) = (Phase::Flowing, marks);
                following.advance(own);
                return Some(Work::Append);
            }
            _ => {
                following.refuse();
                return None;
            }
        };
        (following.phase, own.is_reshaping) = (Phase::ToAnswer, true);
        Some(work)
    }

    /// A batch could not be stored. The leader goes on without this replica, and tries it again later.
    pub fn append_failed(&mut self) {
        if let Role::Follower(following) = &mut self.role {
            following.refuse();
        }
    }

    /// Its disk has stalled. If batches wait for it, they are refused, so that they hold up no others.
    pub fn store_stalled(&mut self) {
        if self.own.stored.confirmed(self.own.needs_sync) < self.own.end {
            self.append_failed();
        }
    }

    /// Whether it is done with the batches below `end` that came in `stream`.
    pub fn has_absorbed(&self, stream: Stream, end: Offset) -> bool {
        let own = &self.own;
        let is_current = matches!(&self.role, Role::Follower(following)
            if following.is_flowing()
                && (own.epoch, following.generation) == (stream.epoch, stream.generation));
        !is_current || own.stored.confirmed(own.needs_sync) >= end
    }

    /// What tells `former`, which may not hear the controller, that it leads no more.
    pub fn dismissal(&self, former: NodeId) -> Option<(Stream, Reply)> {
        let stream = Stream { epoch: self.own.epoch, generation: 0 };
        (self.leader() != Some(former)).then_some((stream, Reply::Refused))
    }

    /// What to send to `leader`.
    pub fn poll_reply(&mut self, leader: NodeId, log: &impl History) -> Option<(Stream, Reply)> {
        let (own, Role::Follower(following)) = (&mut self.own, &mut self.role) else { return None };
        if following.leader != leader {
            return None;
        }
        following.is_reply_queued = false;
        if !following.has_reply(own) {
            return None;
        }
        let reply = match following.phase {
            Phase::Flowing => Reply::Confirm(own.confirmation()),
            Phase::ToAnswer if own.damage.is_some() => Reply::Blank,
            Phase::ToAnswer => {
                own.stored.start = log.start();
                let last_epoch = log.epoch_at(own.end + -1);
                Reply::Position { end: own.end, last_epoch, stored: own.confirmation() }
            }
            _ => Reply::Refused,
        };
        following.told = own.confirmation();
        following.phase = match reply {
            Reply::Confirm(_) => Phase::Flowing,
            Reply::Position { .. } | Reply::Blank => Phase::Answered,
            Reply::Refused => Phase::Closed,
        };
        own.is_relied_on |= matches!(reply, Reply::Position { .. });
        Some((Stream { epoch: own.epoch, generation: following.generation }, reply))
    }
}
