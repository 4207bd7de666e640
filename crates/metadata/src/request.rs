//! What the controller is asked, and what it answers. None of this is stored.

use std::ops::Range;
use std::sync::Arc;

use millrace_wire::{NodeId, PartitionId, PartitionIndex, ProducerId, TopicId};

use crate::{ClusterId, DirectoryId, Endpoint, Overrides, Refusal, Topic};

/// A request about several topics succeeds or fails for each by itself, in order, and is answered with
/// [`Response::Topics`]. With `validate_only` it gets the same answer and changes nothing.
#[derive(Clone, Debug)]
pub enum Request {
    /// Sent at each start. It gives every partition that the node leads a new leader epoch, since the
    /// node may have lost writes that it had not synced. The first one founds the cluster.
    RegisterNode(Registration),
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    Done,
    Topics(Vec<TopicOutcome>),
    /// Ids that nobody else has been or will be given.
    ProducerIds(Range<ProducerId>),
}

/// The topic as the request left it, or as it was when the request deleted it.
pub type TopicOutcome = Result<Arc<Topic>, Refusal>;

#[derive(Clone, Debug)]
pub struct Registration {
    /// The cluster that the node's directories belong to.
    pub cluster: ClusterId,
    pub node: NodeId,
    pub directory: DirectoryId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, Default)]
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
#[derive(Clone, Copy, Debug)]
pub struct TopicDefaults {
    pub partition_count: i32,
    /// `None` means three, as far as there are nodes.
    pub replication_factor: Option<i16>,
}

#[derive(Clone, Debug)]
pub struct Growth {
    pub name: String,
    /// The new total.
    pub partition_count: i32,
    /// The replicas of each added partition, unless the controller is to choose.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}

#[derive(Clone, Debug)]
pub enum ConfigChange {
    Replace(Overrides),
    /// Edits these keys, all or none of them, and leaves the others.
    Edit(Vec<(String, ConfigEdit)>),
}

#[derive(Clone, Debug)]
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}
