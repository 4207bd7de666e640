//! Changes to the ISR that a leader asks for, and to the minimum that the ISR is held to.

use millrace_wire::NodeId;

use super::Draft;
use crate::{
    Image, Incarnation, IsrChange, Overrides, Partition, Policy, Record, Replicas, Response, Topic,
};

impl Draft {
    pub(super) fn change_isr(&mut self, leader: NodeId, changes: Vec<IsrChange>) -> Response {
        let policy = self.image.policy();
        let changes = changes.into_iter().map(|change| (change.partition, change));
        self.change_partitions(changes, |image, id, partition, change| {
            if partition.partition_epoch != change.partition_epoch {
                return;
            }
            partition.touch();
            let Some(isr) = accepted(image, partition, leader, &change.isr) else { return };
            partition.set_isr(isr);
            // After a topic has gained replicas, its minimum follows them as they catch up.
            if let Some(topic) = image.topic_by_id(id.topic) {
                let replicas = image.moves().settled_count(id, partition);
                let wanted = wanted_minimum(policy, &topic.overrides, replicas);
                if partition.min_in_sync < wanted && partition.isr.len() >= wanted.into() {
                    partition.set_minimum(wanted);
                }
            }
        });
        Response::Done
    }

    /// Changes the minimum of a topic whose overrides were those of `before`.
    pub(super) fn follow_overrides(&mut self, before: &Topic) {
        self.follow(before, self.image.policy());
    }

    /// Changes the minimum of every topic that inherits it.
    pub(super) fn follow_policy(&mut self, before: Policy) {
        self.image.clone().topics().for_each(|topic| self.follow(topic, before));
    }

    fn follow(&mut self, topic_before: &Topic, policy_before: Policy) {
        let image = self.image.clone();
        let Some(topic) = image.topic_by_id(topic_before.id) else { return };
        let policy = image.policy();
        // After a reassignment, its partitions may differ in their number of replicas.
        let changes = topic.partitions_with_ids().filter_map(|(id, partition)| {
            let replicas = image.moves().settled_count(id, partition);
            let minimum = wanted_minimum(policy, &topic.overrides, replicas);
            let before = wanted_minimum(policy_before, &topic_before.overrides, replicas);
            (minimum != before).then_some((id, minimum))
        });
        let changes: Vec<_> = changes.collect();
        let Some(&(_, minimum)) = changes.first() else { return };
        if changes.iter().filter(|(_, own)| *own == minimum).count() == topic.partitions.len() {
            return self.emit(Record::MinimumChanged { topic: topic.id, minimum });
        }
        self.change_partitions(changes, |_, _, partition, minimum| {
            if partition.min_in_sync != minimum {
                partition.set_minimum(minimum);
            }
        });
    }
}

pub(super) fn wanted_minimum(policy: Policy, overrides: &Overrides, replicas: usize) -> u16 {
    let own = overrides.get(Policy::MIN_IN_SYNC_KEY).and_then(|value| value.trim().parse().ok());
    let default = if replicas >= 3 { 2 } else { 1 };
    let wanted: usize = own.or(policy.min_in_sync.map(usize::from)).unwrap_or(default);
    u16::try_from(wanted.min(replicas).max(1)).unwrap_or(u16::MAX)
}

/// The new ISR, in the order of the replicas, unless something is wrong with it.
fn accepted(
    image: &Image,
    partition: &Partition,
    leader: NodeId,
    members: &[(NodeId, Incarnation)],
) -> Option<Replicas> {
    let is_fit = |&(id, incarnation): &(NodeId, Incarnation)| {
        partition.isr.contains(&id)
            || image
                .node(id)
                .is_some_and(|node| node.is_active() && node.incarnation == incarnation)
    };
    let is_member = |node: &NodeId| members.iter().any(|(member, _)| member == node);
    let isr: Replicas = partition.replicas.iter().copied().filter(is_member).collect();
    let is_sound = partition.leader == Some(leader) && isr.contains(&leader);
    (is_sound && isr.len() == members.len() && members.iter().all(is_fit)).then_some(isr)
}
