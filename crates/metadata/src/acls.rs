//! Kafka's access control lists, and the nodes that enforce them. These types are stored: see
//! `record.rs` before changing one.

use std::fmt;
use std::sync::Arc;

use imbl::ordset::DiffItem;
use imbl::{OrdMap, OrdSet};
use millrace_settings::Authorizer;
use millrace_wire::NodeId;
use serde::{Deserialize, Serialize};

use crate::Record;

/// The most ACLs that a cluster holds.
pub const MAX_ACLS: usize = 100_000;

/// The most that one request may create or delete, as in Kafka.
pub const MAX_ACL_CHANGES: usize = 10_000;

/// Declares an enum whose variants have codes in Kafka's protocol.
macro_rules! coded {
    ($name:ident: $($variant:ident = $code:literal),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($variant),*
        }

        impl $name {
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            pub const fn code(self) -> i8 {
                match self {
                    $(Self::$variant => $code),*
                }
            }

            pub fn from_code(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|it| it.code() == code)
            }
        }
    };
}

coded!(AclResource: Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7);
coded!(AclPattern: Literal = 3, Prefixed = 4);
coded!(AclPermission: Deny = 2, Allow = 3);
coded!(AclOperation: All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
    ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
    CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15);

/// One rule. Its texts are kept as they were given.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    /// The literal name `*` stands for every resource of the type.
    pub name: Arc<str>,
    pub resource: AclResource,
    pub pattern: AclPattern,
    /// `User:NAME`, or `User:*`.
    pub principal: Arc<str>,
    /// An address, a CIDR range, or `*`.
    pub host: Arc<str>,
    pub operation: AclOperation,
    pub permission: AclPermission,
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, resource, pattern, principal, host, operation, permission } = self;
        let rest = if *pattern == AclPattern::Prefixed { " and all that start so" } else { "" };
        write!(f, "{permission:?} {principal} at {host} to {operation:?} {resource:?}:{name}{rest}")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    pub(crate) rules: OrdSet<Arc<Acl>>,
    pub(crate) authorizers: OrdMap<NodeId, Authorizer>,
    nodes_with_logins: OrdSet<NodeId>,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.rules.len()
    }

    /// In order of name, from `first` on.
    pub fn starting_at<'a>(&'a self, first: &str) -> impl Iterator<Item = &'a Arc<Acl>> + use<'a> {
        let least = Arc::new(Acl {
            name: first.into(),
            resource: AclResource::Topic,
            pattern: AclPattern::Literal,
            principal: Arc::default(),
            host: Arc::default(),
            operation: AclOperation::All,
            permission: AclPermission::Deny,
        });
        self.rules.range::<_, Arc<Acl>>(least..)
    }

    /// Those that only one of the two has, and whether that is this one. It skips what they share.
    pub fn changes_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a Arc<Acl>, bool)> {
        earlier.rules.diff(&self.rules).map(|difference| match difference {
            DiffItem::Add(acl) => (acl, true),
            DiffItem::Remove(acl) => (acl, false),
        })
    }

    /// The nodes that were last started with an authorizer, in order of id.
    pub fn authorizers(&self) -> impl Iterator<Item = (NodeId, &Authorizer)> {
        self.authorizers.iter().map(|(node, authorizer)| (*node, authorizer))
    }

    pub(crate) fn declare(&mut self, node: NodeId, authorizer: Option<&Authorizer>) {
        match authorizer {
            Some(authorizer) => self.authorizers.insert(node, authorizer.clone()),
            None => self.authorizers.remove(&node),
        };
    }

    /// The nodes that were last started with a Kafka listener that asks clients who they are.
    pub fn nodes_with_logins(&self) -> impl Iterator<Item = NodeId> {
        self.nodes_with_logins.iter().copied()
    }

    pub(crate) fn declare_logins(&mut self, node: NodeId, has_logins: bool) {
        if has_logins {
            self.nodes_with_logins.insert(node);
        } else {
            self.nodes_with_logins.remove(&node);
        }
    }

    pub(crate) fn to_records(&self) -> impl Iterator<Item = Record> {
        let declarations = self.authorizers().map(|(node, authorizer)| {
            Record::AuthorizerDeclared { node, authorizer: Some(authorizer.clone()) }
        });
        let logins =
            self.nodes_with_logins().map(|node| Record::LoginsDeclared { node, has_logins: true });
        self.rules.iter().cloned().map(Record::AclCreated).chain(declarations).chain(logins)
    }
}
