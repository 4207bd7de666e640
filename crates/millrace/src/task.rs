//! `millrace task`, and the commands that start one.

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressStyle};
use millrace_manage::model::{
    Burden, Pace, Plan, PlannedMove, ReplicaChange, Task, TaskChange, TaskPage, TaskState,
};
use reqwest::{Method, RequestBuilder};
use tokio::time::{Instant, sleep};

use crate::client::{Client, Refused, path_segment};
use crate::output;

const POLL_PAUSE: Duration = Duration::from_millis(300);
/// How long a node that does not answer is waited for, as while it restarts.
const PATIENCE: Duration = Duration::from_secs(30);
const BAR_STEPS: f64 = 1000.0;
const SHOWN_MOVES: usize = 20;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List tasks, the newest first
    List,
    /// Show a task, and the moves that are under way
    Describe(Named),
    /// Show a task's progress until it ends
    Wait(Named),
    /// Change a running task's throttle
    Throttle {
        #[command(flatten)]
        task: Named,
        /// Bytes per second for each node, such as 50MB. Without it, the throttle is lifted
        #[arg(value_parser = rate)]
        rate: Option<NonZeroU64>,
    },
    /// Cancel a task. The moves under way are undone, and those that have ended stay
    #[command(visible_alias = "delete")]
    Cancel(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The task's id
    #[arg(value_parser = path_segment)]
    id: String,
}

#[derive(clap::Subcommand)]
pub enum ClusterVerb {
    /// Spread replicas and leaders by traffic and disk, across racks
    Rebalance(Options),
    /// Move every replica off a node, dead or alive, and give it no new ones
    Drain(Departure),
    /// Let a drained node have new replicas again
    Readmit {
        /// The node's id
        node: i32,
    },
    /// Drain a node, take its vote, and forget it. If it runs, it then exits
    Remove(Departure),
}

#[derive(clap::Args)]
pub struct Departure {
    /// The node's id
    node: i32,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// Only show what would move
    #[arg(long)]
    dry_run: bool,
    /// Bytes per second that each node may send, and receive, for the new replicas, such as 50MB
    #[arg(long, value_name = "RATE", value_parser = rate, alias = "bytes-per-second")]
    throttle: Option<NonZeroU64>,
    /// Return once the task has started
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
}

fn rate(text: &str) -> Result<NonZeroU64, &'static str> {
    let size = text.trim().trim_end_matches("/s").parse::<ByteSize>().ok();
    size.and_then(|size| NonZeroU64::new(size.as_u64()))
        .ok_or("expected a size above 0, such as 50MB")
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List => {
            let page: TaskPage = client.call(client.request(Method::GET, &["tasks"])).await?;
            if client.json { output::json(&page) } else { table(&page.tasks) }
        }
        Verb::Describe(Named { id }) => describe(client, &fetch(client, &id).await?),
        Verb::Wait(Named { id }) => follow(client, &id).await,
        Verb::Throttle { task, rate } => {
            let request = client.request(Method::PATCH, &["tasks", &task.id]);
            describe(
                client,
                &client.call(request.json(&TaskChange { bytes_per_second: rate })).await?,
            )
        }
        Verb::Cancel(Named { id }) => {
            client.send(client.request(Method::DELETE, &["tasks", &id])).await?;
            describe(client, &fetch(client, &id).await?)
        }
    }
}

pub async fn run_on_cluster(client: &Client, verb: ClusterVerb) -> anyhow::Result<()> {
    let of_node =
        |method, node: i32, last: &str| client.request(method, &["nodes", &node.to_string(), last]);
    let (request, options) = match verb {
        ClusterVerb::Rebalance(options) => {
            (client.request(Method::POST, &["cluster", "rebalance"]), options)
        }
        ClusterVerb::Drain(it) => (of_node(Method::POST, it.node, "drain"), it.options),
        ClusterVerb::Remove(it) => (of_node(Method::POST, it.node, "remove"), it.options),
        ClusterVerb::Readmit { node } => {
            client.send(of_node(Method::DELETE, node, "drain")).await?;
            if client.json {
                return output::json(&serde_json::json!({ "readmitted": node }));
            }
            return output::line(format_args!(
                "Node {node} takes new replicas again. `millrace cluster rebalance` gives it its share."
            ));
        }
    };
    let pace = Pace { dry_run: options.dry_run, bytes_per_second: options.throttle };
    start(client, request.json(&pace), &options).await
}

pub async fn change_replicas(
    client: &Client,
    topic: &str,
    replication_factor: u16,
    options: Options,
) -> anyhow::Result<()> {
    let change = ReplicaChange {
        replication_factor,
        dry_run: options.dry_run,
        bytes_per_second: options.throttle,
    };
    start(
        client,
        client.request(Method::POST, &["topics", topic, "replicas"]).json(&change),
        &options,
    )
    .await
}

async fn start(client: &Client, request: RequestBuilder, options: &Options) -> anyhow::Result<()> {
    let plan: Plan = client.call(request).await?;
    if !client.json {
        show_plan(&plan)?;
    }
    match &plan.task_id {
        Some(id) if !options.no_wait => follow(client, id).await,
        _ if client.json => output::json(&plan),
        Some(id) => {
            output::line(format_args!("Started task {id}. `millrace task wait {id}` follows it."))
        }
        None => Ok(()),
    }
}

/// Draws the task's progress until it ends, and fails if it does.
pub async fn follow(client: &Client, id: &str) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3} %  {wide_msg}")?;
    let (bar, mut heard) = (ProgressBar::new(BAR_STEPS as u64).with_style(style), Instant::now());
    let mut task = fetch(client, id).await?;
    if task.state == TaskState::Running {
        bar.suspend(|| {
            output::note(format_args!(
                "Task {id} goes on if you stop waiting. `millrace task cancel {id}` ends it."
            ))
        });
    }
    while task.state == TaskState::Running {
        bar.set_position((task.progress * BAR_STEPS) as u64);
        bar.set_message(output::inline(
            &task.waiting_for.as_ref().map_or_else(|| work(&task), |why| format!("waiting: {why}")),
        ));
        sleep(POLL_PAUSE).await;
        match fetch(client, id).await {
            Ok(now) => (task, heard) = (now, Instant::now()),
            Err(error) => {
                let is_refused = Refused::status_of(&error).is_some_and(|it| it.is_client_error());
                if is_refused || heard.elapsed() > PATIENCE {
                    return Err(error).context(format!(
                        "lost sight of task {id}; `millrace task wait {id}` asks any other node"
                    ));
                }
            }
        }
    }
    bar.finish_and_clear();
    match &task.error {
        Some(reason) => bail!("task {id} failed: {reason}"),
        None if client.json => output::json(&task),
        None => output::line(format_args!("{}: done.", output::inline(&task.title))),
    }
}

async fn fetch(client: &Client, id: &str) -> anyhow::Result<Task> {
    client.call(client.request(Method::GET, &["tasks", id])).await
}

fn work(task: &Task) -> String {
    let [done, total] = [task.bytes_done, task.bytes_total].map(output::size);
    format!("{} of {} moves, {done} of {total}", task.moves_done, task.moves_total)
}

fn table(tasks: &[Task]) -> anyhow::Result<()> {
    let rows = tasks.iter().map(|task| {
        [
            task.id.clone(),
            task.title.clone(),
            task.status().to_owned(),
            format!("{:.0} %", 100.0 * task.progress),
            work(task),
            output::or_dash(task.bytes_per_second.map(|rate| output::rate(rate as f64))),
            output::or_dash(task.error.as_ref().or(task.waiting_for.as_ref())),
        ]
    });
    output::table(["ID", "TASK", "STATE", "PROGRESS", "DONE", "THROTTLE", "WHY"], rows)
}

fn describe(client: &Client, task: &Task) -> anyhow::Result<()> {
    if client.json {
        return output::json(task);
    }
    table(std::slice::from_ref(task))?;
    show_moves(&task.moving, task.moving.len())
}

fn show_plan(plan: &Plan) -> anyhow::Result<()> {
    if plan.move_count == 0 {
        return output::line("Nothing needs to move.");
    }
    let (partitions, replicas) =
        (output::count(plan.move_count, "partition"), output::count(plan.copy_count, "replica"));
    output::line(format_args!(
        "The plan changes {partitions}, and copies {replicas} with {}.\n",
        output::size(plan.copy_bytes)
    ))?;
    let rows = plan.nodes.iter().map(|node| {
        let change = |show: fn(&Burden) -> String| {
            format!("{} -> {}", show(&node.before), show(&node.after))
        };
        [
            node.id.to_string(),
            change(|it| it.leaders.to_string()),
            change(|it| it.replicas.to_string()),
            change(|it| output::size(it.bytes)),
            change(|it| output::rate(it.bytes_in_per_second)),
            change(|it| output::rate(it.bytes_out_per_second)),
        ]
    });
    output::table(["NODE", "LEADERS", "REPLICAS", "SIZE", "IN", "OUT"], rows)?;
    show_moves(&plan.moves, plan.move_count)
}

fn show_moves(moves: &[PlannedMove], count: usize) -> anyhow::Result<()> {
    if moves.is_empty() {
        return Ok(());
    }
    let rows = moves.iter().take(SHOWN_MOVES).map(|it| {
        [
            it.topic.clone(),
            it.partition.to_string(),
            output::numbers(&it.from, ","),
            output::numbers(&it.to, ",") + &it.remark().unwrap_or_default(),
            output::size(it.bytes),
        ]
    });
    output::line("")?;
    output::table(["TOPIC", "PARTITION", "FROM", "TO", "COPIES"], rows)?;
    match count.saturating_sub(moves.len().min(SHOWN_MOVES)) {
        0 => Ok(()),
        more => output::line(format_args!("and {more} more")),
    }
}
