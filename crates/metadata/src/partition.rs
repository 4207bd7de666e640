//! Who holds a partition, who leads it, and who may lead it next.
//!
//! The type is stored, and records that name only a node replay through its methods, so both are part
//! of the format: see `record.rs` before changing either.
//!
//! Invariants:
//!
//! - A partition has a leader exactly when its ISR is not empty, and the leader is in the ISR.
//! - Every replica in `isr` or `eligible` has all committed messages.
//! - Only a released partition has no replica, and it never gets one again.
//! - Each election raises the leader epoch, and each change raises the partition epoch.

use millrace_wire::{LeaderEpoch, NodeId, Offset};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub type Replicas = SmallVec<[NodeId; 4]>;

/// Counts every change to a partition's leader, replicas, ISR or minimum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionEpoch(pub i32);

/// Where a replica's log ends. The greater of two has every committed message of the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    /// The epoch of its last batch, or `None` if it never held one.
    pub epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}

impl LogEnd {
    /// What a live node reports of a replica whose data directory is out of service.
    pub const UNKNOWN: Self = Self { epoch: None, offset: Offset(-1) };
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// The preferred leader comes first.
    pub replicas: Replicas,
    pub isr: Replicas,
    /// The smallest ISR with which the high watermark moves, at most the number of replicas. The
    /// leader must use this number and no other, because `eligible` is derived from it.
    pub min_in_sync: u16,
    /// Replicas that left the ISR while the high watermark stood still.
    pub eligible: Replicas,
    /// Replicas that would be eligible, had they not possibly lost data.
    pub last_known: Replicas,
    /// What live replicas have reported since the partition lost its leader.
    pub log_ends: Vec<(NodeId, LogEnd)>,
}

impl Partition {
    /// An empty partition, with which every replica is in sync. Only the active ones enter the ISR.
    pub(crate) fn new(
        replicas: Replicas,
        min_in_sync: u16,
        is_active: impl Fn(NodeId) -> bool,
    ) -> Self {
        let isr: Replicas = replicas.iter().copied().filter(|node| is_active(*node)).collect();
        let mut partition = Self {
            leader: isr.first().copied(),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: PartitionEpoch(0),
            isr: replicas.clone(),
            replicas,
            min_in_sync,
            eligible: Replicas::new(),
            last_known: Replicas::new(),
            log_ends: Vec::new(),
        };
        partition.set_isr(isr);
        partition
    }

    /// Whether it is a range topic's sealed partition that has expired, and given up its replicas. Any
    /// node answers for it from its seal.
    pub fn is_released(&self) -> bool {
        self.replicas.is_empty()
    }

    pub(crate) fn release(&mut self) {
        let Self { leader_epoch, partition_epoch, .. } = *self;
        *self = Self { leader_epoch, partition_epoch, ..Self::new(Replicas::new(), 1, |_| false) };
        self.renew_leadership();
    }

    /// Whether `node` is to send [`Request::ReportLogEnds`](crate::Request::ReportLogEnds).
    pub fn wants_log_end(&self, node: NodeId) -> bool {
        self.leader.is_none() && self.replicas.contains(&node) && self.known_end(node).is_none()
    }

    pub(crate) fn known_end(&self, node: NodeId) -> Option<LogEnd> {
        self.log_end(node).filter(|end| *end != LogEnd::UNKNOWN)
    }

    /// What `node` has reported since the partition lost its leader.
    pub fn log_end(&self, node: NodeId) -> Option<LogEnd> {
        self.log_ends.iter().find(|(reporter, _)| *reporter == node).map(|(_, end)| *end)
    }

    /// Whether `node` is taken to have every committed message.
    pub fn is_electable(&self, node: NodeId) -> bool {
        self.isr.contains(&node) || self.eligible.contains(&node)
    }

    pub fn has_minimum(&self) -> bool {
        self.isr.len() >= self.min_in_sync.into()
    }

    /// Whether the ISR would be too small without `node`, and other replicas could prevent that.
    pub fn depends_on(&self, node: NodeId) -> bool {
        let needed = usize::from(self.min_in_sync).min(self.replicas.len().saturating_sub(1));
        self.isr.contains(&node) && self.isr.len() <= needed
    }

    /// Whether `node` is the preferred leader, and could take over now.
    pub fn awaits_return_of(&self, node: NodeId) -> bool {
        self.replicas.first() == Some(&node)
            && self.leader != Some(node)
            && self.isr.contains(&node)
    }

    /// Voids every change that was asked for on the present state.
    pub(crate) fn touch(&mut self) {
        self.partition_epoch.0 = self.partition_epoch.0.saturating_add(1);
    }

    pub(crate) fn renew_leadership(&mut self) {
        self.leader_epoch.0 = self.leader_epoch.0.saturating_add(1);
        self.touch();
    }

    /// The high watermark stands still below the minimum, so whoever leaves then misses nothing.
    pub(crate) fn set_isr(&mut self, isr: Replicas) {
        let before = std::mem::replace(&mut self.isr, isr);
        if self.has_minimum() {
            self.forget_former_members();
        } else {
            self.eligible.extend(before);
            self.eligible.retain(|node| !self.isr.contains(node));
            self.last_known.retain(|node| !self.isr.contains(node));
        }
    }

    /// Without a leader nothing is committed under any minimum, so nobody need be forgotten.
    pub(crate) fn set_minimum(&mut self, minimum: u16) {
        self.min_in_sync = minimum;
        if self.leader.is_some() {
            self.forget_former_members();
        }
        self.touch();
    }

    fn forget_former_members(&mut self) {
        self.eligible.clear();
        self.last_known.clear();
    }

    pub(crate) fn elect(&mut self, leader: NodeId) {
        if !self.isr.contains(&leader) {
            self.set_isr(Replicas::from_slice(&[leader]));
        }
        self.leader = Some(leader);
        self.log_ends = Vec::new();
        self.renew_leadership();
    }

    /// Elects a replica that may lack committed messages. Its log becomes the truth, so no other
    /// replica is known to have all of that.
    pub(crate) fn elect_unclean(&mut self, leader: NodeId) {
        self.forget_former_members();
        self.elect(leader);
    }

    /// Keeps only the replicas in `target`. If the leader is not among them, one of them must be in sync.
    pub(crate) fn settle_on(&mut self, target: &Replicas, minimum: u16) {
        let loses_replicas = self.replicas.len() > target.len();
        self.replicas.clone_from(target);
        for nodes in [&mut self.isr, &mut self.eligible, &mut self.last_known] {
            nodes.retain(|node| target.contains(node));
        }
        self.log_ends.retain(|(node, _)| target.contains(node));
        if self.leader.is_some_and(|leader| !target.contains(&leader)) {
            self.leader = target.iter().copied().find(|node| self.isr.contains(node));
        }
        if minimum != self.min_in_sync {
            self.set_minimum(minimum);
        }
        // The leader must forget what they confirmed, for they may come back empty.
        if loses_replicas { self.renew_leadership() } else { self.touch() }
    }

    /// Takes `node` out of the ISR, and replaces it if it led.
    pub(crate) fn withdraw(&mut self, node: NodeId, is_active: impl Fn(NodeId) -> bool) {
        self.log_ends.retain(|(reporter, _)| *reporter != node);
        self.set_isr(self.isr.iter().copied().filter(|member| *member != node).collect());
        self.touch();
        if self.leader == Some(node) {
            self.leader = None;
            let electable = if self.isr.is_empty() { &self.eligible } else { &self.isr };
            let fit =
                |other: &NodeId| *other != node && electable.contains(other) && is_active(*other);
            if let Some(successor) = self.replicas.iter().copied().find(fit) {
                self.elect(successor);
            } else if self.replicas.len() > 1 {
                // Its followers must stop listening to it.
                self.renew_leadership();
            }
        }
    }

    /// `node` may have lost data. A new leader epoch voids whatever it has confirmed.
    pub(crate) fn distrust(&mut self, node: NodeId, is_active: impl Fn(NodeId) -> bool) {
        let epoch = self.leader_epoch;
        // A sole replica is the best that there is.
        if self.replicas.len() > 1 {
            self.withdraw(node, is_active);
            if self.eligible.contains(&node) {
                self.eligible.retain(|other| *other != node);
                self.last_known.push(node);
            }
        }
        if self.leader_epoch == epoch {
            self.renew_leadership();
        }
    }
}
