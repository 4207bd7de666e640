//! How many bytes a node takes from all of its clients together, and gives to them.

use crate::node_keys::{NODE_FETCH_RATE, NODE_PRODUCE_RATE};
use crate::values::Values;

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeRates {
    pub produce_bytes_per_second: Option<u64>,
    pub fetch_bytes_per_second: Option<u64>,
}

impl NodeRates {
    pub(crate) fn new(values: &Values) -> Self {
        Self {
            produce_bytes_per_second: values.optional(NODE_PRODUCE_RATE),
            fetch_bytes_per_second: values.optional(NODE_FETCH_RATE),
        }
    }
}
