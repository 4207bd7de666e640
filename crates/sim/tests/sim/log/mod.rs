//! The log, checked against a model of what its owner was promised.
//!
//! `model` holds the promises and `node` drives a log while it keeps them up to date. `crashes`
//! ends seeded `workload`s at every step. The other modules tell one story per test, under the
//! storage rule that it protects.

mod crashes;
mod damage;
mod fates;
mod faults;
mod follower;
mod losses;
mod markers;
mod marks;
mod mending;
mod model;
mod node;
mod promises;
mod replica;
mod space;
mod sweeps;
mod transactions;
mod workload;
mod world;
