use millrace_coordinator::GroupError::{self, *};
use millrace_coordinator::transactions::Producer;
use millrace_coordinator::{Claim, Commit, NewCursor};
use millrace_wire::Outcome::{self, Abort};
use millrace_wire::{Marker, ProducerId};

use crate::flock::Flock;
use crate::scenario::*;

impl Scenario {
    /// Commits on `orders` in the transaction that `producer` has in epoch 5.
    fn pend_as(&mut self, claim: Claim, producer: i64, offset: i64) -> Result<(), GroupError> {
        let commit = Commit { claim, ..outsider(GROUP) };
        let producer = Producer { id: ProducerId(producer), epoch: 5 };
        self.call(|it, now| {
            it.commit_pending(now, commit, producer, &[new_cursor("orders", offset)])
        })?[0]
    }

    fn pend(&mut self, producer: i64, offset: i64) {
        assert_eq!(self.pend_as(Claim::OUTSIDER, producer, offset), Ok(()));
    }

    fn mark_in(&mut self, epoch: i16, bumped: bool, producer: i64, outcome: Outcome) {
        let marker =
            Marker { producer: ProducerId(producer), epoch, coordinator_epoch: 0, outcome };
        self.call(|it, now| it.end_transaction(now, marker, bumped));
    }

    fn mark(&mut self, producer: i64, outcome: Outcome) {
        self.mark_in(5, false, producer, outcome);
    }

    /// The cursor on `orders`, and whether it may yet move.
    fn standing(&self) -> (Option<i64>, bool) {
        (
            self.committed("orders"),
            self.coordinator.is_pending(GROUP, &partition("orders"), TOPIC_ID),
        )
    }
}

#[test]
fn a_pending_cursor_counts_only_once_its_transaction_commits() {
    let mut group = Scenario::new();
    for (offset, outcome, before, after) in [(1, Outcome::Commit, None, 1), (2, Abort, Some(1), 1)]
    {
        group.pend(7, offset);
        group.mark(8, Outcome::Commit);
        group.restart();
        assert_eq!(group.standing(), (before, true));
        group.mark(7, outcome);
        group.restart();
        assert_eq!(group.standing(), (Some(after), false));
    }
}

#[test]
fn the_cursor_that_was_written_last_wins_whichever_commits_first() {
    for order in [[7, 8], [8, 7]] {
        let mut group = Scenario::new();
        group.pend(8, 10);
        group.pend(7, 20);
        group.restart();
        order.into_iter().for_each(|producer| group.mark(producer, Outcome::Commit));
        assert_eq!(group.standing(), (Some(20), false));

        group.pend(7, 30);
        assert_eq!(group.commit("tool", "orders", 5), Ok(()));
        group.mark(7, Outcome::Commit);
        assert_eq!(group.standing(), (Some(5), false));
    }
}

#[test]
fn a_late_marker_of_the_second_protocol_spares_the_next_transaction() {
    let mut group = Scenario::new();
    group.pend(7, 1);
    group.mark_in(5, true, 7, Abort);
    assert_eq!(group.standing(), (None, true));
    group.mark_in(6, true, 7, Outcome::Commit);
    assert_eq!(group.standing(), (Some(1), false));
}

#[test]
fn any_prefix_of_the_log_compacted_or_not_ends_the_same_when_the_marker_is_repeated() {
    let mut group = Scenario::new();
    assert_eq!(group.commit("tool", "orders", 1), Ok(()));
    group.pend(8, 2);
    group.pend(7, 3);
    let decided = group.log.len();
    group.mark(7, Outcome::Commit);
    let whole = group.log.clone();
    for (end, compacts) in (decided..=whole.len()).flat_map(|end| [(end, false), (end, true)]) {
        let is_last = |at: usize| whole[at + 1..end].iter().all(|later| later.0 != whole[at].0);
        let kept = (0..end).filter(|at| !compacts || is_last(*at) && whole[*at].1.is_some());
        group.log = kept.map(|at| whole[at].clone()).collect();
        group.restart();
        group.mark(7, Outcome::Commit);
        assert_eq!(group.standing(), (Some(3), false));
    }
}

#[test]
fn a_marker_or_a_new_coordinator_voids_a_guard() {
    let mut group = Scenario::new();
    let [own, other] = [7, 8].map(|producer| group.coordinator.guard(ProducerId(producer)));
    group.mark(7, Abort);
    assert_eq!((own.holds(), other.holds()), (false, true));
    group.restart();
    assert!(!other.holds());
}

#[test]
fn a_member_is_fenced_by_its_generation_and_a_bare_producer_is_not() {
    let mut group = Scenario::new();
    group.join("a");
    let joined = group.joined("a").clone();
    let own =
        Claim { member_id: &joined.member_id, instance_id: None, generation: joined.generation_id };
    assert_eq!(group.pend_as(own, 7, 1), Ok(()), "even before the assignment");
    assert_eq!(group.pend_as(Claim { generation: 9, ..own }, 7, 1), Err(IllegalGeneration));
    assert_eq!(group.pend_as(Claim { member_id: "b", ..own }, 7, 1), Err(UnknownMember));
    assert_eq!(group.pend_as(Claim::OUTSIDER, 7, 1), Ok(()));
}

#[test]
fn pending_cursors_keep_their_group_until_it_is_deleted() {
    let mut group = Scenario::new();
    group.pend(7, 1);
    group.pass(2 * RETENTION_MS);
    assert_eq!(group.standing(), (None, true));
    assert_eq!(group.call(|it, now| it.delete(now, GROUP)), Ok(()));
    group.mark(7, Outcome::Commit);
    group.restart();
    assert_eq!((group.standing(), group.allowance.used_bytes()), ((None, false), 0));
}

#[test]
fn a_server_assigned_member_pends_only_on_what_it_has_held_since_its_epoch() {
    let mut flock = Flock::of(1, &["a"]);
    let first = flock.consumer("a").epoch;
    flock.add("b", |_| {});
    flock.settle();
    let [own, other] = ["a", "b"].map(|name| flock.consumer(name).epoch);
    let topic_id = flock.id("orders", 0).topic;
    let mut pend = |member_id: &str, generation, offset| {
        let claim = Claim { member_id, instance_id: None, generation };
        let cursor = NewCursor { topic_id, ..new_cursor("orders", offset) };
        let producer = Producer { id: ProducerId(7), epoch: 5 };
        flock.group.call(|it, now| {
            it.commit_pending(now, Commit { claim, ..outsider(GROUP) }, producer, &[cursor])?[0]
        })
    };
    assert!(first < own);
    assert_eq!(
        pend("a", first, 1),
        Ok(()),
        "a rebalance that leaves it the partition aborts nothing"
    );
    assert_eq!(pend("a", own, 2), Ok(()));
    assert_eq!(pend("a", own + 1, 3), Err(StaleEpoch));
    assert_eq!(pend("b", other, 4), Err(StaleEpoch));
    assert_eq!(pend("c", own, 5), Err(UnknownMember));
    flock.leave("a");
    assert!(flock.group.coordinator.is_pending(GROUP, &partition("orders"), topic_id));
    flock.group.mark(7, Outcome::Commit);
    let cursor = flock.group.coordinator.cursor(GROUP, &partition("orders"), topic_id);
    assert_eq!(cursor.map(|cursor| cursor.offset.0), Some(2));
}

#[test]
fn a_producer_is_awaited_unchanged_until_its_next_commit_or_marker() {
    let mut group = Scenario::new();
    [7, 8, 9].into_iter().for_each(|producer| group.pend(producer, 1));
    group.restart();
    let awaited = group.coordinator.awaited();
    group.pend(7, 2);
    group.mark(8, Abort);
    let seen = Vec::from_iter(awaited.iter().map(|(it, guard)| (it.id.0, it.epoch, guard.holds())));
    assert_eq!(seen, [(7, 5, false), (8, 5, false), (9, 5, true)]);
}
