//! The checker finds each kind of violation, and passes what is allowed.

use millrace_history::{History, Keyed, Message, Offset, Violation};

const A: Message = Message { producer: 1, number: 0 };
const B: Message = Message { producer: 1, number: 1 };
const C: Message = Message { producer: 2, number: 0 };

/// A, B and C were sent.
fn with_acknowledged(placed: &[(Offset, Message)]) -> History {
    let mut history = History::default();
    [A, B, C].into_iter().for_each(|message| history.sent(message, None));
    placed.iter().for_each(|&(offset, message)| history.acknowledged(message, offset));
    history
}

/// A sets a key, and B does `then`.
fn compacted(then: Keyed) -> History {
    let mut history = with_acknowledged(&[(0, A), (1, B)]);
    history.sent(A, Some(Keyed::Value(7)));
    history.sent(B, Some(then));
    history
}

fn ending(mut history: History, remains: &[(Offset, Message)]) -> Vec<Violation> {
    history.remains("end", remains.iter().copied());
    history.check().err().map_or_else(Vec::new, |violations| violations.0)
}

fn lost(message: Message, offset: Offset, by: &str) -> Violation {
    Violation::Lost { message, offset, by: by.into() }
}

#[test]
fn a_message_that_was_not_acknowledged_may_be_there_or_not() {
    assert_eq!(ending(with_acknowledged(&[(0, A)]), &[(0, A), (1, C)]), []);
}

#[test]
fn an_acknowledged_message_that_is_missing_is_lost() {
    let history = with_acknowledged(&[(0, A), (1, B)]);
    assert_eq!(ending(history.clone(), &[(0, A)]), [lost(B, 1, "end")]);
    assert_eq!(ending(history, &[(1, B)]), [lost(A, 0, "end")]);
}

#[test]
fn so_is_one_that_was_only_read() {
    let mut history = with_acknowledged(&[]);
    history.read("reader", 0, A);
    assert_eq!(ending(history, &[]), [lost(A, 0, "end")]);
}

#[test]
fn a_reader_may_skip_a_message_only_by_seeking() {
    let mut history = with_acknowledged(&[]);
    history.seek("seeker", 1);
    history.read("seeker", 1, B);
    history.read("skipper", 1, B);
    assert_eq!(ending(history, &[(0, A), (1, B)]), [lost(A, 0, "skipper")]);
}

#[test]
fn a_message_may_be_missing_after_its_deletion_or_expiry_but_not_before() {
    let mut history = with_acknowledged(&[(0, A), (1, B), (2, C)]);
    history.deleting_before(1);
    history.read("early", 2, C);
    history.expired(B);
    history.read("late", 2, C);
    assert_eq!(ending(history, &[(2, C)]), [lost(B, 1, "early")]);
}

#[test]
fn a_message_that_is_stored_twice_is_repeated() {
    let (mut history, remains) = (with_acknowledged(&[(1, A)]), [(0, A), (1, A)]);
    let repeated = Violation::Repeated { message: A, first: 0, second: 1, by: "end".into() };
    assert_eq!(ending(history.clone(), &remains), [repeated]);
    history.allow_repeats();
    assert_eq!(ending(history, &remains), []);
}

#[test]
fn one_producers_messages_out_of_order_are_reordered() {
    let reordered = Violation::Reordered { earlier: A, later: B, offset: 1 };
    assert_eq!(ending(with_acknowledged(&[]), &[(0, C), (1, B), (2, A)]), [reordered]);
}

#[test]
fn a_message_at_another_offset_has_moved_and_its_place_was_taken() {
    let replaced = Violation::Replaced { offset: 0, first: A, second: C };
    let moved = Violation::Moved { message: A, from: 0, to: 1 };
    assert_eq!(ending(with_acknowledged(&[(0, A)]), &[(0, C), (1, A)]), [replaced, moved]);
}

#[test]
fn a_message_that_was_not_sent_here_or_was_refused_must_not_appear() {
    let mut history = History::default();
    history.sent(B, None);
    history.refused(B);
    let invented = Violation::Invented { message: A, offset: 0 };
    let written = Violation::WrittenThoughRefused { message: B, offset: 1 };
    assert_eq!(ending(history, &[(0, A), (1, B)]), [invented, written]);
}

#[test]
fn offsets_and_readers_must_not_go_backwards() {
    let mut history = with_acknowledged(&[]);
    [1, 2, 2, 1].into_iter().for_each(|offset| history.rising("the end", offset));
    history.read("reader", 0, A);
    history.read("reader", 0, A);
    let back = |what: &str, from, to| Violation::WentBack { what: what.into(), from, to };
    let expected = [back("the end", 2, 1), back("the position of reader", 1, 0)];
    assert_eq!(ending(history, &[(0, A)]), expected);
}

#[test]
fn replicas_must_agree_even_where_losses_are_allowed() {
    let mut history = with_acknowledged(&[(0, C)]);
    history.allow_losses();
    history.remains("other", [(0, A), (1, B)]);
    assert_eq!(ending(history.clone(), &[(0, A), (1, B)]), []);
    let differ = Violation::Differ { one: "other".into(), other: "end".into(), offset: 1 };
    assert_eq!(ending(history, &[(0, A)]), [differ]);
}

#[test]
fn compaction_may_drop_only_tombstones_and_values_that_have_a_successor() {
    assert_eq!(ending(compacted(Keyed::Value(7)), &[(1, B)]), []);
    assert_eq!(ending(compacted(Keyed::Tombstone(7)), &[]), []);
    assert_eq!(ending(compacted(Keyed::Value(8)), &[(1, B)]), [lost(A, 0, "end")]);
}

#[test]
fn a_value_that_outlives_its_tombstone_is_revived() {
    let revived = Violation::Revived { message: A, offset: 0, by: "end".into() };
    assert_eq!(ending(compacted(Keyed::Tombstone(7)), &[(0, A)]), [revived]);
}

#[test]
fn a_history_that_nobody_read_to_its_end_does_not_pass() {
    let outcome = with_acknowledged(&[(0, A)]).check();
    assert_eq!(outcome.map_err(|violations| violations.0), Err(vec![Violation::Unread]));
}

#[test]
fn a_forgotten_message_is_not_missed_and_a_later_one_is() {
    let mut history = with_acknowledged(&[(0, A), (1, B)]);
    history.read("reader", 0, A);
    history.forget_below(B.number);
    assert_eq!(ending(history.clone(), &[(1, B)]), []);
    assert_eq!(ending(history, &[]), [lost(B, 1, "end")]);
}
