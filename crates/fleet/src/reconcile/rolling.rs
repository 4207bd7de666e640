//! Restarts brokers one at a time, on new settings or a new version, and undoes an update that fails.

use super::{Observation, Step, members};
use crate::driver::{BrokerId, Presence};
use crate::model::FailedUpdate;
use crate::record::{Record, Turn};

/// A new version must last this long before the next broker gets it.
const PROBATION_MS: i64 = 3000;
/// How long a restarted broker gets to catch up, before a full one is stopped although that is unsafe.
const CATCH_UP_MS: i64 = 30_000;

/// Whether the cluster is whole, and could spare any one broker.
fn is_calm(record: &Record, seen: &Observation) -> bool {
    members(record).all(|id| seen.has(id, |it| it.is_ready && it.is_safe_to_stop))
}

/// The broker to restart now, so that it has room again.
///
/// A full follower is out of sync, so the cluster is not calm until that is done. Several of them
/// can keep each other from ever being safe to stop. One alone only waits for others to catch up.
fn to_relieve(record: &Record, seen: &Observation) -> Option<BrokerId> {
    if !members(record).all(|id| seen.has(id, |it| it.is_ready)) {
        return None;
    }
    let is_due = |id: &_| seen.cramped.contains(id) && seen.has(*id, |it| it.is_outdated);
    let safe = members(record).filter(is_due).find(|id| seen.has(*id, |it| it.is_safe_to_stop));
    let has_waited = !seen.is_within(CATCH_UP_MS, record.progress.stirred_ms);
    let is_deadlock = has_waited && members(record).filter(is_due).count() > 1;
    safe.or_else(|| members(record).find(is_due).filter(|_| is_deadlock))
}

pub(super) fn relieve(record: &mut Record, seen: &Observation) -> Option<Step> {
    record.progress.turn = Some(Turn::of(to_relieve(record, seen)?));
    Some(Step::Reconsider)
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
    progress.turn = Some(Turn::of(broker));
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
    let (broker, cramped) = (turn.broker, to_relieve(record, seen));
    let is_over = match turn.started_ms {
        Some(_) => {
            let is_on_probation = seen.is_within(PROBATION_MS, turn.started_ms)
                && record.progress.updated.contains_key(&broker);
            (is_calm(record, seen) || cramped.is_some()) && !is_on_probation
        }
        None if seen.is_down(broker) => return Some(start(record, turn, seen)),
        None if cramped == Some(broker) => return Some(Step::Stop(broker)),
        // It gives way, and has its turn later.
        None if cramped.is_some() => true,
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

fn start(Record { progress, .. }: &mut Record, turn: Turn, seen: &Observation) -> Step {
    progress.stirred_ms = Some(seen.now_ms);
    progress.turn = Some(Turn { started_ms: progress.stirred_ms, ..turn });
    Step::Start(turn.broker)
}

/// A start that was stored and not made, as by a fleet that died just then, says nothing of a version.
pub(super) fn repeat_start(record: &mut Record, seen: &Observation) -> Option<Step> {
    let turn = record.progress.turn.filter(|it| it.started_ms.is_some() && !it.is_repeated)?;
    let is_unstarted =
        seen.has(turn.broker, |it| it.presence == Presence::Stopped { failure: None });
    is_unstarted.then(|| start(record, Turn { is_repeated: true, ..turn }, seen))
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
            *turn = Turn { has_failed: true, ..Turn::of(broker) };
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
