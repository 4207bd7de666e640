use millrace_balance::{Aim, HostState, Layout, Obstacle, plan};
use millrace_wire::NodeId;

use crate::{add, copies, on_racks, pursue, resize, unevenness};

const MB: f64 = 1e6;

/// Partitions with three replicas on the first three hosts, which take turns to lead.
fn grown(racks: &str, rates: impl IntoIterator<Item = f64>) -> Layout {
    let mut layout = on_racks(racks);
    for (turn, rate) in (0..).zip(rates) {
        add(&mut layout, &[0, 1, 2].map(|at| (turn + at) % 3 + 1), rate, (rate * 1000.0) as u64);
    }
    layout
}

#[test]
fn new_hosts_are_given_their_share_and_nothing_else_is_copied() {
    let mut layout = grown("aaaaa", [MB; 100]);
    let plan = pursue(&mut layout, &Aim::Rebalance);
    assert!((114..=120).contains(&copies(&plan)), "{}", copies(&plan));
    assert!(plan.steps.iter().flat_map(|step| step.newcomers()).all(|node| node.0 > 3));
    assert!(unevenness(&layout) < 0.051);
}

#[test]
fn an_even_cluster_is_left_alone_whatever_the_jitter() {
    let layout = grown("abc", (0..30).map(|at| MB * [1.08, 1.0, 0.92][at % 3]));
    assert_eq!(plan(&layout, &Aim::Rebalance).unwrap().steps, []);
}

#[test]
fn leaders_move_without_a_copy_where_that_is_enough() {
    let mut layout = grown("abc", (0..30).map(|at| if at % 3 == 0 { 10.0 * MB } else { MB }));
    assert_eq!(copies(&pursue(&mut layout, &Aim::Rebalance)), 0);
    assert!(unevenness(&layout) < 0.051);
}

#[test]
fn a_preferred_leader_that_does_not_lead_is_reinstated() {
    let mut layout = grown("abc", [MB; 3]);
    layout.partitions[0].leader = Some(NodeId(2));
    let steps = plan(&layout, &Aim::Rebalance).unwrap().steps;
    assert!(matches!(&steps[..], [step] if step.from == step.to && step.partition.index.0 == 0));
}

#[test]
fn a_partition_that_outweighs_a_host_gets_one_to_itself() {
    let mut layout = grown("abc", [100.0 * MB].into_iter().chain([MB; 20]));
    let plan = pursue(&mut layout, &Aim::Rebalance);
    let mut leaders = Vec::from_iter(plan.hosts.iter().map(|(_, _, after)| after.leaders));
    leaders.sort_unstable();
    assert_eq!(leaders, [1, 10, 10]);
}

#[test]
fn idle_partitions_are_spread_by_their_size() {
    let mut layout = on_racks("aa");
    (0..20)
        .for_each(|at| add(&mut layout, &[at % 2 + 1], 0.0, if at % 2 == 0 { 1 << 30 } else { 0 }));
    let plan = pursue(&mut layout, &Aim::Rebalance);
    assert!(plan.hosts.iter().all(|(_, _, after)| after.bytes == 5 << 30 && after.replicas == 10));
}

#[test]
fn replicas_that_share_a_rack_are_parted() {
    let mut layout = on_racks("aabb");
    add(&mut layout, &[1, 2], 0.0, 0);
    add(&mut layout, &[3, 4], 0.0, 0);
    assert_eq!(copies(&pursue(&mut layout, &Aim::Rebalance)), 2);
    assert!(layout.partitions.iter().all(|it| (it.replicas[0].0 < 3) != (it.replicas[1].0 < 3)));
}

#[test]
fn what_cannot_be_done_safely_is_refused() {
    let (mut layout, drain) = (grown("abcd", [MB; 3]), Aim::Drain(NodeId(1)));
    let too_few =
        |replicas, hosts| Obstacle::TooFewHosts { topic: "orders".into(), replicas, hosts };
    assert_eq!(plan(&layout, &resize(5)).err(), Some(too_few(5, 4)));
    layout.hosts[0].state = HostState::Leaving;
    layout.hosts[3].room_bytes = 2_500_000_000;
    assert_eq!(plan(&layout, &drain).err(), Some(Obstacle::NoRoom(1_000_000_000)));
    layout.hosts[3].state = HostState::Down;
    assert_eq!(plan(&layout, &drain).err(), Some(Obstacle::Down(NodeId(4))));
    assert_eq!(plan(&layout, &Aim::Rebalance).err(), Some(Obstacle::Down(NodeId(4))));
    layout.hosts[3].state = HostState::Leaving;
    assert_eq!(plan(&layout, &drain).err(), Some(too_few(3, 2)));

    layout.partitions.iter_mut().for_each(|it| it.is_elastic = true);
    pursue(&mut layout, &drain);
    assert!(layout.partitions.iter().all(|it| it.replicas.len() == 2));
}

#[test]
fn a_topic_that_shrinks_loses_the_replica_that_lags() {
    let mut layout = grown("abc", [MB]);
    layout.partitions[0].isr.remove(1);
    assert_eq!(pursue(&mut layout, &resize(2)).steps[0].to[..], [NodeId(1), NodeId(3)]);
}

#[test]
fn a_hundred_thousand_partitions_are_evened_out() {
    let mut layout = grown("aaaaaa", (0..100_000).map(|at| MB / f64::from(10 + at % 5000)));
    let plan = pursue(&mut layout, &Aim::Rebalance);
    assert!(unevenness(&layout) < 0.06 && copies(&plan) < 160_000, "{}", copies(&plan));
}
