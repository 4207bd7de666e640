//! Applications too large to install for every run. `scripts/test APP` installs and tests one.

mod cloud;
mod debezium;
mod flink;
mod postgres;
#[path = "../peers/connect/worker.rs"]
mod worker;
