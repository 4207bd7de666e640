//! Tests of the real binary that need nothing else installed. Each module covers one area.

#![allow(clippy::unwrap_used)]

mod acls;
mod balancing;
mod bench;
mod cli;
mod cloud;
mod configs;
mod connectors;
mod crash;
mod dev;
mod disk_full;
mod faults;
mod groups;
mod hostile;
mod http;
mod http_client;
mod http_cluster;
mod http_messages;
mod liveness;
mod memory;
mod migration;
mod monitoring;
mod operating;
mod quorum;
mod quotas;
mod ranges;
mod registry;
mod replication;
mod routing;
mod sasl;
mod security;
mod serve;
mod share;
mod tls;
mod topics;
mod transactions;
