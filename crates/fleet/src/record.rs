//! All that the fleet keeps of an instance: one row of its table, under the instance's name.

use std::collections::BTreeMap;

use bytes::Bytes;
use millrace_broker::{Fault, FaultKind, RowEdit, Rows};
use millrace_metadata::{Image, Tags};
use millrace_settings::Address;
use serde::{Deserialize, Serialize};

use crate::credentials::Credentials;
use crate::driver::{BrokerId, InstanceId};
use crate::model::{Endpoints, FailedUpdate, Instance, InstanceState, Network};
use crate::spec::Spec;

/// It is stored as JSON, so a new field needs a default.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub id: InstanceId,
    pub spec: Spec,
    pub credentials: Credentials,
    /// The one node of the fleet that reconciles it.
    pub manager: i32,
    pub progress: Progress,
    pub status: Status,
}

/// How far the reconciler has come. A step is stored here before it is taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Brokers 1 to this are members. Any others are on their way out.
    pub brokers: BrokerId,
    /// All brokers have once served, so there may be data.
    pub is_founded: bool,
    pub needs_rebalance: bool,
    /// The last version that every broker ran. A rollback returns to it.
    pub version: String,
    /// The brokers that are on another one.
    pub updated: BTreeMap<BrokerId, String>,
    pub turn: Option<Turn>,
    pub task: Option<Task>,
    /// When a turn last started a broker, or a drain ended.
    #[serde(default)]
    pub stirred_ms: Option<i64>,
}

/// The restart of one broker. There is never more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub broker: BrokerId,
    /// `None` until its old process has ended.
    pub started_ms: Option<i64>,
    /// Its update has failed, so it may never answer that it is safe to stop.
    pub has_failed: bool,
    /// Its first start did not take place.
    #[serde(default)]
    pub is_repeated: bool,
}

impl Turn {
    pub fn of(broker: BrokerId) -> Self {
        Self { broker, started_ms: None, has_failed: false, is_repeated: false }
    }
}

/// Long work that the instance does by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Task {
    pub id: String,
    pub goal: Goal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Goal {
    Rebalance,
    /// Empties the brokers from `first` to `last`.
    Drain {
        first: BrokerId,
        last: BrokerId,
    },
    Unregister(BrokerId),
}

/// What was last seen, for any node to show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub state: InstanceState,
    pub activity: Option<String>,
    pub error: Option<String>,
    pub failed_update: Option<FailedUpdate>,
    pub endpoints: Endpoints,
    /// The HTTP addresses of the brokers that serve, and are not being restarted.
    pub apis: Vec<Address>,
    pub feature_level: Option<u16>,
    pub supported_level: Option<u16>,
}

impl Record {
    pub fn new(id: InstanceId, spec: Spec, credentials: Credentials, manager: i32) -> Self {
        let (brokers, version) = (spec.brokers, spec.version.clone());
        let progress = Progress { brokers, version, ..Progress::default() };
        Self { id, spec, credentials, manager, progress, status: Status::default() }
    }

    pub fn find(rows: &Rows, name: &str) -> Result<Option<Self>, Fault> {
        rows.get(name).map(|json| Self::decode(name, json)).transpose()
    }

    /// In order of name.
    pub fn all(rows: &Rows) -> Result<Vec<(String, Self)>, Fault> {
        rows.under("")
            .map(|(name, json)| Ok((name.to_owned(), Self::decode(name, json)?)))
            .collect()
    }

    fn decode(name: &str, json: &[u8]) -> Result<Self, Fault> {
        // The parser's own words could quote a secret.
        let message = || format!("This release cannot read the record of instance '{name}'.");
        serde_json::from_slice(json).map_err(|_| Fault::new(FaultKind::Conflict, message()))
    }

    pub fn edit(&self, name: &str) -> Result<RowEdit, Fault> {
        let json = serde_json::to_vec(self).map_err(|why| Fault::new(FaultKind::Invalid, why))?;
        Ok((name.to_owned(), Some(Bytes::from(json))))
    }

    pub fn is_deleted(&self) -> bool {
        self.status.state == InstanceState::Deleting
    }

    /// `None` if that node is no member of the cluster any more.
    pub fn manager_is_alive(&self, image: &Image) -> Option<bool> {
        image.nodes().find(|it| it.id.0 == self.manager).map(|it| it.is_alive())
    }

    pub fn version_of(&self, broker: BrokerId) -> &str {
        self.progress.updated.get(&broker).unwrap_or(&self.progress.version)
    }

    /// What it counts for against `fleet.max.brokers`.
    pub fn most_brokers(&self) -> usize {
        self.spec.brokers.max(self.progress.brokers).into()
    }

    pub fn shown(self, name: &str, tags: Tags) -> Instance {
        let Self { spec, status, credentials, .. } = self;
        let is_running = status.state == InstanceState::Running;
        Instance {
            name: name.to_owned(),
            broker_memory_bytes: spec.broker_memory_bytes(),
            broker_disk_bytes: spec.broker_disk_bytes(),
            traffic_mb_per_second: spec.traffic_mb_per_second,
            disk_gb: spec.disk_gb,
            disk_is_fixed: spec.disk_is_fixed,
            network: spec.network,
            vpc_cidr: spec.vpc_cidr,
            domain: spec.domain,
            retention_hours: spec.retention_hours,
            max_message_mb: spec.max_message_mb,
            disk_full_policy: spec.disk_full_policy,
            version: spec.version,
            brokers: spec.brokers,
            tags,
            state: status.state,
            activity: status.activity,
            error: status.error,
            failed_update: status.failed_update,
            endpoints: status.endpoints,
            ca_certificate: (spec.network == Network::Internet)
                .then_some(credentials.authority.certificate),
            feature_level: status.feature_level,
            major_upgrade_available: is_running && status.supported_level > status.feature_level,
        }
    }
}
