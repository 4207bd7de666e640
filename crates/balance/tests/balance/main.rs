//! Plans for particular clusters, and what holds for the plans of random ones.

#![allow(clippy::unwrap_used)]

mod properties;
mod scenarios;

use millrace_balance::{Aim, Host, HostState, Layout, Placed, Plan, plan};
use millrace_metadata::Replicas;
use millrace_wire::{NodeId, PartitionId, PartitionIndex, TopicId};

/// Hosts 1, 2 and so on, each on the rack that its letter names.
fn on_racks(racks: &str) -> Layout {
    let host = |(id, rack): (i32, char)| Host {
        id: NodeId(id),
        rack: Some(rack.into()),
        state: HostState::Open,
        room_bytes: 1 << 60,
    };
    Layout { hosts: (1..).zip(racks.chars()).map(host).collect(), partitions: Vec::new() }
}

fn add(layout: &mut Layout, replicas: &[i32], bytes_per_second: f64, bytes: u64) {
    let replicas: Replicas = replicas.iter().copied().map(NodeId).collect();
    let index = PartitionIndex(layout.partitions.len() as i32);
    layout.partitions.push(Placed {
        id: PartitionId { topic: TopicId::default(), index },
        topic_name: "orders".into(),
        leader: Some(replicas[0]),
        isr: replicas.clone(),
        replicas,
        is_pinned: false,
        is_elastic: false,
        bytes,
        bytes_in_per_second: bytes_per_second,
        bytes_out_per_second: 2.0 * bytes_per_second,
    });
}

fn resize(replicas: usize) -> Aim {
    Aim::Resize { topics: vec![TopicId::default()], replicas }
}

/// Plans, and carries that out.
fn pursue(layout: &mut Layout, aim: &Aim) -> Plan {
    let plan = plan(layout, aim).unwrap();
    for step in &plan.steps {
        let placed = &mut layout.partitions[step.partition.index.0 as usize];
        assert_eq!(placed.replicas, step.from);
        (placed.replicas, placed.isr) = (step.to.clone(), step.to.clone());
        placed.leader = Some(step.to[0]);
    }
    plan
}

fn copies(plan: &Plan) -> usize {
    plan.steps.iter().flat_map(|step| step.newcomers()).count()
}

/// How far the traffic of the open host that is furthest from the mean lies from it, as its part.
fn unevenness(layout: &Layout) -> f64 {
    let open = layout.hosts.iter().filter(|host| host.state == HostState::Open);
    let led_by = |host: &Host| -> f64 {
        let led = layout.partitions.iter().filter(|it| it.leader == Some(host.id));
        led.map(|it| it.bytes_in_per_second).sum()
    };
    let rates = Vec::from_iter(open.map(led_by));
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    rates.iter().map(|rate| (rate / mean - 1.0).abs()).fold(0.0, f64::max)
}
