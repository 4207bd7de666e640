//! Why the controller says no, and the Kafka error code of each reason.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use millrace_wire::{NodeId, TopicId};
use serde::{Deserialize, Serialize};

use crate::{
    ClusterId, DirectoryId, FeatureLevel, MAX_CONFIGURED_GROUPS, MAX_NEW_PARTITIONS,
    MAX_PARTITIONS, RangeFault, UserFault,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the topic's name is invalid: {0}")]
    InvalidName(String),
    #[error("the name collides with topic '{0}': names may not differ only in '.' and '_'")]
    NameCollision(Arc<str>),
    // Tools look for these words.
    #[error("Topic '{0}' already exists.")]
    TopicExists(Arc<str>),
    #[error("topic '{0}' does not exist")]
    UnknownTopic(String),
    #[error("no topic has the id {0}")]
    UnknownTopicId(TopicId),
    #[error("a topic needs at least one partition, not {0}")]
    InvalidPartitionCount(i32),
    #[error("the topic has {current} partition(s), and can only grow: {wanted} is not more")]
    NotAnIncrease { current: usize, wanted: i32 },
    #[error("one request may add at most {MAX_NEW_PARTITIONS} partitions")]
    TooManyNewPartitions,
    #[error("the cluster may hold at most {MAX_PARTITIONS} partitions")]
    TooManyPartitions,
    #[error("the replication factor must be from 1 to the number of nodes, {nodes}, not {wanted}")]
    InvalidReplicationFactor { wanted: i64, nodes: usize },
    #[error(
        "give either replica assignments or a partition count and replication factor, not both"
    )]
    AssignmentsWithCounts,
    #[error("the replica assignment is invalid: {0}")]
    InvalidAssignment(#[from] AssignmentFault),
    #[error("{0}")]
    InvalidConfig(String),
    #[error("topic '{0}' is protected: set deletion.protection=false on it first")]
    DeletionProtected(Arc<str>),
    #[error("topic '{0}' holds the cluster's own state, and cannot be deleted or resized")]
    InternalTopic(Arc<str>),
    #[error("the node's data belongs to cluster {theirs}, and this is cluster {ours}")]
    OtherCluster { ours: ClusterId, theirs: ClusterId },
    #[error("node {node} is running with another data directory, {directory}")]
    NodeIdTaken { node: NodeId, directory: DirectoryId },
    #[error("node {0} has started again since it asked")]
    StaleIncarnation(NodeId),
    #[error("the cluster is at feature level {}, which needs a newer release", .0.0)]
    UnsupportedFeatureLevel(FeatureLevel),
    #[error("this needs feature level {}: upgrade every node, then run `millrace cluster upgrade`", .0.0)]
    NeedsFeatureLevel(FeatureLevel),
    #[error(transparent)]
    Range(#[from] RangeFault),
    #[error("{0}")]
    InvalidRequest(String),
    #[error("at most {MAX_CONFIGURED_GROUPS} groups may have settings of their own")]
    TooManyConfiguredGroups,
    #[error("the topic or partition does not exist")]
    UnknownPartition,
    #[error("the partition is not being reassigned")]
    NoReassignment,
    #[error(
        "the partition would go from {from} to {to} replica(s), which the request does not allow"
    )]
    Resizing { from: usize, to: usize },
    #[error("the partition needs no such election")]
    ElectionNotNeeded,
    #[error("the preferred replica is not in sync")]
    PreferredOutOfSync,
    #[error("no replica is alive, or one has yet to report how much it holds")]
    NoCandidate,
    #[error("there is no node {0}")]
    UnknownNode(NodeId),
    #[error(transparent)]
    User(#[from] UserFault),
    #[error("there is no such policy")]
    UnknownPolicy,
    #[error(
        "a cluster holds at most {} ACLs, and a request changes at most {}",
        crate::MAX_ACLS,
        crate::MAX_ACL_CHANGES
    )]
    TooManyAcls,
    #[error("there is no such task")]
    UnknownTask,
    #[error("task {0} has ended")]
    TaskEnded(crate::TaskId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum AssignmentFault {
    #[error("partitions must be numbered from 0, each once and without gaps")]
    Numbering,
    #[error("{added} partition(s) are added, but {assigned} assigned")]
    Count { added: usize, assigned: usize },
    #[error("a partition has no replica")]
    NoReplica,
    #[error("there is no node {0}")]
    UnknownNode(NodeId),
    #[error("a partition names node {0} twice")]
    RepeatedNode(NodeId),
    #[error("a partition has {found} replica(s), where the others have {expected}")]
    Uneven { expected: usize, found: usize },
    #[error("node {0} is being drained")]
    Draining(NodeId),
}

impl Refusal {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::InvalidName(_) | Self::NameCollision(_) => ResponseError::InvalidTopicException,
            Self::TopicExists(_) => ResponseError::TopicAlreadyExists,
            Self::UnknownTopic(_) => ResponseError::UnknownTopicOrPartition,
            Self::UnknownTopicId(_) => ResponseError::UnknownTopicId,
            Self::InvalidPartitionCount(_) | Self::NotAnIncrease { .. } => {
                ResponseError::InvalidPartitions
            }
            Self::InvalidRequest(_) | Self::TaskEnded(_) => ResponseError::InvalidRequest,
            Self::UnknownPartition => ResponseError::UnknownTopicOrPartition,
            Self::NoReassignment => ResponseError::NoReassignmentInProgress,
            Self::Resizing { .. } => ResponseError::InvalidReplicationFactor,
            Self::ElectionNotNeeded => ResponseError::ElectionNotNeeded,
            Self::PreferredOutOfSync => ResponseError::PreferredLeaderNotAvailable,
            Self::NoCandidate => ResponseError::EligibleLeadersNotAvailable,
            Self::UnknownPolicy | Self::UnknownTask => ResponseError::ResourceNotFound,
            Self::UnknownNode(_) => ResponseError::BrokerIdNotRegistered,
            Self::TooManyNewPartitions
            | Self::TooManyConfiguredGroups
            | Self::TooManyPartitions
            | Self::TooManyAcls
            | Self::DeletionProtected(_)
            | Self::InternalTopic(_) => ResponseError::PolicyViolation,
            Self::InvalidReplicationFactor { .. } => ResponseError::InvalidReplicationFactor,
            Self::AssignmentsWithCounts => ResponseError::InvalidRequest,
            Self::InvalidAssignment(_) => ResponseError::InvalidReplicaAssignment,
            Self::InvalidConfig(_) => ResponseError::InvalidConfig,
            Self::Range(fault) => fault.code(),
            Self::User(fault) => fault.code(),
            Self::OtherCluster { .. } => ResponseError::InconsistentClusterId,
            Self::NodeIdTaken { .. } => ResponseError::DuplicateBrokerRegistration,
            Self::StaleIncarnation(_) => ResponseError::StaleBrokerEpoch,
            Self::UnsupportedFeatureLevel(_) | Self::NeedsFeatureLevel(_) => {
                ResponseError::UnsupportedVersion
            }
        }
    }
}
