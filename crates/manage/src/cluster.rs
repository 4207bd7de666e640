//! `/cluster`.

use axum::{Extension, Json};
use futures_util::future::join_all;
use millrace_metadata as metadata;
use millrace_settings::Settings;

use crate::error::ApiError;
use crate::extract::{NoParams, Params};
use crate::model::{Cluster, Endpoint, Node};
use crate::routes::Session;

/// Describe the nodes
#[utoipa::path(get, path = "/api/v1/cluster", tag = "cluster", responses((status = OK, body = Cluster)))]
pub(crate) async fn describe_cluster(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
) -> Json<Cluster> {
    let (broker, image) = (&session.broker, session.broker.image());
    let describe = async |node: &metadata::Node| {
        let (id, partitions) = (node.id, || image.partitions().map(|(_, partition)| partition));
        let disk_bytes = if node.is_alive() { broker.disk_bytes_of(id).await } else { None };
        Node {
            id: id.0,
            alive: node.is_alive(),
            leaders: partitions().filter(|partition| partition.leader == Some(id)).count(),
            replicas: partitions().filter(|partition| partition.replicas.contains(&id)).count(),
            disk_bytes: disk_bytes.unwrap_or(0),
            endpoints: node.endpoints.iter().map(|it| endpoint(broker.settings(), it)).collect(),
        }
    };
    let nodes: Vec<_> = image.nodes().map(|node| describe(node)).collect();
    Json(Cluster {
        id: image.cluster_id().to_string(),
        nodes: join_all(nodes).await,
        controller: broker.controller().map(|node| node.0),
        voters: broker.voters().iter().map(|node| node.0).collect(),
        feature_level: image.feature_level().0,
    })
}

fn endpoint(settings: &Settings, endpoint: &metadata::Endpoint) -> Endpoint {
    let metadata::Endpoint { listener, host, port } = endpoint.clone();
    let protocol = settings.protocol_of(&listener).map(|protocol| protocol.to_string());
    Endpoint { listener, host, port, protocol }
}

/// Raise the feature level to the highest that every node supports, which rules out a rollback
#[utoipa::path(post, path = "/api/v1/cluster/upgrade", tag = "cluster", responses((status = OK, body = Cluster)))]
pub(crate) async fn upgrade_cluster(
    Extension(session): Extension<Session>,
    params: Params<NoParams>,
) -> Result<Json<Cluster>, ApiError> {
    session.broker.raise_feature_level(&session.caller).await?;
    Ok(describe_cluster(Extension(session), params).await)
}
