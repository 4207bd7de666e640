//! The crate through its public API.

mod allocations;
mod batches;
mod codecs;
mod mutations;
mod produced;
mod requests;
mod samples;
mod targets;
