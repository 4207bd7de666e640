//! The life of a task. Its steps are ordinary reassignments, and so are exactly as safe.

use std::sync::Arc;

use millrace_wire::{NodeId, Timestamp};

use super::{Draft, ranges, topics};
use crate::{
    Departure, Election, FeatureLevel, Goal, MAX_RUNNING_TASKS, MAX_TASKS, Record, Refusal,
    Response, Step, Task, TaskEvent, TaskId, TaskRecord, TaskRequest, TaskState, Work,
};

/// The most steps that are under way at once.
const MAX_MOVING: usize = 128;
/// Of steps that copy more than this, the cluster runs only so many for each broker.
const LARGE_STEP: (u64, usize) = (8 << 20, 2);
/// The longest text that a task keeps.
const MAX_TEXT_BYTES: usize = 2048;

impl Draft {
    pub(super) fn change_tasks(&mut self, request: TaskRequest) -> Result<Response, Refusal> {
        self.require(FeatureLevel(3))?;
        match request {
            TaskRequest::Start { goal, bytes_per_second, now } => {
                return self.start_task(goal, bytes_per_second, now).map(Response::Task);
            }
            TaskRequest::Cancel(id) => self.end_task(self.running(id)?, TaskState::Cancelled)?,
            TaskRequest::Throttle { task, bytes_per_second } => {
                self.store(Task { bytes_per_second, ..self.running(task)? });
            }
            TaskRequest::Readmit(node) => {
                self.image.node(node).ok_or(Refusal::UnknownNode(node))?;
                let tasks = self.image.tasks().clone();
                for task in tasks.running().filter(|task| task.goal.node() == Some(node)) {
                    self.end_task(Task::clone(task), TaskState::Cancelled)?;
                }
                self.depart(node, None);
            }
            TaskRequest::Run(id, event) => self.run_task(self.running(id)?, event)?,
        }
        Ok(Response::Done)
    }

    fn running(&self, id: TaskId) -> Result<Task, Refusal> {
        let task = self.image.tasks().get(id).ok_or(Refusal::UnknownTask)?;
        task.is_running().then(|| Task::clone(task)).ok_or(Refusal::TaskEnded(id))
    }

    fn store(&mut self, task: Task) {
        if self.image.tasks().get(task.id).is_none_or(|known| **known != task) {
            self.emit(Record::Tasks(TaskRecord::Set(Arc::new(task))));
        }
    }

    fn depart(&mut self, node: NodeId, departure: Option<Departure>) {
        if self.image.tasks().departure(node) != departure {
            self.emit(Record::Tasks(TaskRecord::Departing { node, departure }));
            if departure.is_none() {
                self.widen_internal_topics();
            }
        }
    }

    fn start_task(
        &mut self,
        goal: Goal,
        bytes_per_second: Option<u64>,
        started: Timestamp,
    ) -> Result<TaskId, Refusal> {
        let tasks = self.image.tasks().clone();
        if let Some(same) = tasks.running().find(|task| task.goal == goal) {
            let bytes_per_second = bytes_per_second.or(same.bytes_per_second);
            self.store(Task { bytes_per_second, ..Task::clone(same) });
            return Ok(same.id);
        }
        self.check_goal(&goal)?;
        if tasks.running().count() >= MAX_RUNNING_TASKS {
            return Err(Refusal::InvalidRequest(format!(
                "at most {MAX_RUNNING_TASKS} tasks may run at once: wait for one, or cancel it"
            )));
        }
        if let Some(node) = goal.node().filter(|node| !tasks.is_draining(*node)) {
            self.depart(node, Some(Departure::Draining));
        }
        let id = TaskId(tasks.all().next_back().map_or(1, |last| last.id.0 + 1));
        let surplus = (tasks.all().count() + 1).saturating_sub(MAX_TASKS);
        for old in tasks.all().filter(|task| !task.is_running()).take(surplus) {
            self.emit(Record::Tasks(TaskRecord::Forgotten(old.id)));
        }
        self.store(Task {
            id,
            goal,
            state: TaskState::Running,
            started,
            bytes_per_second,
            done: Work::default(),
            total: Work::default(),
            is_planned: false,
            moving: Vec::new(),
            hindrance: None,
        });
        Ok(id)
    }

    fn check_goal(&self, goal: &Goal) -> Result<(), Refusal> {
        let refuse = |fault: String| Err(Refusal::InvalidRequest(fault));
        match goal {
            Goal::Rebalance => Ok(()),
            Goal::Drain(id) | Goal::Remove(id) => {
                let roles = self.image.node(*id).ok_or(Refusal::UnknownNode(*id))?.roles;
                let staying = self
                    .image
                    .nodes()
                    .filter(|it| it.id != *id && !self.image.tasks().is_draining(it.id));
                let staying = Vec::from_iter(staying.map(|it| it.roles));
                if roles.broker && !staying.iter().any(|it| it.broker) {
                    return refuse(format!("no broker would be left without node {id}"));
                }
                if matches!(goal, Goal::Remove(_)) && !staying.iter().any(|it| it.controller) {
                    return refuse(format!(
                        "no node with the controller role would be left without node {id}"
                    ));
                }
                Ok(())
            }
            Goal::Resize { topic, replicas } => {
                let topic = self.topic_named(topic)?;
                topics::refuse_internal(&topic)?;
                ranges::refuse_inlet(&topic)?;
                let nodes = self.image.hosts().count();
                if !(1..=nodes).contains(&usize::from(*replicas)) {
                    return Err(Refusal::InvalidReplicationFactor {
                        wanted: (*replicas).into(),
                        nodes,
                    });
                }
                Ok(())
            }
            Goal::Restore { topic, url } if topic.len() + url.len() > MAX_TEXT_BYTES => {
                refuse(format!("the name and the URL may have {MAX_TEXT_BYTES} bytes together"))
            }
            Goal::Restore { .. } => Ok(()),
        }
    }

    fn is_current(&self, task: &Task) -> bool {
        self.image.tasks().current().is_some_and(|current| current.id == task.id)
    }

    fn run_task(&mut self, mut task: Task, event: TaskEvent) -> Result<(), Refusal> {
        let is_idle = task.moving.is_empty() && self.image.tasks().queue().next().is_none();
        match event {
            TaskEvent::Ended(Ok(())) => return self.end_task(task, TaskState::Done),
            TaskEvent::Ended(Err(reason)) => {
                return self.end_task(task, TaskState::Failed(shortened(reason)));
            }
            TaskEvent::Hindered(reason) => task.hindrance = reason.map(shortened),
            TaskEvent::Progressed { done, total } => (task.done, task.total) = (done, total),
            _ if !self.is_current(&task) => {}
            TaskEvent::Planned(_) if !is_idle => {}
            TaskEvent::Planned(steps) => {
                (task.total, task.is_planned, task.hindrance) =
                    (task.done.plus(&steps), true, None);
                self.emit(Record::Tasks(TaskRecord::Queued(steps)));
            }
            TaskEvent::Advance => {
                if let Err(refusal) = self.advance(&mut task) {
                    return self.end_task(task, TaskState::Failed(refusal.to_string()));
                }
            }
            TaskEvent::Abandon => {
                let blocked =
                    task.moving.extract_if(.., |step| step.is_blocked(&self.image)).collect();
                self.undo(blocked);
                (task.total, task.is_planned) = (task.done.plus(&task.moving), false);
            }
            TaskEvent::Resign => {
                if let Goal::Remove(node) = task.goal {
                    self.depart(node, Some(Departure::Resigning));
                }
            }
        }
        self.store(task);
        Ok(())
    }

    fn advance(&mut self, task: &mut Task) -> Result<(), Refusal> {
        self.end_steps(task);
        let image = self.image.clone();
        let is_large = |step: &Step| step.bytes > LARGE_STEP.0;
        let (mut taken, mut begun) = (0, Vec::new());
        for step in image.tasks().queue().take(MAX_MOVING.saturating_sub(task.moving.len())) {
            let large = task.moving.iter().filter(|it| is_large(it)).count();
            // Somebody has changed what the plan was made for.
            let is_stale =
                image.partition(step.partition).is_none_or(|it| it.replicas != step.from)
                    || image.moves().reassignment(step.partition).is_some()
                    || step.newcomers().any(|node| image.hosts().all(|host| host.id != node));
            if is_stale {
                (task.done, task.is_planned) = (task.done.plus([step]), false);
            } else if step.is_blocked(&image)
                || is_large(step) && large >= LARGE_STEP.1 * image.hosts().count()
            {
                break;
            } else {
                self.aim(step.partition, Some(step.to.to_vec()), true)?;
                begun.push(step.partition);
                task.moving.push(step.clone());
            }
            taken += 1;
        }
        if taken > 0 {
            self.emit(Record::Tasks(TaskRecord::Dequeued(taken)));
            self.advance_reassignments(begun);
            self.end_steps(task);
        }
        Ok(())
    }

    /// A step is over also when somebody has given its partition another target.
    fn is_under_way(&self, step: &Step) -> bool {
        self.image.moves().reassignment(step.partition).is_some_and(|it| it.target == step.to)
    }

    fn end_steps(&mut self, task: &mut Task) {
        let over = Vec::from_iter(task.moving.extract_if(.., |step| !self.is_under_way(step)));
        task.done = task.done.plus(&over);
        let arrived = over.iter().filter(|step| {
            self.image.partition(step.partition).is_some_and(|it| it.replicas == step.to)
        });
        let arrived = arrived.map(|step| step.partition).collect();
        // One that lags just now leads once it has been healthy for a while, as after a restart.
        self.hold(Election::Preferred, arrived);
    }

    /// Sends these partitions back, and drops the queue.
    fn undo(&mut self, mut steps: Vec<Step>) {
        steps.retain(|step| self.is_under_way(step));
        steps.retain(|step| self.aim(step.partition, None, true).is_ok());
        self.advance_reassignments(steps.iter().map(|step| step.partition).collect());
        if self.image.tasks().queue().next().is_some() {
            self.emit(Record::Tasks(TaskRecord::Queued(Vec::new())));
        }
    }

    fn end_task(&mut self, mut task: Task, state: TaskState) -> Result<(), Refusal> {
        if self.is_current(&task) {
            self.end_steps(&mut task);
            self.undo(std::mem::take(&mut task.moving));
        }
        self.note_copies(&task);
        let (goal, is_done) = (task.goal.clone(), state == TaskState::Done);
        self.store(Task { state, hindrance: None, ..task });
        let Some(node) = goal.node().and_then(|id| self.image.node(id)).cloned() else {
            return Ok(());
        };
        let is_pursued = self.image.tasks().running().any(|it| it.goal.node() == Some(node.id));
        match goal {
            Goal::Remove(_) if is_done => {
                self.fence(vec![(node.id, node.incarnation)]);
                self.remove_node(node.id)?;
            }
            _ if is_done => {}
            _ => self.depart(node.id, is_pursued.then_some(Departure::Draining)),
        }
        Ok(())
    }
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}
