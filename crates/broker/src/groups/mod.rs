//! The operations on groups, each put to the coordinator that `shards` runs for the group.

mod admin;
mod consumers;
mod machine;
mod membership;
mod mirrored;
mod offsets;
mod pending;
mod topics;

use std::sync::Arc;

use millrace_access::Operation;
use millrace_coordinator::{Allowance, Assignor, Config, Coordinator, GroupError};
use millrace_metadata::Node;
use millrace_settings::Settings;
use millrace_wire::Timestamp;
use tokio::time::Instant;

pub use self::offsets::{FetchedOffset, FetchedTopic, OffsetQuery, OffsetToCommit};
pub use self::pending::Transaction;
use crate::features::GROUP_VERSION;
use crate::shards::{Shard, Shards};
use crate::{Broker, Caller};

/// The most that one commit, or one group's members with their assignments, may weigh.
const MAX_WRITE_BYTES: usize = 32 << 20;

/// A node's group coordinators.
pub(crate) struct Groups {
    config: Config,
    allowance: Allowance,
    shards: Shards<Coordinator>,
}

impl Groups {
    pub(crate) fn new(settings: &Settings) -> Self {
        let check_ms = settings.offsets_retention_check_interval.as_millis();
        let config = Config {
            session_timeout_ms: settings.group_min_session_timeout_ms
                ..=settings.group_max_session_timeout_ms,
            initial_rebalance_delay_ms: settings.group_initial_rebalance_delay_ms.into(),
            max_group_size: settings.group_max_size,
            max_consumer_group_size: settings.group_consumer_max_size,
            max_share_group_size: settings.group_share_max_size,
            assignors: (settings.group_consumer_assignors.iter())
                .filter_map(|name| Assignor::named(name))
                .collect(),
            may_upgrade: settings.group_consumer_may_upgrade,
            may_downgrade: settings.group_consumer_may_downgrade,
            max_metadata_len: settings.offset_metadata_max_bytes,
            retention_ms: settings.offsets_retention_ms,
            retention_check_ms: i64::try_from(check_ms).unwrap_or(i64::MAX),
            max_write_bytes: MAX_WRITE_BYTES,
        };
        let allowance = Allowance::new(settings.memory_max_bytes / 2);
        Self { config, allowance, shards: Shards::default() }
    }

    fn watch_memory(&self) {
        if self.allowance.take_warning() {
            let (used, limit) = (self.allowance.used_bytes(), self.allowance.limit_bytes());
            tracing::warn!(
                "groups hold {used} of the {limit} bytes that they may, and new groups, members and \
                 offsets will soon be refused; delete groups or raise memory.max.bytes"
            );
        }
    }
}

/// What is left of [`Broker::max_answer_bytes`].
pub(crate) struct AnswerRoom(usize);

impl AnswerRoom {
    pub fn new(broker: &Broker) -> Self {
        Self(broker.max_answer_bytes())
    }

    /// Once something has not fitted, nothing does.
    pub fn take(&mut self, bytes: usize) -> Result<(), GroupError> {
        self.0 = self.0.saturating_sub(bytes);
        if self.0 > 0 { Ok(()) } else { Err(GroupError::AnswerTooLarge) }
    }
}

impl Broker {
    /// The node that coordinates each group.
    pub async fn find_group_coordinators(
        &self,
        caller: &Caller,
        groups: &[&str],
    ) -> Vec<Result<Arc<Node>, GroupError>> {
        let admit = |group: &str| self.authorize_group(caller, Operation::Describe, group);
        self.find_coordinators::<Coordinator>(groups, admit).await
    }

    /// Puts a request to a group's coordinator, and returns the answer once it is safe to tell.
    pub(crate) async fn ask_group<T>(
        &self,
        group: &str,
        request: impl FnOnce(&mut Coordinator, Timestamp) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        let shard = self.shard_of(group).await?;
        shard.ask(self, request)?.release(self, self.commit_deadline()).await?
    }

    /// Puts a request to the coordinator of each item's group, if `caller` may do `operation` to it.
    pub(crate) async fn ask_groups<I, T>(
        &self,
        caller: &Caller,
        operation: Operation,
        items: &[I],
        group: impl Fn(&I) -> &str,
        request: impl FnMut(&mut Coordinator, Timestamp, &I) -> Result<T, GroupError>,
    ) -> Vec<Result<T, GroupError>> {
        let admit = |group: &str| self.authorize_group(caller, operation, group);
        self.ask_each(items, group, admit, self.settings().offsets_commit_timeout, request).await
    }

    /// Refuses what would write records that a node of an older release skips.
    fn require_own_records(&self) -> Result<(), GroupError> {
        if GROUP_VERSION.is_finalized(&self.image()) {
            Ok(())
        } else {
            Err(GroupError::NeedsUpgrade)
        }
    }

    async fn shard_of(&self, group: &str) -> Result<&Shard<Coordinator>, GroupError> {
        self.shard_for::<Coordinator>(group).await
    }

    fn commit_deadline(&self) -> Instant {
        Instant::now() + self.settings().offsets_commit_timeout
    }
}
