//! What the assignors promise: every partition once, evenly, and with no needless move.

use std::collections::BTreeSet;

use proptest::prelude::*;

use crate::flock::*;
use crate::random::seeded;

const TOPICS: [&str; 3] = ["orders", "refunds", "visits"];

fn names(count: usize) -> Vec<&'static str> {
    (0..count).map(|number| &*format!("member-{number:04}").leak()).collect()
}

#[test]
fn range_gives_one_member_the_same_partitions_of_topics_of_one_size() {
    let mut flock = Flock::new(5);
    flock.create("refunds", 5);
    for name in ["c", "b", "a"] {
        let before = flock.consumers.clone();
        flock.add(name, |it| (it.topics, it.assignor) = (Some(TOPICS.to_vec()), Some("range")));
        flock.settle();
        assert!(before.iter().all(|(name, was)| flock.consumers[name].reads.is_subset(&was.reads)));
    }
    for reads in ["a", "b", "c"].map(|name| flock.reads(name)) {
        let (orders, refunds) = reads.split_at(reads.len() / 2);
        assert!(orders == refunds && (1..=2).contains(&orders.len()), "{reads:?}");
    }
    assert_eq!(flock.shares().iter().sum::<usize>(), 10);
}

#[test]
fn a_thousand_members_of_a_hundred_thousand_partitions_are_planned_for_in_batches() {
    let (mut flock, names) = (Flock::new(100_000), names(1001));
    let targets = |flock: &Flock| flock.view().members.into_iter().map(|member| member.target);
    for name in &names[..1000] {
        flock.add(name, |_| {});
        flock.send(name, |_| {}).unwrap();
    }
    assert_eq!(targets(&flock).filter(|target| !target.is_empty()).count(), 1);
    flock.group.pass(TIMING.assignment_interval_ms.into());
    flock.send(names[1], |_| {}).unwrap();
    let before: Vec<BTreeSet<_>> = targets(&flock).map(BTreeSet::from_iter).collect();
    assert!(before.iter().all(|target| target.len() == 100));

    flock.group.pass(TIMING.assignment_interval_ms.into());
    flock.add(names[1000], |_| {});
    flock.send(names[1000], |_| {}).unwrap();
    let after: Vec<BTreeSet<_>> = targets(&flock).map(BTreeSet::from_iter).collect();
    assert!(after.iter().zip(&before).all(|(after, before)| after.is_subset(before)));
    assert_eq!(after[1000].len(), 99);
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn uniform_leaves_no_partition_that_would_be_better_off_elsewhere(
        sizes in prop::array::uniform3(1..12usize),
        wishes in prop::collection::vec(prop::sample::subsequence(TOPICS.to_vec(), 0..=3), 1..7),
    ) {
        let mut flock = Flock::new(sizes[0]);
        (1..3).for_each(|at| flock.create(TOPICS[at], sizes[at]));
        for (name, wish) in names(wishes.len()).into_iter().zip(&wishes) {
            flock.add(name, |it| it.topics = Some(wish.clone()));
            flock.step(name);
        }
        flock.settle();
        for (topic, size) in TOPICS.into_iter().zip(sizes) {
            let (id, mut assigned) = (flock.id(topic, 0).topic, 0);
            let takers = flock.consumers.values().zip(&wishes).filter(|it| it.1.contains(&topic));
            let Some(least) = takers.clone().map(|it| it.0.reads.len()).min() else { continue };
            for (taker, _) in takers {
                let count = taker.reads.iter().filter(|it| it.topic == id).count();
                prop_assert!(count == 0 || taker.reads.len() <= least + 1);
                assigned += count;
            }
            prop_assert_eq!(assigned, size);
        }
        let view = flock.view();
        flock.group.restart();
        flock.settle();
        prop_assert_eq!(flock.view(), view);
    }
}
