//! `/cluster`, and the settings of all nodes or of one.

use std::collections::BTreeMap;

use axum::{Extension, Json};
use futures_util::future::join_all;
use millrace_access::{Operation, Resource};
use millrace_broker::{DiskReport, FaultKind};
use millrace_metadata as metadata;
use millrace_wire::NodeId;

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments};
use crate::message_size::client_settings;
use crate::model::{Cluster, Disk, Endpoint, Node, Setting, Settings, SettingsChange};
use crate::routes::Session;
use crate::topics::config_change;

/// Describe the nodes, with their endpoints and disks
#[utoipa::path(get, path = "/api/v1/cluster", tag = "cluster", responses((status = OK, body = Cluster)))]
pub(crate) async fn describe_cluster(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
) -> Result<Json<Cluster>, ApiError> {
    session.describe_cluster().await.map(Json)
}

/// Raise the feature level to the highest that every node supports, which rules out a rollback
#[utoipa::path(post, path = "/api/v1/cluster/upgrade", tag = "cluster", responses((status = OK, body = Cluster)))]
pub(crate) async fn upgrade_cluster(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
) -> Result<Json<Cluster>, ApiError> {
    session.broker.raise_feature_level(&session.caller).await?;
    session.describe_cluster().await.map(Json)
}

/// List the settings that can be changed for all nodes at run time
#[utoipa::path(get, path = "/api/v1/cluster/settings", tag = "cluster", responses((status = OK, body = Settings)))]
pub(crate) async fn describe_cluster_settings(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
) -> Result<Json<Settings>, ApiError> {
    session.describe_settings(None).await.map(Json)
}

/// Change settings for all nodes
#[utoipa::path(patch, path = "/api/v1/cluster/settings", tag = "cluster",
    request_body = SettingsChange, responses((status = OK, body = Settings)))]
pub(crate) async fn change_cluster_settings(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<SettingsChange>,
) -> Result<Json<Settings>, ApiError> {
    session.change_settings(None, body.json).await.map(Json)
}

/// List all of a node's settings
#[utoipa::path(get, path = "/api/v1/nodes/{node}/settings", tag = "cluster",
    params(("node" = i32, Path)), responses((status = OK, body = Settings)))]
pub(crate) async fn describe_node_settings(
    Extension(session): Extension<Session>,
    Segments(node): Segments<i32>,
    _: Params<NoParams>,
) -> Result<Json<Settings>, ApiError> {
    session.describe_settings(Some(node)).await.map(Json)
}

/// Change settings for one node, which wins over a change for all
#[utoipa::path(patch, path = "/api/v1/nodes/{node}/settings", tag = "cluster",
    params(("node" = i32, Path)), request_body = SettingsChange, responses((status = OK, body = Settings)))]
pub(crate) async fn change_node_settings(
    Extension(session): Extension<Session>,
    Segments(node): Segments<i32>,
    _: Params<NoParams>,
    body: Body<SettingsChange>,
) -> Result<Json<Settings>, ApiError> {
    session.change_settings(Some(node), body.json).await.map(Json)
}

impl Session {
    pub async fn describe_cluster(&self) -> Result<Cluster, ApiError> {
        let (Self { broker, caller }, image) = (self, self.broker.image());
        broker.authorize(caller, Operation::Describe, Resource::Cluster)?;
        let mut loads = BTreeMap::<NodeId, (usize, usize)>::new();
        for (_, partition) in image.partitions() {
            for node in &partition.replicas {
                let (leaders, replicas) = loads.entry(*node).or_default();
                *leaders += usize::from(partition.leader == Some(*node));
                *replicas += 1;
            }
        }
        let mut nodes = Vec::new();
        for node in image.nodes() {
            nodes.push(self.describe_node(node, loads.get(&node.id).copied().unwrap_or_default()));
        }
        Ok(Cluster {
            id: image.cluster_id().to_string(),
            nodes: join_all(nodes).await,
            controller: broker.controller().map(|node| node.0),
            voters: broker.voters().iter().map(|node| node.0).collect(),
            feature_level: image.feature_level().0,
            supported_feature_level: image.nodes().map(|node| node.supports.0).min(),
        })
    }

    /// Only the quorum can declare a node dead, so without one the metadata alone would show all alive.
    async fn describe_node(
        &self,
        node: &metadata::Node,
        (leaders, replicas): (usize, usize),
    ) -> Node {
        let Self { broker, caller } = self;
        let (mut disks, mut disk_bytes) = (Vec::<Disk>::new(), None);
        if node.is_alive() {
            match broker.disks_of(caller, node.id).await {
                Ok(reports) => {
                    disks = reports.into_iter().map(disk).collect();
                    disk_bytes = Some(disks.iter().map(|disk| disk.used_bytes).sum::<u64>());
                }
                // During an upgrade.
                Err(fault) if fault.kind == FaultKind::Conflict => {
                    disk_bytes = broker.disk_bytes_of(node.id).await;
                }
                Err(_) => {}
            }
        }
        let endpoints = node.endpoints.iter().map(|it| Endpoint {
            listener: it.listener.clone(),
            host: it.host.clone(),
            port: it.port,
            protocol: broker.settings().protocol_of(&it.listener).map(|it| it.to_string()),
        });
        Node {
            id: node.id.0,
            alive: disk_bytes.is_some(),
            draining: broker.image().tasks().is_draining(node.id),
            rack: node.rack.clone(),
            endpoints: endpoints.collect(),
            leaders,
            replicas,
            disk_bytes: disk_bytes.unwrap_or(0),
            disks,
        }
    }

    /// Of one node, or else those that can be changed for all.
    pub async fn describe_settings(&self, node: Option<i32>) -> Result<Settings, ApiError> {
        let mut keys = self.broker.settings_at(&self.caller, node.map(NodeId)).await?;
        keys.sort_by(|a, b| a.key.cmp(&b.key));
        let limit = keys.iter().find(|it| it.key == "message.max.bytes");
        let limit = limit.and_then(|it| it.value.as_ref()?.parse().ok()).unwrap_or(0);
        let settings = keys.into_iter().map(|it| Setting {
            key: it.key,
            value: it.value,
            source: it.source,
            changeable: it.is_changeable,
            description: it.documentation,
        });
        let client_settings = client_settings(limit, self.broker.settings());
        Ok(Settings { settings: settings.collect(), client_settings })
    }

    /// The node must answer, so that nothing is changed that cannot be shown afterwards.
    pub async fn change_settings(
        &self,
        node: Option<i32>,
        change: SettingsChange,
    ) -> Result<Settings, ApiError> {
        let Self { broker, caller } = self;
        broker.authorize(caller, Operation::AlterConfigs, Resource::Cluster)?;
        let known = self.describe_settings(node).await?.settings;
        let change = config_change(change.config, |key| known.iter().any(|it| it.key == key))?;
        broker.configure_nodes(caller, node.map(NodeId), change).await?;
        self.describe_settings(node).await
    }
}

fn disk(DiskReport { path, total_bytes, used_and_free_bytes }: DiskReport) -> Disk {
    let (used_bytes, free_bytes) = used_and_free_bytes.unwrap_or_default();
    Disk { path, online: used_and_free_bytes.is_some(), total_bytes, used_bytes, free_bytes }
}
