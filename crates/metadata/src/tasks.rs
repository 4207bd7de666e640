//! Work that takes long, and the nodes that are on their way out. All but [`Tasks`] and
//! [`TaskRequest`] is stored: see `record.rs` before changing it.
//!
//! Tasks that move partitions take turns, the oldest first. So there is one queue of steps, which
//! belongs to [`Tasks::current`].

use std::fmt;
use std::sync::Arc;

use imbl::{OrdMap, Vector};
use millrace_wire::{NodeId, PartitionId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Image, Incarnation, Record, Replicas};

/// The most tasks that run or wait for their turn.
pub const MAX_RUNNING_TASKS: usize = 64;
/// The most that are remembered, those among them.
pub const MAX_TASKS: usize = 200;

/// Counts a cluster's tasks, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId(pub u64);

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Goal {
    Rebalance,
    Drain(NodeId),
    /// Drains the node, takes its vote, and has the cluster forget it.
    Remove(NodeId),
    /// A range topic's inlet follows it.
    Resize {
        topic: String,
        replicas: u16,
    },
    /// Brings a topic back from a bucket.
    Restore {
        topic: String,
        url: String,
    },
}

impl Goal {
    pub fn moves_partitions(&self) -> bool {
        !matches!(self, Self::Restore { .. })
    }

    pub fn node(&self) -> Option<NodeId> {
        if let Self::Drain(node) | Self::Remove(node) = self { Some(*node) } else { None }
    }

    pub fn topic(&self) -> Option<&str> {
        match self {
            Self::Resize { topic, .. } | Self::Restore { topic, .. } => Some(topic),
            Self::Rebalance | Self::Drain(_) | Self::Remove(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskState {
    Running,
    Done,
    Failed(String),
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub moves: u64,
    pub bytes: u64,
}

impl Work {
    pub fn plus<'a>(self, steps: impl IntoIterator<Item = &'a Step>) -> Self {
        steps.into_iter().fold(self, |Self { moves, bytes }, step| Self {
            moves: moves + 1,
            bytes: bytes.saturating_add(step.bytes),
        })
    }
}

/// Gives one partition other replicas, or only its preferred leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub partition: PartitionId,
    pub from: Replicas,
    pub to: Replicas,
    /// What it was expected to copy.
    pub bytes: u64,
}

impl Step {
    pub fn newcomers(&self) -> impl Iterator<Item = NodeId> {
        self.to.iter().copied().filter(|node| !self.from.contains(node))
    }

    /// Whether it cannot go on until some node is back.
    pub fn is_blocked(&self, image: &Image) -> bool {
        image.partition(self.partition).is_some_and(|it| it.leader.is_none() && !it.is_released())
            || self.newcomers().any(|node| !image.is_active(node))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub goal: Goal,
    pub state: TaskState,
    pub started: Timestamp,
    /// What each node may send, and receive, for the new replicas.
    pub bytes_per_second: Option<u64>,
    pub done: Work,
    pub total: Work,
    /// Whether the steps that it has taken, and those in the queue, are a whole plan.
    pub is_planned: bool,
    /// The steps that are under way.
    pub moving: Vec<Step>,
    /// Why it stands still.
    pub hindrance: Option<String>,
}

impl Task {
    pub fn is_running(&self) -> bool {
        self.state == TaskState::Running
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Departure {
    /// It is given no new replicas.
    Draining,
    /// It has none left, and gives up its vote.
    Resigning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskRecord {
    Set(Arc<Task>),
    Forgotten(TaskId),
    /// Replaces the queue.
    Queued(Vec<Step>),
    /// Takes so many steps from its front.
    Dequeued(usize),
    /// It also ends with [`Record::NodeRemoved`].
    Departing {
        node: NodeId,
        departure: Option<Departure>,
    },
    /// No node that was removed had started more often.
    IncarnationsSpent(Incarnation),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskRequest {
    /// Answered with [`Response::Task`](crate::Response::Task). A goal that a task is pursuing already
    /// gets that task, with the throttle if one is given.
    Start {
        goal: Goal,
        bytes_per_second: Option<u64>,
        now: Timestamp,
    },
    /// The steps under way are undone. Those that have ended stay.
    Cancel(TaskId),
    Throttle {
        task: TaskId,
        bytes_per_second: Option<u64>,
    },
    /// Cancels the node's tasks, and lets it have new replicas again.
    Readmit(NodeId),
    /// From whoever runs the task. It is refused once that has ended.
    Run(TaskId, TaskEvent),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskEvent {
    /// Only for the current task, and only while it has no steps.
    Planned(Vec<Step>),
    /// Ends the steps that are over, and begins as many as there is room for.
    Advance,
    /// Undoes the steps that are blocked, and drops the queue.
    Abandon,
    Hindered(Option<String>),
    /// The node that is being removed has no replica left.
    Resign,
    Progressed {
        done: Work,
        total: Work,
    },
    /// A removal that is done removes its node, which must have no vote.
    Ended(Result<(), String>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tasks {
    all: OrdMap<TaskId, Arc<Task>>,
    queue: Vector<Step>,
    departures: OrdMap<NodeId, Departure>,
    /// A new node counts on from here, so that it never passes for a removed one with its id.
    pub(crate) spent: Incarnation,
}

impl Tasks {
    pub fn get(&self, id: TaskId) -> Option<&Arc<Task>> {
        self.all.get(&id)
    }

    /// The oldest first.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Arc<Task>> {
        self.all.values()
    }

    pub fn running(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.all().filter(|task| task.is_running())
    }

    /// The task whose turn it is to move partitions.
    pub fn current(&self) -> Option<&Arc<Task>> {
        self.running().find(|task| task.goal.moves_partitions())
    }

    /// The steps that the current task has yet to begin.
    pub fn queue(&self) -> impl Iterator<Item = &Step> {
        self.queue.iter()
    }

    pub fn departure(&self, node: NodeId) -> Option<Departure> {
        self.departures.get(&node).copied()
    }

    pub fn is_draining(&self, node: NodeId) -> bool {
        self.departures.contains_key(&node)
    }

    pub(crate) fn apply(&mut self, record: &TaskRecord) {
        match record {
            TaskRecord::Set(task) => _ = self.all.insert(task.id, Arc::clone(task)),
            TaskRecord::IncarnationsSpent(spent) => self.spent = *spent,
            TaskRecord::Forgotten(id) => _ = self.all.remove(id),
            TaskRecord::Queued(steps) => self.queue = steps.iter().cloned().collect(),
            TaskRecord::Dequeued(count) => (0..*count).for_each(|_| _ = self.queue.pop_front()),
            TaskRecord::Departing { node, departure: Some(departure) } => {
                self.departures.insert(*node, *departure);
            }
            TaskRecord::Departing { node, departure: None } => self.forget_node(*node),
        }
    }

    pub(crate) fn forget_node(&mut self, node: NodeId) {
        self.departures.remove(&node);
    }

    pub(crate) fn to_records(&self) -> impl Iterator<Item = Record> {
        let tasks = self.all().cloned().map(TaskRecord::Set);
        let queue =
            (!self.queue.is_empty()).then(|| TaskRecord::Queued(self.queue().cloned().collect()));
        let departures = self.departures.iter().map(|(node, departure)| TaskRecord::Departing {
            node: *node,
            departure: Some(*departure),
        });
        let spent = (self.spent.0 > 0).then_some(TaskRecord::IncarnationsSpent(self.spent));
        tasks.chain(queue).chain(departures).chain(spent).map(Record::Tasks)
    }
}
