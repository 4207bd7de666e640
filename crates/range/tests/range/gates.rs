use millrace_range::{Gate, Gates, Lineage, Seal};
use millrace_wire::Offset;

use crate::scenario::{ids, p, seal_at};

fn at<'a>(lineage: &'a Lineage, cursors: &[(i32, i64)]) -> Gates<'a> {
    lineage.gates(|index| cursors.iter().find(|it| it.0 == index.0).map(|it| Offset(it.1)))
}

#[test]
fn children_wait_until_the_cursor_has_passed_their_parents_last_message() {
    let mut lineage = Lineage::even(2);
    lineage.split(p(0), None).unwrap();
    assert_eq!(ids(at(&lineage, &[(0, 100)]).open()), [0, 1], "its end is not known yet");
    seal_at(&mut lineage, 5);
    assert_eq!(ids(at(&lineage, &[(0, 4)]).open()), [0, 1]);
    assert_eq!(ids(at(&lineage, &[(0, 4)]).blocked_by(p(3))), [0]);
    assert_eq!(ids(at(&lineage, &[(0, 4)]).unfinished()), [0, 1, 2, 3]);
    assert_eq!(ids(at(&lineage, &[(0, 5)]).open()), [1, 2, 3]);
}

#[test]
fn a_merged_partition_waits_for_both_parents() {
    let mut lineage = Lineage::even(2);
    lineage.merge(p(0), p(1)).unwrap();
    seal_at(&mut lineage, 5);
    assert_eq!(ids(at(&lineage, &[]).blocked_by(p(2))), [0, 1]);
    assert_eq!(ids(at(&lineage, &[(0, 5)]).blocked_by(p(2))), [1]);
    assert_eq!(ids(at(&lineage, &[(0, 5), (1, 5)]).open()), [2]);
}

#[test]
fn empty_generations_do_not_hide_an_unfinished_ancestor() {
    let (mut lineage, mut whole) = (Lineage::even(1), p(0));
    for generation in 0..500 {
        let halves = lineage.split(whole, None).unwrap();
        seal_at(&mut lineage, if generation == 0 { 5 } else { 0 });
        whole = lineage.merge(halves[0], halves[1]).unwrap()[0];
        seal_at(&mut lineage, 0);
    }
    assert_eq!(ids(at(&lineage, &[]).open()), [0]);
    assert_eq!(ids(at(&lineage, &[]).blocked_by(whole)), [0]);
    assert_eq!(ids(at(&lineage, &[(0, 5)]).open()), [whole.0]);
}

#[test]
fn a_parent_whose_data_has_expired_blocks_nobody() {
    let mut lineage = Lineage::even(1);
    lineage.split(p(0), None).unwrap();
    lineage.seal(p(0), Seal { end: Offset(5), is_expired: true, ..Seal::default() });
    assert_eq!(at(&lineage, &[(0, 1)]).of(p(0)), Gate::Finished);
    assert_eq!(ids(at(&lineage, &[]).open()), [1, 2]);
}

#[test]
fn every_range_of_a_converted_topic_waits_for_all_the_old_partitions() {
    let mut lineage = Lineage::converted(3, 2);
    seal_at(&mut lineage, 5);
    assert_eq!(ids(at(&lineage, &[(1, 5)]).open()), [0, 2]);
    assert_eq!(ids(at(&lineage, &[(1, 5)]).blocked_by(p(4))), [0, 2]);
    assert_eq!(ids(at(&lineage, &[(0, 5), (1, 5), (2, 5)]).open()), [3, 4]);
}

#[test]
fn a_blocker_that_is_reached_by_two_ways_is_named_once() {
    let mut lineage = Lineage::even(1);
    lineage.split(p(0), None).unwrap();
    seal_at(&mut lineage, 5);
    lineage.split(p(1), None).unwrap();
    seal_at(&mut lineage, 5);
    lineage.merge(p(4), p(2)).unwrap();
    seal_at(&mut lineage, 0);
    lineage.merge(p(3), p(5)).unwrap();
    seal_at(&mut lineage, 0);
    assert_eq!(ids(at(&lineage, &[]).blocked_by(p(6))), [0, 1]);
    assert_eq!(ids(at(&lineage, &[(1, 5)]).blocked_by(p(6))), [0]);
    assert_eq!(ids(at(&lineage, &[(0, 5)]).blocked_by(p(6))), [1]);
}
