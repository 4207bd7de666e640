//! Millrace's storage under crashes and faults. `millrace_sim::seeds` says how to run more seeds.

#![allow(clippy::unwrap_used)]

mod broker;
mod compaction;
mod disk;
mod log;
mod quorum;
mod timeline;
