//! The front page, for somebody on call: who is behind and why, what is at risk, and the traffic.

use std::cmp::Reverse;
use std::num::NonZeroUsize;

use axum::http::StatusCode;
use futures_util::future::join_all;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::incident::{cause_of, incident};
use super::{Reply, charts};
use crate::console::kit::*;
use crate::console::link::Link;
use crate::console::page::Page;
use crate::console::visit::Visit;
use crate::model::{
    ClusterTraffic, Group, GroupOrder, GroupQuery, GroupSummary, HistoryQuery, Risk, TrafficQuery,
};

/// How many groups with consumers are asked why they are behind, and how many without. They are counted
/// apart, or abandoned groups would hide one that got stuck a minute ago.
const ASKED_GROUPS: [(bool, usize); 2] = [(true, 24), (false, 8)];
/// So many critical risks, and so many groups, are shown in full at the top.
const CARDS: usize = 2;

pub(super) async fn show(visit: Visit) -> Reply {
    let page = Page::new("Overview").about("What needs you now, and how the cluster is doing.");
    let behind = groups_behind(&visit).await.unwrap_or_else(|error| {
        notice(Tone::Bad, html! { "The groups cannot be listed. " (text(error.detail())) })
    });
    if !visit.may(Operation::Describe, Resource::Cluster) {
        return Ok(page.body(behind));
    }
    let (risks, cluster) = (visit.risks().await?.risks, visit.describe_cluster().await?);
    let traffic = visit.traffic(TrafficQuery { limit: NonZeroUsize::new(6) }).await?;
    let history = charts::history(&visit, HistoryQuery::default()).await?;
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

async fn groups_behind(visit: &Visit) -> Reply<Markup> {
    let query = GroupQuery {
        sort: Some(GroupOrder::Lag),
        limit: Some(NonZeroUsize::MAX),
        ..GroupQuery::default()
    };
    let mut lagging = visit.list_groups(&query, None).await?.groups;
    lagging.retain(|group| group.lag > 0);
    let mut questions = Vec::new();
    for name in worth_asking(&lagging) {
        questions.push(visit.describe_group(name));
    }
    let unasked = lagging.len() - questions.len();
    let (mut behind, mut failures) = (Vec::new(), Vec::new());
    for answer in join_all(questions).await {
        match answer {
            Ok(group) => behind.push(group),
            Err(error) if error.status() == StatusCode::NOT_FOUND => {}
            Err(error) => failures.push(error),
        }
    }
    behind.retain(|group| !group.diagnoses.is_empty());
    behind.sort_by_key(|group| (cause_of(&group.diagnoses[0]).0, Reverse(group.lag_seconds)));
    let (worst, others) = behind.split_at(behind.len().min(CARDS));
    Ok(html! {
        div.section {
            h2 { "Groups that are behind" }
            a href=(Link::to("/groups").with("sort", "lag")) {
                @if unasked > 0 { (count(unasked)) " more with less lag" } @else { "All groups by lag" }
            }
        }
        @if let Some(error) = failures.first() {
            (notice(Tone::Bad, html! { (counted(failures.len(), "group")) " cannot be described. " (text(error.detail())) }))
        } @else if behind.is_empty() && unasked == 0 {
            (notice(Tone::Good, html! { "No group that you may see is behind." }))
        } @else if behind.is_empty() {
            (notice(Tone::Info, html! { "The groups with the most lag keep up." }))
        }
        @for group in worst { (incident(visit, group, &group.diagnoses[0])) }
        @if !others.is_empty() { section.card { (group_rows(others)) } }
    })
}

fn worth_asking(lagging: &[GroupSummary]) -> Vec<&str> {
    let chosen = ASKED_GROUPS.into_iter().flat_map(|(has_consumers, most)| {
        lagging.iter().filter(move |group| (group.consumers > 0) == has_consumers).take(most)
    });
    chosen.map(|group| group.name.as_str()).collect()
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
            (empty(Icon::Check, "No risks", "Replicas, disks, retention and certificates are in order."))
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
