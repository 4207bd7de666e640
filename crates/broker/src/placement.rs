//! Operations on where partitions are kept, and who leads them.

use std::sync::Arc;

use millrace_access::{Operation, Resource};
use millrace_metadata::{Election, Image, Refusal, Request, Response};
use millrace_quorum::Census;
use millrace_wire::{NodeId, PartitionId, PartitionIndex};

use crate::topics::on_accepted;
use crate::{Broker, Caller, Error};

impl Broker {
    /// The metadata with all that the quorum has decided, unless that does not answer, for a caller
    /// that may do `operation` to the cluster.
    pub async fn fresh_image(
        &self,
        caller: &Caller,
        operation: Operation,
    ) -> Result<Arc<Image>, Error> {
        self.authorize(caller, operation, Resource::Cluster)?;
        self.catch_up().await;
        Ok(self.image())
    }

    /// Starts to move each partition to these replicas, or back to its former ones for `None`.
    /// Without `may_resize`, none may change its number of replicas.
    pub async fn reassign(
        &self,
        caller: &Caller,
        targets: Vec<(PartitionId, Option<Vec<NodeId>>)>,
        may_resize: bool,
    ) -> Vec<Result<(), Error>> {
        if let Err(denial) = self.authorize(caller, Operation::Alter, Resource::Cluster) {
            return vec![Err(denial); targets.len()];
        }
        self.decide_each(caller, targets, |targets| Request::Reassign { targets, may_resize }).await
    }

    pub async fn elect_leaders(
        &self,
        caller: &Caller,
        election: Election,
        partitions: Vec<PartitionId>,
    ) -> Vec<Result<(), Error>> {
        if let Err(denial) = self.authorize(caller, Operation::Alter, Resource::Cluster) {
            return vec![Err(denial); partitions.len()];
        }
        self.decide_each(caller, partitions, |partitions| Request::Elect { election, partitions })
            .await
    }

    /// Has the cluster forget a node that is down, and holds neither replicas nor a vote.
    pub async fn remove_node(&self, caller: &Caller, node: NodeId) -> Result<(), Error> {
        self.authorize(caller, Operation::Alter, Resource::Cluster)?;
        // A node that is down never gains a vote, so this holds until the controller has decided.
        if self.voters().contains(&node) {
            return Err(Error::invalid(format!(
                "node {node} has a vote in the quorum. `millrace cluster remove {node}` takes it away"
            )));
        }
        Ok(self.administer(caller, Request::RemoveNode(node)).await.map(drop)?)
    }

    /// The quorum as its leader sees it.
    pub async fn describe_quorum(&self, caller: &Caller) -> Result<Option<Census>, Error> {
        self.authorize(caller, Operation::Describe, Resource::Cluster)?;
        Ok(self.quorum.census().await)
    }

    /// Has the controller decide on all `items` at once, and gives the outcome for each.
    pub(crate) async fn decide_each<T>(
        &self,
        caller: &Caller,
        items: Vec<T>,
        request: impl FnOnce(Vec<T>) -> Request,
    ) -> Vec<Result<(), Error>> {
        let outcomes = |response| match response {
            Response::Outcomes(outcomes) => outcomes,
            other => unreachable!("a request about several things is not answered with {other:?}"),
        };
        self.decide_with(caller, items, request, outcomes).await
    }
}

/// Runs `operation` once, on those of the named partitions whose topic exists.
pub(crate) async fn on_partitions<T, F: Future<Output = Vec<Result<(), Error>>>>(
    image: &Image,
    named: Vec<(&str, i32, T)>,
    operation: impl FnOnce(Vec<(PartitionId, T)>) -> F,
) -> Vec<Result<(), Error>> {
    let locate = |(name, index, item)| {
        let topic = image.topic(name).ok_or(Refusal::UnknownPartition)?.id;
        Ok((PartitionId { topic, index: PartitionIndex(index) }, item))
    };
    let located = named.into_iter().map(locate).collect();
    on_accepted(located, operation).await
}
