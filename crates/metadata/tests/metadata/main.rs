//! Scenarios for the controller, and the stored form of its records.

mod acls;
mod configs;
mod elections;
mod format;
mod isr;
mod nodes;
mod placement;
mod quotas;
mod ranges;
mod reassignments;
mod scenario;
mod tags;
mod tasks;
mod tiers;
mod topics;
mod users;
