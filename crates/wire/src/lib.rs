//! What travels between Kafka clients and a node.

mod ids;

pub use ids::{
    LeaderEpoch, NodeId, Offset, PartitionId, PartitionIndex, ProducerId, Timestamp, TopicId,
};
