use millrace_coordinator::transactions::State;
use millrace_coordinator::transactions::TransactionError::*;
use millrace_wire::Outcome::{Abort, Commit};

use crate::scenario::*;

#[test]
fn a_new_producer_aborts_the_old_ones_transaction_and_fences_it() {
    let (mut it, old) = Scenario::ongoing();
    assert_eq!(it.init(None), Err(Concurrent));
    assert_eq!(it.write_markers(), [(1, Abort)]);
    assert_eq!((it.bump(old, Abort), it.init(Some(old))), (Err(Fenced), Err(Fenced)));
    assert_eq!(it.init(None), Ok(producer(1, 2)));
    assert_eq!((it.add(old, &[0]), it.end(old, Commit)), (Err(Fenced), Err(Fenced)));
}

#[test]
fn a_new_producer_lets_a_decided_commit_stand() {
    let (mut it, old) = Scenario::ongoing();
    assert_eq!((it.end(old, Commit), it.init(None)), (Ok(old), Err(Concurrent)));
    assert_eq!(it.write_markers(), [(0, Commit)]);
    assert_eq!(it.init(None), Ok(producer(1, 1)));
}

#[test]
fn a_producer_raises_its_own_epoch_once_however_often_it_asks() {
    let mut it = Scenario::new();
    let own = it.start();
    for _ in 0..2 {
        assert_eq!(it.init(Some(own)), Ok(producer(1, 1)));
        it.restart();
    }
    assert_eq!(it.init(Some(producer(9, 1))), Err(Fenced));
}

#[test]
fn a_producer_that_recovers_aborts_its_own_transaction() {
    let (mut it, own) = Scenario::ongoing();
    assert_eq!(it.init(Some(own)), Err(Concurrent));
    assert_eq!(it.write_markers(), [(1, Abort)]);
    assert_eq!(it.init(Some(own)), Ok(producer(1, 1)));
}

#[test]
fn a_fenced_producer_cannot_abort_its_successors_transaction() {
    let (mut it, _) = Scenario::ongoing_in(1);
    assert_eq!(it.init(Some(producer(1, 0))), Err(Fenced));
    assert_eq!(it.state(), Some(State::Ongoing));
}

#[test]
fn epochs_that_run_out_bring_a_new_producer_id() {
    let mut it = Scenario::new();
    let last = (0..i16::MAX).map(|_| it.start()).last();
    assert_eq!((last, it.start()), (Some(producer(1, i16::MAX - 1)), producer(2, 0)));
}
