//! Which nodes are alive.

use millrace_metadata::{Incarnation, Policy, Request};
use millrace_quorum::ProposeError;

use crate::Broker;

impl Broker {
    /// Which of this node's starts this is.
    pub(crate) fn incarnation(&self) -> Incarnation {
        self.quorum.image().node(self.id()).map(|node| node.incarnation).unwrap_or_default()
    }

    pub(crate) async fn activate(&self) -> Result<(), ProposeError> {
        let settings = self.settings();
        let policy = Policy {
            min_in_sync: settings.min_insync_replicas,
            unclean_election: settings.unclean_leader_election_enable,
            internal_replicas: settings.offsets_topic_replication_factor.unsigned_abs(),
        };
        let (node, incarnation) = (self.id(), self.incarnation());
        self.propose(Request::Activate { node, incarnation, policy }).await.map(drop)
    }
}
