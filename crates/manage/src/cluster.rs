//! `/cluster`.

use axum::{Extension, Json};
use millrace_broker::TopicKey;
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
    let Session { broker, caller } = session;
    let image = broker.image();
    let describe = |id: NodeId| {
        let mut node =
            Node { id: id.0, alive: id == broker.id(), leaders: 0, replicas: 0, disk_bytes: 0 };
        let partitions = image.topics().flat_map(|topic| topic.partitions_with_ids());
        for (held, partition) in
            partitions.filter(|(_, partition)| partition.replicas.contains(&id))
        {
            node.replicas += 1;
            node.leaders += usize::from(partition.leader == Some(id));
            node.disk_bytes += broker
                .offsets(&caller, TopicKey::Id(held.topic), held.index)
                .map_or(0, |it| it.bytes);
        }
        node
    };
    let nodes = image.nodes().map(|node| describe(node.id)).collect();
    Json(Cluster { id: image.cluster_id().to_string(), nodes, controller: broker.id().0 })
}
