//! The limits and delays that a coordinator works under.

use std::ops::RangeInclusive;

use crate::Assignor;

/// The settings of a node that concern groups.
#[derive(Clone, Debug)]
pub struct Config {
    /// The session timeouts that a member may ask for.
    pub session_timeout_ms: RangeInclusive<i32>,
    /// How long an empty group waits for more members after its first.
    pub initial_rebalance_delay_ms: i64,
    pub max_group_size: usize,
    pub max_consumer_group_size: usize,
    pub max_share_group_size: usize,
    /// Those that consumers may ask for. The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group with members may become a consumer group.
    pub may_upgrade: bool,
    /// Whether a consumer group with only classic members becomes a classic group.
    pub may_downgrade: bool,
    /// The longest metadata of a cursor, in UTF-16 units as Kafka counts it.
    pub max_metadata_len: usize,
    pub retention_ms: i64,
    /// The shortest time between two searches of one group for expired cursors.
    pub retention_check_ms: i64,
    /// The most that one commit, or one group's members with their assignments, may weigh.
    pub max_write_bytes: usize,
}
