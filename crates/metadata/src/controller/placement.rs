//! Chooses the replicas of new partitions, or checks those that a user chose.

use std::collections::BTreeMap;

use millrace_wire::NodeId;

use crate::{AssignmentFault, Image, Node, Partition, Refusal, Replicas};

/// Places `count` partitions, each on as many racks as there are.
///
/// Leaders take turns, going on from the cluster's partition count, so that many small topics spread as
/// evenly as one large one.
pub(super) fn spread(
    image: &Image,
    count: usize,
    replicas: usize,
) -> Result<Vec<Partition>, Refusal> {
    let ring = alternating_racks(image);
    if replicas > ring.len() {
        let (wanted, nodes) = (replicas as i64, ring.len());
        return Err(Refusal::InvalidReplicationFactor { wanted, nodes });
    }
    let turns = (image.partition_count()..).take(count);
    Ok(turns.map(|turn| Partition::new(choose(&ring, turn, replicas))).collect())
}

/// The first node of each rack, then the second of each, and so on.
fn alternating_racks(image: &Image) -> Vec<&Node> {
    let mut seen = BTreeMap::<_, usize>::new();
    let mut ranked = Vec::new();
    for node in image.nodes() {
        let rank = seen.entry(&node.rack).or_default();
        *rank += 1;
        ranked.push((*rank, &**node));
    }
    ranked.sort_by_key(|(rank, node)| (*rank, &node.rack));
    ranked.into_iter().map(|(_, node)| node).collect()
}

fn choose(ring: &[&Node], turn: usize, replicas: usize) -> Replicas {
    let (lap, leader) = (turn / ring.len(), turn % ring.len());
    let mut chosen = vec![ring[leader]];
    let mut others = [&ring[leader + 1..], &ring[..leader]].concat();
    // Each lap gives a leader other followers, so a dead node's load falls on all the rest.
    let shift = lap.checked_rem(others.len()).unwrap_or(0);
    others.rotate_left(shift);
    for _ in 1..replicas {
        let on_its_rack = |node: &Node| chosen.iter().filter(|c| c.rack == node.rack).count();
        let best = (0..others.len()).min_by_key(|at| on_its_rack(others[*at]));
        chosen.extend(best.map(|at| others.remove(at)));
    }
    chosen.iter().map(|node| node.id).collect()
}

/// Makes a partition of each list. All must have `replicas` members, or else as many as the first.
pub(super) fn assigned(
    image: &Image,
    lists: Vec<Vec<NodeId>>,
    replicas: Option<usize>,
) -> Result<Vec<Partition>, AssignmentFault> {
    let expected = replicas.or(lists.first().map(Vec::len)).unwrap_or(0);
    let partition = |nodes: Vec<NodeId>| {
        for (at, node) in nodes.iter().enumerate() {
            image.node(*node).ok_or(AssignmentFault::UnknownNode(*node))?;
            if nodes[..at].contains(node) {
                return Err(AssignmentFault::RepeatedNode(*node));
            }
        }
        match nodes.len() {
            0 => Err(AssignmentFault::NoReplica),
            found if found != expected => Err(AssignmentFault::Uneven { expected, found }),
            _ => Ok(Partition::new(Replicas::from_slice(&nodes))),
        }
    };
    lists.into_iter().map(partition).collect()
}
