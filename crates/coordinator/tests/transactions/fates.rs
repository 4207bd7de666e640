use millrace_coordinator::transactions::Fate::{self, *};
use millrace_coordinator::transactions::Producer;
use millrace_wire::Outcome::{Abort, Commit};

use crate::scenario::*;

fn fate(it: &Scenario, producer: Producer, index: i32) -> Fate {
    it.coordinator.fates(&[(producer, partitions(&[index])[0].id)])[0]
}

#[test]
fn a_marker_is_owed_to_each_partition_of_a_transaction_until_it_is_written() {
    let (mut it, own) = Scenario::ongoing();
    let stranger = producer(9, 0);
    assert_eq!(
        [fate(&it, own, 0), fate(&it, own, 1), fate(&it, stranger, 0)],
        [Owed, Unknown, Unknown]
    );
    it.bump(own, Abort).unwrap();
    it.restart();
    assert_eq!(fate(&it, own, 0), Owed);
    it.write_markers();
    assert_eq!(fate(&it, own, 0), Unknown);
}

#[test]
fn only_an_epoch_of_its_own_shows_that_a_transaction_was_committed() {
    let (mut it, own) = Scenario::ongoing();
    let next = it.bump(own, Commit).unwrap();
    it.write_markers();
    assert_eq!([fate(&it, own, 0), fate(&it, next, 0)], [Committed, Unknown]);

    let (mut it, own) = Scenario::ongoing();
    it.end(own, Commit).unwrap();
    it.write_markers();
    assert_eq!(fate(&it, own, 0), Unknown);
}
