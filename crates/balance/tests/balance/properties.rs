use std::collections::BTreeSet;

use millrace_balance::{Aim, HostState, Layout, Plan, plan};
use millrace_wire::NodeId;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::{add, copies, on_racks, pursue, resize, unevenness};

const SEEDS: u64 = 150;

/// 4 to 8 hosts, of which some are empty. A few partitions have most of the traffic.
fn random_layout(random: &mut StdRng, racks: u8) -> Layout {
    let hosts = random.random_range(4..=8);
    let racks =
        String::from_iter((0..hosts).map(|_| char::from(b'a' + random.random_range(0..racks))));
    let mut layout = on_racks(&racks);
    let mut used: Vec<i32> = (1..=random.random_range(3..=hosts)).collect();
    for rank in 0..random.random_range(40..80) {
        used.shuffle(random);
        let (replicas, bytes) =
            (random.random_range(1..=3_usize), random.random_range(0..1_u64 << 32));
        add(&mut layout, &used[..replicas], 1e8 / f64::from(rank + 6_i32), bytes);
    }
    layout
}

fn racks_of(layout: &Layout, nodes: &[NodeId]) -> usize {
    BTreeSet::from_iter(nodes.iter().map(|node| &layout.hosts[node.0 as usize - 1].rack)).len()
}

#[track_caller]
fn assert_sound(layout: &Layout, plan: &Plan, seed: u64) {
    let moved = BTreeSet::from_iter(plan.steps.iter().map(|step| step.partition));
    assert_eq!(moved.len(), plan.steps.len(), "seed {seed}");
    assert!(
        layout.partitions.iter().all(|it| !(it.is_pinned && moved.contains(&it.id))),
        "seed {seed}"
    );
    assert!(
        plan.steps.iter().all(|it| BTreeSet::from_iter(&it.to).len() == it.to.len()),
        "seed {seed}"
    );
    for host in &layout.hosts {
        let given = plan.steps.iter().filter(|step| step.newcomers().any(|node| node == host.id));
        let sizes =
            Vec::from_iter(given.map(|it| layout.partitions[it.partition.index.0 as usize].bytes));
        assert!(sizes.is_empty() || host.state == HostState::Open, "seed {seed}");
        assert!(sizes.iter().sum::<u64>() <= host.room_bytes, "seed {seed}");
    }
}

#[test]
fn a_rebalance_keeps_replica_counts_racks_and_limits() {
    for seed in 0..SEEDS {
        let mut random = StdRng::seed_from_u64(seed);
        let mut layout = random_layout(&mut random, 3);
        layout.hosts.iter_mut().for_each(|it| it.room_bytes = random.random_range(0..1_u64 << 36));
        layout.partitions.iter_mut().for_each(|it| it.is_pinned = random.random_ratio(1, 10));
        let first = plan(&layout, &Aim::Rebalance).unwrap();
        assert_sound(&layout, &first, seed);
        for step in &first.steps {
            assert_eq!(step.to.len(), step.from.len(), "seed {seed}");
            assert!(racks_of(&layout, &step.to) >= racks_of(&layout, &step.from), "seed {seed}");
        }
        assert_eq!(plan(&layout, &Aim::Rebalance).unwrap().steps, first.steps, "seed {seed}");
    }
}

#[test]
fn after_a_rebalance_traffic_is_even_every_rack_is_used_and_no_other_is_needed() {
    for seed in 0..SEEDS {
        let mut layout = random_layout(&mut StdRng::seed_from_u64(seed), 1 + seed as u8 % 3);
        pursue(&mut layout, &Aim::Rebalance);
        assert!(unevenness(&layout) < 0.15, "seed {seed}: {}", unevenness(&layout));
        let racks = BTreeSet::from_iter(layout.hosts.iter().map(|host| &host.rack)).len();
        let is_spread = |nodes: &[NodeId]| racks_of(&layout, nodes) == racks.min(nodes.len());
        assert!(layout.partitions.iter().all(|it| is_spread(&it.replicas)), "seed {seed}");
        assert_eq!(plan(&layout, &Aim::Rebalance).unwrap().steps, [], "seed {seed}");
    }
}

#[test]
fn a_drain_copies_exactly_what_its_host_had() {
    for seed in 0..SEEDS {
        let (mut layout, node) = (random_layout(&mut StdRng::seed_from_u64(seed), 3), NodeId(1));
        layout.hosts[0].state = HostState::Leaving;
        let held = |layout: &Layout| {
            layout.partitions.iter().filter(|it| it.replicas.contains(&node)).count()
        };
        let before = held(&layout);
        let plan = pursue(&mut layout, &Aim::Drain(node));
        assert_sound(&layout, &plan, seed);
        assert_eq!((copies(&plan), held(&layout)), (before, 0), "seed {seed}");
        assert!(plan.steps.iter().all(|step| step.to.len() == step.from.len()), "seed {seed}");
    }
}

#[test]
fn a_resize_only_adds_or_only_drops_and_keeps_as_many_racks_as_it_can() {
    for seed in 0..SEEDS {
        let (mut layout, wanted) =
            (random_layout(&mut StdRng::seed_from_u64(seed), 3), 1 + seed as usize % 4);
        let missing = layout.partitions.iter().map(|it| wanted.saturating_sub(it.replicas.len()));
        let missing: usize = missing.sum();
        let plan = pursue(&mut layout, &resize(wanted));
        assert_sound(&layout, &plan, seed);
        assert_eq!(copies(&plan), missing, "seed {seed}");
        assert!(layout.partitions.iter().all(|it| it.replicas.len() == wanted), "seed {seed}");
        for step in &plan.steps {
            assert!(
                racks_of(&layout, &step.to) >= racks_of(&layout, &step.from).min(wanted),
                "seed {seed}"
            );
        }
    }
}
