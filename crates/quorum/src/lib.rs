//! The Raft quorum that holds the cluster's metadata, and the identity of a node's data directories.
//!
//! The leader runs the controller on one request at a time and commits the resulting records; the log
//! holds decisions, never requests, so a later release that would decide otherwise still replays it.
//! An answer is given only once its records are synced and applied, and the image never goes backwards.
//! All storage goes through [`millrace_disk::Disk`].
//!
//! Start reading at [`Quorum::start`]. `store/` has the files, and `identity.rs` the directories.

mod error;
mod identity;
mod machine;
mod proposer;
mod raft;
mod store;
#[cfg(test)]
mod suite;

use std::sync::Arc;

use millrace_disk::Disk;
use millrace_metadata::{Endpoint, Image, Registration, Request, Response};
use millrace_wire::NodeId;
use rand::Rng;
use tokio::sync::{mpsc, oneshot, watch};
use uuid::Uuid;

pub use error::{IdentityError, ProposeError, StartError, StoreError};
use machine::Publisher;
use proposer::{Command, Proposer};

/// Proposals beyond these wait with their callers.
const QUEUED_PROPOSALS: usize = 64;

/// What a starting node says about itself.
#[derive(Clone, Debug)]
pub struct Applicant {
    pub id: NodeId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
}

/// This node's handle on the quorum.
pub struct Quorum {
    commands: mpsc::Sender<Command>,
    images: watch::Receiver<Arc<Image>>,
}

impl Quorum {
    /// Claims `disks`, one for each of `log.dirs`, founding a cluster if all are new; recovers the
    /// metadata; and registers the node. Nothing else may write to the disks before this returns.
    ///
    /// Cluster, directory and topic ids come from `random`, so no two starts may share its seed.
    pub async fn start(
        disks: &[Arc<dyn Disk>],
        node: Applicant,
        mut random: impl Rng + Send + 'static,
    ) -> Result<Self, StartError> {
        let mut new_id = Box::new(move || random_id(&mut random));
        let home = identity::claim(disks, node.id, &mut new_id).await?;
        let registration = Registration {
            cluster: home.cluster,
            node: node.id,
            directory: home.directory,
            rack: node.rack,
            endpoints: node.endpoints,
            address: Default::default(),
            roles: Default::default(),
        };
        let (publisher, images) = Publisher::new();
        let proposer = Proposer::start(home, publisher, new_id).await?;
        let (commands, queue) = mpsc::channel(QUEUED_PROPOSALS);
        tokio::spawn(proposer.run(queue));
        let quorum = Self { commands, images };
        if let Err(error) = quorum.propose(Request::RegisterNode(registration)).await {
            quorum.stop().await;
            return Err(StartError::Registration(error));
        }
        Ok(quorum)
    }

    pub fn image(&self) -> Arc<Image> {
        Arc::clone(&self.images.borrow())
    }

    /// Follows the image. A slow reader skips to the latest.
    pub fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.images.clone()
    }

    /// Returns once [`Self::image`] shows the outcome. A caller that gives up does not undo it.
    pub async fn propose(&self, request: Request) -> Result<Response, ProposeError> {
        let (answer, answered) = oneshot::channel();
        let sent = self.commands.send(Command::Propose(request, answer)).await;
        sent.map_err(|_| ProposeError::Stopped)?;
        answered.await.unwrap_or(Err(ProposeError::Stopped))
    }

    /// Finishes the proposals that are queued, and then leaves the disks alone.
    pub async fn stop(&self) {
        // A failure means that it has stopped already.
        let _ = self.commands.send(Command::Stop).await;
        self.commands.closed().await;
    }
}

fn random_id(random: &mut impl Rng) -> Uuid {
    let mut bytes = [0; 16];
    random.fill_bytes(&mut bytes);
    // In Kafka's base64 notation an id must not start with '-', which tools take for an option.
    bytes[0] &= 0x7f;
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}
