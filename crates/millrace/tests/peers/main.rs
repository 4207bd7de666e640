//! Tests of the real binary that need the peers from `scripts/install-peers`.

mod clients;
mod connect;
mod differential;
mod group_tools;
mod spring;
mod streams;
mod transaction_tool;
