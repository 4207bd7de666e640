//! What a member holds, how that moves towards its target, and what it may commit.
//!
//! A partition never has two owners: it is granted only while nobody holds it, and a member holds it
//! until it has said that it no longer does, or has been removed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_wire::PartitionId;
use serde::{Deserialize, Serialize};

use super::{Assigned, Dialect, Entry, Seat};
use crate::turn::Turn;
use crate::{Claim, GroupError, GroupKind};

/// The epoch of a static member that has left and is expected back.
pub(super) const AWAY: i32 = -2;

/// Partitions, each with the member's epoch when it was granted.
type Granted = BTreeMap<PartitionId, i32>;

/// It is stored: see `stored.rs`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub(super) epoch: i32,
    /// The epoch that the member last showed. It may not have heard of any since.
    known_epoch: i32,
    assigned: Granted,
    /// No longer assigned, and not yet given up.
    revoking: Granted,
}

impl Holding {
    pub(super) fn taken_over(
        epoch: i32,
        assigned: impl IntoIterator<Item = PartitionId>,
        revoking: impl IntoIterator<Item = PartitionId>,
    ) -> Self {
        Self {
            epoch,
            known_epoch: epoch,
            assigned: assigned.into_iter().map(|partition| (partition, epoch.max(0))).collect(),
            revoking: revoking.into_iter().map(|partition| (partition, epoch.max(0))).collect(),
        }
    }

    pub(super) fn assigned(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned.keys().copied()
    }

    pub(super) fn revoking(&self) -> impl Iterator<Item = PartitionId> {
        self.revoking.keys().copied()
    }

    pub(super) fn held(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned().chain(self.revoking())
    }

    pub(super) fn is_revoking(&self) -> bool {
        !self.revoking.is_empty()
    }

    /// At a plan's epoch a member has nothing outside its target, so counting is enough.
    pub(super) fn has_reached(&self, plan_epoch: i32, target: &[PartitionId]) -> bool {
        self.epoch == plan_epoch && !self.is_revoking() && self.assigned.len() == target.len()
    }

    /// Whether a member that shows this epoch has missed nothing but answers to its heartbeats.
    pub(super) fn follows_from(&self, epoch: i32, owned: Option<&BTreeSet<PartitionId>>) -> bool {
        let holds_all = |owned: &BTreeSet<_>| owned.iter().all(|it| self.granted_at(it).is_some());
        epoch == self.epoch
            || epoch == self.known_epoch && self.epoch != AWAY && owned.is_none_or(holds_all)
    }

    pub(super) fn granted_at(&self, partition: &PartitionId) -> Option<i32> {
        self.assigned.get(partition).or(self.revoking.get(partition)).copied()
    }
}

impl Seat {
    /// What it has yet to be granted.
    pub(super) fn lacking(&self) -> impl Iterator<Item = &PartitionId> {
        self.target.iter().filter(|partition| !self.holding.assigned.contains_key(partition))
    }
}

impl Assigned {
    /// Moves a member as far towards its target as is safe. `owned` is what it says that it reads,
    /// if it says. Returns whether its assignment changed.
    pub(super) fn reconcile(
        &mut self,
        turn: &mut Turn,
        id: &Arc<str>,
        known_epoch: i32,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> bool {
        let Some(seat) = self.members.get(id).map(|member| &member.state) else { return false };
        let Some(next) = self.next_holding(id, seat, known_epoch, owned) else { return false };
        let has_changed = !next.assigned().eq(seat.holding.assigned());
        self.dues.cancel(id);
        if next.is_revoking() {
            self.set_due(turn, id);
        }
        self.write(turn, Entry::Holding(Arc::clone(id), Some(next)));
        has_changed
    }

    /// A member first gives up what it must, in its old epoch. Only then does it enter the plan's
    /// epoch, and take what others have given up. One that knows no epochs does both at once.
    fn next_holding(
        &self,
        id: &str,
        seat: &Seat,
        known_epoch: i32,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> Option<Holding> {
        let (holding, is_shared) = (&seat.holding, self.kind() == GroupKind::Share);
        let may_read = |partition: &PartitionId| {
            !is_shared && owned.is_none_or(|owned| owned.contains(partition))
        };
        let goes_in_steps = seat.terms.dialect != Dialect::Http;
        if holding.has_reached(self.plan_epoch, &seat.target)
            || goes_in_steps && holding.revoking.keys().any(may_read)
        {
            return None;
        }
        let still_held = holding.revoking.iter().filter(|(partition, _)| may_read(partition));
        let (mut assigned, mut revoking): (Granted, Granted) = (holding.assigned.iter())
            .chain(still_held)
            .partition(|(partition, _)| seat.target.binary_search(partition).is_ok());
        if goes_in_steps && revoking.keys().any(may_read) {
            return Some(Holding { epoch: holding.epoch, known_epoch, assigned, revoking });
        }
        revoking.retain(|partition, _| may_read(partition));
        for partition in seat.lacking().filter(|it| is_shared || self.is_free_for(id, it)) {
            assigned.entry(*partition).or_insert(self.plan_epoch);
        }
        let is_same = holding.epoch == self.plan_epoch
            && (&assigned, &revoking) == (&holding.assigned, &holding.revoking);
        (!is_same).then_some(Holding { epoch: self.plan_epoch, known_epoch, assigned, revoking })
    }

    pub(super) fn is_free_for(&self, id: &str, partition: &PartitionId) -> bool {
        self.owners.get(partition).is_none_or(|owner| **owner == *id)
    }

    /// Lets through a commit from anyone while the group is empty. Otherwise the member must have held
    /// each partition since the epoch that it shows or, if nobody holds it, be in its latest epoch.
    pub fn admit_commit(
        &self,
        claim: Claim,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), GroupError> {
        if self.kind() == GroupKind::Share {
            return Err(GroupError::OtherKind);
        }
        if claim.generation < 0 && self.is_empty() {
            return Ok(());
        }
        let seat = &self.members.identify(claim.member_id, None)?.state;
        let is_its_own = |partition: PartitionId| match seat.holding.granted_at(&partition) {
            Some(epoch) => epoch <= claim.generation,
            None => claim.generation == seat.holding.epoch && !self.owners.contains_key(&partition),
        };
        let is_current = claim.generation <= seat.holding.epoch && partitions.all(is_its_own);
        if is_current { Ok(()) } else { Err(seat.staleness()) }
    }

    /// Lets a member fetch offsets only in its latest epoch.
    pub fn admit_fetch(&self, claim: Claim) -> Result<(), GroupError> {
        if claim.member_id.is_empty() && claim.generation < 0 {
            return Ok(());
        }
        let seat = &self.members.identify(claim.member_id, None)?.state;
        if claim.generation == seat.holding.epoch { Ok(()) } else { Err(seat.staleness()) }
    }
}

impl Seat {
    fn staleness(&self) -> GroupError {
        match self.terms.dialect {
            Dialect::Classic => GroupError::IllegalGeneration,
            _ => GroupError::StaleEpoch,
        }
    }
}
