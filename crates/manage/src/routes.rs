//! The routes, the state that they share, and the guard in front of them.

use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock, OnceLock};

use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use millrace_broker::{Broker, Caller};
use millrace_fleet::Fleet;
use millrace_metadata::Topic;
use millrace_settings::Settings;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::endpoints::{document, endpoints};
use crate::error::ApiError;
use crate::guard::Hosts;
use crate::login::Backend;
use crate::{
    cluster, console, consumers, groups, lists, metrics, observe, openapi, quotas, ranges, read,
    restore, steering, tags, topics, write,
};

/// The bytes of large request bodies that may be in memory at once, and likewise of large answers.
const ROOM_BYTES: usize = 32 << 20;

pub(crate) struct Api {
    hosts: Hosts,
    /// Empty while the node starts.
    pub backend: OnceLock<Backend>,
    /// Empty without `--fleet`.
    pub fleet: OnceLock<Arc<Fleet>>,
    pub stopping: CancellationToken,
    pub body_room: Arc<Semaphore>,
    pub answer_room: Arc<Semaphore>,
    /// Counts keyless messages, which take turns over the partitions.
    pub keyless_turn: AtomicUsize,
}

impl Api {
    pub fn new(settings: &Settings) -> Self {
        Self {
            hosts: Hosts::new(settings),
            backend: OnceLock::new(),
            fleet: OnceLock::new(),
            stopping: CancellationToken::new(),
            body_room: Arc::new(Semaphore::new(ROOM_BYTES)),
            answer_room: Arc::new(Semaphore::new(ROOM_BYTES)),
            keyless_turn: AtomicUsize::new(0),
        }
    }

    pub fn ready(&self) -> Result<&Backend, ApiError> {
        self.backend.get().ok_or_else(ApiError::not_ready)
    }
}

/// An admitted request's way to the broker. Only [`Backend`] makes one.
#[derive(Clone)]
pub(crate) struct Session {
    pub broker: Arc<Broker>,
    pub caller: Caller,
}

impl Session {
    pub async fn topic(&self, name: &str) -> Result<Arc<Topic>, ApiError> {
        if self.broker.image().topic(name).is_none() {
            self.broker.catch_up().await;
        }
        Ok(self.broker.describe_topic(&self.caller, name)?)
    }

    /// A topic that a group may read.
    pub async fn readable_topic(&self, name: &str) -> Result<Arc<Topic>, ApiError> {
        let topic = self.topic(name).await?;
        match topic.inlet_for() {
            Some(read) => {
                Err(ApiError::bad_request(format!("'{name}' is only for writing. Read '{read}'.")))
            }
            None => Ok(topic),
        }
    }
}

/// Each request must carry its peer's [`SocketAddr`] as an extension.
pub(crate) fn router(api: Arc<Api>) -> Router {
    let guarded = endpoints![
        cluster::describe_cluster,
        cluster::upgrade_cluster,
        cluster::describe_cluster_settings,
        cluster::change_cluster_settings,
        cluster::describe_node_settings,
        cluster::change_node_settings,
        observe::describe_traffic,
        observe::describe_topic_traffic,
        observe::describe_history,
        observe::list_risks,
        metrics::scrape,
        quotas::list_quotas,
        quotas::put_quota,
        quotas::delete_quota,
        lists::list_topics,
        topics::create_topic,
        topics::describe_topic,
        topics::change_topic,
        topics::delete_topic,
        ranges::split_partition,
        ranges::merge_partitions,
        ranges::convert_topic,
        restore::restore_topic,
        read::read_messages,
        write::write_messages,
        lists::list_groups_of_topic,
        lists::list_groups,
        tags::list_tags,
        groups::describe_group,
        groups::put_group,
        groups::delete_group,
        steering::reset_group,
        steering::skip_message,
        consumers::add_consumer,
        consumers::remove_consumer,
        consumers::send_heartbeat,
        consumers::put_cursors
    ]
    .merge(crate::connectors::router())
    .merge(crate::instances::router())
    .merge(crate::security::router())
    .merge(crate::tasks::router())
    .merge(crate::backup::router());
    let open = crate::health::router();
    let descriptions = [guarded.descriptions, open.descriptions].concat();
    let described =
        Arc::new(LazyLock::new(move || openapi::complete(document(&descriptions)).to_string()));

    guarded
        .router
        .route(
            "/api/v1/openapi.json",
            get(async move || ([(CONTENT_TYPE, "application/json")], described.to_string())),
        )
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(api.clone(), authenticate))
        .nest("/registry", crate::registry::router(api.clone()))
        .merge(console::router(api.clone()))
        .merge(open.router.method_not_allowed_fallback(wrong_method))
        .layer(middleware::from_fn_with_state(api.clone(), check_hosts))
        .with_state(api)
}

/// For `registry.listener`.
pub(crate) fn registry_router(api: Arc<Api>) -> Router {
    let checked = middleware::from_fn_with_state(api.clone(), check_hosts);
    crate::registry::router(api.clone()).layer(checked).with_state(api)
}

async fn check_hosts(
    State(api): State<Arc<Api>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    api.hosts.check(request.headers())?;
    Ok(next.run(request).await)
}

pub(crate) async fn authenticate(
    State(api): State<Arc<Api>>,
    Extension(peer): Extension<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let session = api.ready()?.admit(peer.ip(), request.headers()).await?;
    request.extensions_mut().insert(session);
    Ok(next.run(request).await)
}

async fn no_route() -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "There is no such route. /api/v1/openapi.json lists them all.",
    )
}

pub(crate) async fn wrong_method(method: Method) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("This route does not take {method}."))
}
