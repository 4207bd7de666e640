//! Runs the group coordinators on the partitions of `__consumer_offsets` that this node leads.
//!
//! A coordinator decides at once and its records are appended in the same breath, so requests never
//! queue behind a disk sync. Only their answers wait, until everything appended before them is
//! committed. If that fails the coordinator is ahead of its log, and is replaced by loading anew.
//!
//! `shard` is that mechanism and `tenure` is a shard's life from load to drop. `membership`,
//! `offsets` and `admin` are the operations.

mod admin;
mod load;
mod membership;
mod offsets;
mod shard;
mod tenure;
mod topic;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use millrace_coordinator::{Allowance, Config, Coordinator, GroupError};
use millrace_metadata::Image;
use millrace_settings::Settings;
use millrace_wire::{LeaderEpoch, PartitionId, Timestamp};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub use self::offsets::{FetchedOffset, FetchedTopic, OffsetQuery, OffsetToCommit};
use self::shard::Shard;
pub(crate) use self::tenure::run;
use self::topic::home_of;
use crate::{Broker, Error, TopicKey};

/// How long a request waits for its coordinator to load before the client is told to retry.
const LOAD_PATIENCE: Duration = Duration::from_secs(5);
/// The most that one commit, or one group's members with their assignments, may weigh.
const MAX_WRITE_BYTES: usize = 32 << 20;

/// A node's group coordinators.
pub(crate) struct Groups {
    config: Config,
    allowance: Allowance,
    /// One for each partition of the offsets topic, which is never resized or deleted.
    shards: OnceLock<Box<[Shard]>>,
    /// Signals that a shard has loaded, or no longer will.
    loaded: Notify,
    /// Whether the log has said that the allowance is running out.
    warned_of_memory: AtomicBool,
}

impl Groups {
    pub(crate) fn new(settings: &Settings) -> Self {
        let check_ms = settings.offsets_retention_check_interval.as_millis();
        let config = Config {
            session_timeout_ms: settings.group_min_session_timeout_ms
                ..=settings.group_max_session_timeout_ms,
            initial_rebalance_delay_ms: settings.group_initial_rebalance_delay_ms.into(),
            max_group_size: settings.group_max_size,
            max_metadata_len: settings.offset_metadata_max_bytes,
            retention_ms: settings.offsets_retention_ms,
            retention_check_ms: i64::try_from(check_ms).unwrap_or(i64::MAX),
            max_write_bytes: MAX_WRITE_BYTES,
        };
        let allowance = Allowance::new(settings.memory_max_bytes / 2);
        Self {
            config,
            allowance,
            shards: OnceLock::new(),
            loaded: Notify::new(),
            warned_of_memory: AtomicBool::new(false),
        }
    }

    /// Clients get a bare error code when groups are out of memory, so the log says why, ahead of time.
    fn watch_memory(&self) {
        let (used, limit) = (self.allowance.used_bytes(), self.allowance.limit_bytes());
        if used < limit / 2 {
            self.warned_of_memory.store(false, Relaxed);
        } else if used > limit / 4 * 3 && !self.warned_of_memory.swap(true, Relaxed) {
            tracing::warn!(
                "groups hold {used} of the {limit} bytes that they may, and new groups, members and \
                 offsets will soon be refused; delete groups or raise memory.max.bytes"
            );
        }
    }
}

/// What is left of [`Broker::max_answer_bytes`].
struct AnswerRoom(usize);

impl AnswerRoom {
    fn new(broker: &Broker) -> Self {
        Self(broker.max_answer_bytes())
    }

    /// Once something has not fitted, nothing does.
    fn take(&mut self, bytes: usize) -> Result<(), GroupError> {
        self.0 = self.0.saturating_sub(bytes);
        if self.0 > 0 { Ok(()) } else { Err(GroupError::AnswerTooLarge) }
    }
}

impl Broker {
    /// Puts a request to a group's coordinator, and returns the answer once it is safe to tell.
    async fn ask_group<T>(
        &self,
        group: &str,
        request: impl FnOnce(&mut Coordinator, Timestamp) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        let shard = self.shard_of(group).await?;
        shard.ask(self, request)?.release(self, self.commit_deadline()).await?
    }

    /// Puts a request to the coordinator of each item's group. All are asked before any answer is
    /// waited for, so their records share syncs.
    async fn ask_groups<I, T>(
        &self,
        items: &[I],
        group: impl Fn(&I) -> &str,
        mut request: impl FnMut(&mut Coordinator, Timestamp, &I) -> Result<T, GroupError>,
    ) -> Vec<Result<T, GroupError>> {
        let topic = self.offsets_topic().await;
        let deadline = Instant::now() + LOAD_PATIENCE;
        let mut asked = Vec::with_capacity(items.len());
        for item in items {
            let shard = async {
                self.loaded_shard(home_of(group(item), topic.as_deref())?, deadline).await
            }
            .await;
            asked.push(shard.and_then(|shard| {
                shard.ask(self, |coordinator, now| request(coordinator, now, item))
            }));
            tokio::task::coop::consume_budget().await;
        }
        let deadline = self.commit_deadline();
        let mut answers = Vec::with_capacity(items.len());
        for held in asked {
            answers.push(async { held?.release(self, deadline).await? }.await);
        }
        answers
    }

    async fn shard_of(&self, group: &str) -> Result<&Shard, GroupError> {
        let partition = home_of(group, self.offsets_topic().await.as_deref())?;
        self.loaded_shard(partition, Instant::now() + LOAD_PATIENCE).await
    }

    /// Waits for the shard of a partition that this node leads.
    async fn loaded_shard(
        &self,
        partition: PartitionId,
        deadline: Instant,
    ) -> Result<&Shard, GroupError> {
        loop {
            let loaded = self.groups.loaded.notified();
            let epoch = self
                .epoch_if_leading(&self.image(), partition)
                .ok_or(GroupError::NotCoordinator)?;
            // A leader that is cut off has probably been replaced. Its members must look elsewhere.
            let led = self.partitions.led(TopicKey::Id(partition.topic), partition.index, None);
            if let Err(Error::Replica(_)) = led {
                return Err(GroupError::NotCoordinator);
            }
            let shard =
                self.groups.shards.get().and_then(|shards| shards.get(partition.index.0 as usize));
            if let Some(shard) = shard.filter(|shard| shard.serves(epoch)) {
                return Ok(shard);
            }
            timeout_at(deadline, loaded).await.map_err(|_| GroupError::Loading)?;
        }
    }

    fn epoch_if_leading(&self, image: &Image, partition: PartitionId) -> Option<LeaderEpoch> {
        let partition = image.partition(partition)?;
        (partition.leader == Some(self.id())).then_some(partition.leader_epoch)
    }

    fn commit_deadline(&self) -> Instant {
        Instant::now() + self.settings().offsets_commit_timeout
    }
}
