//! Any order of requests, by producers old and new, with coordinators that come and go.

use std::collections::BTreeMap;

use millrace_coordinator::transactions::{Producer, State};
use millrace_wire::{Outcome, PartitionIndex};
use proptest::prelude::*;

use crate::scenario::*;

/// What the partitions hold: for each, the producer whose transaction is open there.
#[derive(Default)]
struct Open(BTreeMap<PartitionIndex, Producer>);

impl Open {
    /// Gives the outcome, if the markers closed something.
    fn take_markers(&mut self, it: &mut Scenario) -> Option<Outcome> {
        let ending = it.endings.first()?.clone();
        let before = self.0.len();
        for partition in &ending.partitions {
            if let Some(open) = self.0.remove(&partition.index) {
                let epoch = open.epoch + i16::from(ending.bumped);
                assert_eq!((open.id, epoch), (ending.marker.producer, ending.marker.epoch));
            }
        }
        assert!(self.0.is_empty(), "a transaction ends in all of its partitions");
        it.write_markers();
        (before > 0).then_some(ending.marker.outcome)
    }
}

proptest! {
    #[test]
    fn every_write_gets_the_outcome_that_its_producer_was_told(
        steps in prop::collection::vec((0..10u8, 0..3usize, 0..3i32, any::<bool>()), 0..80),
    ) {
        let mut it = Scenario::new();
        let (mut known, mut open, mut told) = (vec![it.start()], Open::default(), None);
        let last = [(7, 0, 0, false), (8, 0, 0, false), (7, 0, 0, false)];
        for (step, age, index, flag) in steps.into_iter().chain(last) {
            let own = known[(known.len() - 1).saturating_sub(age)];
            let outcome = if flag { Outcome::Commit } else { Outcome::Abort };
            let answer = match step {
                0 => it.init(flag.then_some(own)).ok(),
                1..=3 => it.add(own, &[index]).ok().map(|()| {
                    assert!(open.0.values().all(|other| *other == own), "one writer at a time");
                    open.0.insert(PartitionIndex(index), own);
                    own
                }),
                4 | 5 => {
                    let ended = if step == 4 { it.end(own, outcome) } else { it.bump(own, outcome) };
                    if ended.is_ok() && open.0.values().any(|writer| *writer == own) {
                        assert_eq!(*told.get_or_insert(outcome), outcome);
                    }
                    ended.ok()
                }
                6 | 7 => {
                    if let Some(marked) = open.take_markers(&mut it) {
                        assert_eq!(marked, told.take().unwrap_or(Outcome::Abort));
                    }
                    None
                }
                8 => {
                    it.pass(TIMEOUT_MS);
                    None
                }
                _ => {
                    it.restart();
                    None
                }
            };
            known.extend(answer.filter(|given| !known.contains(given)));
            let is_prepared = matches!(it.state(), Some(State::Prepared(_)));
            assert_eq!(it.endings.len(), usize::from(is_prepared));
            assert_eq!(it.allowance.used_bytes(), it.coordinator.held_bytes());
        }
        assert!(open.0.is_empty(), "no transaction hangs");
    }
}
