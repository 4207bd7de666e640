//! What the controller is asked, and what it answers. Nodes send this to each other, but none of
//! it is stored.

use std::ops::Range;
use std::sync::Arc;

use millrace_range::Reshape;
use millrace_settings::{Address, Roles};
use millrace_wire::{LeaderEpoch, NodeId, PartitionId, PartitionIndex, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

use crate::{
    ClusterId, Conversion, DirectoryId, Endpoint, FeatureLevel, Incarnation, LogEnd, Overrides,
    Partition, PartitionEpoch, Policy, Refusal, Scope, SealReport, TagChange, TagRevision, Tagged,
    Tags, Topic, UserChange,
};

/// A request about several topics succeeds or fails for each by itself, in order, and is answered with
/// [`Response::Topics`]. With `validate_only` it gets the same answer and changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Sent at each start. The node is fenced until it sends [`Self::Activate`], so whatever it led gets
    /// a new leader epoch. With a new directory, it has lost all data. The first one founds the cluster.
    RegisterNode(Registration),
    /// The fenced node has opened its logs, and reported what they may have lost.
    Activate {
        node: NodeId,
        incarnation: Incarnation,
        policy: Policy,
    },
    /// The node is about to stop: others take over all that they can.
    HandOver {
        node: NodeId,
        incarnation: Incarnation,
    },
    /// These nodes are silent, or have stopped. One that has started again since is left alone.
    Fence(Vec<(NodeId, Incarnation)>),
    /// The node takes over the partitions whose preferred leader it is, where it is in sync.
    ReturnLeadership(NodeId),
    /// The image tells what became of each change. Once this is answered, the partition epoch of each is
    /// above the one that it names, whether it was accepted or not, so no copy of it can succeed later.
    ChangeIsr {
        leader: NodeId,
        changes: Vec<IsrChange>,
    },
    /// These replicas on `node` may have lost data. It leaves their ISR, is no longer electable, and each
    /// gets a new leader epoch. A sole replica only gets the new epoch.
    ReportLoss {
        node: NodeId,
        partitions: Vec<PartitionId>,
    },
    /// For the partitions that [want it](crate::Partition::wants_log_end). Only an active node is heard.
    ReportLogEnds {
        node: NodeId,
        incarnation: Incarnation,
        ends: Vec<LogEndReport>,
    },
    /// Gives a new leader epoch to those of `partitions` that `leader` leads, after their data
    /// directory failed and was reopened.
    RenewLeadership {
        leader: NodeId,
        partitions: Vec<PartitionId>,
    },
    CreateTopics {
        topics: Vec<NewTopic>,
        defaults: TopicDefaults,
        validate_only: bool,
    },
    GrowTopics {
        topics: Vec<Growth>,
        validate_only: bool,
    },
    ConfigureTopics {
        topics: Vec<(String, ConfigChange)>,
        validate_only: bool,
    },
    DeleteTopics(Vec<TopicRef>),
    /// `node` has durably deleted its files of these removed topics.
    ConfirmRemoval {
        node: NodeId,
        topics: Vec<TopicId>,
    },
    /// Answered with [`Response::ProducerIds`].
    AllocateProducerIds,
    /// Raises the feature level to the highest that every node supports. Older releases are refused
    /// from then on.
    RaiseFeatureLevel,
    /// Begins a split or a merge. Its children are the last partitions of the topic in the answer.
    Reshape {
        topic: String,
        reshape: Reshape,
    },
    Convert {
        conversion: Conversion,
        validate_only: bool,
    },
    /// Only a partition's present leader is heard.
    ReportSeals(Vec<SealReport>),
    /// Answered with [`Response::Outcomes`], as the next two are.
    Configure {
        changes: Vec<(Scope, ConfigChange)>,
        validate_only: bool,
    },
    /// `None` cancels. Without `may_resize`, no partition may change its number of replicas.
    Reassign {
        targets: Vec<(PartitionId, Option<Vec<NodeId>>)>,
        may_resize: bool,
    },
    Elect {
        election: Election,
        partitions: Vec<PartitionId>,
    },
    /// `node` has durably deleted its files of these [retired](crate::Moves::retired_on) replicas.
    ConfirmRetirement {
        node: NodeId,
        incarnation: Incarnation,
        replicas: Vec<(PartitionId, LeaderEpoch)>,
    },
    /// Only a fenced node without replicas can be removed.
    RemoveNode(NodeId),
    /// Each user's changes are made in order, all or none. Answered with [`Response::Outcomes`].
    ChangeUsers(Vec<(String, Vec<UserChange>)>),
    /// Makes the topic and its tags, or neither.
    CreateTaggedTopic {
        topic: NewTopic,
        defaults: TopicDefaults,
        tags: Tags,
    },
    Tag {
        resource: Tagged,
        change: TagChange,
        validate_only: bool,
    },
    /// These resources are gone. Tags that were written since are left alone.
    ForgetTags(Vec<(Tagged, TagRevision)>),
    /// `None` deletes it.
    SetAccessPolicy {
        name: String,
        cedar: Option<String>,
    },
    /// All or none. One that exists already is passed over.
    CreateAcls(Vec<Arc<crate::Acl>>),
    DeleteAcls(Vec<Arc<crate::Acl>>),
    /// What the node's settings say of ACLs.
    DeclareAuthorizer {
        node: NodeId,
        authorizer: Option<millrace_settings::Authorizer>,
    },
    /// Answered with [`Response::Outcomes`].
    AlterQuotas {
        changes: Vec<crate::QuotaChange>,
        validate_only: bool,
    },
    Tiers(crate::TierRequest),
    /// Whether a Kafka listener of the node asks clients who they are.
    DeclareLogins {
        node: NodeId,
        has_logins: bool,
    },
    Tasks(crate::TaskRequest),
}

impl Request {
    /// Whether a leader whose release ends at level 2 can decode it. It never answers the others.
    pub fn is_known_at_level_2(&self) -> bool {
        matches!(
            self,
            Self::RegisterNode(_)
                | Self::Activate { .. }
                | Self::HandOver { .. }
                | Self::Fence(_)
                | Self::ReturnLeadership(_)
                | Self::ChangeIsr { .. }
                | Self::ReportLoss { .. }
                | Self::ReportLogEnds { .. }
                | Self::RenewLeadership { .. }
                | Self::CreateTopics { .. }
                | Self::GrowTopics { .. }
                | Self::ConfigureTopics { .. }
                | Self::DeleteTopics(_)
                | Self::ConfirmRemoval { .. }
                | Self::AllocateProducerIds
                | Self::RaiseFeatureLevel
                | Self::Reshape { .. }
                | Self::Convert { .. }
                | Self::ReportSeals(_)
                | Self::Configure { .. }
                | Self::Reassign { .. }
                | Self::Elect { .. }
                | Self::ConfirmRetirement { .. }
                | Self::RemoveNode(_)
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
    Done,
    Topics(Vec<TopicOutcome>),
    /// Ids that nobody else has been or will be given.
    ProducerIds(Range<ProducerId>),
    /// For each item of the request, in order.
    Outcomes(Vec<Result<(), Refusal>>),
    Task(crate::TaskId),
}

/// An election that an administrator asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// Of the first replica, if it is in sync.
    Preferred,
    /// Of the live replica with the longest log, which may lack committed messages.
    Unclean,
}

impl Election {
    pub fn is_needed(self, partition: &Partition) -> bool {
        match self {
            Self::Preferred => partition.leader.as_ref() != partition.replicas.first(),
            Self::Unclean => partition.leader.is_none() && !partition.is_released(),
        }
    }
}

/// The topic as the request left it, or as it was when the request deleted it.
pub type TopicOutcome = Result<Arc<Topic>, Refusal>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// The cluster that the node's directories belong to.
    pub cluster: ClusterId,
    pub node: NodeId,
    pub directory: DirectoryId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    pub address: Address,
    pub roles: Roles,
    pub supports: FeatureLevel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IsrChange {
    pub partition: PartitionId,
    /// The epoch of the state that this replaces.
    pub partition_epoch: PartitionEpoch,
    /// The whole new ISR, with the leader. A member that enters must be active, in the incarnation
    /// that caught up; the incarnations of the others are not looked at.
    pub isr: Vec<(NodeId, Incarnation)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogEndReport {
    pub partition: PartitionId,
    /// The partition's leader epoch in the image that showed it without a leader.
    pub leader_epoch: LeaderEpoch,
    pub end: LogEnd,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    pub partition_count: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Every partition's replicas, in place of the two numbers above; or empty.
    pub assignments: Vec<(PartitionIndex, Vec<NodeId>)>,
    pub overrides: Overrides,
}

impl NewTopic {
    /// A topic with the defaults.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// What a [`NewTopic`] gets where it does not say.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TopicDefaults {
    pub partition_count: i32,
    /// `None` means three, as far as there are nodes.
    pub replication_factor: Option<i16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Growth {
    pub name: String,
    /// The new total.
    pub partition_count: i32,
    /// The replicas of each added partition, unless the controller is to choose.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ConfigChange {
    Replace(Overrides),
    /// Edits these keys, all or none of them, and leaves the others.
    Edit(Vec<(String, ConfigEdit)>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ConfigEdit {
    Set(String),
    Unset,
    /// Adds comma-separated `items` to a list, which is `inherited` while the topic has no override.
    Append {
        items: String,
        inherited: String,
    },
    /// Takes them out of it.
    Subtract {
        items: String,
        inherited: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}
