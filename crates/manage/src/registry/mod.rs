//! Confluent's Schema Registry API: its routes, its media type and its errors.

mod request;
mod schemas;
mod settings;
mod subjects;

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router, middleware};
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::routes::{Api, authenticate, wrong_method};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

type Reply = Result<Json<Value>, ApiError>;
type Route = (Method, &'static str, MethodRouter<Arc<Api>>);

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    handler: impl Handler<T, Arc<Api>>,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET);
    (method, path, on(filter, handler))
}

fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/", async || Json(json!({}))),
        route(Method::GET, "/contexts", async || Json(["."])),
        route(Method::GET, "/schemas/types", async || Json(["JSON", "PROTOBUF", "AVRO"])),
        route(Method::GET, "/schemas", schemas::list),
        route(Method::GET, "/schemas/ids/{schema}", schemas::describe),
        route(Method::GET, "/schemas/ids/{schema}/schema", schemas::text),
        route(Method::GET, "/schemas/ids/{schema}/subjects", schemas::subjects),
        route(Method::GET, "/schemas/ids/{schema}/versions", schemas::versions),
        route(Method::GET, "/subjects", subjects::list),
        route(Method::POST, "/subjects/{subject}", subjects::lookup),
        route(Method::DELETE, "/subjects/{subject}", subjects::delete),
        route(Method::GET, "/subjects/{subject}/tags", settings::tags),
        route(Method::PUT, "/subjects/{subject}/tags", settings::put_tags),
        route(Method::GET, "/subjects/{subject}/versions", subjects::versions),
        route(Method::POST, "/subjects/{subject}/versions", subjects::register),
        route(Method::GET, "/subjects/{subject}/versions/{version}", subjects::describe),
        route(Method::DELETE, "/subjects/{subject}/versions/{version}", subjects::delete),
        route(Method::GET, "/subjects/{subject}/versions/{version}/schema", subjects::text),
        route(
            Method::GET,
            "/subjects/{subject}/versions/{version}/referencedby",
            subjects::referrers,
        ),
        route(Method::POST, "/compatibility/subjects/{subject}/versions", subjects::check),
        route(
            Method::POST,
            "/compatibility/subjects/{subject}/versions/{version}",
            subjects::check,
        ),
        route(Method::GET, "/config", settings::config),
        route(Method::PUT, "/config", settings::put_config),
        route(Method::DELETE, "/config", settings::delete_config),
        route(Method::GET, "/config/{subject}", settings::config),
        route(Method::PUT, "/config/{subject}", settings::put_config),
        route(Method::DELETE, "/config/{subject}", settings::delete_config),
        route(Method::GET, "/mode", settings::mode),
        route(Method::PUT, "/mode", settings::put_mode),
        route(Method::GET, "/mode/{subject}", settings::mode),
        route(Method::PUT, "/mode/{subject}", settings::put_mode),
        route(Method::DELETE, "/mode/{subject}", settings::delete_mode),
    ]
}

/// Each route of the registry, such as `GET /registry/subjects`. They are Confluent's, so the OpenAPI
/// document does not have them.
pub fn registry_routes() -> Vec<String> {
    let spelled =
        |(method, path, _): Route| format!("{method} /registry{}", path.trim_end_matches('/'));
    routes().into_iter().map(spelled).collect()
}

pub(crate) fn router(api: Arc<Api>) -> Router<Arc<Api>> {
    let add = |router: Router<Arc<Api>>, (_, path, handler): Route| router.route(path, handler);
    routes()
        .into_iter()
        .fold(Router::new(), add)
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(api, authenticate))
        .layer(middleware::map_response(as_confluent))
}

/// Serializers ask for associations, and go on without them only after a 404.
async fn no_route() -> ApiError {
    let detail = "There is no such route. This registry does not support contexts, associations, \
        exporters, GUIDs, metadata or rule sets.";
    ApiError::new(StatusCode::NOT_FOUND, detail)
}

async fn as_confluent(mut response: Response) -> Response {
    if let Some(error) = response.extensions_mut().remove::<ApiError>() {
        let body = json!({"error_code": error.registry_code(), "message": error.detail()});
        *response.body_mut() = body.to_string().into();
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    let headers = response.headers_mut();
    if headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().ends_with(b"json")) {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    }
    response
}
