//! A replica's role, and what it knows of its own log in any role.

use millrace_wire::{LeaderEpoch, NodeId, Offset};

use crate::follower::Following;
use crate::leader::Leadership;
use crate::{Assignment, Effect, Marks, Refusal, Stored};

#[derive(Debug)]
pub struct Replica {
    pub(crate) own: Own,
    pub(crate) role: Role,
    announced_watermark: Offset,
}

#[derive(Debug)]
pub(crate) enum Role {
    /// The partition has no leader.
    Waiting,
    Leader(Leadership),
    Follower(Following),
}

/// What outlasts a role.
#[derive(Debug)]
pub(crate) struct Own {
    pub node: NodeId,
    pub epoch: LeaderEpoch,
    pub needs_sync: bool,
    /// The next offset that the log gives.
    pub end: Offset,
    pub stored: Stored,
    pub high_watermark: Offset,
    pub compacted_everywhere: Offset,
    /// The start that a client waits for the followers to have. Nobody waits for what expires.
    pub awaited_start: Offset,
    /// Whether the log is being cut or replaced. Until that ends, `end` and `stored` mean nothing.
    pub is_reshaping: bool,
    /// The lowest offset that cannot be read.
    pub damage: Option<Offset>,
    /// Whether what lies before that is yet to be mended. Repair by a cut would end the chance.
    pub is_mending: bool,
    /// Whether the controller may prefer this log to another, because it has all that is committed.
    pub is_electable: bool,
    /// Whether it was electable in this epoch, or may come to be by what it has told its leader.
    pub is_relied_on: bool,
}

impl Own {
    /// Where it is to sync, it tells of nothing unsynced: a leader that has already made the topic
    /// buffered would count that, and this log would not report losing it.
    pub fn confirmation(&self) -> Stored {
        Stored { written: self.stored.confirmed(self.needs_sync), ..self.stored }
    }

    pub fn marks(&self) -> Marks {
        Marks {
            start: self.stored.start,
            high_watermark: self.high_watermark,
            compacted: self.compacted_everywhere,
        }
    }
}

impl Replica {
    /// A replica whose log, which starts at `start`, is synced up to `end`. It has no role yet.
    pub fn recovered(node: NodeId, start: Offset, end: Offset) -> Self {
        let own = Own {
            node,
            epoch: LeaderEpoch(-1),
            needs_sync: true,
            end,
            stored: Stored { start, written: end, synced: end, compacted: Offset(0) },
            high_watermark: start,
            compacted_everywhere: Offset(0),
            awaited_start: Offset(0),
            is_reshaping: false,
            damage: None,
            is_mending: false,
            is_electable: false,
            is_relied_on: false,
        };
        Self { own, role: Role::Waiting, announced_watermark: start }
    }

    /// Starts from a watermark that it had before its restart.
    pub fn remember_committed(&mut self, committed: Offset) {
        self.own.high_watermark = self.own.high_watermark.max(committed.min(self.own.end));
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.own.epoch
    }

    pub fn high_watermark(&self) -> Offset {
        self.own.high_watermark
    }

    /// The offset below which no replica still holds a value that a tombstone has deleted.
    pub fn compacted_everywhere(&self) -> Offset {
        self.own.compacted_everywhere
    }

    /// The log's end, unless that is about to change.
    pub fn resting_end(&self) -> Option<Offset> {
        (!self.own.is_reshaping).then_some(self.own.end)
    }

    /// Takes the role that the controller gave it. An assignment of an older epoch is ignored.
    pub fn assign(&mut self, assignment: Assignment<'_>) {
        let own = &mut self.own;
        if assignment.epoch < own.epoch {
            return;
        }
        let leader = match &self.role {
            Role::Waiting => None,
            Role::Leader(_) => Some(own.node),
            Role::Follower(following) => Some(following.leader),
        };
        if (assignment.epoch, assignment.leader) != (own.epoch, leader) {
            (own.epoch, own.is_relied_on, own.awaited_start) = (assignment.epoch, false, Offset(0));
            self.role = match assignment.leader {
                None => Role::Waiting,
                Some(leader) if leader == own.node => Role::Leader(Leadership::new(own.end)),
                Some(leader) => Role::Follower(Following::new(leader)),
            };
        }
        own.needs_sync = assignment.needs_sync;
        own.is_electable = assignment.replicas.len() > 1
            && (assignment.isr.contains(&own.node) || assignment.eligible.contains(&own.node));
        own.is_relied_on |= own.is_electable;
        if let Role::Leader(leadership) = &mut self.role {
            leadership.assign(own.node, &assignment);
        }
        self.advance();
    }

    /// The log now ends at `end`, in memory.
    pub fn appended(&mut self, end: Offset) {
        self.own.end = self.own.end.max(end);
        if let Role::Follower(following) = &self.role {
            following.advance(&mut self.own);
        }
    }

    /// The log has reached the operating system, or the disk, up to `end`.
    pub fn stored(&mut self, end: Offset, synced: bool) {
        let stored = &mut self.own.stored;
        stored.written = stored.written.max(end);
        if synced {
            stored.synced = stored.synced.max(end);
        }
        self.advance();
    }

    /// The records below `start`, which were committed, are deleted for good.
    pub fn start_moved(&mut self, start: Offset) {
        self.own.stored.start = self.own.stored.start.max(start);
    }

    /// The log is compacted up to `end`.
    pub fn compacted(&mut self, end: Offset) {
        self.own.stored.compacted = end;
        self.advance();
    }

    /// The log cannot be read at `offset`.
    pub fn damaged(&mut self, offset: Offset) {
        self.own.damage = Some(self.own.damage.map_or(offset, |known| known.min(offset)));
        if let Role::Follower(following) = &mut self.role {
            following.refuse();
        }
    }

    /// While this holds, a damaged follower takes no stream.
    pub fn set_mending(&mut self, is_mending: bool) {
        self.own.is_mending = is_mending;
    }

    pub fn is_damaged(&self) -> bool {
        self.own.damage.is_some()
    }

    /// Whether the controller must be told that this replica lost data, or cannot store any. It
    /// answers with a new epoch, in which the repair starts. A leader waits until it has someone to
    /// hand over to.
    pub fn must_report_loss(&self) -> bool {
        let has_lost = self.is_damaged() && self.own.is_relied_on;
        match &self.role {
            Role::Leader(leadership) => {
                (has_lost || leadership.is_stalled) && leadership.members() > 1
            }
            _ => has_lost,
        }
    }

    /// The log was cut or replaced, as [`Work`](crate::Work) asked, and all of it is synced.
    pub fn reshaped(&mut self, start: Offset, end: Offset) {
        let own = &mut self.own;
        (own.is_reshaping, own.end) = (false, end);
        let compacted = own.stored.compacted.min(end);
        own.stored = Stored { start, written: end, synced: end, compacted };
        own.damage.take_if(|damage| *damage >= end);
        // Only damage that the cut ran into takes committed records from such a replica.
        if own.is_electable && end < own.high_watermark {
            own.damage.get_or_insert(end);
        }
        own.high_watermark = own.high_watermark.min(end).max(start);
        own.compacted_everywhere = own.compacted_everywhere.min(end);
        if let Role::Leader(leadership) = &mut self.role {
            leadership.epoch_start = end;
        }
        self.advance();
    }

    /// Whether it may serve a reader who is content with a follower, and wants the offset `from`.
    pub fn serves(&self, expected: Option<LeaderEpoch>, from: Offset) -> Result<(), Refusal> {
        match &self.role {
            Role::Follower(following) if following.is_flowing() && self.own.is_electable => {
                self.check_epoch(expected)?;
                // The reader may have had this offset from the leader, so it is not out of range.
                // Between the watermark and the end it waits, as it would at the leader.
                if from > self.own.end { Err(Refusal::OffsetNotAvailable) } else { Ok(()) }
            }
            _ => self.leads(expected).map(drop),
        }
    }

    /// Passes on what is to be done after the inputs since the last call.
    pub fn effects(&mut self, mut act: impl FnMut(Effect)) {
        if self.own.is_reshaping {
            return;
        }
        if self.announced_watermark != self.own.high_watermark {
            self.announced_watermark = self.own.high_watermark;
            act(Effect::Committed);
        }
        match &mut self.role {
            Role::Waiting => {}
            Role::Leader(leadership) => leadership.effects(&self.own, &mut act),
            Role::Follower(following) => following.effects(&self.own, &mut act),
        }
    }

    pub(crate) fn check_epoch(&self, expected: Option<LeaderEpoch>) -> Result<(), Refusal> {
        match expected {
            Some(epoch) if epoch < self.own.epoch => Err(Refusal::FencedEpoch),
            Some(epoch) if epoch > self.own.epoch => Err(Refusal::UnknownEpoch),
            _ => Ok(()),
        }
    }

    fn advance(&mut self) {
        match &self.role {
            Role::Leader(leadership) if !self.own.is_reshaping => leadership.advance(&mut self.own),
            _ => {}
        }
    }
}
