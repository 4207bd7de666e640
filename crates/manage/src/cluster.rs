//! `/cluster`.

use axum::{Extension, Json};
use millrace_wire::NodeId;

use crate::extract::{NoParams, Params};
use crate::model::{Cluster, Node};
use crate::routes::Session;

/// Describe the nodes
#[utoipa::path(get, path = "/api/v1/cluster", tag = "cluster", responses((status = OK, body = Cluster)))]
pub(crate) async fn describe_cluster(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
) -> Json<Cluster> {
    let (broker, image) = (&session.broker, session.broker.image());
    let describe = |id: NodeId| {
        let partitions = || image.topics().flat_map(|topic| &topic.partitions);
        let is_this_node = id == broker.id();
        Node {
            id: id.0,
            alive: is_this_node,
            leaders: partitions().filter(|partition| partition.leader == Some(id)).count(),
            replicas: partitions().filter(|partition| partition.replicas.contains(&id)).count(),
            disk_bytes: if is_this_node { broker.disk_bytes() } else { 0 },
        }
    };
    let nodes = image.nodes().map(|node| describe(node.id)).collect();
    Json(Cluster { id: image.cluster_id().to_string(), nodes, controller: broker.id().0 })
}
