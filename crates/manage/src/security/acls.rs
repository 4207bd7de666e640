//! `/acls`: Kafka's ACLs, which govern Kafka's clients.

use std::fmt::Debug;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use millrace_access::acl::{self, Filter, PatternFilter};
use millrace_access::{Operation, Resource};
use millrace_metadata::{self as metadata, AclOperation, AclPattern, AclPermission, AclResource};

use super::keywords::{keyword, resource, tags_of};
use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params};
use crate::lists::{Sieve, page};
use crate::model::{Acl, AclPage, AclQuery, NewAcls};
use crate::routes::Session;

impl Session {
    pub fn list_acls(&self, query: AclQuery) -> Result<AclPage, ApiError> {
        // Kafka asks only for Describe, but ACLs name topics that a policy may hide from a viewer.
        self.broker.authorize(&self.caller, Operation::Read, Resource::Cluster)?;
        let all = self.broker.list_acls(&self.caller, &filter(&query)?)?;
        let first = query.page_token.as_deref().map(from_page_token).transpose()?;
        let start = first.map_or(0, |first| all.partition_point(|acl| **acl < first));
        let (sieve, image) = (Sieve::new(&query.tag, &None)?, self.broker.image());
        let rows =
            all[start..].iter().filter(|acl| sieve.passes_tags(tags_of(&image, &resource_of(acl))));
        let (acls, next) = page(rows, query.limit);
        let next = next.and_then(|acl| serde_json::to_vec(acl).ok());
        Ok(AclPage {
            acls: acls.into_iter().map(shown).collect(),
            next_page_token: next.map(|json| BASE64_URL_SAFE_NO_PAD.encode(json)),
        })
    }

    pub async fn create_acls(&self, new: NewAcls) -> Result<AclPage, ApiError> {
        let acls = new.acls.iter().map(stored).collect::<Result<Vec<_>, _>>()?;
        let outcomes = self.broker.create_acls(&self.caller, acls.clone()).await?;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        let acls = acls.into_iter().map(|acl| shown(&Arc::new(acl))).collect();
        Ok(AclPage { acls, next_page_token: None })
    }

    /// Gives those that it deleted.
    pub async fn delete_acls(&self, query: AclQuery) -> Result<AclPage, ApiError> {
        if query.principal.is_none() && query.resource.is_none() {
            return Err(ApiError::bad_request("Give at least a principal or a resource."));
        } else if query.tag.is_some() || query.limit.is_some() || query.page_token.is_some() {
            return Err(ApiError::bad_request("tag, limit and page_token are only for listing."));
        }
        let deleted = self.broker.delete_acls(&self.caller, &[filter(&query)?]).await?;
        Ok(AclPage { acls: deleted.iter().flatten().map(shown).collect(), next_page_token: None })
    }
}

fn optional<T: Copy + Debug>(
    field: &str,
    text: &Option<String>,
    all: &[T],
) -> Result<Option<T>, ApiError> {
    text.as_deref().map(|text| keyword(field, text, all)).transpose()
}

fn filter(query: &AclQuery) -> Result<Filter, ApiError> {
    let (kind, name) = query.resource.as_deref().map(resource).transpose()?.unzip();
    let pattern = match query.pattern.as_deref() {
        None => PatternFilter::Any,
        Some(text) if text.eq_ignore_ascii_case("match") => PatternFilter::Match,
        Some(text) => {
            PatternFilter::Only(keyword("pattern, unless Match,", text, AclPattern::ALL)?)
        }
    };
    Ok(Filter {
        resource: kind,
        name: name.flatten().map(str::to_owned),
        pattern,
        principal: query.principal.clone(),
        host: query.host.clone(),
        operation: optional("operation", &query.operation, AclOperation::ALL)?,
        permission: optional("permission", &query.permission, AclPermission::ALL)?,
    })
}

fn stored(given: &Acl) -> Result<metadata::Acl, ApiError> {
    let (kind, name) = resource(&given.resource)?;
    let implied = if kind == AclResource::Cluster { Resource::Cluster.name() } else { "" };
    let acl = metadata::Acl {
        name: name.unwrap_or(implied).into(),
        resource: kind,
        pattern: optional("pattern", &given.pattern, AclPattern::ALL)?
            .unwrap_or(AclPattern::Literal),
        principal: given.principal.as_str().into(),
        host: given.host.as_deref().unwrap_or("*").into(),
        operation: keyword("operation", &given.operation, AclOperation::ALL)?,
        permission: optional("permission", &given.permission, AclPermission::ALL)?
            .unwrap_or(AclPermission::Allow),
    };
    acl::check(&acl).map_err(|why| ApiError::bad_request(why.to_string()))?;
    // Kafka stores these, and they match nobody: a Deny would deny nothing.
    let is_host =
        &*acl.host == "*" || acl.host.contains('/') || acl.host.parse::<std::net::IpAddr>().is_ok();
    if !is_host || !acl.principal.starts_with("User:") {
        return Err(ApiError::bad_request(
            "The principal must be User:NAME or User:*, and the host an IP address, a CIDR range or *.",
        ));
    }
    let is_wildcard = &*acl.name == "*" && acl.pattern == AclPattern::Literal;
    if kind == AclResource::Topic && acl.name.contains('*') && !is_wildcard {
        return Err(ApiError::bad_request(
            "No topic has * in its name. For all that start alike, give that start with the pattern \
             Prefixed. For all topics, give * alone with the pattern Literal.",
        ));
    }
    Ok(acl)
}

fn resource_of(acl: &metadata::Acl) -> String {
    format!("{:?}:{}", acl.resource, acl.name)
}

fn shown(acl: &Arc<metadata::Acl>) -> Acl {
    Acl {
        principal: acl.principal.to_string(),
        operation: format!("{:?}", acl.operation),
        resource: resource_of(acl),
        pattern: Some(format!("{:?}", acl.pattern)),
        host: Some(acl.host.to_string()),
        permission: Some(format!("{:?}", acl.permission)),
    }
}

fn from_page_token(token: &str) -> Result<metadata::Acl, ApiError> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(token).ok();
    json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(ApiError::bad_page_token)
}

/// List ACLs
#[utoipa::path(get, path = "/api/v1/acls", tag = "security", params(AclQuery), responses((status = OK, body = AclPage)))]
pub(super) async fn list_acls(
    Extension(session): Extension<Session>,
    Params(query): Params<AclQuery>,
) -> Result<Json<AclPage>, ApiError> {
    session.list_acls(query).map(Json)
}

/// Create ACLs
#[utoipa::path(post, path = "/api/v1/acls", tag = "security",
    request_body = NewAcls, responses((status = CREATED, body = AclPage)))]
pub(super) async fn create_acls(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<NewAcls>,
) -> Result<(StatusCode, Json<AclPage>), ApiError> {
    Ok((StatusCode::CREATED, Json(session.create_acls(body.json).await?)))
}

/// Delete the ACLs that match, and show them
#[utoipa::path(delete, path = "/api/v1/acls", tag = "security", params(AclQuery), responses((status = OK, body = AclPage)))]
pub(super) async fn delete_acls(
    Extension(session): Extension<Session>,
    Params(query): Params<AclQuery>,
) -> Result<Json<AclPage>, ApiError> {
    session.delete_acls(query).await.map(Json)
}
