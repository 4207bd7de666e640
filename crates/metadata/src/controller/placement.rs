//! Chooses the replicas of new partitions, or checks those that a user chose.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_wire::NodeId;

use super::Draft;
use crate::{AssignmentFault, Image, Node, Refusal, Replicas};

impl Draft {
    /// Gives each partition of the internal topics more replicas, as far as there are active nodes. Their
    /// minimum ISR rises only once the new replicas have caught up: see `isr.rs`.
    pub(super) fn widen_internal_topics(&mut self) {
        let image = self.image.clone();
        let ring = alternating_racks(image.hosts().filter(|node| node.is_active()));
        let wanted = ring.len().min(image.policy().internal_replicas.into());
        let internal = image.topics().filter(|topic| topic.is_internal());
        let narrow = internal.flat_map(|topic| topic.partitions_with_ids()).filter(|(id, it)| {
            it.replicas.len() < wanted && image.moves().reassignment(*id).is_none()
        });
        self.change_partitions(narrow.map(|(id, _)| (id, ())), |image, id, partition, ()| {
            let (turn, replicas) = (id.index.0 as usize, &mut partition.replicas);
            let mut others = ring.clone();
            others.rotate_left(turn % ring.len());
            others.retain(|node| image.moves().retirement(node.id, id).is_none());
            while replicas.len() < wanted {
                let Some(added) = best_addition(image, replicas, &others) else { break };
                // The newcomer is preferred for its share of the partitions.
                let is_preferred = turn % (replicas.len() + 1) == replicas.len();
                replicas.insert(if is_preferred { 0 } else { replicas.len() }, added);
            }
            partition.touch();
        });
    }
}

/// Places `count` partitions, each on as many racks as there are.
///
/// Leaders take turns, going on from the cluster's partition count, so that many small topics spread as
/// evenly as one large one. A node that is down is used only where there are too few others.
pub(super) fn spread(
    image: &Image,
    count: usize,
    replicas: usize,
) -> Result<Vec<Replicas>, Refusal> {
    let mut ring = alternating_racks(image.hosts().filter(|node| node.is_active()));
    if replicas > ring.len() {
        ring = alternating_racks(image.hosts());
    }
    if replicas > ring.len() {
        let (wanted, nodes) = (replicas as i64, ring.len());
        return Err(Refusal::InvalidReplicationFactor { wanted, nodes });
    }
    let turns = (image.partition_count()..).take(count);
    Ok(turns.map(|turn| choose(image, &ring, turn, replicas)).collect())
}

/// The first node of each rack, then the second of each, and so on.
fn alternating_racks<'a>(nodes: impl Iterator<Item = &'a Arc<Node>>) -> Vec<&'a Node> {
    let mut seen = BTreeMap::<_, usize>::new();
    let mut ranked = Vec::new();
    for node in nodes {
        let rank = seen.entry(&node.rack).or_default();
        *rank += 1;
        ranked.push((*rank, &**node));
    }
    ranked.sort_by_key(|(rank, node)| (*rank, &node.rack));
    ranked.into_iter().map(|(_, node)| node).collect()
}

fn choose(image: &Image, ring: &[&Node], turn: usize, replicas: usize) -> Replicas {
    let (lap, leader) = (turn / ring.len(), turn % ring.len());
    let mut chosen = Replicas::from_slice(&[ring[leader].id]);
    let mut others = [&ring[leader + 1..], &ring[..leader]].concat();
    // Each lap gives a leader other followers, so a dead node's load falls on all the rest.
    let shift = lap.checked_rem(others.len()).unwrap_or(0);
    others.rotate_left(shift);
    for _ in 1..replicas {
        chosen.extend(best_addition(image, &chosen, &others));
    }
    chosen
}

/// The first of `others` that is active and shares its rack with the fewest of `chosen`.
fn best_addition(image: &Image, chosen: &[NodeId], others: &[&Node]) -> Option<NodeId> {
    let racks: Vec<_> = chosen.iter().filter_map(|id| Some(&image.node(*id)?.rack)).collect();
    let on_its_rack = |node: &Node| racks.iter().filter(|rack| ***rack == node.rack).count();
    let unused = others.iter().filter(|node| !chosen.contains(&node.id));
    unused.min_by_key(|node| (!node.is_active(), on_its_rack(node))).map(|node| node.id)
}

/// Checks each list. All must have `replicas` members, or else as many as the first. Of the nodes that
/// are being drained, they may name only the `present` ones.
pub(super) fn assigned(
    image: &Image,
    lists: Vec<Vec<NodeId>>,
    replicas: Option<usize>,
    present: &[NodeId],
) -> Result<Vec<Replicas>, AssignmentFault> {
    let expected = replicas.or(lists.first().map(Vec::len)).unwrap_or(0);
    let partition = |nodes: Vec<NodeId>| {
        for (at, node) in nodes.iter().enumerate() {
            image
                .node(*node)
                .filter(|node| node.roles.broker)
                .ok_or(AssignmentFault::UnknownNode(*node))?;
            if image.tasks().is_draining(*node) && !present.contains(node) {
                return Err(AssignmentFault::Draining(*node));
            }
            if nodes[..at].contains(node) {
                return Err(AssignmentFault::RepeatedNode(*node));
            }
        }
        match nodes.len() {
            0 => Err(AssignmentFault::NoReplica),
            found if found != expected => Err(AssignmentFault::Uneven { expected, found }),
            _ => Ok(Replicas::from_slice(&nodes)),
        }
    };
    lists.into_iter().map(partition).collect()
}
