//! Decides an instance's next step from its record and what was just seen. It does no I/O.
//!
//! In order: a failed update is undone, brokers that are down are started, full disks get room, new
//! brokers join and get their share, brokers restart one by one on new settings or a new version,
//! and surplus brokers are drained and removed. So data spreads before each disk's limit falls, and
//! each limit rises before data gathers.

mod rolling;
mod scaling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crate::driver::{BrokerId, Presence};
use crate::model::InstanceState;
use crate::record::{Goal, Record};

#[derive(Clone, Debug, Default)]
pub(crate) struct Observation {
    pub brokers: BTreeMap<BrokerId, Sighting>,
    /// How many replicas each registered node holds. `None` if no broker said.
    pub replicas: Option<BTreeMap<BrokerId, usize>>,
    /// Of the record's task.
    pub task: Option<TaskState>,
    /// The brokers whose disk is full, and which their workload gives a larger one or lets delete.
    pub cramped: BTreeSet<BrokerId>,
    pub now_ms: i64,
    pub start_timeout_ms: i64,
}

#[derive(Clone, Debug)]
pub(crate) struct Sighting {
    pub presence: Presence,
    /// It runs with another workload than its record gives it.
    pub is_outdated: bool,
    pub is_ready: bool,
    pub is_safe_to_stop: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TaskState {
    Running { percent: u8 },
    Done,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// The instance matches its specification.
    Rest,
    /// The record has changed, and is to be looked at anew.
    Reconsider,
    /// For what.
    Wait(String),
    /// Something went wrong, which a later attempt may not.
    Report(String),
    /// Starts brokers that are down. It is paced, since they may end again at once.
    Revive(Vec<BrokerId>),
    /// Starts the broker whose turn it is.
    Start(BrokerId),
    Stop(BrokerId),
    Begin(Goal),
    Remove(BrokerId),
    Destroy,
}

/// Updates `record`, which must be stored before the step is taken.
pub(crate) fn decide(record: &mut Record, seen: &Observation) -> Step {
    if record.is_deleted() {
        return dismantle(seen);
    }
    let step = next_step(record, seen);
    let Record { status, progress, .. } = record;
    status.state = match (&step, status.state) {
        (Step::Rest, _) => InstanceState::Running,
        (_, InstanceState::Creating) => InstanceState::Creating,
        _ if progress.turn.is_some() => InstanceState::Changing,
        (_, InstanceState::Running) => InstanceState::Degraded,
        (_, state) => state,
    };
    step
}

fn next_step(record: &mut Record, seen: &Observation) -> Step {
    if record.progress.is_founded && seen.brokers.is_empty() {
        // Empty brokers would pass for the instance, while its real ones may be running elsewhere.
        let fault = "None of its brokers is where the fleet's settings say. Were those changed?";
        return Step::Report(fault.to_owned());
    }
    let urgent = rolling::repeat_start(record, seen)
        .or_else(|| rolling::undo_failure(record, seen))
        .or_else(|| rolling::go_on(record, seen))
        .or_else(|| revive(record, seen));
    if let Some(step) = urgent {
        return step;
    }
    if let Some(broker) = members(record).find(|id| !seen.has(*id, |it| it.is_ready)) {
        return Step::Wait(format!("broker {broker} to be ready"));
    }
    if let Some(turn) = record.progress.turn {
        return Step::Wait(format!("broker {} to restart and catch up", turn.broker));
    }
    record.progress.is_founded = true;
    rolling::relieve(record, seen)
        .or_else(|| scaling::follow_task(record, seen))
        .or_else(|| scaling::retire(record, seen))
        .or_else(|| scaling::spread(record, seen))
        .or_else(|| rolling::begin_turn(record, seen))
        .or_else(|| scaling::drain(record))
        .unwrap_or(Step::Rest)
}

fn members(record: &Record) -> impl Iterator<Item = BrokerId> + use<> {
    1..=record.progress.brokers
}

fn revive(record: &Record, seen: &Observation) -> Option<Step> {
    // Before an instance has served, there is nobody to wait for.
    let is_in_vain = |it: &Sighting| it.is_outdated && !record.progress.is_founded;
    let must_stop = |it: &Sighting| it.presence == Presence::Stopping || is_in_vain(it);
    if let Some(broker) = members(record).find(|id| seen.has(*id, must_stop)) {
        return Some(Step::Stop(broker));
    }
    let down = Vec::from_iter(members(record).filter(|id| seen.is_down(*id)));
    (!down.is_empty()).then_some(Step::Revive(down))
}

/// The voters go last, so that the others find a quorum to take their leave of.
fn dismantle(seen: &Observation) -> Step {
    match seen.brokers.last_key_value() {
        Some((broker, _)) if seen.is_down(*broker) => Step::Remove(*broker),
        Some((broker, _)) => Step::Stop(*broker),
        None => Step::Destroy,
    }
}

impl Observation {
    fn has(&self, broker: BrokerId, quality: impl Fn(&Sighting) -> bool) -> bool {
        self.brokers.get(&broker).is_some_and(quality)
    }

    fn is_down(&self, broker: BrokerId) -> bool {
        !self.has(broker, |it| !matches!(it.presence, Presence::Stopped { .. }))
    }

    /// Whether `then_ms` is less than `span_ms` ago. A clock that was set back prolongs no wait.
    fn is_within(&self, span_ms: i64, then_ms: Option<i64>) -> bool {
        then_ms.is_some_and(|then_ms| (0..span_ms).contains(&(self.now_ms - then_ms)))
    }

    /// Why the broker ended, if it did so by itself.
    pub fn failure_of(&self, broker: BrokerId) -> Option<String> {
        match &self.brokers.get(&broker)?.presence {
            Presence::Stopped { failure: Some(why) } => Some(format!("Broker {broker}: {why}")),
            _ => None,
        }
    }
}
