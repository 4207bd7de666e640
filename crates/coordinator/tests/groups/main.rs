//! Scenarios on the coordinator, each told as clients would live it.

#![allow(clippy::unwrap_used)]

mod assignors;
mod bounds;
mod consumers;
mod expiry;
mod flock;
mod format;
mod gates;
mod history;
mod migration;
mod offsets;
mod pending;
mod random;
mod rebalance;
mod restart;
mod scenario;
mod share;
mod static_members;
mod timeouts;
