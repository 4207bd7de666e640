//! What the fleet needs of a place that runs brokers.
//!
//! A driver knows nothing of clusters: the fleet says which broker to run, replace or remove, and when.
//! Every call may be repeated, also by a fleet that has restarted since, and none waits for a broker.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::BoxFuture;
use millrace_settings::Address;
use sha2::{Digest, Sha256};

/// A broker's `node.id`. They count from 1.
pub type BrokerId = u16;

/// An instance's name, a dash and eight random hex digits, so no successor of that name finds its data.
///
/// It is a DNS label of at most 41 bytes that starts with a letter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct InstanceId(pub(crate) String);

impl InstanceId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Why a driver could not do something. Users see it, so it holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DriverError(pub String);

impl From<std::io::Error> for DriverError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

pub type Driven<'a, T> = BoxFuture<'a, Result<T, DriverError>>;

/// Who is to reach an instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exposure {
    /// The network that the `vpc` endpoint serves. Without one, that endpoint stays on loopback.
    pub private: Option<String>,
    /// It has an `internet` endpoint.
    pub public: bool,
    /// The DNS name that clients of that endpoint use.
    pub domain: Option<String>,
}

/// One port of a broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Port {
    /// What the broker binds.
    pub listen: Address,
    /// What others connect to.
    pub reach: Address,
}

/// A broker's addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub vpc: Port,
    /// Present if the exposure is public.
    pub internet: Option<Port>,
    /// Node to node.
    pub peer: Port,
    /// The fleet calls this one.
    pub http: Port,
}

/// All that a broker runs with.
#[derive(Clone)]
pub struct Workload {
    pub broker: BrokerId,
    /// One of [`Driver::versions`].
    pub version: String,
    pub site: Site,
    /// Every node key but `log.dirs`, which is the driver's to add.
    pub settings: BTreeMap<String, String>,
    /// Further node keys, which only the broker may see.
    pub secrets: BTreeMap<String, String>,
    /// `memory.max.bytes`. The process needs some more.
    pub memory_bytes: u64,
    /// `disk.capacity.bytes`.
    pub disk_bytes: u64,
}

impl Workload {
    /// Sixteen hex digits that change whenever the broker must be restarted.
    pub fn revision(&self) -> String {
        let texts = self.settings.iter().chain(&self.secrets).flat_map(|(key, value)| [key, value]);
        let mut hash = Sha256::new();
        for text in [&self.version].into_iter().chain(texts) {
            hash.update((text.len() as u64).to_be_bytes());
            hash.update(text);
        }
        crate::hex(&hash.finalize()[..8])
    }

    /// The settings and the secrets, as a file for `millrace serve`.
    pub fn properties(&self) -> Result<Vec<u8>, DriverError> {
        let mut file = Vec::new();
        let mut writer = java_properties::PropertiesWriter::new(&mut file);
        let mut pairs = self.settings.iter().chain(&self.secrets);
        let written = pairs.try_for_each(|(key, value)| writer.write(key, value));
        let written = written.and_then(|()| writer.finish());
        drop(writer);
        written.map_err(|why| DriverError(format!("cannot write a broker's settings: {why}")))?;
        Ok(file)
    }
}

/// What there is of a broker that was once run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It runs, or is being started, with the workload of this revision.
    Running { revision: String },
    /// It was told to stop, and has not ended yet.
    Stopping,
    /// Its data is there, and it does not run. `failure` says why, if it ended by itself.
    Stopped { failure: Option<String> },
}

pub trait Driver: Send + Sync {
    /// Whether its brokers are out of reach of other machines, so that no other node can take them over.
    fn is_local(&self) -> bool {
        false
    }

    /// Refuses an exposure that it could never give, before that is stored.
    fn check(&self, _exposure: &Exposure) -> Result<(), DriverError> {
        Ok(())
    }

    /// The names of the builds that it can run. The first is the fleet's own, and the default.
    fn versions(&self) -> Driven<'_, Vec<String>>;

    /// The addresses of these brokers. They stay the same for as long as the broker and the exposure do.
    fn sites<'a>(
        &'a self,
        instance: &'a InstanceId,
        brokers: &'a BTreeSet<BrokerId>,
        exposure: &'a Exposure,
    ) -> Driven<'a, BTreeMap<BrokerId, Site>>;

    /// Each broker that was run and has not been removed.
    fn observe<'a>(&'a self, instance: &'a InstanceId) -> Driven<'a, BTreeMap<BrokerId, Presence>>;

    /// Starts a broker that is absent or stopped, on the data that it has.
    fn start<'a>(&'a self, instance: &'a InstanceId, workload: &'a Workload) -> Driven<'a, ()>;

    /// Sends SIGTERM, and SIGKILL if that has had no effect for 30 s. It is called until the broker has stopped.
    fn stop<'a>(&'a self, instance: &'a InstanceId, broker: BrokerId) -> Driven<'a, ()>;

    /// Deletes the data of a stopped broker.
    fn remove<'a>(&'a self, instance: &'a InstanceId, broker: BrokerId) -> Driven<'a, ()>;

    /// Deletes what is left of an instance that has no brokers.
    fn destroy<'a>(&'a self, instance: &'a InstanceId) -> Driven<'a, ()>;
}
