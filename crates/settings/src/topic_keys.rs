//! The table of topic keys: all of Apache Kafka 4.4's, then Millrace's own.
//!
//! `"a" or "b"` says that the node key `b` gives topic key `a` its default.

use crate::key::Kind::{Between, Flag, Int, List, Long, OneOf, Ratio, SomeOf};
use crate::key::keys;

keys! { TOPIC_KEYS:
    CLEANUP_POLICY = "cleanup.policy" or "log.cleanup.policy", SomeOf(&["compact", "delete"]), "delete",
        "`delete` drops old messages by age and size; `compact` keeps the last message of each key. Empty keeps everything.";
    GZIP_LEVEL = "compression.gzip.level" or "compression.gzip.level", Between(-1, 9), "-1",
        "The level under `compression.type=gzip`.";
    LZ4_LEVEL = "compression.lz4.level" or "compression.lz4.level", Between(1, 17), "9",
        "Under `compression.type=lz4`, any level but 9 is refused.";
    COMPRESSION_TYPE = "compression.type" or "compression.type",
        OneOf(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]), "producer",
        "The codec that batches are stored in. `producer` keeps them as they were sent, and is the fastest.";
    ZSTD_LEVEL = "compression.zstd.level" or "compression.zstd.level", Between(-131_072, 22), "3",
        "The level under `compression.type=zstd`.";
    DELETE_RETENTION_MS = "delete.retention.ms" or "log.cleaner.delete.retention.ms", Long(0), "86400000",
        "How long compaction keeps a tombstone.";
    DEAD_LETTER_ENABLE = "errors.deadletterqueue.group.enable", Flag, "false",
        "Dead letters of share groups. `true` is refused.";
    FILE_DELETE_DELAY_MS = "file.delete.delay.ms" or "log.segment.delete.delay.ms", Long(0), "60000",
        "No effect: a deleted file stays readable for the reads that hold it.";
    FLUSH_MESSAGES = "flush.messages" or "log.flush.interval.messages", Long(1), "9223372036854775807",
        "Any lower value makes the topic sync every write, whatever `durability` says.";
    FLUSH_MS = "flush.ms" or "log.flush.interval.ms", Long(0), "9223372036854775807",
        "Any lower value makes the topic sync every write, whatever `durability` says.";
    FOLLOWER_THROTTLED = "follower.replication.throttled.replicas", List, "",
        "`PARTITION:NODE` pairs, or `*`: the replicas that `follower.replication.throttled.rate` applies to.";
    INDEX_INTERVAL_BYTES = "index.interval.bytes" or "log.index.interval.bytes", Int(0), "4096",
        "No effect: indexes size themselves.";
    LEADER_THROTTLED = "leader.replication.throttled.replicas", List, "",
        "`PARTITION:NODE` pairs, or `*`: the replicas that `leader.replication.throttled.rate` applies to.";
    LOCAL_RETENTION_BYTES = "local.retention.bytes" or "log.local.retention.bytes", Long(-2), "-2",
        "The size of a cloud partition's local copy above which uploaded segments are dropped. -1 is no limit, -2 is `retention.bytes`.";
    LOCAL_RETENTION_MS = "local.retention.ms" or "log.local.retention.ms", Long(-2), "-2",
        "The age at which the local copy of an uploaded segment is dropped. -1 is no limit, -2 is `retention.ms`.";
    MAX_COMPACTION_LAG_MS = "max.compaction.lag.ms" or "log.cleaner.max.compaction.lag.ms", Long(1), "9223372036854775807",
        "The longest that a message waits for compaction.";
    MAX_DECOMPRESSED_BYTES = "max.decompressed.message.bytes" or "max.decompressed.message.bytes",
        Between(1, 2_147_483_639), "2147483639",
        "The largest that a compressed message may be once decompressed.";
    MAX_MESSAGE_BYTES = "max.message.bytes" or "message.max.bytes", Int(0), "1048588",
        "The largest batch, as stored.";
    TIMESTAMP_AFTER_MAX_MS = "message.timestamp.after.max.ms" or "log.message.timestamp.after.max.ms", Long(0), "3600000",
        "How far a producer's timestamp may be ahead of the node's clock.";
    TIMESTAMP_BEFORE_MAX_MS = "message.timestamp.before.max.ms" or "log.message.timestamp.before.max.ms",
        Long(0), "9223372036854775807",
        "How far a producer's timestamp may be behind the node's clock.";
    TIMESTAMP_TYPE = "message.timestamp.type" or "log.message.timestamp.type",
        OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
        "Whether messages carry the producer's time or the node's.";
    MIN_CLEANABLE_RATIO = "min.cleanable.dirty.ratio" or "log.cleaner.min.cleanable.ratio", Ratio, "0.5",
        "The share of a partition that must be new before it is compacted.";
    MIN_COMPACTION_LAG_MS = "min.compaction.lag.ms" or "log.cleaner.min.compaction.lag.ms", Long(0), "0",
        "How long a message is safe from compaction.";
    MIN_INSYNC_REPLICAS = "min.insync.replicas" or "min.insync.replicas", Int(1), "1",
        "The fewest in-sync replicas that may acknowledge `acks=all`, capped at the topic's replica count. Unless it is set: 2 from three replicas on.";
    PREALLOCATE = "preallocate" or "log.preallocate", Flag, "false",
        "No effect: only the journal is preallocated.";
    REMOTE_COPY_LAG_BYTES = "remote.copy.lag.bytes" or "log.remote.copy.lag.bytes", Long(-1), "-1",
        "A cloud topic takes only the default: a segment is uploaded as soon as it is sealed and stable.";
    REMOTE_COPY_LAG_MS = "remote.copy.lag.ms" or "log.remote.copy.lag.ms", Long(-1), "0",
        "A cloud topic takes only the default: a segment is uploaded as soon as it is sealed and stable.";
    REMOTE_COPY_DISABLE = "remote.log.copy.disable", Flag, "false",
        "While `true`, a cloud topic uploads nothing.";
    REMOTE_DELETE_ON_DISABLE = "remote.log.delete.on.disable", Flag, "false",
        "No effect: a cloud topic stays one.";
    REMOTE_STORAGE_ENABLE = "remote.storage.enable", Flag, "false",
        "`true` means `storage.engine=cloud`.";
    RETENTION_BYTES = "retention.bytes" or "log.retention.bytes", Long(i64::MIN), "-1",
        "The size of a partition above which its oldest segments are deleted. -1 is no limit.";
    RETENTION_MS = "retention.ms" or "log.retention.ms", Long(-1), "604800000",
        "How long messages are kept, counted from when they were stored. -1 is no limit.";
    SEGMENT_BYTES = "segment.bytes" or "log.segment.bytes", Int(1_048_576), "1073741824",
        "The size at which a new segment starts.";
    SEGMENT_INDEX_BYTES = "segment.index.bytes" or "log.index.size.max.bytes", Int(4), "10485760",
        "No effect: indexes size themselves.";
    SEGMENT_JITTER_MS = "segment.jitter.ms" or "log.roll.jitter.ms", Long(0), "0",
        "No effect: starting a segment is cheap.";
    SEGMENT_MS = "segment.ms" or "log.roll.ms", Long(1), "604800000",
        "The age at which a new segment starts.";
    UNCLEAN_ELECTION = "unclean.leader.election.enable" or "unclean.leader.election.enable", Flag, "false",
        "Whether a replica that may lack acknowledged messages is elected when no other is alive.";

    DELETION_PROTECTION = "deletion.protection", Flag, "false",
        "While `true`, the topic cannot be deleted.";
    DURABILITY = "durability" or "log.durability", OneOf(&["fsync", "buffered"]), "fsync",
        "`fsync` answers `acks=all` once the batch is on disk; `buffered` does not wait for that, like Kafka.";
    MESSAGE_ORDER = "message.order", OneOf(&["partition", "normal"]), "partition",
        "With `partition`, a partition without a leader takes no writes. With `normal`, a sibling takes them meanwhile, out of order.";
    MIRROR_SOURCE = "mirror.source", crate::key::Kind::Text, "",
        "Set by the connector that [mirrors](migrating.md) the topic, which is read-only meanwhile. It can only be removed.";
    PARTITIONING = "partitioning", OneOf(&["fixed", "range"]), "fixed",
        "`fixed` is Kafka's partitioning. With `range`, partitions [split and merge](range-topics.md).";
    RANGE_COOLDOWN_MS = "range.cooldown.ms", Int(100), "10000",
        "How long a partition must stay over its limit to be split. A merge waits three times as long.";
    RANGE_LANES = "range.lanes", Between(1, 256), "8",
        "The number of partitions of a range topic's inlet. It never changes.";
    RANGE_MAX_PARTITIONS = "range.max.partitions", Int(1), "64",
        "The number of open partitions at which automatic splitting stops.";
    RANGE_MERGE = "range.merge.bytes.per.second", Long(0), "0",
        "Two neighbours whose traffic together stays below this are merged. 0 is never.";
    RANGE_SPLIT = "range.split.bytes.per.second", Long(0), "0",
        "A partition whose traffic stays above this is split. 0 is never.";
    STORAGE_ENGINE = "storage.engine", OneOf(&["local", "cloud"]), "local",
        "`local` stores messages in the data directories. `cloud` moves all but the newest [to an object store](cloud-storage.md), and cannot be undone.";
}
