//! Random histories: clients that do anything in any order, over restarts and compaction.

use std::collections::BTreeMap;

use millrace_coordinator::{Allowance, GroupState};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::scenario::*;

const NAMES: [&str; 5] = ["a", "b", "c", "static", "static again"];
const TOPICS: [&str; 2] = ["orders", "other"];

fn step(group: &mut Scenario, action: u8, who: usize) {
    let (name, topic) = (NAMES[who], TOPICS[who % 2]);
    group.client(name).request.group_instance_id =
        name.starts_with("static").then(|| text("static"));
    match action {
        0..=3 => group.join(name),
        4 => group.join_once(name, 9),
        5..=8 => group.sync(name),
        9 => group.client(name).request.member_id = text(""),
        10 => {
            group.client(name).request.protocols = protocols(&["sticky", "range"][who % 2..], topic)
        }
        11 => drop(group.heartbeat(name)),
        12 => drop(group.leave(name)),
        13..=15 => drop(group.commit(name, topic, group.log.len() as i64)),
        16 => drop(group.call(|coordinator, now| coordinator.delete(now, GROUP))),
        17 => {
            drop(group.call(|coordinator, now| {
                coordinator.delete_cursors(now, GROUP, &[partition(topic)])
            }))
        }
        18 => group.pass([1, SESSION_MS / 2, SESSION_MS, REBALANCE_MS, RETENTION_MS][who]),
        _ => group.restart(),
    }
}

/// The log as a cleaner leaves it that has got to `end`, with or without its tombstones.
pub fn compact(log: &[Entry], end: usize, keep_tombstones: bool) -> Vec<Entry> {
    let last: BTreeMap<_, _> =
        log[..end].iter().enumerate().map(|(at, (key, _))| (key, at)).collect();
    let kept = |(at, (key, value)): &(usize, &Entry)| {
        *at >= end || last[key] == *at && (keep_tombstones || value.is_some())
    };
    log.iter().enumerate().filter(kept).map(|(_, entry)| entry.clone()).collect()
}

pub fn seeded(cases: u32) -> ProptestConfig {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    ProptestConfig { cases, rng_seed, failure_persistence, ..ProptestConfig::default() }
}

fn history() -> impl Strategy<Value = Vec<(u8, usize)>> {
    prop::collection::vec((0..20u8, 0..NAMES.len()), 0..120)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn every_request_is_answered_and_everything_is_freed(history in history(), delay_ms in prop::sample::select(&[0, 3000])) {
        let mut group = Scenario::with(|config| (config.initial_rebalance_delay_ms, config.max_group_size) = (delay_ms, 3));
        history.into_iter().for_each(|(action, who)| step(&mut group, action, who));
        group.pass(3 * REBALANCE_MS);
        prop_assert!(group.waiting.is_empty());
        group.pass(2 * RETENTION_MS);
        prop_assert_eq!((group.allowance.used_bytes(), group.coordinator.next_deadline()), (0, None));
        prop_assert!(compact(&group.log, group.log.len(), false).is_empty());
    }

    #[test]
    fn any_compacted_form_of_the_log_loads_to_the_live_state(history in history()) {
        let mut group = Scenario::new();
        history.into_iter().for_each(|(action, who)| step(&mut group, action, who));
        let live = group.coordinator.describe(GROUP).ok().filter(|view| view.summary.state == GroupState::Stable);
        for (end, keep_tombstones) in (0..=group.log.len()).flat_map(|end| [(end, true), (end, false)]) {
            let loaded = load(&compact(&group.log, end, keep_tombstones), group.now, &group.config, &Allowance::new(0), 0);
            prop_assert!(loaded.cursors(GROUP, |_| true).eq(group.coordinator.cursors(GROUP, |_| true)));
            if let Some(live) = &live {
                let loaded = loaded.describe(GROUP)?;
                prop_assert_eq!((&loaded.summary, &loaded.members), (&live.summary, &live.members));
            }
        }
    }
}
