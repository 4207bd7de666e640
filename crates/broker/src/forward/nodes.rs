//! Any node's disks and settings, from any other.

use millrace_access::{Operation, Resource};
use millrace_coordinator::GroupError;
use millrace_metadata::{self as metadata, ConfigChange, FeatureLevel, Overrides, Scope};
use millrace_settings::{Description, Source};
use millrace_wire::NodeId;
use serde::{Deserialize, Serialize};

use super::link::Request;
use crate::inventory::absolute;
use crate::{Broker, Caller, Error, Fault, FaultKind};

/// One data directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiskReport {
    pub path: String,
    pub total_bytes: u64,
    /// `None` while it is out of service.
    pub used_and_free_bytes: Option<(u64, u64)>,
}

/// A [`Description`], as any node can have it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettingReport {
    pub key: String,
    /// `None` when it is unset or secret.
    pub value: Option<String>,
    pub source: String,
    pub is_changeable: bool,
    pub documentation: String,
}

impl From<Description> for SettingReport {
    fn from(key: Description) -> Self {
        let source = match key.source {
            Source::NodeChange => "node",
            Source::ClusterChange => "cluster",
            Source::Node => "startup",
            Source::Default | Source::Topic | Source::Group => "default",
        };
        Self {
            key: key.name.to_owned(),
            value: key.value,
            source: source.to_owned(),
            is_changeable: !key.read_only,
            documentation: key.documentation.to_owned(),
        }
    }
}

impl Broker {
    /// Fails if the node does not answer soon, or may be too old to.
    pub async fn disks_of(&self, caller: &Caller, node: NodeId) -> Result<Vec<DiskReport>, Fault> {
        self.authorize(caller, Operation::Describe, Resource::Cluster)?;
        if node == self.id() { Ok(self.disks()) } else { self.inspect(node, Request::Disks).await }
    }

    /// Every key of one node. Without a node, the keys that can be changed for all, as they would be
    /// here without this node's own changes.
    pub async fn settings_at(
        &self,
        caller: &Caller,
        node: Option<NodeId>,
    ) -> Result<Vec<SettingReport>, Fault> {
        self.authorize(caller, Operation::DescribeConfigs, Resource::Cluster)?;
        let image = self.image();
        let Some(node) = node else {
            let settings =
                self.settings().with_changes(image.overrides(&Scope::Cluster), &Overrides::new());
            let changeable = settings.describe_node().into_iter().filter(|key| !key.read_only);
            return Ok(changeable.map(SettingReport::from).collect());
        };
        // They go along, since the other node may have yet to hear of a change that this one has made.
        let changes = [Scope::Cluster, Scope::Node(node)].map(|it| image.overrides(&it).clone());
        if node == self.id() {
            return Ok(self.settings_under(&changes));
        }
        self.inspect(node, Request::Settings(changes)).await
    }

    /// [`Self::configure`] for all nodes or any one, where Kafka's API reaches only the node that it asks.
    pub async fn configure_nodes(
        &self,
        caller: &Caller,
        node: Option<NodeId>,
        change: ConfigChange,
    ) -> Result<(), Error> {
        self.authorize(caller, Operation::AlterConfigs, Resource::Cluster)?;
        let request = |changes| metadata::Request::Configure { changes, validate_only: false };
        let scope = node.map_or(Scope::Cluster, Scope::Node);
        self.check_change(&scope, &change)?;
        self.decide_each(caller, vec![(scope, change)], request).await.remove(0)
    }

    pub(super) fn disks(&self) -> Vec<DiskReport> {
        let reports = self.directories().map(|(root, total_bytes, log)| DiskReport {
            path: absolute(root).to_string_lossy().into_owned(),
            total_bytes,
            used_and_free_bytes: log.map(|log| (log.used_bytes(), log.free_bytes())),
        });
        reports.collect()
    }

    pub(super) fn settings_under(&self, [cluster, node]: &[Overrides; 2]) -> Vec<SettingReport> {
        let keys = self.settings().with_changes(cluster, node).describe_node();
        keys.into_iter().map(SettingReport::from).collect()
    }

    async fn inspect<A: serde::de::DeserializeOwned>(
        &self,
        node: NodeId,
        request: Request,
    ) -> Result<A, Fault> {
        if self.image().node(node).is_none() {
            return Err(Fault::new(
                FaultKind::NotFound,
                format!("The cluster has no node {node}."),
            ));
        }
        self.require_level(FeatureLevel(3))?;
        let silence =
            || Fault::new(FaultKind::Unavailable, format!("Node {node} does not answer."));
        self.ask_briefly(node, &request).await.ok_or_else(silence)
    }

    /// Refuses a request that a node of an older release would not understand.
    pub(super) fn require_level(&self, level: FeatureLevel) -> Result<(), Fault> {
        if self.image().feature_level() >= level {
            Ok(())
        } else {
            Err(GroupError::NeedsUpgrade.into())
        }
    }
}
