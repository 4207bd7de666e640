//! The front page, for somebody on call: who is behind and why, what is at risk, and the traffic.

use std::cmp::Reverse;
use std::num::NonZeroUsize;

use axum::http::StatusCode;
use futures_util::future::{join, join_all, join5};
use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::incident::{cause_of, incident};
use super::{Reply, charts};
use crate::console::kit::*;
use crate::console::link::Link;
use crate::console::page::Page;
use crate::console::visit::Visit;
use crate::diagnosis::PATIENCE_SECONDS;
use crate::error::ApiError;
use crate::model::{ClusterTraffic, Group, HistoryQuery, Risk, TrafficQuery};

/// How many groups that are behind are shown, with consumers and without. They are counted apart, or
/// abandoned groups would hide one that got stuck a minute ago.
const SHOWN_GROUPS: [(bool, usize); 2] = [(true, 24), (false, 8)];
/// So many times as many are asked at most. One whose lag is only a transaction's mark is not behind.
const ROUNDS: usize = 4;
/// So many critical risks, and so many groups, are shown in full at the top.
const CARDS: usize = 2;

pub(super) async fn show(visit: Visit) -> Reply {
    let page = Page::new("Overview").about("What needs you now, and how the cluster is doing.");
    let behind = groups_behind(&visit);
    if !visit.may(Operation::Describe, Resource::Cluster) {
        return Ok(page.body(behind.await));
    }
    // All at once, since each may have to wait for a node that is down.
    let (behind, risks, cluster, traffic, history) = join5(
        behind,
        visit.risks(),
        visit.describe_cluster(),
        visit.traffic(TrafficQuery { limit: NonZeroUsize::new(6) }),
        charts::history(&visit, HistoryQuery::default()),
    )
    .await;
    let (risks, cluster, traffic, history) = (risks?.risks, cluster?, traffic?, history?);
    let alive = cluster.nodes.iter().filter(|node| node.alive).count();
    Ok(page.body(html! {
        dl.stats {
            (stat("Nodes up", html! { a.bad[alive < cluster.nodes.len()] href="/nodes" { (alive) " of " (cluster.nodes.len()) } }))
            (stat("Risks", html! { a class=[risks.first().map(|worst| tone_of(worst).class())] href="#risks" { (risks.len()) } }))
            (charts::rates(&traffic.rates))
            (stat("Stored", bytes(cluster.nodes.iter().map(|node| node.disk_bytes).sum())))
        }
        @for risk in risks.iter().filter(|risk| tone_of(risk) == Tone::Bad).take(CARDS) {
            (notice(Tone::Bad, html! { b { (text(&risk.summary)) } " " (text(&risk.advice)) }))
        }
        (behind)
        (charts::period(&visit.form))
        div.charts { (charts::traffic(&history)) (charts::lag(&history)) (charts::stored(&history)) }
        div.halves { (risk_list(&risks)) (busiest_topics(&traffic)) }
    }))
}

pub(super) async fn risks(visit: Visit) -> Reply {
    let risks = visit.risks().await?.risks;
    Ok(Page::new("Risks")
        .about("What is wrong, or one failure away from it.")
        .body(risk_list(&risks)))
}

async fn groups_behind(visit: &Visit) -> Markup {
    let (broker, caller) = (&visit.broker, &visit.caller);
    // The backlogs lack the groups of a coordinator that does not answer, and only a listing says so.
    let (listed, mut backlogs) =
        join(broker.list_all_groups(caller, ("", 1), None), broker.backlogs(caller)).await;
    if let Err(error) = listed.map_err(ApiError::from) {
        return notice(Tone::Bad, html! { "The groups cannot be listed. " (text(error.detail())) });
    }
    let recently = broker.now().plus_ms(-1000 * PATIENCE_SECONDS);
    backlogs.retain(|it| it.consumers == 0 || it.since <= Some(recently));
    let (mut behind, mut failures, mut unasked) = (Vec::new(), Vec::new(), backlogs.len());
    for (has_consumers, most) in SHOWN_GROUPS {
        let mut waiting = Vec::from_iter(backlogs.iter().rev());
        waiting.retain(|it| (it.consumers > 0) == has_consumers);
        let enough = behind.len() + failures.len() + most;
        for _ in 0..ROUNDS {
            let mut questions = Vec::new();
            while behind.len() + failures.len() + questions.len() < enough
                && let Some(backlog) = waiting.pop()
            {
                questions.push(visit.describe_group(&backlog.group));
            }
            unasked -= questions.len();
            for answer in join_all(questions).await {
                match answer {
                    Ok(group) if group.diagnoses.is_empty() => {}
                    Ok(group) => behind.push(group),
                    Err(error) if error.status() == StatusCode::NOT_FOUND => {}
                    Err(error) => failures.push(error),
                }
            }
        }
    }
    behind.sort_by_key(|group| (cause_of(&group.diagnoses[0]).0, Reverse(group.lag_seconds)));
    let (worst, others) = behind.split_at(behind.len().min(CARDS));
    html! {
        div.section {
            h2 { "Groups that are behind" }
            a href=(Link::to("/groups").with("sort", "lag")) {
                @if unasked > 0 { (count(unasked)) " more that have waited less long" } @else { "All groups by lag" }
            }
        }
        @if let Some(error) = failures.first() {
            (notice(Tone::Bad, html! { (counted(failures.len(), "group")) " cannot be described. " (text(error.detail())) }))
        } @else if behind.is_empty() && unasked == 0 {
            (notice(Tone::Good, html! { "No group that you may see is behind." }))
        } @else if behind.is_empty() {
            (notice(Tone::Info, html! { "The groups whose messages have waited longest keep up." }))
        }
        @for group in worst { (incident(visit, group, &group.diagnoses[0])) }
        @if !others.is_empty() { section.card { (group_rows(others)) } }
    }
}

fn group_rows(groups: &[Group]) -> Markup {
    let rows = html! {
        @for group in groups {
            @let (tone, cause) = cause_of(&group.diagnoses[0]);
            tr {
                td { (name_link(&group.name, Link::group(&group.name))) }
                td { (badge(tone, cause)) }
                td { (group.diagnoses[0].topic) }
                td.figure { (count(group.lag)) }
                td.figure { (duration(group.lag_seconds)) }
            }
        }
    };
    table(
        &[words("Group"), words("Why"), words("Topic"), figure("Lag"), figure("Behind by")],
        rows,
        html! {},
    )
}

fn tone_of(risk: &Risk) -> Tone {
    if risk.severity == "critical" { Tone::Bad } else { Tone::Warn }
}

fn risk_list(risks: &[Risk]) -> Markup {
    let content = html! {
        @if risks.is_empty() {
            (empty(Icon::Check, "No risks", "Replicas, disks, retention, certificates and connectors are in order."))
        }
        @for risk in risks {
            div.risk {
                (badge(tone_of(risk), &risk.severity))
                div {
                    strong { (text(&risk.summary)) }
                    p { (text(&risk.advice)) }
                    p.related {
                        @for id in &risk.nodes { a href=(Link::to("/nodes").join(id)) { "Node " (id) } }
                        @for name in &risk.topics { (name_link(name, Link::topic(name))) }
                        @for name in &risk.groups { (name_link(name, Link::group(name))) }
                        @for name in &risk.connectors { (name_link(name, Link::to("/connectors").join(name))) }
                    }
                }
            }
        }
    };
    html! { div id="risks" { (card("Present risks", content)) } }
}

fn busiest_topics(traffic: &ClusterTraffic) -> Markup {
    let rows = html! {
        @for topic in &traffic.topics {
            tr {
                td { (name_link(&topic.name, Link::topic(&topic.name))) }
                td { (meter(topic.rates.bytes_in_per_second, traffic.rates.bytes_in_per_second)) }
                td.figure { (rate(topic.rates.bytes_in_per_second)) }
                td.figure { (rate(topic.rates.bytes_out_per_second)) }
            }
        }
    };
    let columns = [words("Topic"), words("Share of writes"), figure("In"), figure("Out")];
    card(
        "Busiest topics",
        table(&columns, rows, empty(Icon::Topic, "No traffic", "Nobody writes or reads just now.")),
    )
}
