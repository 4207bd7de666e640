//! What travels between Kafka clients and a node: requests, and the record batches inside them.
//!
//! Everything here reads bytes that a stranger wrote. No input panics, and none costs more time
//! or memory than a stated limit. A batch is a checked view over the `Bytes` that it arrived in,
//! and is copied only when its checksummed part must change.
//!
//! Start at [`check_produced`] for the way in, and at [`Batch`] for what is stored.

mod batch;
mod builder;
mod codec;
mod error;
mod header;
mod ids;
mod marker;
mod partitioner;
mod produced;
mod record;
pub mod request;
mod routed;
mod varint;

pub use batch::{Batch, split_batches, split_unchanged};
pub use builder::BatchBuilder;
pub use codec::Codec;
pub use error::{BatchError, RecordError, RecordFault};
pub use header::{BatchHeader, ProducerStamp, crc32c, verify};
pub use ids::{
    LeaderEpoch, NodeId, Offset, PartitionId, PartitionIndex, ProducerId, Timestamp, TopicId,
};
pub use marker::{Marker, Outcome};
pub use partitioner::murmur2_partition;
pub use produced::{BatchRules, check_memory_bytes, check_produced, check_produced_if_light};
pub use record::{Header, Headers, Record};
pub use routed::{Mark, Routed, RoutedBuilder};
