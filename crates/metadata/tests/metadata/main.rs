//! Scenarios for the controller, and the stored form of its records.

mod configs;
mod format;
mod nodes;
mod placement;
mod scenario;
mod topics;
