//! `/audit`.

use std::num::NonZeroUsize;

use axum::{Extension, Json};
use millrace_access::audit;
use millrace_broker::AuditPosition;
use millrace_wire::Timestamp;

use super::keywords::tags_of;
use crate::error::ApiError;
use crate::extract::Params;
use crate::lists::Sieve;
use crate::model::{AuditEntry, AuditPage, AuditQuery};
use crate::routes::Session;
use crate::time::calendar;

const DEFAULT_LIMIT: usize = 100;

impl Session {
    pub async fn read_audit_log(&self, query: AuditQuery) -> Result<AuditPage, ApiError> {
        let position = query.page_token.as_deref().map(from_page_token).transpose()?;
        let limit = query.limit.map_or(DEFAULT_LIMIT, NonZeroUsize::get);
        let since = Timestamp(query.since.map_or(0, |time| time.as_millisecond().max(0)));
        let (sieve, image) = (Sieve::new(&query.tag, &None)?, self.broker.image());
        let wanted = |entry: &audit::AuditEntry| {
            let (principal, resource) = (entry.principal.as_str(), entry.resource.as_str());
            let is_principal =
                |it: &str| it == principal || Some(it) == principal.strip_prefix("User:");
            let is_resource = |it: &str| it == resource || Some(it) == resource.split(':').next();
            query.kind.is_none_or(|kind| kind == entry.kind)
                && query.until.is_none_or(|time| entry.time_ms <= time.as_millisecond())
                && query.principal.as_deref().is_none_or(is_principal)
                && query.resource.as_deref().is_none_or(is_resource)
                && sieve.passes_tags(tags_of(&image, resource))
        };
        let page =
            self.broker.read_audit_log(&self.caller, (position, limit), since, wanted).await?;
        Ok(AuditPage {
            entries: page.entries.into_iter().map(shown).collect(),
            next_page_token: page.next.map(|[changes, others]| format!("{changes}.{others}")),
        })
    }
}

fn from_page_token(token: &str) -> Result<AuditPosition, ApiError> {
    let parts = token.split_once('.');
    let position =
        parts.and_then(|(changes, others)| Some([changes.parse().ok()?, others.parse().ok()?]));
    position.ok_or_else(ApiError::bad_page_token)
}

fn shown(entry: audit::AuditEntry) -> AuditEntry {
    let audit::AuditEntry {
        time_ms,
        node,
        kind,
        principal,
        host,
        listener,
        action,
        resource,
        detail,
        count,
    } = entry;
    let time = calendar(Timestamp(time_ms));
    AuditEntry { time, kind, principal, host, node, listener, action, resource, detail, count }
}

/// Read the audit log, from its newest entry backwards
#[utoipa::path(get, path = "/api/v1/audit", tag = "security", params(AuditQuery), responses((status = OK, body = AuditPage)))]
pub(super) async fn read_audit_log(
    Extension(session): Extension<Session>,
    Params(query): Params<AuditQuery>,
) -> Result<Json<AuditPage>, ApiError> {
    session.read_audit_log(query).await.map(Json)
}
