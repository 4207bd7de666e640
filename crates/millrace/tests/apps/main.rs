//! Applications too large to install for every run. `scripts/test APP` installs and tests one.

#![allow(clippy::unwrap_used)]

mod cloud;
#[path = "../node/connectors/api.rs"]
mod connector_api;
mod debezium;
mod flink;
#[expect(dead_code, reason = "the tests of the node use the rest")]
#[path = "../node/http_client.rs"]
mod http_client;
#[cfg(target_os = "linux")]
mod kubernetes;
mod migration;
mod objects;
mod opensearch;
mod postgres;
mod postgres_sink;
#[path = "../peers/connect/worker.rs"]
mod worker;
