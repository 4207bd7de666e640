//! Sees the current task through, on the node that leads the quorum.
//!
//! It keeps nothing that matters: each event is chosen from the image, and checked again by the
//! controller. So a new leader goes on where the last one stopped, and a deposed one does no harm.

use std::sync::Arc;
use std::time::Duration;

use millrace_balance::Obstacle;
use millrace_metadata::{Departure, Goal, Image, Task, TaskEvent};
use millrace_wire::NodeId;
use tokio::time::{Instant, sleep};

use super::recent::Recent;
use crate::Broker;

const TICK: Duration = Duration::from_millis(100);
/// Between two attempts to plan, each of which asks every node about every partition.
const PLANNING_PAUSE: Duration = Duration::from_secs(1);
/// How long steps wait for a node that is down. A restart should not cost what has been copied.
const PATIENCE: Duration = Duration::from_secs(30);

const BLOCKED: &str = "a node that a move needs is down";
const IMMOVABLE: &str = "some partitions have no leader, or are being reassigned by somebody else";

#[derive(Default)]
struct Memory {
    blocked_since: Option<Instant>,
    recent: Recent,
}

impl Broker {
    pub(crate) async fn drive_tasks(&self) {
        let (mut images, mut memory) = (self.images(), Memory::default());
        while images.wait_for(|image| image.tasks().current().is_some()).await.is_ok() {
            let (image, leads) = (self.image(), self.controller() == Some(self.id()));
            match image.tasks().current().filter(|_| leads) {
                Some(task) => {
                    if let Some(event) = self.next_event(&image, task, &mut memory).await
                        && let Err(error) = self.run_task(task.id, event).await
                    {
                        tracing::debug!("task {} cannot go on now: {error}", task.id);
                    }
                }
                None => memory = Memory::default(),
            }
            sleep(TICK).await;
        }
    }

    async fn next_event(
        &self,
        image: &Arc<Image>,
        task: &Task,
        Memory { blocked_since, recent }: &mut Memory,
    ) -> Option<TaskEvent> {
        recent.note_moving(&task.moving);
        let steps = || task.moving.iter().chain(image.tasks().queue().take(1));
        let is_blocked = steps().any(|step| step.is_blocked(image));
        *blocked_since = is_blocked.then(|| blocked_since.unwrap_or_else(Instant::now));
        if steps().next().is_none() {
            self.plan_or_conclude(image, task, recent).await
        } else if blocked_since.is_some_and(|since| since.elapsed() > PATIENCE) {
            Some(TaskEvent::Abandon)
        } else {
            hindered(task, is_blocked.then_some(BLOCKED)).or(Some(TaskEvent::Advance))
        }
    }

    async fn plan_or_conclude(
        &self,
        image: &Arc<Image>,
        task: &Task,
        recent: &mut Recent,
    ) -> Option<TaskEvent> {
        let is_reached = match &task.goal {
            Goal::Drain(node) | Goal::Remove(node) => !image.partitions().any(|(id, partition)| {
                let moving = image.moves().reassignment(id);
                partition.replicas.contains(node)
                    || moving.is_some_and(|it| it.target.contains(node))
            }),
            Goal::Resize { topic, replicas } => {
                let Some(topic) = image.topic(topic) else {
                    return Some(TaskEvent::Ended(Err("the topic was deleted".to_owned())));
                };
                let inlet = topic.inlet().and_then(|id| image.topic_by_id(id));
                inlet.into_iter().chain([topic]).flat_map(|it| it.placed()).all(
                    |(id, partition)| {
                        partition.replicas.len() == usize::from(*replicas)
                            && image.moves().reassignment(id).is_none()
                    },
                )
            }
            // The rates of what has just moved are too young to judge by.
            Goal::Rebalance | Goal::Restore { .. } => task.is_planned,
        };
        if is_reached {
            return match task.goal.node() {
                Some(node) => self.see_off(image, task, node),
                None => Some(TaskEvent::Ended(Ok(()))),
            };
        }
        let hindrance = match self.plan(Arc::clone(image), &task.goal, recent).await {
            Ok(plan) if plan.steps.is_empty() && task.goal != Goal::Rebalance => {
                IMMOVABLE.to_owned()
            }
            Ok(plan) => return Some(TaskEvent::Planned(plan.steps)),
            Err(obstacle @ Obstacle::Down(_)) => obstacle.to_string(),
            Err(obstacle) => return Some(TaskEvent::Ended(Err(obstacle.to_string()))),
        };
        let event = hindered(task, Some(&hindrance));
        if event.is_none() {
            sleep(PLANNING_PAUSE).await;
        }
        event
    }

    /// For a node that has no replica left.
    fn see_off(&self, image: &Image, task: &Task, node: NodeId) -> Option<TaskEvent> {
        let is_removed = matches!(task.goal, Goal::Remove(_)) && image.node(node).is_some();
        if image.is_active(node) && image.moves().retired_on(node).next().is_some() {
            hindered(task, Some("the node is deleting its files"))
        } else if is_removed && image.tasks().departure(node) != Some(Departure::Resigning) {
            Some(TaskEvent::Resign)
        } else if is_removed && self.quorum.may_need(node) {
            hindered(task, Some("the node is giving up its vote in the quorum"))
        } else {
            Some(TaskEvent::Ended(Ok(())))
        }
    }
}

/// The event that records `reason`, unless that is known.
fn hindered(task: &Task, reason: Option<&str>) -> Option<TaskEvent> {
    (task.hindrance.as_deref() != reason).then(|| TaskEvent::Hindered(reason.map(str::to_owned)))
}
