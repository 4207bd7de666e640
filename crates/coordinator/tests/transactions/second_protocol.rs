use millrace_coordinator::transactions::State;
use millrace_coordinator::transactions::TransactionError::*;
use millrace_wire::Outcome::{Abort, Commit};

use crate::scenario::*;

const LAST: i16 = i16::MAX - 1;

#[test]
fn an_end_raises_the_epoch_and_shuts_out_late_writes() {
    let (mut it, own) = Scenario::ongoing();
    assert_eq!(it.bump(own, Commit), Ok(producer(1, 1)));
    assert!(it.endings[0].bumped);
    assert_eq!(it.write_markers(), [(1, Commit)]);
    assert_eq!((it.add(own, &[0]), it.add(producer(1, 1), &[0])), (Err(Fenced), Ok(())));
}

#[test]
fn a_repeated_end_gets_the_same_epoch_from_any_coordinator() {
    let (mut it, own) = Scenario::ongoing();
    for _ in 0..3 {
        assert_eq!(it.bump(own, Commit), Ok(producer(1, 1)));
        assert_eq!(it.bump(own, Abort), Err(InvalidState));
        it.write_markers();
        it.restart();
    }
}

#[test]
fn a_late_end_does_not_end_the_next_transaction() {
    let (mut it, own) = Scenario::ongoing();
    let next = it.bump(own, Abort).expect("it ends");
    it.write_markers();
    assert_eq!((it.add(next, &[0]), it.bump(own, Abort)), (Ok(()), Err(Fenced)));
    assert_eq!(it.state(), Some(State::Ongoing));
}

#[test]
fn a_transaction_that_reached_no_partition_aborts_but_does_not_commit() {
    let (mut it, own) = Scenario::ongoing();
    let next = it.bump(own, Commit).expect("it ends");
    assert_eq!(it.bump(next, Abort), Err(Concurrent));
    it.write_markers();
    assert_eq!(it.bump(next, Commit), Err(InvalidState));
    assert_eq!(it.bump(next, Abort), Ok(producer(1, 2)));
    assert_eq!((it.state(), it.endings.len()), (Some(State::Complete(Abort)), 0));
}

#[test]
fn the_last_epoch_marks_with_the_old_id_and_goes_on_with_a_new_one() {
    let (mut it, own) = Scenario::ongoing_in(LAST);
    assert_eq!(it.bump(own, Commit), Err(Concurrent));
    it.restart();
    assert_eq!(it.endings[0].marker.producer, own.id);
    assert_eq!(it.write_markers(), [(i16::MAX, Commit)]);
    assert_eq!(it.add(producer(1, i16::MAX), &[0]), Err(Fenced));
    for _ in 0..2 {
        assert_eq!(it.bump(own, Commit), Ok(producer(2, 0)));
        it.restart();
    }
    assert_eq!((it.add(own, &[0]), it.add(producer(2, 0), &[0])), (Err(UnknownProducer), Ok(())));
}

#[test]
fn a_timeout_in_the_last_epoch_leaves_a_way_on() {
    let (mut it, own) = Scenario::ongoing_in(LAST);
    it.pass(TIMEOUT_MS);
    assert_eq!(it.write_markers(), [(i16::MAX, Abort)]);
    assert_eq!(it.init(Some(own)), Ok(producer(2, 0)));
    assert_eq!(it.init(Some(own)), Ok(producer(2, 0)));
}
