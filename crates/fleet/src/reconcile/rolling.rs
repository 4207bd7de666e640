//! Restarts brokers one at a time, on new settings or a new version, and undoes an update that fails.

use super::{Observation, Step, members};
use crate::driver::BrokerId;
use crate::model::FailedUpdate;
use crate::record::{Record, Turn};

/// A new version must last this long before the next broker gets it.
const PROBATION_MS: i64 = 3000;

/// Whether the cluster is whole, and could spare any one broker.
fn is_calm(record: &Record, seen: &Observation) -> bool {
    members(record).all(|id| seen.has(id, |it| it.is_ready && it.is_safe_to_stop))
}

pub(super) fn begin_turn(record: &mut Record, seen: &Observation) -> Option<Step> {
    let wanted = record.spec.version.clone();
    // Those that are about to leave need no restart.
    let mut staying = members(record).take(record.spec.brokers.into());
    let is_due = |id: &_| record.version_of(*id) != wanted || seen.has(*id, |it| it.is_outdated);
    let Some(broker) = staying.find(is_due) else { return settle(record) };
    if !is_calm(record, seen) {
        return Some(Step::Wait(format!("broker {broker} to be safe to stop")));
    }
    let progress = &mut record.progress;
    if wanted == progress.version {
        progress.updated.remove(&broker);
    } else {
        progress.updated.insert(broker, wanted);
    }
    progress.turn = Some(Turn { broker, started_ms: None, has_failed: false });
    Some(Step::Reconsider)
}

/// Makes the wanted version the one to return to.
fn settle(Record { spec, progress, .. }: &mut Record) -> Option<Step> {
    if progress.version == spec.version && progress.updated.is_empty() {
        return None;
    }
    progress.version = spec.version.clone();
    progress.updated.clear();
    Some(Step::Reconsider)
}

/// `None` while a turn only waits.
pub(super) fn go_on(record: &mut Record, seen: &Observation) -> Option<Step> {
    if !record.progress.is_founded {
        return settle(record);
    }
    let turn = record.progress.turn?;
    let broker = turn.broker;
    let is_over = match turn.started_ms {
        Some(started_ms) => {
            // A clock that was set back must not prolong it.
            let is_recent = (0..PROBATION_MS).contains(&(seen.now_ms - started_ms));
            is_calm(record, seen) && !(is_recent && record.progress.updated.contains_key(&broker))
        }
        None if seen.is_down(broker) => {
            record.progress.turn = Some(Turn { started_ms: Some(seen.now_ms), ..turn });
            return Some(Step::Start(broker));
        }
        None if seen.has(broker, |it| it.is_outdated) => {
            let may_stop = match turn.has_failed {
                true => seen.has(broker, |it| it.is_safe_to_stop || !it.is_ready),
                false => is_calm(record, seen),
            };
            return may_stop.then_some(Step::Stop(broker));
        }
        // The change was taken back in time.
        None => seen.has(broker, |it| it.is_ready),
    };
    is_over.then(|| {
        record.progress.turn = None;
        Step::Reconsider
    })
}

/// Gives a broker that fails on a new version the old one, and makes that the wanted one again.
pub(super) fn undo_failure(record: &mut Record, seen: &Observation) -> Option<Step> {
    let mut updated = record.progress.updated.keys();
    let (broker, reason) = updated.find_map(|id| Some((*id, failure(record, seen, *id)?)))?;
    let Record { spec, progress, status, .. } = record;
    let version = progress.updated.remove(&broker)?;
    if spec.version == version {
        spec.version = progress.version.clone();
        status.failed_update = Some(FailedUpdate { version, reason });
    }
    if let Some(turn) = &mut progress.turn {
        if turn.broker == broker {
            *turn = Turn { broker, started_ms: None, has_failed: true };
        } else if turn.started_ms.is_none() {
            progress.updated.remove(&turn.broker);
        }
    }
    Some(Step::Reconsider)
}

fn failure(record: &Record, seen: &Observation, broker: BrokerId) -> Option<String> {
    let turn = record.progress.turn.filter(|turn| turn.broker == broker);
    match turn.map(|turn| turn.started_ms) {
        Some(None) => None,
        _ if seen.is_down(broker) => {
            seen.failure_of(broker).or_else(|| Some(format!("Broker {broker} did not start.")))
        }
        Some(Some(started_ms)) if seen.now_ms - started_ms > seen.start_timeout_ms => {
            let reason = format!("Broker {broker} was not ready and in sync in time.");
            (!is_calm(record, seen)).then_some(reason)
        }
        _ => None,
    }
}
