//! The Raft quorum that holds the cluster's metadata, and the identity of a node's data directories.
//!
//! The leader runs the controller on one request at a time and commits the resulting records; the log
//! holds decisions, never requests, so a later release that would decide otherwise still replays it.
//! An answer is given only once its records are synced and applied, and the image never goes backwards.
//! All storage goes through [`millrace_disk::Disk`], and all traffic through [`millrace_peer::Peers`].
//!
//! Start reading at `start.rs`. A request goes through `sender.rs` on its own node and `proposer.rs` on
//! the leader. `admission/` brings nodes in, `voters.rs` chooses who votes, and `store/` has the files.

mod admission;
mod census;
mod elections;
mod error;
mod identity;
mod machine;
mod member;
mod network;
mod proposer;
mod raft;
mod recovery;
mod sender;
mod start;
mod store;
#[cfg(test)]
mod suite;
mod voters;

use std::sync::Arc;

use millrace_metadata::{Endpoint, Image, Request, Response};
use millrace_peer::Contact;
use millrace_settings::ClusterSettings;
use millrace_wire::NodeId;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

pub use census::{Attendance, Census};
pub use error::{Expulsion, IdentityError, ProposeError, StartError, StoreError};
use member::Member;
pub use raft::Term;

/// What a starting node says about itself.
#[derive(Clone, Debug)]
pub struct Applicant {
    /// `None` takes the id of the node's directories, or else one that is free.
    pub id: Option<NodeId>,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    pub cluster: ClusterSettings,
}

/// The quorum's leader, which is the cluster's controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub contact: Contact,
    pub term: Term,
    /// The other node that led before it, and when this node last heard from that one.
    pub predecessor: Option<(NodeId, Instant)>,
}

/// This node's handle on the quorum.
pub struct Quorum {
    member: Arc<Member>,
    _stop: DropGuard,
}

impl Quorum {
    pub fn node_id(&self) -> NodeId {
        self.member.own.node
    }

    /// If this node leads, has another voter that answers take over.
    pub async fn step_down(&self) {
        elections::hand_over(&self.member).await;
    }

    pub fn image(&self) -> Arc<Image> {
        self.member.publisher.latest()
    }

    /// Follows the image. A slow reader skips to the latest.
    pub fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.member.publisher.images()
    }

    /// Follows the leader. There is none while this node does not hear from one. This node is shown
    /// only while its image is current and a majority answers it.
    pub fn leader(&self) -> watch::Receiver<Option<Leader>> {
        self.member.leader.subscribe()
    }

    /// The registered nodes that have a vote, in order of id.
    pub fn voters(&self) -> Vec<NodeId> {
        let voters =
            self.member.publisher.progress().borrow().voters.last().cloned().unwrap_or_default();
        let image = self.image();
        let voting = image.nodes().filter(|node| voters.contains(&raft::voter(node.directory)));
        voting.map(|node| node.id).collect()
    }

    /// Whether the node has a vote, or is in the middle of losing it.
    pub fn may_need(&self, node: NodeId) -> bool {
        let Some(id) = self.image().node(node).map(|node| raft::voter(node.directory)) else {
            return false;
        };
        self.member.publisher.progress().borrow().voters.iter().any(|voters| voters.contains(&id))
    }

    /// `None` if no leader answers.
    pub async fn census(&self) -> Option<Census> {
        census::ask(&self.member).await
    }

    /// Has the leader decide, whichever node that is or becomes, and at most once. Returns once
    /// [`Self::image`] shows the outcome. A caller that gives up may or may not get its change.
    pub async fn propose(&self, request: Request) -> Result<Response, ProposeError> {
        sender::propose(&self.member, request).await
    }

    /// Like [`Self::propose`], but only if this node still leads in `term`. It is for requests that
    /// rest on what a leader has observed.
    pub async fn propose_as_leader(
        &self,
        term: Term,
        request: Request,
    ) -> Result<Response, ProposeError> {
        proposer::propose(&self.member, term, request).await
    }

    /// Returns once the cluster has gone on without this node, which must then stop.
    pub async fn expelled(&self) -> Expulsion {
        self.member.expelled().await
    }

    /// Hands the leadership on, if this node has it, and then leaves the disks alone.
    pub async fn stop(&self) {
        elections::hand_over(&self.member).await;
        self.member.stop().await;
    }
}
