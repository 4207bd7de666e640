//! How a node that is started with `--fleet` runs its instances.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::key::Key;
use crate::node_keys::{
    FLEET_BROKER_TRAFFIC, FLEET_DIRECTORY, FLEET_FIRST_PORT, FLEET_LAST_PORT, FLEET_MAX_BROKERS,
    FLEET_MAX_INSTANCES, FLEET_PRIVATE_HOST, FLEET_PUBLIC_HOST, FLEET_START_TIMEOUT_MS,
    FLEET_VERSIONS_DIRECTORY,
};
use crate::values::Values;
use crate::{Address, KubernetesSettings, SettingError};

/// Each field is named after its key, less `fleet.`.
#[derive(Clone, Debug)]
pub struct FleetSettings {
    pub broker_mb_per_second: u32,
    pub max_instances: usize,
    pub max_brokers: usize,
    pub start_timeout: Duration,
    pub directory: PathBuf,
    pub versions_directory: Option<PathBuf>,
    pub ports: RangeInclusive<u16>,
    pub private_host: String,
    pub public_host: String,
    /// There exactly when `fleet.driver` is `kubernetes`.
    pub kubernetes: Option<KubernetesSettings>,
}

impl FleetSettings {
    pub(crate) fn new(values: &Values, log_dirs: &[PathBuf]) -> Result<Self, SettingError> {
        values.check_below(FLEET_FIRST_PORT, FLEET_LAST_PORT)?;
        let address = |key: &Key| {
            let address = Address::parse(&format!("{}:0", values.text(key)));
            let address = address.filter(|address| !address.host.is_empty());
            address.ok_or_else(|| values.invalid(key, "expected a host name or an IP address"))
        };
        let private = address(FLEET_PRIVATE_HOST)?;
        if private.is_every_interface() {
            return Err(values.invalid(FLEET_PRIVATE_HOST, "clients are told it, so name one"));
        }
        Ok(Self {
            broker_mb_per_second: values.get(FLEET_BROKER_TRAFFIC),
            max_instances: values.get(FLEET_MAX_INSTANCES),
            max_brokers: values.get(FLEET_MAX_BROKERS),
            start_timeout: values.millis(FLEET_START_TIMEOUT_MS),
            directory: values
                .optional(FLEET_DIRECTORY)
                .unwrap_or_else(|| log_dirs[0].join("instances")),
            versions_directory: values.optional(FLEET_VERSIONS_DIRECTORY),
            ports: values.get(FLEET_FIRST_PORT)..=values.get(FLEET_LAST_PORT),
            private_host: private.host,
            public_host: address(FLEET_PUBLIC_HOST)?.host,
            kubernetes: KubernetesSettings::new(values)?,
        })
    }
}
