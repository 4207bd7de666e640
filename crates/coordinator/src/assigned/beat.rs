//! The one request of a server-assigned member, with which it joins, stays and leaves.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_wire::{PartitionId, Timestamp};

use super::holding::{AWAY, Holding};
use super::sight::Sight;
use super::subscription::{Subscription, compile_pattern};
use super::{Assigned, Dialect, Entry, Seat, Terms};
use crate::format::MAX_STRING_BYTES;
use crate::members::Member;
use crate::progress::Progress;
use crate::turn::Turn;
use crate::{Assignor, Config, Coordinator, GroupError, Profile, Trigger};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// The interval of a member that waits for partitions. librdkafka takes the interval as the timeout
/// of its next heartbeat, and drops the connection after it, so this must leave time for commits.
const HURRIED_MS: i32 = 1000;
/// Members hear of a change only in a heartbeat, so a group of the usual size beats this many times
/// faster than the default interval.
const QUICKENING: i32 = 3;
/// A larger group slows down to one heartbeat in this time, as far as the default interval.
const MS_PER_MEMBER: i32 = 10;

/// A heartbeat. What is `None` has not changed since the last.
#[derive(Clone, Debug, Default)]
pub struct Beat<'a> {
    pub group: &'a str,
    pub dialect: Dialect,
    /// `None` asks for one, which only version 0 of ConsumerGroupHeartbeat may do.
    pub member_id: Option<&'a str>,
    /// The member's own; or 0 to join, -1 to leave, and -2 to leave for a while.
    pub epoch: i32,
    pub instance_id: Option<&'a str>,
    pub rack_id: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub rebalance_timeout_ms: Option<i32>,
    pub topics: Option<Vec<&'a str>>,
    /// The empty one is none.
    pub pattern: Option<&'a str>,
    pub assignor: Option<&'a str>,
    pub owned: Option<BTreeSet<PartitionId>>,
}

/// The times that a group's settings give its members.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub session_timeout_ms: i32,
    pub heartbeat_interval_ms: i32,
    /// Somebody chose the interval, so a settled member gets exactly that.
    pub is_interval_set: bool,
    pub assignment_interval_ms: i32,
}

/// The answer to a [`Beat`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pulse {
    pub member_id: Arc<str>,
    pub epoch: i32,
    pub interval_ms: i32,
    /// In ascending order. `None` when the member knows it.
    pub assignment: Option<Vec<PartitionId>>,
}

impl Beat<'_> {
    fn check(&self, config: &Config) -> Result<(), GroupError> {
        let is_blank = |text: Option<&str>| text.is_some_and(|text| text.trim().is_empty());
        let (joins, is_shared) = (self.epoch == JOINING, self.dialect == Dialect::Share);
        let rules = [
            (is_blank(self.member_id) || self.member_id.is_none() && !joins, "no member id"),
            (is_blank(Some(self.group)), "no group id"),
            (is_blank(self.instance_id), "the instance id is empty"),
            (is_blank(self.rack_id), "the rack id is empty"),
            (self.epoch < if is_shared { LEAVING } else { AWAY }, "the member epoch is invalid"),
            (self.epoch == AWAY && self.instance_id.is_none(), "only a static member can be away"),
            (
                joins && !is_shared && self.rebalance_timeout_ms.is_none(),
                "a member that joins must give its rebalance timeout",
            ),
            (
                joins && !is_shared && self.owned.as_ref().is_none_or(|owned| !owned.is_empty()),
                "a member that joins must give an empty list of partitions",
            ),
            (
                joins
                    && self.pattern.is_none()
                    && self.topics.as_ref().is_none_or(|topics| is_shared && topics.is_empty()),
                "a member that joins must subscribe",
            ),
        ];
        if let Some((_, fault)) = rules.into_iter().find(|(is_broken, _)| *is_broken) {
            return Err(GroupError::Invalid(fault));
        }
        let names = [self.member_id, self.instance_id, self.rack_id, self.pattern];
        let mut names = names.into_iter().flatten().chain([self.group, self.client_id]);
        if names.any(|name| name.len() > MAX_STRING_BYTES) {
            return Err(GroupError::NameTooLong);
        }
        let is_offered =
            |name| Assignor::named(name).is_some_and(|it| config.assignors.contains(&it));
        if self.assignor.is_none_or(is_offered) { Ok(()) } else { Err(GroupError::UnknownAssignor) }
    }

    /// What the member says of itself, over what it said before.
    fn over(
        &self,
        old: Option<&Member<Seat>>,
        timing: Timing,
    ) -> Result<(Profile, Terms), GroupError> {
        let (before, terms) = old.map(|it| (it.profile.clone(), &it.state.terms)).unzip();
        let (before, terms) = (before.unwrap_or_default(), terms.cloned().unwrap_or_default());
        let profile = Profile {
            instance_id: self.instance_id.map(Arc::from).or(before.instance_id),
            client_id: self.client_id.into(),
            client_host: self.client_host.into(),
            session_timeout_ms: timing.session_timeout_ms,
            rebalance_timeout_ms: self.rebalance_timeout_ms.unwrap_or(before.rebalance_timeout_ms),
        };
        let terms = Terms {
            dialect: self.dialect,
            subscription: self.subscription(terms.subscription)?,
            assignor: self.assignor.and_then(Assignor::named).or(terms.assignor),
            rack_id: self.rack_id.map(Arc::from).or(terms.rack_id),
            ..Terms::default()
        };
        Ok((profile, terms))
    }

    fn subscription(&self, old: Arc<Subscription>) -> Result<Arc<Subscription>, GroupError> {
        let mut new = match &self.topics {
            Some(names) => Subscription::named(names),
            None if self.pattern.is_none() => return Ok(old),
            None => Subscription::clone(&old),
        };
        let pattern = self.pattern.or(old.pattern.as_deref());
        new.pattern = pattern.filter(|pattern| !pattern.is_empty()).map(Arc::from);
        if new.pattern == old.pattern {
            new.hidden.clone_from(&old.hidden);
        } else {
            new.pattern.as_deref().map(compile_pattern).transpose()?;
            new.hidden.clear();
        }
        Ok(Arc::new(new))
    }

    /// Whether the heartbeat and its answer both say only that the member is still there.
    pub fn is_idle_with(&self, pulse: &Pulse) -> bool {
        let is_bare = self.topics.is_none() && self.pattern.is_none() && self.owned.is_none();
        is_bare && self.epoch > JOINING && pulse.epoch == self.epoch && pulse.assignment.is_none()
    }

    /// A client says everything again when it may have missed an answer.
    fn says_everything(&self) -> bool {
        (self.topics.is_some() || self.pattern.is_some())
            && (self.dialect == Dialect::Share || self.owned.is_some())
    }
}

impl Coordinator {
    /// Takes a heartbeat. One that joins creates the group, or turns a classic one into its kind.
    pub fn beat(
        &mut self,
        now: Timestamp,
        beat: &Beat,
        timing: Timing,
    ) -> Result<Pulse, GroupError> {
        self.beat_with_sight(now, beat, timing, None)
    }

    /// [`Self::beat`] of a member whose pattern matches only the topics that it has in `sight`.
    pub fn beat_with_sight(
        &mut self,
        now: Timestamp,
        beat: &Beat,
        timing: Timing,
        sight: Sight<'_>,
    ) -> Result<Pulse, GroupError> {
        beat.check(&self.config)?;
        if beat.epoch == JOINING {
            // A join that is bound to fail must not change the group's kind.
            beat.pattern.map(compile_pattern).transpose()?;
            if !self.ensure_group(now, beat.group) {
                return Err(GroupError::GroupFull);
            }
        }
        self.with_group(now, beat.group, |group, turn| {
            let kind = beat.dialect.kind();
            if beat.epoch == JOINING {
                let is_used = !group.cursors.is_empty() || group.own_policy.is_some();
                group.front.convert(turn, kind, is_used)?;
            } else if group.front.kind() != kind {
                return Err(GroupError::OtherKind);
            }
            let (front, progress) = group.hear(turn);
            let pulse = front.assigned.beat(turn, progress, beat, timing, sight);
            front.try_downgrade(turn);
            pulse
        })
        .ok_or(GroupError::GroupNotFound)?
    }
}

impl Assigned {
    fn beat(
        &mut self,
        turn: &mut Turn,
        progress: Progress,
        beat: &Beat,
        timing: Timing,
        sight: Sight<'_>,
    ) -> Result<Pulse, GroupError> {
        let id = beat.member_id.map_or_else(|| turn.random_id().to_string().into(), Arc::from);
        let old = self.sender(&id, beat)?;
        if beat.epoch < JOINING {
            self.leave(turn, &id, beat.epoch);
            return Ok(Pulse {
                member_id: id,
                epoch: beat.epoch,
                interval_ms: 0,
                assignment: None,
            });
        }
        let is_behind = old.is_some_and(|old| old.state.holding.epoch != beat.epoch);
        let (profile, terms) = beat.over(old, timing)?;
        self.enrol(turn, &id, profile, terms)?;
        self.screen(turn, progress, &id, sight)?;
        self.plan_pause_ms = timing.assignment_interval_ms;
        self.review(turn, progress);
        let (seat, report) = (&self.members.identify(&id, None)?.state, beat.owned.as_ref());
        let readable = match beat.epoch {
            JOINING => Some(BTreeSet::new()),
            _ => seat.hearsay.readable(turn.now, &seat.holding, report),
        };
        let has_changed = self.reconcile(turn, &id, beat.epoch, readable.as_ref());
        let seat = self.members.state_mut(&id).ok_or(GroupError::UnknownMember)?;
        let is_news = match beat.dialect {
            Dialect::Share => has_changed,
            _ => seat.hearsay.note(turn.now, (&seat.holding, has_changed), report),
        };
        let needs_telling = is_news || is_behind || beat.says_everything();
        let seat = &self.members.identify(&id, None)?.state;
        let mut assignment = needs_telling.then(|| Vec::from_iter(seat.holding.assigned()));
        if let Some(assignment) = assignment.as_mut().filter(|_| beat.epoch == JOINING) {
            seat.terms.subscription.put_off_matches(assignment, turn.image);
        }
        Ok(Pulse {
            epoch: seat.holding.epoch,
            interval_ms: self.interval_ms(seat, timing),
            assignment,
            member_id: id,
        })
    }

    /// The member that a heartbeat comes from, unless it is new.
    fn sender(&self, id: &str, beat: &Beat) -> Result<Option<&Member<Seat>>, GroupError> {
        if beat.epoch == JOINING {
            let is_in_the_way = |namesake: &Member<Seat>| {
                let Seat { terms, holding, .. } = &namesake.state;
                *namesake.id != *id && holding.epoch != AWAY && terms.dialect != Dialect::Classic
            };
            let namesake = beat.instance_id.and_then(|name| self.members.by_instance(name));
            return match namesake.is_some_and(is_in_the_way) {
                true => Err(GroupError::UnreleasedInstance),
                false => Ok(self.members.get(id)),
            };
        }
        let member = self.members.identify(id, beat.instance_id)?;
        let Seat { terms, holding, .. } = &member.state;
        if terms.dialect != beat.dialect {
            return Err(GroupError::UnknownMember);
        }
        if beat.epoch < JOINING || holding.follows_from(beat.epoch, beat.owned.as_ref()) {
            Ok(Some(member))
        } else {
            Err(GroupError::FencedEpoch)
        }
    }

    /// A static member that is away keeps its assignment until its session ends.
    fn leave(&mut self, turn: &mut Turn, id: &Arc<str>, epoch: i32) {
        match self.members.get(id).filter(|_| epoch == AWAY) {
            Some(member) => {
                let holding = Holding::taken_over(AWAY, member.state.holding.assigned(), []);
                self.dues.cancel(id);
                self.write(turn, Entry::Holding(Arc::clone(id), Some(holding)));
            }
            None => self.dismiss(turn, id, Trigger::Left),
        }
    }

    fn interval_ms(&self, seat: &Seat, timing: Timing) -> i32 {
        let longest = timing.heartbeat_interval_ms;
        let members = i32::try_from(self.members.len()).unwrap_or(i32::MAX);
        let settled = match timing.is_interval_set {
            true => longest,
            false => members.saturating_mul(MS_PER_MEMBER).clamp(longest / QUICKENING, longest),
        };
        let is_waiting = self.needs_plan
            || self.interests.nears_a_gate() && !timing.is_interval_set
            || !seat.holding.has_reached(self.plan_epoch, &seat.target)
                && seat.lacking().next().is_some();
        if is_waiting { settled.min(HURRIED_MS) } else { settled }
    }
}
