//! Instances: clusters that a node keeps to their specifications.
