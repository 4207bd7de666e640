use millrace_coordinator::transactions::TransactionError::*;
use millrace_coordinator::transactions::{Coordinator, Filter, State};
use millrace_wire::Outcome::{Abort, Commit};

use crate::scenario::*;

#[test]
fn a_transaction_times_out_from_its_beginning_whoever_coordinates() {
    let (mut it, own) = Scenario::ongoing();
    it.pass(TIMEOUT_MS / 2);
    assert_eq!(it.add(own, &[1]), Ok(()));
    it.restart();
    it.pass(TIMEOUT_MS / 2 - 2);
    assert_eq!(it.add(own, &[2]), Ok(()));
    it.pass(1);
    assert_eq!(it.state(), Some(State::Ongoing));
    it.pass(1);
    assert_eq!(it.write_markers(), [(1, Abort)]);
}

#[test]
fn a_producer_that_timed_out_cannot_commit_but_can_go_on() {
    let (mut it, own) = Scenario::ongoing();
    it.pass(TIMEOUT_MS);
    it.write_markers();
    assert_eq!((it.end(own, Commit), it.bump(own, Commit)), (Err(Fenced), Err(InvalidState)));
    assert_eq!(it.bump(own, Abort), Ok(producer(1, 1)));
    assert_eq!(it.init(Some(own)), Ok(producer(1, 1)));
}

#[test]
fn a_decided_transaction_neither_times_out_nor_expires() {
    let (mut it, own) = Scenario::ongoing();
    assert_eq!(it.end(own, Commit), Ok(own));
    it.pass(2 * EXPIRATION_MS);
    assert_eq!(it.write_markers(), [(0, Commit)]);
}

#[test]
fn an_idle_id_expires_and_frees_its_memory() {
    let mut it = Scenario::new();
    let own = it.start();
    it.pass(EXPIRATION_MS - 1);
    it.restart();
    assert_eq!(it.state(), Some(State::Empty));
    it.pass(1);
    assert_eq!((it.add(own, &[0]), it.allowance.used_bytes()), (Err(UnknownProducer), 0));
    it.restart();
    assert_eq!((it.state(), it.init(Some(own))), (None, Ok(producer(2, 0))));
}

#[test]
fn a_clock_that_is_set_gives_a_whole_timeout() {
    for jump in [-10 * TIMEOUT_MS, 10 * TIMEOUT_MS] {
        let (mut it, own) = Scenario::ongoing();
        it.now = it.now.plus_ms(jump);
        it.call(Coordinator::restart_timeouts);
        it.pass(TIMEOUT_MS - 1);
        assert_eq!(it.add(own, &[1]), Ok(()));
        it.pass(1);
        assert_eq!(it.state(), Some(State::Prepared(Abort)));
    }
}

#[test]
fn a_list_is_narrowed_by_state_producer_and_age() {
    let (mut it, own) = Scenario::ongoing();
    it.pass(100);
    let count = |filter| it.coordinator.list(it.now, &filter).len();
    let by_state = |name| count(Filter { states: [name].into(), ..Filter::default() });
    let by_producer = |id| count(Filter { producers: [id].into(), ..Filter::default() });
    let by_age = |ms| count(Filter { older_than_ms: Some(ms), ..Filter::default() });
    assert_eq!([by_state("Ongoing"), by_producer(own.id), by_age(99)], [1; 3]);
    assert_eq!([by_state("Empty"), by_producer(producer(2, 0).id), by_age(100)], [0; 3]);
}
