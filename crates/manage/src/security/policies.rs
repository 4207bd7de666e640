//! `/policies`, and `/access`, which says why something is allowed or denied.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_access::policy::ROLE_POLICIES;
use millrace_access::{Operation, Principal, Resource};
use millrace_broker::Error;
use millrace_metadata::{AccessPolicies, AclResource, Refusal, Tags};

use super::keywords::{keyword, resource};
use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments};
use crate::lists::{Sieve, page};
use crate::model::{Access, AccessQuery, PageQuery, Policy, PolicyPage, PolicyText};
use crate::routes::Session;

const ACTIONS: [Operation; 7] = {
    use Operation::*;
    [Describe, Create, Alter, Tag, Delete, Read, Write]
};
const ACL_OPERATIONS: [Operation; 10] = {
    use Operation::*;
    [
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
    ]
};

impl Session {
    pub fn list_policies(&self, query: PageQuery) -> Result<PolicyPage, ApiError> {
        let own = self.broker.list_policies(&self.caller)?;
        let (sieve, first) =
            (Sieve::new(&query.tag, &query.search)?, query.page_token.unwrap_or_default());
        let rows = with_roles(&own).into_iter().filter(|(name, _)| {
            **name >= *first && sieve.passes_name(name) && sieve.passes_tags(&Tags::new())
        });
        let (policies, next) = page(rows.map(|(name, cedar)| shown(name, cedar)), query.limit);
        Ok(PolicyPage { policies, next_page_token: next.map(|policy| policy.name) })
    }

    pub fn describe_policy(&self, name: &str) -> Result<Policy, ApiError> {
        let own = self.broker.list_policies(&self.caller)?;
        let policy = with_roles(&own).get(name).map(|cedar| shown(name, cedar));
        Ok(policy.ok_or_else(|| Error::from(Refusal::UnknownPolicy))?)
    }

    pub async fn put_policy(&self, name: String, text: PolicyText) -> Result<Policy, ApiError> {
        let policy = shown(&name, &text.cedar);
        self.broker.set_policy(&self.caller, name, Some(text.cedar)).await?;
        Ok(policy)
    }

    pub async fn delete_policy(&self, name: String) -> Result<(), ApiError> {
        Ok(self.broker.set_policy(&self.caller, name, None).await?)
    }

    pub fn explain_access(&self, query: AccessQuery) -> Result<Access, ApiError> {
        let Self { broker, caller } = self;
        let user = match (&query.user, &caller.principal) {
            (Some(user), _) => user.strip_prefix("User:").unwrap_or(user),
            (None, Principal::Http(user)) => &**user,
            (None, _) => {
                return Err(ApiError::bad_request(
                    "Name a user: the administrator may do anything.",
                ));
            }
        };
        let resource = match query.resource.split_once(':') {
            Some(("Subject", name)) => Resource::Subject(name),
            Some(("Connector", name)) => Resource::Connector(name),
            Some(("Instance", name)) => Resource::Instance(name),
            _ => match resource(&query.resource)? {
                (AclResource::Topic, Some(name)) => Resource::Topic(name),
                (AclResource::Group, Some(name)) => Resource::Group(name),
                (AclResource::TransactionalId, Some(name)) => Resource::TransactionalId(name),
                (AclResource::Cluster, _) => Resource::Cluster,
                _ => {
                    return Err(ApiError::bad_request(
                        "resource must be Topic:NAME, Group:NAME, TransactionalId:NAME, Subject:NAME, Connector:NAME, Instance:NAME or Cluster.",
                    ));
                }
            },
        };
        let explanation = match query.kafka_host {
            Some(host) => {
                let operation = keyword("action", &query.action, &ACL_OPERATIONS)?;
                broker.explain_acls(caller, (user, host), (operation, resource))?
            }
            None => {
                let operation = match keyword("action", &query.action, &ACTIONS)? {
                    // The action itself, and not the mere sight that any other gives.
                    Operation::Describe => Operation::DescribeConfigs,
                    other => other,
                };
                broker.explain_policies(caller, user, (operation, resource))?
            }
        };
        Ok(Access { allowed: explanation.is_allowed, reason: explanation.reason })
    }
}

fn with_roles(own: &AccessPolicies) -> BTreeMap<&str, &str> {
    let mut all: BTreeMap<&str, &str> = ROLE_POLICIES.into();
    all.extend(own.iter().map(|(name, cedar)| (&**name, &**cedar)));
    all
}

fn shown(name: &str, cedar: &str) -> Policy {
    let built_in = ROLE_POLICIES.iter().any(|(role, _)| *role == name);
    Policy { name: name.to_owned(), cedar: cedar.to_owned(), built_in }
}

/// List the policies, those of the roles too
#[utoipa::path(get, path = "/api/v1/policies", tag = "security", params(PageQuery), responses((status = OK, body = PolicyPage)))]
pub(super) async fn list_policies(
    Extension(session): Extension<Session>,
    Params(query): Params<PageQuery>,
) -> Result<Json<PolicyPage>, ApiError> {
    session.list_policies(query).map(Json)
}

/// Show a policy
#[utoipa::path(get, path = "/api/v1/policies/{policy}", tag = "security",
    params(("policy" = String, Path)), responses((status = OK, body = Policy)))]
pub(super) async fn describe_policy(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<Json<Policy>, ApiError> {
    session.describe_policy(&name).map(Json)
}

/// Create or replace a Cedar policy
#[utoipa::path(put, path = "/api/v1/policies/{policy}", tag = "security",
    params(("policy" = String, Path)), request_body = PolicyText, responses((status = OK, body = Policy)))]
pub(super) async fn put_policy(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<PolicyText>,
) -> Result<Json<Policy>, ApiError> {
    session.put_policy(name, body.json).await.map(Json)
}

/// Delete a policy
#[utoipa::path(delete, path = "/api/v1/policies/{policy}", tag = "security",
    params(("policy" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn delete_policy(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.delete_policy(name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Say whether a user may do something, and why
#[utoipa::path(get, path = "/api/v1/access", tag = "security", params(AccessQuery), responses((status = OK, body = Access)))]
pub(super) async fn explain_access(
    Extension(session): Extension<Session>,
    Params(query): Params<AccessQuery>,
) -> Result<Json<Access>, ApiError> {
    session.explain_access(query).map(Json)
}
