//! Joining a group, staying in it and leaving it.

use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use millrace_coordinator::{Claim, Coordinator, GroupError, Joiner, Reply, Ticket};
use millrace_wire::Timestamp;

use crate::{Broker, Caller};

impl Broker {
    /// Joins a classic group. It returns when the other members have joined too.
    pub async fn join_group(
        &self,
        _caller: &Caller,
        joiner: Joiner<'_>,
    ) -> Result<JoinGroupResponse, GroupError> {
        let join =
            |coordinator: &mut Coordinator, now, ticket| coordinator.join(now, ticket, joiner);
        match self.park_in_group(&joiner.request.group_id, join).await? {
            Reply::Join(response) => Ok(response),
            Reply::Sync(_) => Err(GroupError::Unavailable),
        }
    }

    /// Gets a member's assignment. It returns when the leader's plan is committed.
    pub async fn sync_group(
        &self,
        _caller: &Caller,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, GroupError> {
        let sync =
            |coordinator: &mut Coordinator, now, ticket| coordinator.sync(now, ticket, request);
        match self.park_in_group(&request.group_id, sync).await? {
            Reply::Sync(response) => Ok(response),
            Reply::Join(_) => Err(GroupError::Unavailable),
        }
    }

    /// Keeps a member alive. [`GroupError::Rebalancing`] tells it to join again.
    pub async fn heartbeat(
        &self,
        _caller: &Caller,
        group: &str,
        claim: Claim<'_>,
    ) -> Result<(), GroupError> {
        match self
            .ask_group(group, |coordinator, now| coordinator.heartbeat(now, group, claim))
            .await
        {
            // Nobody times out during a load, and every session starts again after it.
            Err(GroupError::Loading) => Ok(()),
            outcome => outcome,
        }
    }

    /// Removes members from a group, and gives an outcome for each.
    pub async fn leave_group(
        &self,
        _caller: &Caller,
        group: &str,
        leavers: &[Claim<'_>],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.ask_group(group, |coordinator, now| coordinator.leave(now, group, leavers)).await
    }

    async fn park_in_group(
        &self,
        group: &str,
        request: impl FnOnce(&mut Coordinator, Timestamp, Ticket),
    ) -> Result<Reply, GroupError> {
        let shard = self.shard_of(group).await?;
        let reply = shard.park(self, request).await?;
        reply.release(self, self.commit_deadline()).await
    }
}
