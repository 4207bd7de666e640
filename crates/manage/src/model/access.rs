//! ACLs, questions about access, and the audit log.

use std::net::IpAddr;
use std::num::NonZeroUsize;

use jiff::Timestamp;
pub use millrace_access::audit::AuditKind;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// One of Kafka's ACLs. Its keywords are read in any case, with or without `_` and `-`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acl {
    /// `User:NAME`, or `User:*`.
    pub principal: String,
    /// Such as `Read`, `Write`, `Describe` or `All`.
    pub operation: String,
    /// `Topic:NAME`, `Group:NAME`, `TransactionalId:NAME` or `Cluster`. The name `*` stands for all.
    pub resource: String,
    /// `Literal`, the default, or `Prefixed`.
    pub pattern: Option<String>,
    /// An address, a CIDR range or, by default, `*`.
    pub host: Option<String>,
    /// `Allow`, the default, or `Deny`.
    pub permission: Option<String>,
}

/// They are created all or none.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAcls {
    pub acls: Vec<Acl>,
}

/// Selects the ACLs that have all that is given. `*` is no wildcard here.
#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AclQuery {
    pub principal: Option<String>,
    pub operation: Option<String>,
    /// `TYPE:NAME`, or `TYPE` for any name.
    pub resource: Option<String>,
    /// `Literal`, `Prefixed`, or `Match` for all that apply to the resource.
    pub pattern: Option<String>,
    pub host: Option<String>,
    pub permission: Option<String>,
    /// In a list: only those that name a resource with this tag.
    pub tag: Option<String>,
    /// In a list: the most entries to return. By default 1,000.
    #[param(value_type = Option<u32>, minimum = 1)]
    pub limit: Option<NonZeroUsize>,
    /// In a list: the `next_page_token` of the page before.
    pub page_token: Option<String>,
}

/// ACLs in order of their resource's name.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AclPage {
    pub acls: Vec<Acl>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AccessQuery {
    /// By default the caller.
    pub user: Option<String>,
    /// A policy's action, or an ACL's operation.
    pub action: String,
    /// `Topic:NAME`, `Group:NAME`, `TransactionalId:NAME` or `Cluster`.
    pub resource: String,
    /// Asks what the ACLs say of a Kafka client at this address, and not what the policies say.
    #[param(value_type = Option<String>)]
    pub kafka_host: Option<IpAddr>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Access {
    pub allowed: bool,
    /// Names the policy, ACL or setting that decides.
    pub reason: String,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// `login`, `failed_login`, `denial`, `change` or `loss`.
    #[param(value_type = Option<String>)]
    pub kind: Option<AuditKind>,
    /// `User:NAME` or only `NAME`; or `Administrator`.
    pub principal: Option<String>,
    /// Such as `Topic:orders`, or `Topic` for any name.
    pub resource: Option<String>,
    /// Only about resources that have this tag now.
    pub tag: Option<String>,
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    /// The most entries to return. By default 100.
    #[param(value_type = Option<u32>, minimum = 1)]
    pub limit: Option<NonZeroUsize>,
    /// The `next_page_token` of the page before.
    pub page_token: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// `login`, `failed_login`, `denial`, `change`, or `loss` for entries that a node had no room for.
    #[schema(value_type = String)]
    pub kind: AuditKind,
    /// Of a failed login, who it claimed to be.
    pub principal: String,
    pub host: String,
    /// The node that was asked, and its Kafka listener or `HTTP`.
    pub node: i32,
    pub listener: String,
    /// A login's mechanism, the operation that was denied, or the kind of change.
    pub action: String,
    pub resource: String,
    pub detail: String,
    /// How many events it stands for.
    pub count: u64,
}

/// Newest first. A page may be short or empty, and still have a next.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}
