//! Slows down what one link sends to replicas that are out of sync, as Kafka's throttles and the
//! current task's ask.
//!
//! A rate holds for a whole node. Each link that it applies to takes an equal share, which every
//! leader works out from the metadata, so nodes exchange nothing about it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use millrace_metadata::{Image, Partition};
use millrace_settings::ThrottleSide;
use millrace_wire::{Batch, NodeId, PartitionId};
use tokio::sync::watch;

/// From the leader to the follower.
type Link = (NodeId, NodeId);

pub(crate) struct Throttle {
    link: Link,
    images: watch::Receiver<Arc<Image>>,
    limits: [Limit; 4],
    /// Partitions with a push that waits for credit.
    held: Vec<PartitionId>,
}

#[derive(Clone, Copy)]
enum Source {
    Settings,
    Task,
}

struct Limit {
    source: Source,
    side: ThrottleSide,
    partitions: BTreeSet<PartitionId>,
    bytes_per_second: f64,
    /// Batches are sent whole, so it goes below zero.
    credit_bytes: f64,
}

impl Throttle {
    /// `images` must not lag behind the replicas, or a new one would get a head start.
    pub fn new(link: Link, mut images: watch::Receiver<Arc<Image>>) -> Self {
        images.mark_changed();
        let limit = |(source, side)| Limit {
            source,
            side,
            partitions: BTreeSet::new(),
            bytes_per_second: 0.0,
            credit_bytes: 0.0,
        };
        let (leader, follower) = (ThrottleSide::Leader, ThrottleSide::Follower);
        let limits = [
            (Source::Settings, leader),
            (Source::Settings, follower),
            (Source::Task, leader),
            (Source::Task, follower),
        ]
        .map(limit);
        Self { link, images, limits, held: Vec::new() }
    }

    pub fn follow_metadata(&mut self) {
        if self.images.has_changed().unwrap_or_default() {
            let image = Arc::clone(&self.images.borrow_and_update());
            self.limits.iter_mut().for_each(|limit| limit.survey(&image, self.link));
        }
    }

    pub fn covers(&self, id: PartitionId) -> bool {
        self.limits.iter().any(|limit| limit.partitions.contains(&id))
    }

    /// The bytes that may be sent now. If none, the partition is held until the next [`Self::tick`].
    pub fn admit(&mut self, id: PartitionId) -> Option<usize> {
        let limits = self.limits.iter().filter(|limit| limit.partitions.contains(&id));
        let bytes = limits.map(|limit| limit.credit_bytes).fold(f64::INFINITY, f64::min);
        if bytes <= 0.0 {
            self.held.push(id);
            return None;
        }
        Some(bytes as usize)
    }

    pub fn charge(&mut self, id: PartitionId, sent: &[Batch]) {
        for limit in self.limits.iter_mut().filter(|limit| limit.partitions.contains(&id)) {
            limit.credit_bytes -= sent.iter().map(Batch::size).sum::<usize>() as f64;
        }
    }

    /// Gives credit, of which a second's worth can be saved up. Returns the partitions to try again.
    pub fn tick(&mut self, elapsed: Duration) -> Vec<PartitionId> {
        for Limit { credit_bytes, bytes_per_second, .. } in &mut self.limits {
            let earned = *bytes_per_second * elapsed.as_secs_f64();
            *credit_bytes = bytes_per_second.min(*credit_bytes + earned);
        }
        std::mem::take(&mut self.held)
    }
}

impl Limit {
    fn survey(&mut self, image: &Image, own: Link) {
        let side = self.side;
        let end_of = |(leader, follower): Link| match side {
            ThrottleSide::Leader => leader,
            ThrottleSide::Follower => follower,
        };
        let node = end_of(own);
        self.partitions.clear();
        let covered = match self.source {
            Source::Settings => by_settings(image, node, side),
            Source::Task => by_task(image),
        };
        let Some((rate, copies)) = covered else {
            (self.bytes_per_second, self.credit_bytes) = (0.0, 0.0);
            return;
        };
        let mut sharing = BTreeSet::from([own]);
        for (id, link) in copies {
            if link == own {
                self.partitions.insert(id);
            } else if end_of(link) == node && image.is_alive(link.1) {
                sharing.insert(link);
            }
        }
        self.bytes_per_second = rate / sharing.len() as f64;
    }
}

/// A rate, and the copying that it applies to.
type Coverage = (f64, Vec<(PartitionId, Link)>);

fn by_settings(image: &Image, node: NodeId, side: ThrottleSide) -> Option<Coverage> {
    let (rate, mut copies) =
        (image.node_override(node, side.rate_key())?.parse().ok()?, Vec::new());
    for topic in image.topics() {
        let Some(listed) = side.replicas(&topic.overrides) else { continue };
        for (id, partition) in topic.partitions_with_ids() {
            if listed.contains(id.index.0, node.0) {
                copies.extend(lagging(partition).map(|link| (id, link)));
            }
        }
    }
    Some((rate, copies))
}

/// A replica that the partition had before is never held up: its lag is a risk.
fn by_task(image: &Image) -> Option<Coverage> {
    let task = image.tasks().current()?;
    let (rate, mut copies) = (task.bytes_per_second? as f64, Vec::new());
    for step in &task.moving {
        let links = image.partition(step.partition).into_iter().flat_map(lagging);
        let new = links.filter(|(_, follower)| !step.from.contains(follower));
        copies.extend(new.map(|link| (step.partition, link)));
    }
    Some((rate, copies))
}

fn lagging(partition: &Partition) -> impl Iterator<Item = Link> {
    let followers = partition.replicas.iter().filter(|it| !partition.isr.contains(it));
    followers.filter_map(|follower| Some((partition.leader?, *follower)))
}
