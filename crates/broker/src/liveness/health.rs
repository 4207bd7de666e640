//! What a node tells probes and load balancers.

use std::sync::atomic::Ordering::Relaxed;

use millrace_wire::NodeId;

use crate::Broker;

/// Why a node should get no clients.
#[derive(Debug, thiserror::Error)]
pub enum Unready {
    #[error("The node is stopping.")]
    Stopping,
    #[error("A data directory is out of service; the node's log says why.")]
    Offline,
    #[error("The node does not reach the quorum: it is cut off, or most voters are down.")]
    CutOff,
    #[error("The node was taken for dead, and is returning to service.")]
    Fenced,
}

/// Why a node should not be stopped yet.
#[derive(Debug, thiserror::Error)]
pub enum Unsafe {
    #[error("The node does not reach the quorum, so it cannot tell what depends on it.")]
    CutOff,
    #[error("The quorum would lose its majority. Start the voters that are down first.")]
    Quorum,
    #[error(
        "{0} partition(s) would have too few replicas in sync. Wait until the others have caught up."
    )]
    Partitions(usize),
}

impl Broker {
    /// The node that leads the quorum, as far as this one knows.
    pub fn controller(&self) -> Option<NodeId> {
        let leader = self.quorum.leader().borrow().as_ref().map(|leader| leader.contact.node);
        leader.filter(|_| !self.is_cut_off())
    }

    /// The nodes that vote in the quorum.
    pub fn voters(&self) -> Vec<NodeId> {
        self.quorum.voters()
    }

    pub fn check_ready(&self) -> Result<(), Unready> {
        if self.liveness.is_leaving.load(Relaxed) {
            Err(Unready::Stopping)
        } else if !self.is_ready() {
            Err(Unready::Offline)
        } else if self.is_cut_off() {
            Err(Unready::CutOff)
        } else if !self.image().is_active(self.id()) {
            Err(Unready::Fenced)
        } else {
            Ok(())
        }
    }

    /// Whether the cluster would serve as it does now without this node, as far as it ever can: a
    /// partition with one replica, or a quorum of one, is no reason to wait.
    pub fn check_safe_to_stop(&self) -> Result<(), Unsafe> {
        let (image, voters, own) = (self.quorum.image(), self.voters(), self.id());
        let others = voters.iter().filter(|voter| **voter != own && image.is_active(**voter));
        if self.is_cut_off() {
            return Err(Unsafe::CutOff);
        }
        if voters.contains(&own) && others.count() < (voters.len() / 2 + 1).min(voters.len() - 1) {
            return Err(Unsafe::Quorum);
        }
        match image.partitions().filter(|(_, partition)| partition.depends_on(own)).count() {
            0 => Ok(()),
            count => Err(Unsafe::Partitions(count)),
        }
    }
}
