//! The limits and delays that a coordinator works under.

use std::ops::RangeInclusive;

/// The settings of a node that concern groups.
#[derive(Clone, Debug)]
pub struct Config {
    /// The session timeouts that a member may ask for.
    pub session_timeout_ms: RangeInclusive<i32>,
    /// How long an empty group waits for more members after its first.
    pub initial_rebalance_delay_ms: i64,
    pub max_group_size: usize,
    /// The longest metadata of a cursor, in UTF-16 units as Kafka counts it.
    pub max_metadata_len: usize,
    pub retention_ms: i64,
    /// The shortest time between two searches of one group for expired cursors.
    pub retention_check_ms: i64,
    /// The most that one commit, or one group's members with their assignments, may weigh.
    pub max_write_bytes: usize,
}
