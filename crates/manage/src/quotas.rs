//! `/quotas`, and the wait that they impose on reading and writing messages.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::{Extension, Json};
use millrace_access::quota::{QuotaFilter, Wanted};
use millrace_broker::{Error, Flow, Paced};
use millrace_metadata::{QuotaChange, QuotaEntity, QuotaKey, QuotaLimits, QuotaName};

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params};
use crate::lists::page;
use crate::model::{Quota, QuotaOwner, QuotaPage, QuotaQuery};
use crate::routes::Session;

/// List the quotas
#[utoipa::path(get, path = "/api/v1/quotas", tag = "quotas", params(QuotaQuery), responses((status = OK, body = QuotaPage)))]
pub(crate) async fn list_quotas(
    Extension(session): Extension<Session>,
    Params(query): Params<QuotaQuery>,
) -> Result<Json<QuotaPage>, ApiError> {
    session.list_quotas(query).map(Json)
}

/// Set a quota, or replace its limits
#[utoipa::path(put, path = "/api/v1/quotas", tag = "quotas", request_body = Quota, responses((status = OK, body = Quota)))]
pub(crate) async fn put_quota(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<Quota>,
) -> Result<Json<Quota>, ApiError> {
    session.put_quota(&body.json).await?;
    Ok(Json(body.json))
}

/// Remove a quota, if there is one
#[utoipa::path(delete, path = "/api/v1/quotas", tag = "quotas", params(QuotaOwner), responses((status = NO_CONTENT)))]
pub(crate) async fn delete_quota(
    Extension(session): Extension<Session>,
    Params(owner): Params<QuotaOwner>,
) -> Result<StatusCode, ApiError> {
    session.delete_quota(&owner).await.map(|()| StatusCode::NO_CONTENT)
}

impl Session {
    pub fn list_quotas(&self, query: QuotaQuery) -> Result<QuotaPage, ApiError> {
        let QuotaQuery { user, client_id, ip, limit, page_token } = query;
        let owner = QuotaOwner { user, client_id, ip };
        let wanted = parts(&owner).map(|(kind, name)| {
            let name = name.map_or(QuotaName::Default, |name| QuotaName::Is(name.into()));
            (kind.to_owned(), Wanted::Only(name))
        });
        let filter = QuotaFilter { parts: wanted.collect(), is_strict: false };
        let mut found = self.broker.describe_quotas(&self.caller, &filter)?;
        found.sort_by_cached_key(|(entity, _)| entity.to_string());
        let first = page_token.unwrap_or_default();
        let rest = found[found.partition_point(|it| it.0.to_string() < first)..].iter();
        let (rows, next) = page(rest, limit);
        Ok(QuotaPage {
            quotas: rows.into_iter().map(shown).collect(),
            next_page_token: next.map(|(entity, _)| entity.to_string()),
        })
    }

    /// Replaces all of the owner's limits.
    pub async fn put_quota(&self, quota: &Quota) -> Result<(), ApiError> {
        let whole = |limit: Option<u64>| limit.map(|it| it as f64);
        let values = QuotaKey::ALL.map(|key| match key {
            QuotaKey::ProduceBytes => whole(quota.producer_byte_rate),
            QuotaKey::FetchBytes => whole(quota.consumer_byte_rate),
            QuotaKey::RequestTime => quota.request_percentage,
            QuotaKey::Connections => whole(quota.connection_creation_rate),
        });
        self.replace_quota(&quota.owner(), values).await
    }

    pub async fn delete_quota(&self, owner: &QuotaOwner) -> Result<(), ApiError> {
        self.replace_quota(owner, [None; QuotaKey::ALL.len()]).await
    }

    async fn replace_quota(
        &self,
        owner: &QuotaOwner,
        values: [Option<f64>; QuotaKey::ALL.len()],
    ) -> Result<(), ApiError> {
        let edits = QuotaKey::ALL.map(QuotaKey::name).into_iter().zip(values);
        let change = QuotaEntity::new(parts(owner)).and_then(|it| QuotaChange::new(it, edits));
        let changes = vec![change.map_err(Error::from)];
        Ok(self.broker.alter_quotas(&self.caller, changes, false).await.remove(0)?)
    }

    /// Waits until the caller's quota lets it move messages.
    pub async fn await_quota(&self, flow: Flow) -> Result<Paced, ApiError> {
        Paced::wait(&self.broker, &self.caller, flow).await.map_err(|wait| {
            let detail = format!("A quota is used up. Try again in {} s.", wait.as_secs());
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, detail)
        })
    }
}

/// A write's turn. It is taken before the body is read, so a throttled client holds no memory.
pub(crate) struct WriteTurn(pub Paced);

impl<S: Sync> FromRequestParts<S> for WriteTurn {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let session = parts.extensions.get::<Session>().ok_or_else(ApiError::not_ready)?;
        session.await_quota(Flow::Produce).await.map(Self)
    }
}

/// Kafka's entity types, each with its name unless it is the default.
fn parts(owner: &QuotaOwner) -> impl Iterator<Item = (&str, Option<&str>)> {
    let all = [
        (QuotaEntity::USER, &owner.user),
        (QuotaEntity::CLIENT_ID, &owner.client_id),
        (QuotaEntity::IP, &owner.ip),
    ];
    all.into_iter().filter_map(|(kind, name)| {
        Some((kind, Some(name.as_deref()?).filter(|name| *name != QuotaName::DEFAULT)))
    })
}

fn shown((entity, limits): &(QuotaEntity, QuotaLimits)) -> Quota {
    let name = |part: &Option<QuotaName>| part.as_ref().map(|name| name.as_str().to_owned());
    let whole = |key| limits.get(&key).map(|value| value.0 as u64);
    Quota {
        user: name(&entity.user),
        client_id: name(&entity.client_id),
        ip: name(&entity.ip),
        producer_byte_rate: whole(QuotaKey::ProduceBytes),
        consumer_byte_rate: whole(QuotaKey::FetchBytes),
        request_percentage: limits.get(&QuotaKey::RequestTime).map(|value| value.0),
        connection_creation_rate: whole(QuotaKey::Connections),
    }
}
