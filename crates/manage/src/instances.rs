//! `/instances`, the way to each instance's own API, and `/versions`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::Response;
use axum::routing::any;
use axum::{Extension, Json};
use bytes::Bytes;
use futures_util::stream::try_unfold;
use millrace_fleet::Instances;

use crate::endpoints::{Endpoints, endpoints};
use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments};
use crate::lists::{Sieve, page};
use crate::model::{
    Instance, InstanceChange, InstancePage, InstanceUpgrade, NewInstance, PageQuery, Versions,
};
use crate::routes::{Api, Session};

const GATEWAY: &str = "/api/v1/instances/{name}/{*rest}";

pub(crate) fn router() -> Endpoints {
    let own = endpoints![
        list_instances,
        create_instance,
        describe_instance,
        change_instance,
        delete_instance,
        upgrade_instance,
        list_versions
    ];
    Endpoints { router: own.router.route(GATEWAY, any(forward)), ..own }
}

impl Session {
    pub fn instances<'a>(&'a self, api: &'a Api) -> Instances<'a> {
        let fleet = api.fleet.get().map(Arc::as_ref);
        Instances { broker: &self.broker, caller: &self.caller, fleet }
    }

    pub async fn list_instances(
        &self,
        api: &Api,
        query: PageQuery,
    ) -> Result<InstancePage, ApiError> {
        let (sieve, first) =
            (Sieve::new(&query.tag, &query.search)?, query.page_token.unwrap_or_default());
        let mut rows = self.instances(api).list().await?;
        rows.retain(|it| {
            it.name >= first && sieve.passes_name(&it.name) && sieve.passes_tags(&it.tags)
        });
        let (instances, next) = page(rows.into_iter(), query.limit);
        Ok(InstancePage { instances, next_page_token: next.map(|it| it.name) })
    }
}

/// List the fleet's instances
#[utoipa::path(get, path = "/api/v1/instances", tag = "instances", params(PageQuery), responses((status = OK, body = InstancePage)))]
async fn list_instances(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    Params(query): Params<PageQuery>,
) -> Result<Json<InstancePage>, ApiError> {
    session.list_instances(&api, query).await.map(Json)
}

/// Create an instance, which serves once its state is `running`
#[utoipa::path(post, path = "/api/v1/instances", tag = "instances",
    request_body = NewInstance, responses((status = CREATED, body = Instance)))]
async fn create_instance(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<NewInstance>,
) -> Result<(StatusCode, Json<Instance>), ApiError> {
    Ok((StatusCode::CREATED, Json(session.instances(&api).create(body.json).await?)))
}

/// Describe an instance
///
/// The paths below this one, such as `topics`, are those of the instance's own API.
#[utoipa::path(get, path = "/api/v1/instances/{name}", tag = "instances",
    params(("name" = String, Path)), responses((status = OK, body = Instance)))]
async fn describe_instance(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<Json<Instance>, ApiError> {
    Ok(Json(session.instances(&api).describe(&name).await?))
}

/// Change an instance's specification, version or tags
#[utoipa::path(patch, path = "/api/v1/instances/{name}", tag = "instances",
    params(("name" = String, Path)), request_body = InstanceChange, responses((status = OK, body = Instance)))]
async fn change_instance(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<InstanceChange>,
) -> Result<Json<Instance>, ApiError> {
    Ok(Json(session.instances(&api).change(&name, body.json).await?))
}

/// Delete an instance and all of its messages. It is listed until its brokers are gone
#[utoipa::path(delete, path = "/api/v1/instances/{name}", tag = "instances",
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_instance(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.instances(&api).delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Finish a major upgrade by raising the instance's feature level, which rules out a rollback
#[utoipa::path(post, path = "/api/v1/instances/{name}/upgrade", tag = "instances",
    params(("name" = String, Path)), request_body = InstanceUpgrade, responses((status = OK, body = Instance)))]
async fn upgrade_instance(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<InstanceUpgrade>,
) -> Result<Json<Instance>, ApiError> {
    Ok(Json(session.instances(&api).upgrade(&name, body.json.confirm == Some(true)).await?))
}

/// List the versions that instances can run
#[utoipa::path(get, path = "/api/v1/versions", tag = "instances", responses((status = OK, body = Versions)))]
async fn list_versions(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
) -> Result<Json<Versions>, ApiError> {
    Ok(Json(Versions { versions: session.instances(&api).versions().await? }))
}

async fn forward(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    Segments((name, _)): Segments<(String, String)>,
    request: Request,
) -> Result<Response, ApiError> {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    // Still escaped, since a group's name may hold a slash.
    let whole = uri.path_and_query().map_or("", |it| it.as_str());
    let target = whole.splitn(GATEWAY.split('/').count(), '/').last().unwrap_or_default();
    let body =
        Body::<Bytes>::read(request, &api, |bytes| Ok(Bytes::copy_from_slice(bytes))).await?;
    let forwarded = session.instances(&api).forward(&name, (method, target), body.json.clone());
    let answer =
        api.stopping.run_until_cancelled(forwarded).await.ok_or_else(ApiError::not_ready)??;

    let mut response = Response::builder().status(answer.status());
    for header in [CONTENT_TYPE, CONTENT_LENGTH] {
        if let Some(value) = answer.headers().get(&header) {
            response = response.header(header, value);
        }
    }
    let chunks = try_unfold(answer, |mut answer| async move {
        answer.chunk().await.map(|chunk| chunk.map(|chunk| (chunk, answer)))
    });
    response.body(axum::body::Body::from_stream(chunks)).map_err(ApiError::unavailable)
}
