//! `/tasks`, and the routes that start one to move partitions.

use std::num::NonZeroU64;

use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_access::{Operation, Resource};
use millrace_metadata::{self as metadata, Goal, Step, TaskId, Work};
use millrace_wire::NodeId;

use crate::endpoints::{Endpoints, endpoints};
use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments, TopicName};
use crate::model::{
    Burden, Pace, PageQuery, Plan, PlannedMove, PlannedNode, ReplicaChange, Task, TaskChange,
    TaskKind, TaskPage, TaskState,
};
use crate::routes::Session;
use crate::time::calendar;

const LISTED_MOVES: usize = 1000;
/// For a task's progress, a move counts as so many bytes beside those that it copies.
const BYTES_PER_MOVE: f64 = 1e6;

type Answer = Result<(StatusCode, Json<Plan>), ApiError>;

pub(crate) fn router() -> Endpoints {
    endpoints![
        rebalance_cluster,
        drain_node,
        readmit_node,
        remove_node,
        change_replicas,
        list_tasks,
        describe_task,
        throttle_task,
        cancel_task
    ]
}

/// Spread replicas and leaders by traffic and disk, across racks
#[utoipa::path(post, path = "/api/v1/cluster/rebalance", tag = "tasks", request_body = Pace,
    responses((status = ACCEPTED, body = Plan), (status = OK, description = "A dry run", body = Plan)))]
async fn rebalance_cluster(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<Pace>,
) -> Answer {
    session.pursue(Goal::Rebalance, body.json).await.map(answer)
}

/// Move every replica off a node, dead or alive, and give it no new ones
#[utoipa::path(post, path = "/api/v1/nodes/{node}/drain", tag = "tasks", params(("node" = i32, Path)), request_body = Pace,
    responses((status = ACCEPTED, body = Plan), (status = OK, description = "A dry run", body = Plan)))]
async fn drain_node(
    Extension(session): Extension<Session>,
    Segments(node): Segments<i32>,
    _: Params<NoParams>,
    body: Body<Pace>,
) -> Answer {
    session.pursue(Goal::Drain(NodeId(node)), body.json).await.map(answer)
}

/// Let a drained node have new replicas again
#[utoipa::path(delete, path = "/api/v1/nodes/{node}/drain", tag = "tasks", params(("node" = i32, Path)), responses((status = NO_CONTENT)))]
async fn readmit_node(
    Extension(session): Extension<Session>,
    Segments(node): Segments<i32>,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.broker.readmit_node(&session.caller, NodeId(node)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Drain a node, take its vote, and forget it. If it runs, it then exits
#[utoipa::path(post, path = "/api/v1/nodes/{node}/remove", tag = "tasks", params(("node" = i32, Path)), request_body = Pace,
    responses((status = ACCEPTED, body = Plan), (status = OK, description = "A dry run", body = Plan)))]
async fn remove_node(
    Extension(session): Extension<Session>,
    Segments(node): Segments<i32>,
    _: Params<NoParams>,
    body: Body<Pace>,
) -> Answer {
    session.pursue(Goal::Remove(NodeId(node)), body.json).await.map(answer)
}

/// Change a topic's replication factor, with a preview or a throttle
#[utoipa::path(post, path = "/api/v1/topics/{topic}/replicas", tag = "tasks", params(("topic" = String, Path)), request_body = ReplicaChange,
    responses((status = ACCEPTED, body = Plan), (status = OK, description = "A dry run", body = Plan)))]
async fn change_replicas(
    Extension(session): Extension<Session>,
    TopicName(topic): TopicName,
    _: Params<NoParams>,
    body: Body<ReplicaChange>,
) -> Answer {
    let ReplicaChange { replication_factor: replicas, dry_run, bytes_per_second } = body.json;
    session
        .pursue(Goal::Resize { topic, replicas }, Pace { dry_run, bytes_per_second })
        .await
        .map(answer)
}

/// List tasks
#[utoipa::path(get, path = "/api/v1/tasks", tag = "tasks", params(PageQuery), responses((status = OK, body = TaskPage)))]
async fn list_tasks(
    Extension(session): Extension<Session>,
    Params(query): Params<PageQuery>,
) -> Result<Json<TaskPage>, ApiError> {
    session.list_tasks(&query).await.map(Json)
}

/// Describe a task
#[utoipa::path(get, path = "/api/v1/tasks/{id}", tag = "tasks", params(("id" = String, Path)), responses((status = OK, body = Task)))]
async fn describe_task(
    Extension(session): Extension<Session>,
    Segments(id): Segments<String>,
    _: Params<NoParams>,
) -> Result<Json<Task>, ApiError> {
    session.describe_task(&id).await.map(Json)
}

/// Change a running task's throttle
#[utoipa::path(patch, path = "/api/v1/tasks/{id}", tag = "tasks", params(("id" = String, Path)), request_body = TaskChange, responses((status = OK, body = Task)))]
async fn throttle_task(
    Extension(session): Extension<Session>,
    Segments(id): Segments<String>,
    _: Params<NoParams>,
    body: Body<TaskChange>,
) -> Result<Json<Task>, ApiError> {
    session.throttle_task(&id, body.json).await?;
    session.describe_task(&id).await.map(Json)
}

/// Cancel a task
///
/// The moves under way are undone, and those that have ended stay.
#[utoipa::path(delete, path = "/api/v1/tasks/{id}", tag = "tasks", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn cancel_task(
    Extension(session): Extension<Session>,
    Segments(id): Segments<String>,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.cancel_task(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn answer(plan: Plan) -> (StatusCode, Json<Plan>) {
    (if plan.task_id.is_some() { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(plan))
}

/// No task has the id 0, so what is not a number is authorized and refused like any unknown id.
fn task_id(text: &str) -> TaskId {
    TaskId(text.parse().unwrap_or(0))
}

impl Session {
    pub async fn pursue(&self, goal: Goal, pace: Pace) -> Result<Plan, ApiError> {
        let Self { broker, caller } = self;
        let (task_id, mut plan) = if pace.dry_run {
            (None, broker.preview(caller, &goal).await?)
        } else {
            let (id, plan) =
                broker.pursue(caller, goal, pace.bytes_per_second.map(NonZeroU64::get)).await?;
            (Some(id.to_string()), plan)
        };
        if !broker.may(caller, Operation::Describe, Resource::Cluster) {
            plan.hosts.clear();
        }
        let node = |(id, before, after): (NodeId, _, _)| PlannedNode {
            id: id.0,
            before: burden(before),
            after: burden(after),
        };
        Ok(Plan {
            task_id,
            move_count: plan.steps.len(),
            copy_count: plan.steps.iter().flat_map(Step::newcomers).count(),
            copy_bytes: Work::default().plus(&plan.steps).bytes,
            moves: self.planned_moves(&plan.steps),
            nodes: plan.hosts.into_iter().map(node).collect(),
        })
    }

    /// Tasks have no tags, so a filter by one leaves none.
    pub async fn list_tasks(&self, query: &PageQuery) -> Result<TaskPage, ApiError> {
        let tasks = self.broker.list_tasks(&self.caller).await?;
        let first = query.page_token.as_deref().map(str::parse::<u64>).transpose();
        let first = first.map_err(|_| ApiError::bad_page_token())?.unwrap_or(u64::MAX);
        let search = query.search.as_deref().unwrap_or_default().to_lowercase();
        let listed = tasks.iter().filter(|task| task.id.0 <= first && query.tag.is_none());
        let shown = listed.map(|task| self.shown_task(task));
        let mut found = shown.filter(|task| task.title.to_lowercase().contains(&search));
        let page = found.by_ref().take(query.limit.map_or(usize::MAX, usize::from)).collect();
        Ok(TaskPage { tasks: page, next_page_token: found.next().map(|task| task.id) })
    }

    pub async fn describe_task(&self, id: &str) -> Result<Task, ApiError> {
        let task = self.broker.describe_task(&self.caller, task_id(id)).await?;
        Ok(self.shown_task(&task))
    }

    pub async fn throttle_task(&self, id: &str, change: TaskChange) -> Result<(), ApiError> {
        let rate = change.bytes_per_second.map(NonZeroU64::get);
        Ok(self.broker.throttle_task(&self.caller, task_id(id), rate).await?)
    }

    pub async fn cancel_task(&self, id: &str) -> Result<(), ApiError> {
        Ok(self.broker.cancel_task(&self.caller, task_id(id)).await?)
    }

    fn planned_moves(&self, steps: &[Step]) -> Vec<PlannedMove> {
        let (Self { broker, caller }, image) = (self, self.broker.image());
        let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect();
        let shown = steps.iter().filter_map(|step| {
            let name = &image.topic_by_id(step.partition.topic)?.name;
            broker.may(caller, Operation::Describe, Resource::Topic(name)).then(|| PlannedMove {
                topic: name.to_string(),
                partition: step.partition.index.0,
                from: ids(&step.from),
                to: ids(&step.to),
                bytes: step.bytes,
            })
        });
        shown.take(LISTED_MOVES).collect()
    }

    fn shown_task(&self, task: &metadata::Task) -> Task {
        let (kind, title) = match &task.goal {
            Goal::Rebalance => (TaskKind::Rebalance, "Rebalance the cluster".to_owned()),
            Goal::Drain(node) => (TaskKind::Drain, format!("Drain node {node}")),
            Goal::Remove(node) => (TaskKind::Remove, format!("Remove node {node}")),
            Goal::Resize { topic, replicas } => {
                (TaskKind::Replicas, format!("Give {topic} {replicas} replica(s)"))
            }
            Goal::Restore { topic, .. } => (TaskKind::Restore, format!("Restore {topic}")),
        };
        let (state, error) = match &task.state {
            metadata::TaskState::Running => (TaskState::Running, None),
            metadata::TaskState::Done => (TaskState::Done, None),
            metadata::TaskState::Failed(reason) => (TaskState::Failed, Some(reason.clone())),
            metadata::TaskState::Cancelled => {
                (TaskState::Failed, Some("it was cancelled".to_owned()))
            }
        };
        let ahead = self.broker.image().tasks().current().map(|current| current.id);
        let ahead =
            ahead.filter(|id| *id < task.id && task.is_running() && task.goal.moves_partitions());
        let weight = |work: Work| work.bytes as f64 + BYTES_PER_MOVE * work.moves as f64;
        let progress = (weight(task.done) / weight(task.total).max(1.0)).min(0.99);
        Task {
            id: task.id.to_string(),
            kind,
            title,
            node: task.goal.node().map(|node| node.0),
            topic: task.goal.topic().map(str::to_owned),
            state,
            cancelled: task.state == metadata::TaskState::Cancelled,
            error,
            waiting_for: ahead
                .map(|id| format!("task {id} comes first"))
                .or(task.hindrance.clone()),
            progress: if state == TaskState::Done { 1.0 } else { progress },
            moves_done: task.done.moves,
            moves_total: task.total.moves,
            bytes_done: task.done.bytes,
            bytes_total: task.total.bytes,
            bytes_per_second: task.bytes_per_second,
            started: calendar(task.started),
            moving: self.planned_moves(&task.moving),
        }
    }
}

fn burden(it: millrace_broker::Burden) -> Burden {
    Burden {
        leaders: it.leaders,
        replicas: it.replicas,
        bytes: it.bytes,
        bytes_in_per_second: it.bytes_in_per_second,
        bytes_out_per_second: it.bytes_out_per_second,
    }
}
