use millrace_range::{KeyHash, KeyRange, Lineage, MAX_LINEAGE, ReshapeError, Seal, State};
use millrace_wire::{Mark, Offset};

use crate::scenario::{ids, p, seal_at};

fn hash(text: &str) -> KeyHash {
    text.parse().expect("a hash")
}

fn bounds(lineage: &Lineage) -> Vec<KeyHash> {
    lineage.open().iter().map(|(_, range)| range.from).collect()
}

#[test]
fn a_hash_is_what_md5sum_prints() {
    assert_eq!(KeyHash::of(b"abc").to_string(), "900150983cd24fb0d6963f7d28e17f72");
    assert_eq!(KeyHash::of(b"a"), hash("0CC175B9C0F1B6A831C399E269772661"));
    assert_eq!(hash("8").to_string(), "80000000000000000000000000000000");
    for bad in ["", "+8", "0x8", "g", "é", &"f".repeat(33)] {
        assert!(bad.parse::<KeyHash>().is_err(), "{bad}");
    }
}

#[test]
fn the_first_ranges_are_equal_and_cover_every_hash() {
    assert_eq!(bounds(&Lineage::even(4)), ["0", "4", "8", "c"].map(hash));
    for count in [1, 2, 3, 7, 50, 1000] {
        let open = Lineage::even(count).open();
        assert_eq!(KeyRange { from: open[0].1.from, to: open[count - 1].1.to }, KeyRange::ALL);
        assert!(open.windows(2).all(|pair| pair[0].1.to == pair[1].1.from));
        let widths = || open.iter().map(|(_, range)| range.to.0 - range.from.0);
        assert!(widths().max() <= widths().min().map(|least| least.saturating_add(2)));
    }
}

#[test]
fn a_split_opens_two_halves_and_a_merge_joins_neighbours_of_any_descent() {
    let mut lineage = Lineage::even(2);
    assert_eq!(lineage.split(p(1), None).map(ids), Ok(vec![2, 3]));
    assert_eq!(bounds(&lineage), ["0", "8", "c"].map(hash));
    seal_at(&mut lineage, 5);
    assert_eq!(lineage.merge(p(2), p(0)).map(ids), Ok(vec![4]));
    assert_eq!(lineage.range(p(4)), Some(KeyRange { from: hash("0"), to: hash("c") }));
    assert_eq!(ids(lineage.parents(p(4))), [0, 2]);
}

#[test]
fn a_child_takes_no_records_until_all_its_parents_are_sealed() {
    let mut lineage = Lineage::even(2);
    lineage.merge(p(0), p(1)).unwrap();
    lineage.seal(p(0), Seal::default());
    assert!(!lineage.takes_records(p(2)) && !lineage.is_settled());
    assert_eq!(lineage.split(p(2), None), Err(ReshapeError::Opening(p(2))));
    lineage.seal(p(1), Seal::default());
    assert!(lineage.takes_records(p(2)) && lineage.is_settled());
}

#[test]
fn a_refusal_changes_nothing_and_names_what_would_work() {
    let mut lineage = Lineage::even(4);
    lineage.split(p(0), None).unwrap();
    seal_at(&mut lineage, 0);
    let before = lineage.clone();
    let refusals = [
        (lineage.split(p(0), None), "is sealed; use what holds its keys now: 4, 5"),
        (lineage.merge(p(1), p(3)), "not neighbours; 1 can be merged with 5, 2"),
        (lineage.merge(p(1), p(1)), "not neighbours; 1 can be merged with 5, 2"),
        (lineage.split(p(-1), None), "no partition -1; the open ones are 4, 5, 1, 2, 3"),
        (lineage.split(p(1), Some(hash("4"))), "split it at a hash between those two"),
        (lineage.split(p(1), Some(hash("8"))), "split it at a hash between those two"),
    ];
    for (refusal, advice) in refusals {
        let message = refusal.unwrap_err().to_string();
        assert!(message.ends_with(advice), "{message}");
    }
    assert_eq!(lineage, before);
    assert_eq!(Lineage::even(1).merge(p(0), p(0)), Err(ReshapeError::Alone(p(0))));
    assert_eq!(Lineage::even(MAX_LINEAGE - 1).split(p(0), None), Err(ReshapeError::TooLong));
}

#[test]
fn a_range_of_one_hash_is_not_split() {
    let mut lineage = Lineage::even(1);
    lineage.split(p(0), Some(KeyHash(1))).unwrap();
    seal_at(&mut lineage, 0);
    assert!(matches!(lineage.split(p(1), None), Err(ReshapeError::Outside { .. })));
}

#[test]
fn only_the_first_seal_of_a_routed_partition_sets_its_marks() {
    let seal = |end| {
        let marks = [Mark { offset: Offset(end), ..Mark::default() }].into();
        Seal { end: Offset(end), marks, is_expired: false }
    };
    let mut lineage = Lineage::converted(1, 1);
    lineage.seal(p(0), seal(9));
    assert!(matches!(lineage.state(p(0)), Some(State::Sealed(it)) if it.marks.is_empty()));
    lineage.split(p(1), None).unwrap();
    lineage.seal(p(1), seal(7));
    assert!(!lineage.awaits(p(1), &seal(7)) && lineage.awaits(p(1), &seal(3)));
    lineage.seal(p(1), seal(3));
    assert_eq!(lineage.state(p(1)), Some(&State::Sealed(Seal { end: Offset(3), ..seal(7) })));
}
