//! A topic's settings, in the forms that the batch checks, the log and the replicas take them.

use std::sync::Arc;

use millrace_log::{Compaction, LogConfig};
use millrace_metadata::{Partition, Topic};
use millrace_replica::Assignment;
use millrace_settings::{Compression, Durability, Settings, TopicConfig};
use millrace_wire::{BatchRules, Codec, PartitionIndex, TopicId};

use crate::observe::Picker;
use crate::stand_in::{StandIn, StandIns};

/// A lane's space comes back a segment at a time.
const LANE_SEGMENT_BYTES: u64 = 16 << 20;
/// A new replica of a cloud partition copies the segment that is not sealed yet, and a restore lacks it.
const TIERED_SEGMENT_BYTES: u64 = 64 << 20;
const TIERED_SEGMENT_MS: i64 = 3_600_000;

/// A router holds a whole record at a time. It may be this large decompressed, or as large as a batch.
const LANE_RECORD_BYTES: usize = 16 << 20;

/// How a caller names a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicKey<'a> {
    Name(&'a str),
    Id(TopicId),
}

pub(crate) struct HostedTopic {
    pub id: TopicId,
    pub metadata: Arc<Topic>,
    pub config: TopicConfig,
    pub rules: BatchRules,
    pub log_config: Arc<LogConfig>,
    /// Whether any of its partitions has a follower.
    pub is_replicated: bool,
    pub picker: Picker,
    stand_ins: StandIns,
}

impl HostedTopic {
    pub fn new(metadata: Arc<Topic>, settings: &Settings) -> Self {
        let mut config = settings.topic_config(&metadata.overrides);
        if metadata.is_inlet() {
            config = for_lanes(config);
        }
        let log_config = Arc::new(log_config(&of_local_copy(config), &metadata));
        let stand_ins =
            if config.stand_ins { StandIns::of(&metadata) } else { StandIns::default() };
        Self {
            id: metadata.id,
            rules: batch_rules(&config),
            log_config,
            is_replicated: metadata.partitions.iter().any(|it| it.replicas.len() > 1),
            picker: Picker::default(),
            stand_ins,
            config,
            metadata,
        }
    }

    /// The sibling that takes the partition's writes for now, if one does.
    pub fn stand_in(&self, index: PartitionIndex) -> Option<StandIn> {
        self.stand_ins.get(&self.metadata, index)
    }

    pub fn assignment<'a>(&self, placement: &'a Partition) -> Assignment<'a> {
        Assignment {
            leader: placement.leader,
            epoch: placement.leader_epoch,
            version: placement.partition_epoch.0,
            replicas: &placement.replicas,
            isr: &placement.isr,
            eligible: &placement.eligible,
            min_in_sync: placement.min_in_sync.into(),
            needs_sync: self.log_config.sync,
        }
    }
}

/// A lane keeps its records until they are routed, and no longer.
fn for_lanes(config: TopicConfig) -> TopicConfig {
    let most = LANE_RECORD_BYTES.max(config.max_message_bytes);
    TopicConfig {
        delete: false,
        cloud: None,
        segment_bytes: config.segment_bytes.min(LANE_SEGMENT_BYTES),
        max_decompressed_message_bytes: config.max_decompressed_message_bytes.min(most),
        ..config
    }
}

/// The log of a cloud topic follows the local limits. Its leader applies the others.
fn of_local_copy(config: TopicConfig) -> TopicConfig {
    let Some(cloud) = config.cloud else { return config };
    TopicConfig {
        delete: true,
        retention_ms: cloud.local_retention_ms,
        retention_bytes: cloud.local_retention_bytes,
        segment_bytes: config.segment_bytes.min(TIERED_SEGMENT_BYTES),
        segment_ms: config.segment_ms.min(TIERED_SEGMENT_MS),
        ..config
    }
}

fn batch_rules(config: &TopicConfig) -> BatchRules {
    BatchRules {
        max_bytes: config.max_message_bytes,
        max_decompressed_record_bytes: config.max_decompressed_message_bytes,
        needs_key: config.compact,
        log_append_time: config.log_append_time,
        timestamp_before_max_ms: config.timestamp_before_max_ms,
        timestamp_after_max_ms: config.timestamp_after_max_ms,
        compression_level: config.compression_level,
        codec: match config.compression {
            Compression::Producer => None,
            Compression::Uncompressed => Some(Codec::None),
            Compression::Gzip => Some(Codec::Gzip),
            Compression::Snappy => Some(Codec::Snappy),
            Compression::Lz4 => Some(Codec::Lz4),
            Compression::Zstd => Some(Codec::Zstd),
        },
    }
}

fn log_config(config: &TopicConfig, topic: &Topic) -> LogConfig {
    let internal = topic.is_internal();
    // A mirror starts where its source does.
    let expires = config.delete && !config.mirrored;
    LogConfig {
        sync: internal || config.durability == Durability::Fsync,
        segment_bytes: config.segment_bytes.min(i32::MAX as u64) as u32,
        segment_ms: config.segment_ms,
        retention_ms: config.retention_ms.filter(|_| expires),
        retention_bytes: config.retention_bytes.filter(|_| expires),
        compaction: config.compact.then_some(Compaction {
            min_dirty_ratio: config.min_cleanable_dirty_ratio,
            min_lag_ms: config.min_compaction_lag_ms,
            max_lag_ms: config.max_compaction_lag_ms,
            tombstone_retention_ms: config.delete_retention_ms,
        }),
        internal,
        sequence_gaps: config.stand_ins,
        is_lane: topic.is_inlet(),
        is_tiered: config.cloud.is_some(),
    }
}
