//! What the quorum stores, in its log and its snapshots alike.
//!
//! Every later release must read these bytes. The encoding is positional, so a variant, or a type
//! inside one, never changes and never moves: add a variant at the end, and write it only from a new
//! [`FeatureLevel`] on. `tests/metadata/format.rs` pins the bytes.
//!
//! What happens to a whole node is one record that lists no partition, so a failover takes one small
//! write however many there are. What such a record does to a partition never changes either.

use std::sync::Arc;

use millrace_range::{Reshape, Seal};
use millrace_wire::{LeaderEpoch, NodeId, PartitionId, PartitionIndex, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

use crate::{
    ClusterId, FeatureLevel, Node, NodeState, Overrides, Partition, Partitioning, Policy,
    Reassignment, RemovedTopic, Scope, TagRevision, Tagged, Tags, Topic, User,
};

const FORMAT: u8 = 1;

/// One change that the controller has decided on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    ClusterFounded {
        id: ClusterId,
        level: FeatureLevel,
    },
    NodeRegistered(Node),
    /// A fenced node leaves every ISR, and a stopping one those that have another member. What it led
    /// goes to the first replica that is electable. An active node is elected wherever it is eligible
    /// and there is no leader.
    NodeStateChanged {
        node: NodeId,
        state: NodeState,
    },
    /// These partitions enter a new leader epoch.
    LeadershipsRenewed {
        topic: TopicId,
        partitions: Vec<PartitionIndex>,
    },
    TopicCreated(Arc<Topic>),
    PartitionsAdded {
        topic: TopicId,
        partitions: Vec<Partition>,
    },
    /// Replaces all of a topic's overrides.
    TopicConfigured {
        topic: TopicId,
        overrides: Overrides,
    },
    TopicRemoved(RemovedTopic),
    RemovalConfirmed {
        topic: TopicId,
        node: NodeId,
    },
    /// Every id below `next` has been given out.
    ProducerIdsAllocated {
        next: ProducerId,
    },
    PolicyDeclared {
        node: NodeId,
        policy: Policy,
    },
    /// Every replica on `node` may have lost data.
    NodeWiped {
        node: NodeId,
    },
    /// `node` takes over wherever it is the preferred leader and in sync.
    LeadershipReturned {
        node: NodeId,
    },
    /// Replaces these partitions.
    PartitionsChanged {
        topic: TopicId,
        partitions: Vec<(PartitionIndex, Partition)>,
    },
    /// Sets the minimum ISR of all of a topic's partitions.
    MinimumChanged {
        topic: TopicId,
        minimum: u16,
    },
    FeatureLevelRaised(FeatureLevel),
    /// Replaces all of a scope's overrides. This record and those below need level 2.
    Configured {
        scope: Scope,
        overrides: Overrides,
    },
    Partitioned {
        topic: TopicId,
        partitioning: Partitioning,
    },
    /// Follows the record that adds the children.
    Reshaped {
        topic: TopicId,
        reshape: Reshape,
    },
    Sealed {
        topic: TopicId,
        partition: PartitionIndex,
        seal: Seal,
    },
    /// `None` ends it. What it does to the partition is a record of its own.
    ReassignmentChanged {
        partition: PartitionId,
        reassignment: Option<Reassignment>,
    },
    /// From this leader epoch on `node` has no replica of the partition, and is to delete its files.
    ReplicaRetired {
        node: NodeId,
        partition: PartitionId,
        epoch: LeaderEpoch,
    },
    RetirementConfirmed {
        node: NodeId,
        partition: PartitionId,
    },
    /// The node goes, with its overrides and all that it had yet to confirm.
    NodeRemoved {
        node: NodeId,
    },
    /// Replaces the user, or removes it. It needs level 3.
    UserChanged {
        name: Arc<str>,
        user: Option<Arc<User>>,
    },
    /// Replaces all of a resource's tags. A topic's also go with [`Self::TopicRemoved`].
    Tagged {
        resource: Tagged,
        tags: Arc<Tags>,
        revision: TagRevision,
    },
    /// `None` deletes it.
    AccessPolicySet {
        name: Arc<str>,
        cedar: Option<Arc<str>>,
    },
    /// This record and the next two need level 3.
    AclCreated(Arc<crate::Acl>),
    AclDeleted(Arc<crate::Acl>),
    AuthorizerDeclared {
        node: NodeId,
        authorizer: Option<millrace_settings::Authorizer>,
    },
    /// Replaces all of an entity's limits. It needs level 3.
    QuotaSet {
        entity: crate::QuotaEntity,
        limits: crate::QuotaLimits,
    },
    /// It needs level 3.
    Tiers(crate::TierRecord),
    /// Whether a Kafka listener of the node asks clients who they are. It needs level 3.
    LoginsDeclared {
        node: NodeId,
        has_logins: bool,
    },
    /// It needs level 3.
    Tasks(crate::TaskRecord),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("its records have format {0}, and this release reads only format {FORMAT}")]
    Unsupported(u8),
    #[error("its records are malformed, or come from a newer release")]
    Malformed,
}

pub fn encode(records: &[Record]) -> Vec<u8> {
    postcard::to_extend(records, vec![FORMAT]).expect("records hold only sized, plain data")
}

pub fn decode(bytes: &[u8]) -> Result<Vec<Record>, FormatError> {
    match bytes {
        [FORMAT, records @ ..] => match postcard::take_from_bytes(records) {
            Ok((records, [])) => Ok(records),
            _ => Err(FormatError::Malformed),
        },
        [format, ..] => Err(FormatError::Unsupported(*format)),
        [] => Err(FormatError::Malformed),
    }
}
