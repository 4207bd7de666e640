//! Tasks, and the forms that preview and start one.

use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};
use millrace_metadata::Goal;
use millrace_wire::NodeId;

use super::Reply;
use super::topic::below;
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::page::Page;
use crate::console::visit::Visit;
use crate::extract::Segments;
use crate::model::{Burden, Pace, Plan, PlannedMove, Task, TaskChange, TaskKind, TaskState};

const SHOWN_MOVES: usize = 50;

fn link_to(id: &str) -> Link {
    Link::to("/tasks").join(id)
}

pub(super) async fn list(visit: Visit) -> Reply {
    let page = visit.list_tasks(&visit.form.page_query()).await?;
    let rows = html! {
        @for task in &page.tasks {
            tr {
                td { (name_link(&task.title, link_to(&task.id))) (state(task)) }
                td.figure { (percent(task)) (meter(task.progress, 1.0)) }
                td.figure { (count(task.moves_total)) }
                td.figure { (bytes(task.bytes_total)) }
                td { (ago(task.started)) }
            }
        }
    };
    let columns =
        [words("Task"), figure("Progress"), figure("Moves"), figure("To copy"), words("Started")];
    let none = empty(
        Icon::Play,
        "No tasks",
        "Rebalancing, draining a node and changing a topic's replicas each start one.",
    );
    Ok(Page::new("Tasks").actions(rebalance_button(&visit)).body(html! {
        section.card { (table(&columns, rows, none)) (pager(&visit.form, page.next_page_token)) }
    }))
}

pub(super) fn rebalance_button(visit: &Visit) -> Markup {
    html! { @if visit.may(Operation::Alter, Resource::Cluster) { (button(Icon::Split, "Rebalance…", Link::to("/new/rebalance"))) } }
}

fn percent(task: &Task) -> String {
    format!("{:.0} %", 100.0 * task.progress)
}

fn state(task: &Task) -> Markup {
    match task.state {
        TaskState::Running if task.waiting_for.is_some() => badge(Tone::Warn, "Waiting"),
        TaskState::Running => badge(Tone::Info, "Running"),
        TaskState::Done => badge(Tone::Good, "Done"),
        TaskState::Failed if task.cancelled => badge(Tone::Plain, "Cancelled"),
        TaskState::Failed => badge(Tone::Bad, "Failed"),
    }
}

pub(super) async fn show(Named(id): Named, visit: Visit) -> Reply {
    let task = visit.describe_task(&id).await?;
    let resource = task.topic.as_deref().map_or(Resource::Cluster, Resource::Topic);
    let actions = html! {
        @if task.state == TaskState::Running {
            (button(Icon::Pulse, "Refresh", link_to(&id)))
            @if visit.may(Operation::Alter, resource) {
                @if task.kind != TaskKind::Restore { (button(Icon::Gauge, "Throttle…", link_to(&id).join("throttle"))) }
                (button(Icon::Rewind, "Cancel…", link_to(&id).join("cancel")))
            }
        }
    };
    let page = Page::new(task.title.as_str()).under("Tasks", Link::to("/tasks"));
    Ok(page.summary(html! { (state(&task)) span { "Started " (ago(task.started)) } }).actions(actions).body(html! {
        @if let Some(why) = &task.waiting_for { (notice(Tone::Warn, html! { "It waits: " (text(why)) "." })) }
        @if let Some(why) = task.error.as_ref().filter(|_| !task.cancelled) { (notice(Tone::Bad, html! { "It failed: " (text(why)) "." })) }
        dl.stats {
            (stat("Progress", html! { (percent(&task)) " " (meter(task.progress, 1.0)) }))
            (stat("Moves", format!("{} of {}", count(task.moves_done), count(task.moves_total))))
            (stat("Copied", format!("{} of {}", bytes(task.bytes_done), bytes(task.bytes_total))))
            (stat("Throttle", maybe(task.bytes_per_second.map(|it| rate(it as f64)))))
        }
        @if !task.moving.is_empty() { (card("Under way", moves(&task.moving))) }
    }))
}

fn below_task(task: &Task, title: &str) -> Page {
    Page::new(title).under("Tasks", Link::to("/tasks")).under(&task.title, link_to(&task.id))
}

fn throttle_field(visit: &Visit) -> Markup {
    html! {
        (visit.form.field("throttle", "Bytes per second").number().example("No limit")
            .hint("For each node. It must exceed the rate at which the moving partitions are written."))
    }
}

pub(super) async fn throttle(Named(id): Named, mut visit: Visit) -> Reply<Response> {
    let task = visit.describe_task(&id).await?;
    if let Some(present) = task.bytes_per_second {
        visit.form.prefill("throttle", present);
    }
    let page =
        below_task(&task, "Throttle").body(save_form(throttle_field(&visit), "Save", link_to(&id)));
    visit
        .answer(page, async {
            visit
                .throttle_task(&id, TaskChange { bytes_per_second: visit.form.parse("throttle")? })
                .await?;
            Ok(link_to(&id).after(Done::Saved))
        })
        .await
}

pub(super) async fn cancel(Named(id): Named, visit: Visit) -> Reply<Response> {
    let task = visit.describe_task(&id).await?;
    let fields = html! { p { "The moves under way are undone, and those that have ended stay." } };
    let page = below_task(&task, "Cancel the task").body(danger_form(
        fields,
        "Cancel the task",
        link_to(&id),
    ));
    visit
        .answer(page, async {
            visit.cancel_task(&id).await?;
            Ok(link_to(&id))
        })
        .await
}

pub(super) async fn rebalance(visit: Visit) -> Reply<Response> {
    let page = Page::new("Rebalance").under("Tasks", Link::to("/tasks"));
    let about = "Replicas and leaders are spread by traffic and disk, across racks. Clients go on meanwhile.";
    propose(&visit, page, Goal::Rebalance, (about, "Rebalance", Link::to("/tasks"))).await
}

fn below_node(id: i32, title: &str) -> Page {
    Page::new(title)
        .under("Nodes", Link::to("/nodes"))
        .under(&format!("Node {id}"), Link::to("/nodes").join(id))
}

pub(super) async fn drain(Segments(id): Segments<i32>, visit: Visit) -> Reply<Response> {
    let about =
        "The node's replicas move to other nodes, and it gets no new ones until it is readmitted.";
    propose(
        &visit,
        below_node(id, "Drain"),
        Goal::Drain(NodeId(id)),
        (about, "Drain", Link::to("/nodes").join(id)),
    )
    .await
}

pub(super) async fn remove(Segments(id): Segments<i32>, visit: Visit) -> Reply<Response> {
    let about = "The node is drained and gives up its vote. Then the cluster forgets it, and if it runs, it exits.";
    propose(
        &visit,
        below_node(id, "Remove"),
        Goal::Remove(NodeId(id)),
        (about, "Remove", Link::to("/nodes").join(id)),
    )
    .await
}

pub(super) async fn readmit(Segments(id): Segments<i32>, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let fields = html! { p { "The node takes new replicas again, and its drain or removal is cancelled. A rebalance then gives it its share." } };
    let page =
        below_node(id, "Readmit").body(save_form(fields, "Readmit", Link::to("/nodes").join(id)));
    visit
        .answer(page, async {
            visit.broker.readmit_node(&visit.caller, NodeId(id)).await?;
            Ok(Link::to("/nodes").join(id).after(Done::Saved))
        })
        .await
}

/// The count is asked for first, and is in the address of the preview.
pub(super) async fn replicas(Named(topic): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Topic(&topic))?;
    let (page, back) = (below(&topic, "Change the replicas"), Link::topic(&topic));
    if let Some(replicas) = visit.form.parse("replicas")? {
        let about = format!("Each partition gets {}.", counted(replicas, "replica"));
        return propose(&visit, page, Goal::Resize { topic, replicas }, (&about, "Change", back))
            .await;
    }
    let fields = html! { (visit.form.field("count", "Replicas of each partition").number().required().focused()) };
    visit
        .answer(page.body(save_form(fields, "Preview", back)), async {
            Ok(visit.form.here().with("replicas", visit.form.need::<u16>("count")?))
        })
        .await
}

/// Shows what `goal` would move or, if the form was posted, starts it.
async fn propose(
    visit: &Visit,
    page: Page,
    goal: Goal,
    (about, verb, back): (&str, &str, Link),
) -> Reply<Response> {
    visit.require(Operation::Alter, goal.topic().map_or(Resource::Cluster, Resource::Topic))?;
    let body = match visit
        .pursue(goal.clone(), Pace { dry_run: true, bytes_per_second: None })
        .await
    {
        Ok(plan) => {
            let form = if matches!(goal, Goal::Remove(_)) { danger_form } else { save_form };
            html! { (form(html! { p { (about) } (throttle_field(visit)) }, verb, back)) (preview(&plan)) }
        }
        Err(error) => {
            notice(Tone::Warn, html! { "This cannot be done now: " (text(error.detail())) })
        }
    };
    visit
        .answer(page.body(body), async {
            let pace = Pace { dry_run: false, bytes_per_second: visit.form.parse("throttle")? };
            Ok(link_to(&visit.pursue(goal, pace).await?.task_id.unwrap_or_default()))
        })
        .await
}

fn preview(plan: &Plan) -> Markup {
    if plan.move_count == 0 {
        return notice(Tone::Good, html! { "Nothing needs to move." });
    }
    let shows: [fn(&Burden) -> String; 5] = [
        |it| count(it.leaders),
        |it| count(it.replicas),
        |it| bytes(it.bytes),
        |it| rate(it.bytes_in_per_second),
        |it| rate(it.bytes_out_per_second),
    ];
    let rows = html! {
        @for node in &plan.nodes {
            tr { td { "Node " (node.id) } @for show in shows { td.figure { (show(&node.before)) " → " (show(&node.after)) } } }
        }
    };
    let columns = [
        words("Node"),
        figure("Leaders"),
        figure("Replicas"),
        figure("Stored"),
        figure("In"),
        figure("Out"),
    ];
    html! {
        dl.stats {
            (stat("Partitions that change", count(plan.move_count)))
            (stat("Replicas to copy", count(plan.copy_count)))
            (stat("To copy", bytes(plan.copy_bytes)))
        }
        @if !plan.nodes.is_empty() { (card("Now and afterwards", table(&columns, rows, html! {}))) }
        (card("The heaviest moves", moves(&plan.moves)))
    }
}

fn moves(moves: &[PlannedMove]) -> Markup {
    let rows = html! {
        @for it in moves.iter().take(SHOWN_MOVES) {
            tr {
                td { (name_link(&it.topic, Link::topic(&it.topic))) }
                td.figure { (it.partition) }
                td { (id_list(&it.from)) }
                td { (id_list(&it.to)) (it.remark().unwrap_or_default()) }
                td.figure { (bytes(it.bytes)) }
            }
        }
    };
    table(
        &[words("Topic"), figure("Partition"), words("From"), words("To"), figure("Copies")],
        rows,
        html! {},
    )
}
