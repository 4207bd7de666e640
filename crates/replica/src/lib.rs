//! One partition's replica: who leads it, what is committed, and when a write may be acknowledged.
//!
//! It sees offsets, epochs and sync events, and does no I/O. Invariants:
//!
//! - The high watermark is the lowest end that every in-sync replica has confirmed, and never falls.
//! - A write is acknowledged only in the leader epoch in which it was appended.
//!
//! Start reading at [`Replica::assign`].

use millrace_wire::{LeaderEpoch, NodeId, Offset};
use smallvec::SmallVec;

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
    pub replica_count: usize,
    pub isr: &'a [NodeId],
    pub min_in_sync: usize,
    /// Whether a replica confirms only what it has synced.
    pub needs_sync: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Committed { up_to: Offset },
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
}

#[derive(Debug)]
pub struct Replica {
    node: NodeId,
    epoch: LeaderEpoch,
    high_watermark: Offset,
    /// How far this node's own log is written, and synced.
    written: Offset,
    synced: Offset,
    leadership: Option<Leadership>,
}

#[derive(Debug)]
struct Leadership {
    /// The other in-sync replicas, and the end that each has confirmed in this epoch.
    followers: SmallVec<[(NodeId, Offset); 2]>,
    min_in_sync: usize,
    needs_sync: bool,
}

impl Replica {
    /// A replica whose log, which starts at `start`, is synced up to `end`. It has no role yet.
    pub fn recovered(node: NodeId, start: Offset, end: Offset) -> Self {
        Self {
            node,
            epoch: LeaderEpoch(-1),
            high_watermark: start,
            written: end,
            synced: end,
            leadership: None,
        }
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Takes the role that the controller gave it. An assignment of an older epoch is ignored.
    pub fn assign(&mut self, assignment: Assignment<'_>) -> Option<Effect> {
        if assignment.epoch < self.epoch {
            return None;
        }
        let before = self.leadership.take().filter(|_| assignment.epoch == self.epoch);
        self.epoch = assignment.epoch;
        if assignment.leader == Some(self.node) {
            let confirmed = |node| {
                let known = before
                    .iter()
                    .flat_map(|before| &before.followers)
                    .find(|(known, _)| *known == node);
                known.map_or(self.high_watermark, |&(_, end)| end)
            };
            let followers = assignment.isr.iter().filter(|&&node| node != self.node);
            self.leadership = Some(Leadership {
                followers: followers.map(|&node| (node, confirmed(node))).collect(),
                min_in_sync: assignment.min_in_sync.min(assignment.replica_count),
                needs_sync: assignment.needs_sync,
            });
        }
        self.advance_high_watermark()
    }

    /// This node's own log has reached the operating system, or the disk, up to `end`.
    pub fn stored(&mut self, end: Offset, synced: bool) -> Option<Effect> {
        self.written = self.written.max(end);
        if synced {
            self.synced = self.synced.max(end);
        }
        self.advance_high_watermark()
    }

    /// The present epoch, if this node leads and the caller, who may name the epoch it expects, is current.
    pub fn leads(&self, expected: Option<LeaderEpoch>) -> Result<LeaderEpoch, Refusal> {
        match expected {
            Some(epoch) if epoch < self.epoch => Err(Refusal::FencedEpoch),
            Some(epoch) if epoch > self.epoch => Err(Refusal::UnknownEpoch),
            _ => self.leadership.as_ref().map(|_| self.epoch).ok_or(Refusal::NotLeader),
        }
    }

    /// The epoch in which a batch may be appended now.
    pub fn admit(&self, acks: Acks) -> Result<LeaderEpoch, Refusal> {
        match &self.leadership {
            None => Err(Refusal::NotLeader),
            Some(leadership) if acks == Acks::All && !leadership.has_minimum() => {
                Err(Refusal::NotEnoughReplicas)
            }
            Some(_) => Ok(self.epoch),
        }
    }

    /// Whether a batch that was admitted in `epoch` and ends at `end` may be acknowledged yet.
    pub fn acknowledges(
        &self,
        epoch: LeaderEpoch,
        end: Offset,
        acks: Acks,
    ) -> Result<bool, Refusal> {
        self.leads(Some(epoch)).map_err(|_| Refusal::NotLeader)?;
        Ok(match acks {
            Acks::None => true,
            Acks::Leader => end <= self.written,
            Acks::All => end <= self.high_watermark,
        })
    }

    /// It stands still below the minimum ISR, which keeps replicas that left meanwhile electable.
    fn advance_high_watermark(&mut self) -> Option<Effect> {
        let leadership = self.leadership.as_ref().filter(|leadership| leadership.has_minimum())?;
        let own = if leadership.needs_sync { self.synced } else { self.written };
        let confirmed = leadership.followers.iter().map(|&(_, end)| end).fold(own, Offset::min);
        (confirmed > self.high_watermark).then(|| {
            self.high_watermark = confirmed;
            Effect::Committed { up_to: confirmed }
        })
    }
}

impl Leadership {
    fn has_minimum(&self) -> bool {
        1 + self.followers.len() >= self.min_in_sync
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: NodeId = NodeId(1);
    const B: NodeId = NodeId(2);
    const FIRST: LeaderEpoch = LeaderEpoch(0);
    const ALONE: Assignment = Assignment {
        leader: Some(A),
        epoch: FIRST,
        replica_count: 1,
        isr: &[A],
        min_in_sync: 1,
        needs_sync: true,
    };

    fn replica(assignment: Assignment) -> Replica {
        let mut replica = Replica::recovered(A, Offset(0), Offset(0));
        replica.assign(assignment);
        replica
    }

    #[test]
    fn acks_all_and_consumers_wait_for_the_sync_and_acks_one_does_not() {
        let mut leader = replica(ALONE);
        assert_eq!(leader.acknowledges(FIRST, Offset(5), Acks::Leader), Ok(false));
        assert_eq!(leader.stored(Offset(5), false), None);
        assert_eq!(leader.acknowledges(FIRST, Offset(5), Acks::Leader), Ok(true));
        assert_eq!(leader.acknowledges(FIRST, Offset(5), Acks::All), Ok(false));
        assert_eq!(leader.stored(Offset(5), true), Some(Effect::Committed { up_to: Offset(5) }));
        assert_eq!(leader.acknowledges(FIRST, Offset(5), Acks::All), Ok(true));
    }

    #[test]
    fn a_buffered_topic_commits_without_the_sync_and_keeps_that_when_it_is_made_durable() {
        let mut leader = replica(Assignment { needs_sync: false, ..ALONE });
        assert_eq!(leader.stored(Offset(5), false), Some(Effect::Committed { up_to: Offset(5) }));
        leader.assign(ALONE);
        assert_eq!(leader.high_watermark(), Offset(5));
    }

    #[test]
    fn a_sole_replica_commits_what_it_recovered() {
        let mut leader = Replica::recovered(A, Offset(3), Offset(9));
        assert_eq!(leader.assign(ALONE), Some(Effect::Committed { up_to: Offset(9) }));
    }

    #[test]
    fn nothing_commits_that_an_in_sync_follower_has_not_confirmed() {
        let mut leader = replica(Assignment { replica_count: 2, isr: &[A, B], ..ALONE });
        assert_eq!(leader.stored(Offset(5), true), None);
    }

    #[test]
    fn below_the_minimum_the_watermark_stands_still_and_acks_all_is_refused() {
        let mut leader = replica(Assignment { replica_count: 3, min_in_sync: 2, ..ALONE });
        assert_eq!(leader.admit(Acks::All), Err(Refusal::NotEnoughReplicas));
        assert_eq!(leader.admit(Acks::Leader), Ok(FIRST));
        assert_eq!(leader.stored(Offset(5), true), None);
    }

    #[test]
    fn the_minimum_is_capped_at_the_replica_count() {
        assert_eq!(replica(Assignment { min_in_sync: 2, ..ALONE }).admit(Acks::All), Ok(FIRST));
    }

    #[test]
    fn a_write_of_an_ended_epoch_is_never_acknowledged() {
        let mut leader = replica(ALONE);
        leader.assign(Assignment { epoch: LeaderEpoch(1), ..ALONE });
        leader.stored(Offset(5), true);
        assert_eq!(leader.acknowledges(FIRST, Offset(5), Acks::All), Err(Refusal::NotLeader));
        assert_eq!(leader.leads(Some(FIRST)), Err(Refusal::FencedEpoch));
        assert_eq!(leader.leads(Some(LeaderEpoch(2))), Err(Refusal::UnknownEpoch));
    }
}
