//! What the owner of a log chooses.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use millrace_budget::Budget;
use millrace_disk::BLOCK;
use millrace_wire::{Timestamp, TopicId};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The time of day.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    pub fn new(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    pub fn system() -> Self {
        Self::new(|| {
            Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
        })
    }

    pub fn now(&self) -> Timestamp {
        self.0()
    }
}

#[derive(Clone)]
pub struct Options {
    pub budget: Budget,
    pub clock: Clock,
    pub limits: Limits,
    /// The space that this directory may use, if less than its file system's.
    pub capacity_bytes: Option<u64>,
    pub full_policy: FullPolicy,
    /// The use above which uploaded segments are dropped, under either policy.
    pub cache_watermark_percent: u8,
    pub retention_interval: Duration,
    pub compaction_interval: Duration,
    pub producer_expiry_ms: i64,
    /// Marks this run's journal rounds. It must be new at each opening, and unknown to clients, who
    /// could otherwise send a message that recovery takes for a round.
    pub salt: u64,
    /// Topics whose deletion is committed. Their files go before recovery needs any space.
    pub removed_topics: Vec<TopicId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FullPolicy {
    Reject,
    DeleteOldest { high_watermark_percent: u8 },
}

/// The sizes at which the log changes gear. Tests shrink them to reach every path with little data.
#[derive(Clone, Debug)]
pub struct Limits {
    /// A multiple of the block size, and at least 16 blocks.
    pub journal_file_bytes: u64,
    /// A pending run of this size skips the journal. At least two blocks.
    pub direct_run_bytes: u64,
    /// Journalled bytes that start a sweep: this many for each partition that has any...
    pub sweep_bytes_per_partition: u64,
    /// ...within these bounds. Under a light load a partition is swept alone, at a quarter of its share.
    pub sweep_bytes: (u64, u64),
    /// Appended bytes that start a checkpoint: this many for each changed partition...
    pub checkpoint_bytes_per_partition: u64,
    /// ...within these bounds. The upper one also bounds the work of a recovery.
    pub checkpoint_bytes: (u64, u64),
    /// Recent batches that stay in memory for readers after they reached their segments.
    pub cache_bytes: u64,
    pub index_interval_bytes: u32,
    /// The size of the file that is given up when the disk fills.
    pub reserve_bytes: u64,
    /// Producers remembered, counted once for each partition that they wrote to.
    /// As many again may have a transaction open.
    pub max_producers: usize,
    /// Aborted transactions in one file.
    pub aborts_per_page: usize,
    pub compaction_map_bytes: usize,
    /// A disk that takes longer over one list of operations has failed.
    pub stall: Duration,
}

impl Limits {
    /// Limits for a directory that may use `memory_bytes` of the budget and `space_bytes` of a disk.
    pub fn new(memory_bytes: usize, space_bytes: u64) -> Self {
        let memory = memory_bytes as u64;
        let journal_file_bytes =
            (space_bytes / 64).clamp(64 * KIB, 32 * MIB).next_multiple_of(BLOCK as u64);
        let most_checkpoint_bytes = (space_bytes / 32).clamp(journal_file_bytes, 1024 * MIB);
        Self {
            journal_file_bytes,
            direct_run_bytes: 256 * KIB,
            sweep_bytes_per_partition: MIB,
            sweep_bytes: ((8 * MIB).min(memory / 8), memory * 5 / 16),
            checkpoint_bytes_per_partition: MIB,
            checkpoint_bytes: (most_checkpoint_bytes.min(256 * MIB), most_checkpoint_bytes),
            cache_bytes: memory / 4,
            index_interval_bytes: 64 << 10,
            reserve_bytes: (space_bytes / 32).clamp(2 * journal_file_bytes, 128 * MIB),
            max_producers: memory_bytes / 1024,
            aborts_per_page: 512,
            compaction_map_bytes: memory_bytes / 8,
            stall: Duration::from_secs(30),
        }
    }
}

/// A topic's storage settings.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    /// Whether an append asks for a sync. Without, it is synced within about a second.
    pub sync: bool,
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub compaction: Option<Compaction>,
    /// An internal topic of state may write into the reserve, and none is ever deleted from for space.
    pub internal: bool,
    /// Whether a producer's batches are taken whatever their sequence. Retries are still recognized.
    pub sequence_gaps: bool,
    /// A lane has the only copy of what is not routed yet, so it is never deleted from for space.
    pub is_lane: bool,
    /// Whether its owner uploads it. Retention and want of space then delete only what is uploaded.
    pub is_tiered: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Compaction {
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub tombstone_retention_ms: i64,
}

impl LogConfig {
    /// The reserve keeps commits going on a full disk. An internal topic that only grows until its
    /// retention, as the audit log does at any stranger's wish, would use it up.
    pub(crate) fn may_use_reserve(&self) -> bool {
        self.internal && self.retention_bytes.is_none()
    }
}

impl Default for LogConfig {
    /// Keeps everything. A partition has this until its owner configures it.
    fn default() -> Self {
        Self {
            sync: true,
            segment_bytes: 1 << 30,
            segment_ms: i64::MAX,
            retention_ms: None,
            retention_bytes: None,
            compaction: None,
            internal: true,
            sequence_gaps: false,
            is_lane: false,
            is_tiered: false,
        }
    }
}
