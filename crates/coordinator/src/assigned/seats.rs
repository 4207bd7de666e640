//! Letting members in and out, whatever they speak.

use std::sync::Arc;

use millrace_wire::PartitionId;

use super::holding::Holding;
use super::{Assigned, Dialect, Entry, Seat, Terms};
use crate::members::Member;
use crate::turn::Turn;
use crate::{GroupError, GroupKind, Profile, Trigger};

impl Assigned {
    /// Adds a member or brings it up to date, and starts its session again. A static member takes the
    /// place and the partitions of its predecessor, and the others notice nothing.
    pub(super) fn enrol(
        &mut self,
        turn: &mut Turn,
        id: &Arc<str>,
        profile: Profile,
        terms: Terms,
    ) -> Result<(), GroupError> {
        let same = self.members.get(id);
        if same.is_none_or(|same| same.profile != profile || same.state.terms != terms) {
            let namesake =
                profile.instance_id.as_deref().and_then(|it| self.members.by_instance(it));
            let predecessor = namesake.filter(|namesake| namesake.id != *id);
            if predecessor
                .is_some_and(|it| same.is_some() || it.state.terms.dialect == Dialect::Http)
            {
                return Err(GroupError::FencedInstance);
            }
            let old = same.or(predecessor);
            self.check_room(turn, old, id, &profile, &terms)?;
            let before = old.map(|old| old.state.terms.clone()).unwrap_or_default();
            let asks_the_same =
                before.subscription == terms.subscription && before.assignor == terms.assignor;
            let trigger = if old.is_some() { Trigger::Asked } else { Trigger::Joined };
            let legacy = predecessor.map(|old| {
                let holding = Holding::taken_over(0, old.state.holding.assigned(), []);
                (Arc::clone(&old.id), holding, old.state.target.clone())
            });
            if let Some((old_id, ..)) = &legacy {
                self.erase(turn, old_id);
            }
            self.write(turn, Entry::Member(Arc::clone(id), Some((profile, terms))));
            if let Some(((_, holding, target), seat)) = legacy.zip(self.members.state_mut(id)) {
                seat.target = target;
                self.write(turn, Entry::Holding(Arc::clone(id), Some(holding)));
            }
            if !asks_the_same {
                turn.blame(trigger, self.members.get(id));
                self.raise_epoch(turn);
            }
        }
        self.members.renew(id, turn.now);
        Ok(())
    }

    /// Checks that a member fits in the group and in memory, as a newcomer or in place of `old`.
    fn check_room(
        &self,
        turn: &Turn,
        old: Option<&Member<Seat>>,
        id: &str,
        profile: &Profile,
        terms: &Terms,
    ) -> Result<(), GroupError> {
        let weigh = |id: &str, profile: &Profile, terms: &Terms| {
            profile.weight(id) + terms.rack_weight() + terms.protocols.weight()
        };
        let after =
            weigh(id, profile, terms) + self.interests.cost_of(&terms.subscription, turn.image);
        let max_size = match self.kind() {
            GroupKind::Share => turn.config.max_share_group_size,
            _ => turn.config.max_consumer_group_size,
        };
        let fits = match old.map(|old| weigh(&old.id, &old.profile, &old.state.terms)) {
            Some(before) => turn.allowance.admits_change(before, after),
            None => self.members.len() < max_size && turn.allowance.admits_newcomer(after),
        };
        if fits { Ok(()) } else { Err(GroupError::GroupFull) }
    }

    /// Removes the member that holds `partition`, or without one all. Returns whether any went.
    pub fn evict(&mut self, turn: &mut Turn, partition: Option<PartitionId>) -> bool {
        let ids = match partition {
            Some(partition) => Vec::from_iter(self.owners.get(&partition).cloned()),
            None => self.members.ids_where(|_| true),
        };
        ids.iter().for_each(|id| self.expel(turn, id));
        !ids.is_empty()
    }

    /// [`Self::expel`], with an entry in the group's history.
    pub(super) fn dismiss(&mut self, turn: &mut Turn, id: &Arc<str>, trigger: Trigger) {
        turn.blame(trigger, self.members.get(id));
        self.expel(turn, id);
    }

    /// Removes a member, which frees its partitions.
    fn expel(&mut self, turn: &mut Turn, id: &Arc<str>) {
        self.erase(turn, id);
        self.raise_epoch(turn);
        if self.is_empty() {
            self.plan_epoch = self.epoch();
        }
    }
}
