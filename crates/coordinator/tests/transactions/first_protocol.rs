use millrace_coordinator::transactions::State;
use millrace_coordinator::transactions::TransactionError::*;
use millrace_wire::Outcome::{Abort, Commit};

use crate::scenario::*;

#[test]
fn a_transaction_ends_in_each_of_its_partitions_and_keeps_its_epoch() {
    let (mut it, own) = Scenario::ongoing();
    assert_eq!(it.add(own, &[2, 1, 2]), Ok(()));
    assert_eq!(it.end(own, Commit), Ok(own));
    let ids: Vec<_> = partitions(&[0, 1, 2]).iter().map(|partition| partition.id).collect();
    assert_eq!((&it.endings[0].partitions, it.endings[0].bumped), (&ids, false));
    assert_eq!(it.write_markers(), [(0, Commit)]);
    assert_eq!(it.state(), Some(State::Complete(Commit)));
}

#[test]
fn only_partitions_of_the_ongoing_transaction_pass() {
    let (mut it, own) = Scenario::ongoing();
    assert_eq!((it.verify(own, &[0]), it.verify(own, &[0, 1])), (Ok(()), Err(NotEnlisted)));
    assert_eq!(it.end(own, Abort), Ok(own));
    assert_eq!(it.verify(own, &[0]), Err(Concurrent));
    it.write_markers();
    assert_eq!(it.verify(own, &[0]), Err(NotEnlisted));
}

#[test]
fn the_next_transaction_waits_for_the_markers() {
    let (mut it, own) = Scenario::ongoing();
    assert_eq!(it.end(own, Commit), Ok(own));
    assert_eq!((it.add(own, &[1]), it.init(None)), (Err(Concurrent), Err(Concurrent)));
    it.write_markers();
    assert_eq!((it.add(own, &[1]), it.verify(own, &[0])), (Ok(()), Err(NotEnlisted)));
}

#[test]
fn a_repeated_end_succeeds_and_a_contrary_one_fails() {
    let (mut it, own) = Scenario::ongoing();
    for _ in 0..3 {
        assert_eq!((it.end(own, Commit), it.end(own, Abort)), (Ok(own), Err(InvalidState)));
        it.write_markers();
        it.restart();
    }
}

#[test]
fn a_repeated_end_rests_on_a_new_record_which_a_deposed_coordinator_cannot_commit() {
    let (mut it, own) = Scenario::ongoing();
    assert_eq!(it.end(own, Commit), Ok(own));
    let records = it.log.len();
    assert_eq!((it.end(own, Commit), it.log.len()), (Ok(own), records + 1));
    assert_eq!(it.write_markers(), [(0, Commit)]);
    assert_eq!((it.end(own, Commit), it.log.len()), (Ok(own), records + 2));
    it.restart();
    assert_eq!((it.state(), it.endings.len()), (Some(State::Complete(Commit)), 0));
}

#[test]
fn nothing_ends_before_it_begins() {
    let mut it = Scenario::new();
    assert_eq!(it.end(producer(1, 0), Abort), Err(UnknownProducer));
    let own = it.start();
    assert_eq!((it.end(own, Commit), it.end(own, Abort)), (Err(InvalidState), Err(InvalidState)));
}

#[test]
fn a_new_coordinator_ends_a_prepared_transaction_in_its_own_epoch() {
    let (mut it, own) = Scenario::ongoing();
    assert_eq!(it.end(own, Commit), Ok(own));
    it.restart();
    assert_eq!(it.endings[0].marker.coordinator_epoch, 1);
    assert_eq!(it.write_markers(), [(0, Commit)]);
}

#[test]
fn a_busy_producer_costs_two_records_a_transaction_and_an_idle_one_completes() {
    let mut it = Scenario::new();
    let own = it.start();
    for _ in 0..10 {
        assert_eq!((it.add(own, &[0]), it.add(own, &[0])), (Ok(()), Ok(())));
        assert_eq!(it.end(own, Commit), Ok(own));
        it.write_markers();
    }
    assert_eq!(it.log.len(), 1 + 2 * 10);
    it.pass(1000);
    it.restart();
    assert_eq!((it.state(), it.endings.len()), (Some(State::Complete(Commit)), 0));
}
