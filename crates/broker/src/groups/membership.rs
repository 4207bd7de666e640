//! Joining a group, staying in it and leaving it.

use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use millrace_access::Operation;
use millrace_coordinator::{
    Beat, Claim, Coordinator, Dialect, GroupError, Joiner, Pulse, Reply, Ticket, Timing,
};
use millrace_wire::Timestamp;

use crate::{Broker, Caller, TopicKey};

impl Broker {
    /// Joins a classic group. It returns when the other members have joined too.
    pub async fn join_group(
        &self,
        caller: &Caller,
        joiner: Joiner<'_>,
    ) -> Result<JoinGroupResponse, GroupError> {
        self.authorize_group(caller, Operation::Read, &joiner.request.group_id)?;
        // The coordinator itself assigns a range topic's partitions, so it must check the grant.
        // To refuse only those names would tell which they are.
        if self.restricts(caller)
            && let Some(hidden) =
                joiner.topics().find(|it| !self.shows_topic(caller, TopicKey::Name(it)))
            && self.image().topics().any(|it| it.lineage().is_some())
        {
            self.authorize_in_group(caller, Operation::Describe, hidden)?;
        }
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
        caller: &Caller,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, GroupError> {
        self.authorize_group(caller, Operation::Read, &request.group_id)?;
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
        caller: &Caller,
        group: &str,
        claim: Claim<'_>,
    ) -> Result<(), GroupError> {
        self.authorize_group(caller, Operation::Read, group)?;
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
        caller: &Caller,
        group: &str,
        leavers: &[Claim<'_>],
        reason: Option<&str>,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.authorize_group(caller, Operation::Read, group)?;
        self.ask_group(group, |coordinator, now| coordinator.leave(now, group, leavers, reason))
            .await
    }

    /// Joins a server-assigned group, stays in it or leaves it.
    pub async fn beat(&self, caller: &Caller, beat: Beat<'_>) -> Result<Pulse, GroupError> {
        self.authorize_group(caller, Operation::Read, beat.group)?;
        for topic in beat.topics.iter().flatten() {
            self.authorize_in_group(caller, Operation::Describe, topic)?;
        }
        self.require_own_records()?;
        let config = self.group_config(beat.group);
        let times = if beat.dialect == Dialect::Share { config.share } else { config.consumer };
        let timing = Timing {
            session_timeout_ms: times.session_timeout_ms,
            heartbeat_interval_ms: times.heartbeat_interval_ms,
            is_interval_set: times.is_heartbeat_interval_set,
            assignment_interval_ms: times.assignment_interval_ms,
        };
        let shard = self.shard_of(beat.group).await?;
        let held = shard.ask(self, |coordinator, now| {
            if self.restricts(caller) {
                let sees = |topic: &str| self.shows_topic(caller, TopicKey::Name(topic));
                coordinator.beat_with_sight(now, &beat, timing, Some(&sees))
            } else {
                coordinator.beat(now, &beat, timing)
            }
        })?;
        match held.peek() {
            // So a slow commit of another group's cannot make an idle member's heartbeat time out.
            Ok(pulse) if beat.is_idle_with(pulse) => Ok(pulse.clone()),
            _ => held.release(self, self.commit_deadline()).await?,
        }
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
