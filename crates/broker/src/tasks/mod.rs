//! Operations on tasks: rebalancing, draining, removing a node, and changing a replica count.
//!
//! A task and its plan are in the metadata, so they outlast any node. `survey.rs` measures the cluster
//! and has the plan made, and `driver.rs`, on whichever node leads the quorum, sees it through.

mod driver;
mod recent;
mod survey;

use std::sync::Arc;

use millrace_access::{Operation, Resource};
use millrace_balance::Plan;
use millrace_metadata::{
    Goal, Image, Refusal, Request, Response, Task, TaskEvent, TaskId, TaskRequest, TaskState,
    decide,
};
use millrace_wire::NodeId;

use self::recent::Recent;
use crate::{Broker, Caller, Error, Fault};

impl Broker {
    /// What pursuing `goal` would move, as the cluster is now. It refuses what [`Self::pursue`] would.
    pub async fn preview(&self, caller: &Caller, goal: &Goal) -> Result<Plan, Fault> {
        let resource = goal.topic().map_or(Resource::Cluster, Resource::Topic);
        self.authorize(caller, Operation::Alter, resource)?;
        self.catch_up().await;
        let start =
            TaskRequest::Start { goal: goal.clone(), bytes_per_second: None, now: self.now() };
        let mut image = Image::clone(&self.image());
        let decision = decide(&image, Request::Tasks(start), &mut uuid::Uuid::nil);
        image.extend(&decision.map_err(Error::from)?.records);
        Ok(self.plan(Arc::new(image), goal, &mut Recent::default()).await?)
    }

    /// Starts a task that moves partitions. It is planned anew when its turn comes.
    pub async fn pursue(
        &self,
        caller: &Caller,
        goal: Goal,
        bytes_per_second: Option<u64>,
    ) -> Result<(TaskId, Plan), Fault> {
        let plan = self.preview(caller, &goal).await?;
        Ok((self.start_task(caller, goal, bytes_per_second).await?, plan))
    }

    /// The newest first, without those about a topic that the caller may not describe.
    pub async fn list_tasks(&self, caller: &Caller) -> Result<Vec<Arc<Task>>, Error> {
        let image = self.fresh_image(caller, Operation::Describe).await?;
        Ok(image.tasks().all().rev().filter(|task| self.shows(caller, task)).cloned().collect())
    }

    pub async fn describe_task(&self, caller: &Caller, id: TaskId) -> Result<Arc<Task>, Error> {
        self.authorize_task(caller, Operation::Describe, id).await
    }

    /// Cancelling twice is as good as once.
    pub async fn cancel_task(&self, caller: &Caller, id: TaskId) -> Result<(), Error> {
        if self.authorize_task(caller, Operation::Alter, id).await?.state != TaskState::Cancelled {
            self.administer(caller, Request::Tasks(TaskRequest::Cancel(id))).await?;
        }
        Ok(())
    }

    /// `None` lifts the throttle.
    pub async fn throttle_task(
        &self,
        caller: &Caller,
        task: TaskId,
        bytes_per_second: Option<u64>,
    ) -> Result<(), Error> {
        if !self.authorize_task(caller, Operation::Alter, task).await?.goal.moves_partitions() {
            return Err(Error::invalid("only a task that moves partitions has a throttle"));
        }
        let request = Request::Tasks(TaskRequest::Throttle { task, bytes_per_second });
        Ok(self.administer(caller, request).await.map(drop)?)
    }

    /// Lets a node that is being drained, or has been, have new replicas again.
    pub async fn readmit_node(&self, caller: &Caller, node: NodeId) -> Result<(), Error> {
        self.authorize(caller, Operation::Alter, Resource::Cluster)?;
        Ok(self.administer(caller, Request::Tasks(TaskRequest::Readmit(node))).await.map(drop)?)
    }

    /// For a caller that has been authorized.
    pub async fn start_task(
        &self,
        caller: &Caller,
        goal: Goal,
        bytes_per_second: Option<u64>,
    ) -> Result<TaskId, Error> {
        let request = TaskRequest::Start { goal, bytes_per_second, now: self.now() };
        match self.administer(caller, Request::Tasks(request)).await? {
            Response::Task(id) => Ok(id),
            other => unreachable!("the start of a task is not answered with {other:?}"),
        }
    }

    /// For whoever runs the task. It fails once that has ended, or was cancelled.
    pub async fn run_task(&self, id: TaskId, event: TaskEvent) -> Result<(), Error> {
        Ok(self.propose(Request::Tasks(TaskRequest::Run(id, event))).await.map(drop)?)
    }

    /// A task about a topic is also open to those who may do `operation` to that topic.
    async fn authorize_task(
        &self,
        caller: &Caller,
        operation: Operation,
        id: TaskId,
    ) -> Result<Arc<Task>, Error> {
        self.catch_up().await;
        let task = self.image().tasks().get(id).filter(|task| self.shows(caller, task)).cloned();
        let topic = task.as_ref().and_then(|task| task.goal.topic());
        if !topic.is_some_and(|name| self.may(caller, operation, Resource::Topic(name))) {
            self.authorize(caller, operation, Resource::Cluster)?;
        }
        Ok(task.ok_or(Refusal::UnknownTask)?)
    }

    fn shows(&self, caller: &Caller, task: &Task) -> bool {
        task.goal
            .topic()
            .is_none_or(|name| self.may(caller, Operation::Describe, Resource::Topic(name)))
    }
}
