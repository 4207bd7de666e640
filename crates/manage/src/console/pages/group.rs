//! A group: why it is behind, where it is in each partition, its consumers and its rebalances.

use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::incident::{incident, may_steer, skip_link};
use super::lists::state_badge;
use super::topic::NEXT_OFFSET;
use super::{Reply, charts};
use crate::console::kit::*;
use crate::console::link::{Link, Named};
use crate::console::page::Page;
use crate::console::visit::{Form, Visit};
use crate::model::{Group, HistoryQuery, TopicPartition};

pub(super) async fn show(Named(name): Named, visit: Visit) -> Reply {
    let group = visit.describe_group(&name).await?;
    let subject = HistoryQuery { group: Some(name.clone()), ..HistoryQuery::default() };
    let history = charts::history(&visit, subject).await?;
    let (here, may) = (Link::group(&name), |it| visit.may(it, Resource::Group(&name)));
    let summary = html! {
        (state_badge(&group.state)) (badge(Tone::Plain, &group.r#type)) (tag_links(&group.tags, "/groups"))
    };
    let actions = html! {
        @if may_steer(&visit, &group, None) { (button(Icon::Rewind, "Reset…", here.join("reset"))) }
        @if may(Operation::AlterConfigs) { (button(Icon::Sliders, "Settings and tags", here.join("settings"))) }
        @if may(Operation::Delete) && group.consumers.is_empty() { (button(Icon::Trash, "Delete…", here.join("delete"))) }
    };
    let page = Page::new(&name).under("Groups", Link::to("/groups"));
    Ok(page.summary(summary).actions(actions).body(html! {
        dl.stats {
            (stat("Lag, in messages", count(group.lag)))
            (stat("Behind by", duration(group.lag_seconds)))
            (stat("Fell behind", maybe(history.behind_since.map(ago))))
            (stat("Consumers", count(group.consumers.len())))
        }
        @if let [worst, others @ ..] = &group.diagnoses[..] {
            (incident(&visit, &group, worst))
            @if !others.is_empty() {
                details.more {
                    summary { "Why it is behind in " (counted(others.len(), "more partition")) }
                    @for diagnosis in others { (incident(&visit, &group, diagnosis)) }
                }
            }
        }
        (partitions(&visit, &group))
        (consumers(&visit.form, &group))
        (charts::period(&visit.form))
        (charts::lag(&history))
        (rebalances(&group))
    }))
}

fn partitions(visit: &Visit, group: &Group) -> Markup {
    let (shown, pager) = window(&visit.form, "partitions", &group.partitions);
    let rows = html! {
        @for row in shown {
            tr.behind[group.diagnoses.iter().any(|it| it.topic == row.topic && it.partition == row.partition)] {
                td { (name_link(&row.topic, Link::topic(&row.topic))) }
                td {
                    (row.partition)
                    @if !row.blocked_by.is_empty() { " " span.faint { "waits for " (id_list(&row.blocked_by)) } }
                }
                td.figure { @if !row.has_cursor { span.faint { "no cursor yet, " } } (maybe(row.consumer_offset)) }
                td.figure { (maybe(row.latest_offset)) }
                td.figure { (maybe(row.lag.map(count))) }
                td.figure { (maybe(row.lag_seconds.map(duration))) }
                td { (maybe(row.latest_consumption_time.map(moment))) }
                td.figure {
                    @if row.lag > Some(0) && may_steer(visit, group, Some(&row.topic)) {
                        a.act href=(skip_link(&group.name, &row.topic, row.partition)) { "Skip one…" }
                    }
                }
            }
        }
    };
    let columns = [
        words("Topic"),
        words("Partition"),
        figure("Next to read")
            .noted("is the group's cursor: the last consumed message's offset plus one."),
        NEXT_OFFSET,
        figure("Lag"),
        figure("Behind by"),
        words("Latest consumption").noted("is when the last consumed message was stored."),
        figure("Actions"),
    ];
    let nothing =
        empty(Icon::Topic, "No partitions", "The group has read no topic that you may see.");
    card("Partitions", html! { (table(&columns, rows, nothing)) (pager) })
}

fn consumers(form: &Form, group: &Group) -> Markup {
    let (shown, pager) = window(form, "consumers", &group.consumers);
    let rows = html! {
        @for consumer in shown {
            tr {
                td { (text(&consumer.name)) }
                td { (text(&consumer.host)) }
                td { (assignment(&consumer.partitions)) }
            }
        }
    };
    let nothing = empty(
        Icon::Group,
        "No consumers",
        "The group's cursors stay where they are until one joins.",
    );
    let columns = [words("Consumer"), words("Host"), words("Assignment")];
    card("Consumers", html! { (table(&columns, rows, nothing)) (pager) })
}

fn assignment(partitions: &[TopicPartition]) -> Markup {
    html! {
        @for run in partitions.chunk_by(|a, b| a.topic == b.topic) {
            div {
                (name_link(&run[0].topic, Link::topic(&run[0].topic))) " "
                (id_list(&Vec::from_iter(run.iter().map(|it| it.partition))))
            }
        }
        @if partitions.is_empty() { span.faint { "none" } }
    }
}

fn rebalances(group: &Group) -> Markup {
    let rows = html! {
        @for rebalance in &group.rebalances {
            tr {
                td { (moment(rebalance.time)) }
                td {
                    (text(&rebalance.explanation))
                    @if let Some(reason) = &rebalance.reason { p.faint { "It said: " (text(reason)) } }
                }
                td { (maybe(rebalance.consumer.as_deref().map(text))) }
                td { (maybe(rebalance.client_id.as_deref().map(text))) }
                td { (maybe(rebalance.host.as_deref().map(text))) }
            }
        }
    };
    let columns = [words("Time"), words("Why"), words("Consumer"), words("Client"), words("Host")];
    let nothing = empty(Icon::Rewind, "No rebalances", "None is known.");
    let since = html! {
        @if let Some(since) = group.rebalances_since {
            p.notes { "Known since " (moment(since)) ". A coordinator keeps the latest 50, and forgets them when it moves or restarts." }
        }
    };
    card("Rebalances", html! { (table(&columns, rows, nothing)) (since) })
}
