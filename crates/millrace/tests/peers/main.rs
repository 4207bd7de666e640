//! Tests of the real binary that need the peers from `scripts/install-peers`.

#![allow(clippy::unwrap_used)]

mod acl_tool;
mod admin_tools;
mod clients;
mod connect;
mod console;
mod differential;
mod group_tools;
mod kafka_keys;
mod keystores;
mod openapi;
mod prometheus;
mod serializers;
mod share_groups;
mod spring;
mod streams;
mod transaction_tool;
