//! Who gets which record, and how often.

use millrace_coordinator::share::Verdict::{Accept, Gap, Reject, Release, Renew};
use millrace_coordinator::share::{Acknowledgements, Quota, ShareError};
use millrace_wire::{Offset, Timestamp};

use super::{A, B, LOCK_MS, Queue};

#[test]
fn members_take_whole_batches_unless_they_ask_for_an_exact_number() {
    let mut queue = Queue::of(&[10, 10, 10]);
    assert_eq!(queue.fetch_up_to(A, Quota::new(11, false)), [(0..20, 1)]);
    assert_eq!(queue.fetch_up_to(B, Quota::new(3, true)), [(20..23, 1)]);
    assert_eq!(queue.fetch(A), [(23..30, 1)]);
    assert_eq!(queue.fetch(B), []);
}

#[test]
fn only_released_records_come_again() {
    let mut queue = Queue::of(&[8]);
    queue.fetch(A);
    queue.say(A, &[(0..2, Accept), (2..4, Release), (4..5, Reject), (5..6, Gap)]).unwrap();
    assert_eq!((queue.start(), queue.partition.progress().done_ahead()), (2, 2));
    assert_eq!(queue.fetch(B), [(2..4, 2)]);
    queue.say(B, &[(2..4, Accept)]).unwrap();
    assert_eq!(queue.start(), 6);
}

#[test]
fn one_bad_verdict_refuses_them_all() {
    let mut queue = Queue::of(&[2, 2]);
    assert_eq!(queue.say(A, &[(0..1, Accept)]), Err(ShareError::NotHeld));
    queue.fetch_up_to(A, Quota::new(1, false));
    queue.fetch(B);
    assert_eq!(queue.say(A, &[(0..2, Accept), (2..3, Accept)]), Err(ShareError::NotHeld));
    assert!(matches!(
        queue.say(A, &[(0..2, Accept), (9..10, Accept)]),
        Err(ShareError::Invalid(_))
    ));
    assert_eq!(queue.start(), 0);
}

#[test]
fn malformed_batches_of_verdicts_are_refused() {
    let push = |at, types: &[i8]| Acknowledgements::default().push_batch(at, types, false);
    assert_eq!((push((3, 4), &[1]), push((3, 4), &[0, 3])), (Ok(()), Ok(())));
    let bad: [(_, &[i8]); 8] = [
        ((4, 3), &[1]),
        ((-1, 3), &[1]),
        ((3, 4), &[]),
        ((3, 4), &[1, 1, 1]),
        ((3, 4), &[4]),
        ((3, 4), &[1, -1]),
        ((i64::MIN, i64::MAX), &[1, 1]),
        ((i64::MAX, i64::MAX), &[1]),
    ];
    for (at, types) in bad {
        assert!(matches!(push(at, types), Err(ShareError::Invalid(_))), "{at:?} {types:?}");
    }
}

#[test]
fn a_lock_runs_out_unless_it_is_renewed() {
    let mut queue = Queue::of(&[4]);
    queue.fetch(A);
    queue.wait(LOCK_MS - 1);
    queue.say(A, &[(0..1, Renew)]).unwrap();
    queue.wait(1);
    assert_eq!(queue.partition.next_expiry(), Some(Timestamp(2 * LOCK_MS - 1)));
    assert_eq!(queue.say(A, &[(1..2, Accept)]), Err(ShareError::NotHeld));
    assert_eq!(queue.fetch(B), [(1..4, 2)]);
    queue.rules.may_renew = false;
    assert_eq!(queue.say(A, &[(0..1, Renew)]), Err(ShareError::RenewalDisabled));
}

#[test]
fn a_record_that_kills_its_consumers_takes_no_other_with_it() {
    let (mut queue, poison, mut seen) = (Queue::of(&[16]), 5, Vec::new());
    while let [(got, deliveries), ..] = &queue.fetch(A)[..] {
        if got.contains(&poison) {
            seen.push((got.end - got.start, *deliveries));
            queue.partition.release(&queue.rules, A);
        } else {
            queue.say(A, &[(got.clone(), Accept)]).unwrap();
        }
    }
    assert_eq!(seen, [(16, 1), (16, 2), (16, 3), (8, 4), (1, 5)]);
    assert_eq!(queue.start(), 16);
}

#[test]
fn nothing_new_is_acquired_far_above_an_unfinished_record() {
    let mut queue = Queue::of(&[60, 60, 60]);
    assert_eq!(queue.fetch(A), [(0..120, 1)]);
    queue.say(A, &[(1..119, Accept), (119..120, Release)]).unwrap();
    assert_eq!(queue.fetch(B), [(119..120, 2)]);
    assert_eq!(queue.partition.next(Offset(0), &queue.rules), None);
    queue.say(A, &[(0..1, Accept)]).unwrap();
    assert_eq!(queue.fetch(A), [(120..180, 1)]);
}

#[test]
fn a_huge_batch_is_acquired_in_parts() {
    let mut queue = Queue::of(&[1_000_000]);
    queue.append(0, 1, false);
    assert_eq!(queue.fetch(A), [(0..16_484, 1)]);
    assert_eq!(queue.fetch(B), []);
}

#[test]
fn offsets_without_records_are_passed_over() {
    let mut queue = Queue::of(&[]);
    queue.append(1 << 40, 2, false);
    queue.append(5, 2, true);
    queue.append(0, 1, false);
    let first = (1 << 40) + 7;
    assert_eq!(queue.fetch(A), [(first..first + 2, 1)]);
    queue.say(A, &[(first..first + 2, Accept)]).unwrap();
    assert_eq!(queue.start(), queue.end());
}

#[test]
fn deleted_records_are_let_go_and_may_still_be_acknowledged() {
    let mut queue = Queue::of(&[4, 4]);
    queue.fetch(A);
    assert!(queue.partition.trim(Offset(6)));
    assert_eq!(queue.say(A, &[(0..7, Release)]), Ok(()));
    assert_eq!(queue.fetch(B), [(6..7, 2)]);
}

#[test]
fn an_answer_that_never_went_out_is_no_delivery() {
    let mut queue = Queue::of(&[4]);
    let acquired = queue.reserve(A, Quota::new(9, false));
    queue.wait(10 * LOCK_MS);
    assert_eq!(queue.fetch(B), []);
    queue.partition.trim(Offset(1));
    assert!(!queue.partition.hand_over(queue.now, &queue.rules, A, &acquired));
    queue.partition.retract(A, &acquired);
    assert_eq!(queue.fetch(B), [(1..4, 1)]);
}

#[test]
fn a_failover_keeps_verdicts_and_counts_and_gives_up_on_nothing() {
    let mut queue = Queue::of(&[3]);
    queue.rules.delivery_limit = 2;
    queue.fetch(A);
    queue.say(A, &[(0..1, Release), (1..2, Accept)]).unwrap();
    assert_eq!(queue.fetch(A), [(0..1, 2)]);
    queue.fail_over();
    assert_eq!(queue.fetch(B), [(0..1, 3)]);
    assert_eq!(queue.fetch(B), [(2..3, 2)]);
}
