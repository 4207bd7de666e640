//! Scenarios on the coordinator, each told as clients would live it.

mod bounds;
mod expiry;
mod format;
mod offsets;
mod random;
mod rebalance;
mod restart;
mod scenario;
mod static_members;
mod timeouts;
