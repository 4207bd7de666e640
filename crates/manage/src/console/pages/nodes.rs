//! The nodes, with their endpoints and disks.

use axum::http::StatusCode;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::{Reply, charts, tasks};
use crate::console::kit::*;
use crate::console::link::Link;
use crate::console::page::Page;
use crate::console::visit::Visit;
use crate::error::ApiError;
use crate::extract::Segments;
use crate::model::{Cluster, Disk, HistoryQuery, Node, TrafficQuery};

pub(super) async fn list(visit: Visit) -> Reply {
    let cluster = visit.describe_cluster().await?;
    let traffic = visit.traffic(TrafficQuery::default()).await?;
    let history = charts::history(&visit, HistoryQuery::default()).await?;
    let rows = html! {
        @for node in &cluster.nodes {
            @let rates = traffic.nodes.iter().find(|it| it.id == node.id).map(|it| it.rates);
            tr {
                td { a.name href=(Link::to("/nodes").join(node.id)) { "Node " (node.id) } (marks(&cluster, node)) }
                td { (maybe(node.rack.as_deref().map(text))) }
                td { @for it in &node.endpoints { div { code { (text(&it.host)) ":" (it.port) } } } }
                td.figure { (count(node.leaders)) }
                td.figure { (count(node.replicas)) }
                td.figure { (maybe(node.alive.then(|| bytes(node.disk_bytes)))) }
                td.figure { (maybe(rates.map(|it| rate(it.bytes_in_per_second)))) }
                td.figure { (maybe(rates.map(|it| rate(it.bytes_out_per_second)))) }
            }
        }
    };
    let columns = [
        words("Node"),
        words("Rack"),
        words("Endpoints"),
        figure("Leaders"),
        figure("Replicas"),
        figure("Stored"),
        figure("In"),
        figure("Out"),
    ];
    let summary = html! { span { "Cluster " code { (cluster.id) } ", at feature level " (cluster.feature_level) } };
    Ok(Page::new("Nodes").summary(summary).actions(tasks::rebalance_button(&visit)).body(html! {
        section.card { (table(&columns, rows, html! {})) }
        (charts::period(&visit.form))
        div.charts { (charts::traffic(&history)) (charts::stored(&history)) }
    }))
}

fn marks(cluster: &Cluster, node: &Node) -> Markup {
    html! {
        @if node.alive { (badge(Tone::Good, "Up")) } @else { (badge(Tone::Bad, "Down")) }
        @if node.draining { (badge(Tone::Warn, if node.replicas == 0 { "Drained" } else { "Draining" })) }
        @if cluster.controller == Some(node.id) {
            (badge(Tone::Info, "Controller"))
        } @else if cluster.voters.contains(&node.id) {
            (badge(Tone::Plain, "Voter"))
        }
    }
}

pub(super) async fn show(Segments(id): Segments<i32>, visit: Visit) -> Reply {
    let cluster = visit.describe_cluster().await?;
    let Some(node) = cluster.nodes.iter().find(|node| node.id == id) else {
        return Err(ApiError::new(StatusCode::NOT_FOUND, format!("There is no node {id}.")));
    };
    let history =
        charts::history(&visit, HistoryQuery { node: Some(id), ..HistoryQuery::default() }).await?;
    let endpoints = html! {
        @for it in &node.endpoints {
            tr {
                td { (text(&it.listener)) }
                td { code { (text(&it.host)) ":" (it.port) } }
                td { (maybe(it.protocol.as_deref())) }
            }
        }
    };
    let no_endpoints = empty(Icon::Node, "No endpoints", "This node serves no Kafka clients.");
    let actions = html! {
        @if node.alive { (button(Icon::Sliders, "Settings", Link::to("/settings").with("node", id))) }
        @if cluster.nodes.len() > 1 && visit.may(Operation::Alter, Resource::Cluster) {
            @let here = Link::to("/nodes").join(id);
            @if node.draining {
                (button(Icon::Rewind, "Readmit…", here.join("readmit")))
            } @else {
                (button(Icon::Send, "Drain…", here.join("drain")))
            }
            (button(Icon::Exit, "Remove…", here.join("remove")))
        }
    };
    let page = Page::new(format!("Node {id}")).under("Nodes", Link::to("/nodes"));
    Ok(page.summary(marks(&cluster, node)).actions(actions).body(html! {
        (disks(&node.disks))
        (card("Endpoints", table(&[words("Listener"), words("Address"), words("Protocol")], endpoints, no_endpoints)))
        (charts::period(&visit.form))
        div.charts { (charts::traffic(&history)) (charts::stored(&history)) }
    }))
}

fn disks(disks: &[Disk]) -> Markup {
    let rows = html! {
        @for disk in disks {
            tr {
                td { code { (text(&disk.path)) } @if !disk.online { (badge(Tone::Bad, "Out of service")) } }
                td.figure { (maybe(disk.online.then(|| bytes(disk.used_bytes)))) }
                td.figure { (maybe(disk.online.then(|| bytes(disk.free_bytes)))) }
                td.figure { (bytes(disk.total_bytes)) }
                td { @if disk.online { (meter(disk.total_bytes.saturating_sub(disk.free_bytes) as f64, disk.total_bytes as f64)) } }
            }
        }
    };
    let columns =
        [words("Directory"), figure("Stored"), figure("Free"), figure("Capacity"), words("Filled")];
    card(
        "Disks",
        table(
            &columns,
            rows,
            empty(Icon::Node, "Unknown", "The node does not say what disks it has."),
        ),
    )
}
