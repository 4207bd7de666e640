//! Tasks, and the plans that they follow.

use std::num::NonZeroU64;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How a rebalance, a drain or a removal is to run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pace {
    /// Only show what would move.
    #[serde(default)]
    pub dry_run: bool,
    /// What each node may send, and receive, for the new replicas. By default there is no limit.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub bytes_per_second: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplicaChange {
    #[schema(minimum = 1)]
    pub replication_factor: u16,
    /// Only show what would move.
    #[serde(default)]
    pub dry_run: bool,
    /// What each node may send, and receive, for the new replicas. By default there is no limit.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub bytes_per_second: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskChange {
    /// Null lifts the throttle.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub bytes_per_second: Option<NonZeroU64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Started {
    pub task_id: String,
}

/// What would move, as the cluster is now.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    /// Null after a dry run.
    pub task_id: Option<String>,
    /// How many partitions get other replicas, or another leader.
    pub move_count: usize,
    /// How many replicas are copied.
    pub copy_count: usize,
    pub copy_bytes: u64,
    /// The first 1,000 that the caller may describe, the heaviest first.
    pub moves: Vec<PlannedMove>,
    /// Empty for a caller that may not describe the cluster.
    pub nodes: Vec<PlannedNode>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PlannedMove {
    pub topic: String,
    pub partition: i32,
    /// The replicas, the preferred leader first.
    pub from: Vec<i32>,
    pub to: Vec<i32>,
    /// What it copies.
    pub bytes: u64,
}

impl PlannedMove {
    /// Says what changes when the replicas do not.
    pub fn remark(&self) -> Option<String> {
        self.to
            .first()
            .filter(|_| self.from == self.to)
            .map(|node| format!(" ({node} leads again)"))
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PlannedNode {
    pub id: i32,
    pub before: Burden,
    pub after: Burden,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Burden {
    pub leaders: usize,
    pub replicas: usize,
    pub bytes: u64,
    /// This and the next are of the partitions that the node leads.
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    Rebalance,
    Drain,
    Remove,
    Replicas,
    Restore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Running,
    Done,
    Failed,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub id: String,
    pub kind: TaskKind,
    /// The goal in words.
    pub title: String,
    pub node: Option<i32>,
    pub topic: Option<String>,
    /// A task that was cancelled has failed.
    pub state: TaskState,
    pub cancelled: bool,
    /// Why it failed.
    pub error: Option<String>,
    /// Why it stands still.
    pub waiting_for: Option<String>,
    /// From 0 to 1, which it reaches only when it is done.
    pub progress: f64,
    pub moves_done: u64,
    pub moves_total: u64,
    /// Of the moves that have ended.
    pub bytes_done: u64,
    pub bytes_total: u64,
    pub bytes_per_second: Option<u64>,
    #[schema(value_type = String, format = DateTime)]
    pub started: Timestamp,
    /// The moves under way that the caller may describe.
    pub moving: Vec<PlannedMove>,
}

impl Task {
    /// Its state for people.
    pub fn status(&self) -> &'static str {
        match self.state {
            TaskState::Running if self.waiting_for.is_some() => "waiting",
            TaskState::Running => "running",
            TaskState::Done => "done",
            TaskState::Failed if self.cancelled => "cancelled",
            TaskState::Failed => "failed",
        }
    }
}

/// The newest first. The cluster remembers 200.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskPage {
    pub tasks: Vec<Task>,
    pub next_page_token: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_that_keeps_its_replicas_says_who_leads_again() {
        let remark = |to: [i32; 2]| {
            let (topic, from) = ("orders".into(), vec![2, 1]);
            PlannedMove { topic, partition: 0, from, to: to.into(), bytes: 0 }.remark()
        };
        assert_eq!(remark([2, 1]).as_deref(), Some(" (2 leads again)"));
        assert_eq!([remark([1, 2]), remark([2, 3])], [None, None]);
    }
}
