//! Instances: clusters that a node keeps to their specifications.

pub mod driver;
