use std::time::Duration;

use millrace_range::{Cause, KeyHash, Limits, Lineage, Reshape, Resizer, Router, Traffic};
use millrace_wire::{Codec, Offset};

use crate::scenario::{batch, p, seal_at};

const SECOND: Duration = Duration::from_secs(1);

/// A topic that is split above about 100 records a second, and merged below 20.
struct Topic {
    lineage: Lineage,
    limits: Limits,
    resizer: Resizer,
    next: i64,
}

impl Topic {
    fn new(partitions: usize) -> Self {
        let limits = Limits {
            split_bytes_per_second: Some(12_000),
            merge_bytes_per_second: Some(2_400),
            max_partitions: 64,
            cool_down: 5 * SECOND,
        };
        Self { lineage: Lineage::even(partitions), limits, resizer: Resizer::default(), next: 0 }
    }

    /// Has a record for each of `keys` come in each second, and carries out what is decided.
    fn run(&mut self, seconds: usize, keys: &[String]) -> Vec<Reshape> {
        let mut done = Vec::new();
        for _ in 0..seconds {
            let mut traffic = Traffic::default();
            for keys in keys.chunks(20) {
                let records = keys.iter().map(|key| (Some(key.as_bytes()), &[0; 100][..]));
                let lane = [batch((0, self.next), Codec::None, records)];
                let mut router = Router::new(0, Offset(self.next), &self.lineage);
                traffic.count(router.sort(&lane).expect("a round"));
                self.next += keys.len() as i64;
            }
            for reshape in self.resizer.observe(&self.lineage, &self.limits, traffic, SECOND) {
                self.lineage.reshape(reshape).expect("a possible change");
                seal_at(&mut self.lineage, 0);
                done.push(reshape);
            }
        }
        done
    }

    fn causes(&self) -> Vec<Cause> {
        self.resizer.overloads().map(|overload| overload.cause.clone()).collect()
    }
}

/// `count` keys whose hashes lie below `bound`.
fn keys(count: usize, bound: &str) -> Vec<String> {
    let bound: KeyHash = bound.parse().expect("a hash");
    let all = (0..).map(|number| format!("key-{number}"));
    all.filter(|key| KeyHash::of(key.as_bytes()) < bound).take(count).collect()
}

#[test]
fn a_partition_that_stays_hot_is_split_where_its_traffic_halves() {
    let (mut topic, keys) = (Topic::new(1), keys(150, "1"));
    assert_eq!(topic.run(4, &keys), []);
    let [Reshape::Split { at: Some(at), .. }] = topic.run(1, &keys)[..] else { panic!("no split") };
    let below = keys.iter().filter(|key| KeyHash::of(key.as_bytes()) < at).count();
    assert!((65..=85).contains(&below), "{below}");
    assert_eq!(topic.run(30, &keys), []);
}

#[test]
fn bursts_split_nothing() {
    let mut topic = Topic::new(1);
    for _ in 0..5 {
        assert_eq!(topic.run(4, &keys(150, "f")), []);
        assert_eq!(topic.run(1, &keys(50, "f")), []);
    }
}

#[test]
fn children_cool_down_and_the_cap_is_reported() {
    let (mut topic, keys) = (Topic::new(1), keys(600, "f"));
    topic.limits.max_partitions = 3;
    assert_eq!(topic.run(9, &keys).len(), 1);
    assert_eq!(topic.run(11, &keys).len(), 1);
    assert_eq!(topic.causes(), vec![Cause::MaxPartitions; 3]);
}

#[test]
fn one_hot_key_is_reported_while_it_is_hot_and_not_split_for_ever() {
    let (mut topic, mut keys) = (Topic::new(1), keys(30, "f"));
    keys.extend(vec!["celebrity".to_owned(); 170]);
    assert_eq!(topic.run(30, &keys), []);
    let [Cause::HotKey { key, percent, .. }] = &topic.causes()[..] else { panic!("no report") };
    assert_eq!(key.as_deref(), Some(&b"celebrity"[..]));
    assert!((80..=90).contains(percent), "{percent}");
    topic.run(1, &[]);
    assert_eq!(topic.causes(), []);
}

#[test]
fn cold_neighbours_are_merged_in_pairs_and_a_warm_partition_is_left_alone() {
    let (mut topic, keys) = (Topic::new(4), keys(50, "4"));
    assert_eq!(topic.run(14, &keys), []);
    assert_eq!(topic.run(1, &keys), [Reshape::Merge(p(1), p(2))]);
    assert_eq!(topic.run(60, &keys), [Reshape::Merge(p(4), p(3))]);
}
