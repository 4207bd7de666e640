//! Kafka's ACLs: which are valid, which a [`Filter`] selects, and what they decide in an [`Index`].

mod explain;
mod filter;
mod index;
mod rules;

use ipnet::IpNet;
use millrace_metadata::{Acl, AclOperation, AclResource};

pub use self::explain::explain;
pub use self::filter::{Filter, PatternFilter};
pub use self::index::{Client, Index};
use crate::{Operation, Resource};

/// As a literal name, a user's name or a host, it stands for all.
const WILDCARD: &str = "*";
/// The longest name, principal or host.
const MAX_TEXT_BYTES: usize = 1024;

/// Why an ACL cannot be created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidAcl {
    #[error("the only name of the cluster resource is kafka-cluster")]
    ClusterName,
    #[error("the resource's name is empty")]
    NoName,
    #[error("the principal must have a type, as in User:alice")]
    Principal,
    #[error("the host must be an IP address, a CIDR range or *")]
    Host,
    #[error("a name, principal or host has at most {MAX_TEXT_BYTES} bytes")]
    TooLong,
}

/// As in Kafka, a host that is no address passes, and matches nobody.
pub fn check(acl: &Acl) -> Result<(), InvalidAcl> {
    let Acl { name, principal, host, .. } = acl;
    if acl.resource == AclResource::Cluster && **name != *Resource::Cluster.name() {
        Err(InvalidAcl::ClusterName)
    } else if name.is_empty() {
        Err(InvalidAcl::NoName)
    } else if !principal.contains(':') {
        Err(InvalidAcl::Principal)
    } else if host.is_empty() || host.contains('/') && host.parse::<IpNet>().is_err() {
        Err(InvalidAcl::Host)
    } else if [name, principal, host].iter().any(|text| text.len() > MAX_TEXT_BYTES) {
        Err(InvalidAcl::TooLong)
    } else {
        Ok(())
    }
}

/// The operation's bit in Kafka's `authorized_operations` fields. Millrace's own have none.
pub fn bit(operation: Operation) -> i32 {
    let stored = match operation {
        Operation::Read => AclOperation::Read,
        Operation::Write => AclOperation::Write,
        Operation::Create => AclOperation::Create,
        Operation::Delete => AclOperation::Delete,
        Operation::Alter => AclOperation::Alter,
        Operation::Describe => AclOperation::Describe,
        Operation::ClusterAction => AclOperation::ClusterAction,
        Operation::DescribeConfigs => AclOperation::DescribeConfigs,
        Operation::AlterConfigs => AclOperation::AlterConfigs,
        Operation::IdempotentWrite => AclOperation::IdempotentWrite,
        Operation::Tag => return 0,
    };
    1 << stored.code()
}

fn kind_of(resource: Resource<'_>) -> AclResource {
    match resource {
        Resource::Topic(_) => AclResource::Topic,
        Resource::Group(_) => AclResource::Group,
        Resource::TransactionalId(_) => AclResource::TransactionalId,
        // Only HTTP reaches the other three, and policies govern that.
        Resource::Cluster
        | Resource::Subject(_)
        | Resource::Connector(_)
        | Resource::Instance(_) => AclResource::Cluster,
    }
}
