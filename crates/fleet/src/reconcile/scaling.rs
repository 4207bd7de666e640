//! Adds and removes brokers, and has the instance move its data.

use super::{Observation, Step, TaskState};
use crate::record::{Goal, Record};

/// How far back the rates look that an instance plans by. A restart or a move loses their past.
const MEASURING_MS: i64 = 20_000;

pub(super) fn follow_task(record: &mut Record, seen: &Observation) -> Option<Step> {
    let progress = &mut record.progress;
    let goal = progress.task.as_ref()?.goal;
    let what = match goal {
        Goal::Rebalance => "the rebalance".to_owned(),
        Goal::Drain { first, .. } => format!("the draining of the brokers from {first} up"),
        Goal::Unregister(broker) => format!("the removal of broker {broker}"),
    };
    let step = match &seen.task {
        None => return Some(Step::Wait(what)),
        Some(TaskState::Running { percent }) => {
            return Some(Step::Wait(format!("{what} ({percent} %)")));
        }
        Some(TaskState::Failed(why)) => Step::Report(format!("In {what}: {why}")),
        Some(TaskState::Done) => {
            progress.needs_rebalance = goal != Goal::Rebalance;
            if let Goal::Drain { first, .. } = goal {
                (progress.brokers, progress.stirred_ms) = (first - 1, Some(seen.now_ms));
            }
            Step::Reconsider
        }
    };
    progress.task = None;
    Some(step)
}

/// Takes the highest broker that is no member any more one step further out.
pub(super) fn retire(record: &mut Record, seen: &Observation) -> Option<Step> {
    let Some(replicas) = &seen.replicas else {
        return Some(Step::Wait("the instance to describe itself".to_owned()));
    };
    let highest = seen.brokers.keys().chain(replicas.keys()).copied().max();
    let broker = highest.filter(|id| *id > record.progress.brokers)?;
    Some(match replicas.get(&broker) {
        // It got a replica after its drain, which may be the only one.
        Some(1..) => {
            record.progress.brokers = broker;
            Step::Reconsider
        }
        _ if !seen.is_down(broker) => Step::Stop(broker),
        Some(_) => Step::Begin(Goal::Unregister(broker)),
        None => Step::Remove(broker),
    })
}

pub(super) fn spread(
    Record { spec, progress, .. }: &mut Record,
    seen: &Observation,
) -> Option<Step> {
    if progress.brokers < spec.brokers {
        (progress.brokers, progress.needs_rebalance) = (spec.brokers, true);
        return Some(Step::Reconsider);
    }
    let is_due = progress.needs_rebalance && progress.brokers == spec.brokers;
    is_due.then(|| match seen.is_within(MEASURING_MS, progress.stirred_ms) {
        true => Step::Wait("the traffic to be measured".to_owned()),
        false => Step::Begin(Goal::Rebalance),
    })
}

pub(super) fn drain(Record { spec, progress, .. }: &mut Record) -> Option<Step> {
    let (first, last) = (spec.brokers + 1, progress.brokers);
    progress.needs_rebalance |= first <= last;
    (first <= last).then_some(Step::Begin(Goal::Drain { first, last }))
}
