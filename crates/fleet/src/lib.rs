//! Instances: clusters that a node keeps to their specifications.
//!
//! [`Instances`] has the operations, which only change an instance's `record` in a table of the
//! fleet's own cluster. For each record one node runs a `keeper`, which observes the brokers, lets the
//! pure `reconcile` decide, and takes that one step through a [`driver::Driver`] or the instance's API.
//! Nothing that an instance needs in order to serve is in the fleet.
//!
//! Start reading at `reconcile`.

mod credentials;
pub mod driver;
mod fleet;
mod gateway;
mod instances;
mod keeper;
mod kubernetes;
pub mod model;
mod process;
mod reconcile;
mod record;
mod remote;
mod spec;
mod workload;

use millrace_settings::FleetSettings;

use self::driver::{Driver, DriverError};
pub use self::fleet::Fleet;
pub use self::instances::Instances;

async fn open_driver(settings: &FleetSettings) -> Result<Box<dyn Driver>, DriverError> {
    Ok(match &settings.kubernetes {
        Some(settings) => Box::new(kubernetes::Kubernetes::open(settings.clone()).await?),
        None => Box::new(process::Processes::open(settings.clone()).await?),
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
