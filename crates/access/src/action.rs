//! What a caller asks to do, and to what.

use std::fmt;

/// Kafka's operations, and one of Millrace's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
    /// Changing a resource's tags. No ACL grants it.
    Tag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    Cluster,
    Subject(&'a str),
    Connector(&'a str),
    Instance(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKind {
    Topic,
    Group,
    TransactionalId,
    Cluster,
    Subject,
    Connector,
    Instance,
}

/// A refusal. It does not name the resource, which a caller may have given only by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not authorized: this needs the operation {operation} on the {kind}")]
pub struct Denial {
    pub operation: Operation,
    pub kind: ResourceKind,
}

impl<'a> Resource<'a> {
    pub fn kind(self) -> ResourceKind {
        match self {
            Self::Topic(_) => ResourceKind::Topic,
            Self::Group(_) => ResourceKind::Group,
            Self::TransactionalId(_) => ResourceKind::TransactionalId,
            Self::Cluster => ResourceKind::Cluster,
            Self::Subject(_) => ResourceKind::Subject,
            Self::Connector(_) => ResourceKind::Connector,
            Self::Instance(_) => ResourceKind::Instance,
        }
    }

    /// As ACLs spell it.
    pub fn name(self) -> &'a str {
        match self {
            Self::Topic(name)
            | Self::Group(name)
            | Self::TransactionalId(name)
            | Self::Subject(name)
            | Self::Connector(name)
            | Self::Instance(name) => name,
            Self::Cluster => "kafka-cluster",
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for ResourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Topic => "topic",
            Self::Group => "group",
            Self::TransactionalId => "transactional id",
            Self::Cluster => "cluster",
            Self::Subject => "subject",
            Self::Connector => "connector",
            Self::Instance => "instance",
        })
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("Cluster"),
            named => write!(f, "{:?}:{}", named.kind(), named.name()),
        }
    }
}
