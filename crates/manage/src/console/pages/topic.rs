//! A topic: its heading, its partitions, its groups and its traffic.

use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::message::inline;
use super::{Reply, charts, lineage, lists};
use crate::console::kit::*;
use crate::console::link::{Link, Named};
use crate::console::page::Page;
use crate::console::visit::Visit;
use crate::model::{HistoryQuery, Partition, PartitionState, Topic, TopicTraffic, Traffic};

pub(super) const NEXT_OFFSET: Column = figure("Next offset")
    .noted("is the one that the next message gets: the newest message's plus one.");

/// The heading that a topic's tabs share.
pub(super) fn frame(visit: &Visit, topic: &Topic, tab: &str) -> Page {
    let (here, may) = (Link::topic(&topic.name), |it| visit.may(it, Resource::Topic(&topic.name)));
    let known = visit.broker.image().topic(&topic.name).cloned();
    let inlet_for = known.as_ref().and_then(|known| known.inlet_for());
    let offers = |it| may(it) && is_users_own(visit, &topic.name);
    let summary = html! {
        @if let Some(read) = inlet_for { span { "The inlet of " (name_link(read, Link::topic(read))) } }
        @if topic.routing.is_some() { (badge(Tone::Info, "Range topic")) }
        @if topic.protected { (badge(Tone::Info, "Protected")) }
        (tag_links(&topic.tags, "/topics"))
    };
    let actions = html! {
        @if offers(Operation::Write) { (button(Icon::Send, "Send a message", here.join("send"))) }
        @if offers(Operation::Tag) { (button(Icon::Tag, "Tags", here.join("tags"))) }
        @if offers(Operation::AlterConfigs) {
            (button(Icon::Shield, if topic.protected { "Unprotect…" } else { "Protect…" }, here.join("protect")))
        }
        @if offers(Operation::Delete) && !topic.protected { (button(Icon::Trash, "Delete…", here.join("delete"))) }
    };
    let tabs = [
        Some(("Partitions", here.clone())),
        (may(Operation::Read) && inlet_for.is_none()).then(|| ("Messages", here.join("messages"))),
        Some(("Groups", here.join("groups"))),
        Some(("Traffic", here.join("traffic"))),
        Some(("Settings", here.join("settings"))),
    ];
    let page = Page::new(&topic.name).under("Topics", Link::to("/topics"));
    page.summary(summary).actions(actions).tabs(tab, tabs.into_iter().flatten())
}

/// Inlets and internal topics are the cluster's to change.
pub(super) fn is_users_own(visit: &Visit, name: &str) -> bool {
    visit.broker.image().topic(name).is_some_and(|topic| !topic.is_inlet() && !topic.is_internal())
}

/// A page below a topic.
pub(super) fn below(topic: &str, title: impl Into<String>) -> Page {
    Page::new(title).under("Topics", Link::to("/topics")).under(topic, Link::topic(topic))
}

pub(super) fn is_open(partition: &Partition) -> bool {
    matches!(partition.state, PartitionState::Open)
}

pub(super) async fn partitions(Named(name): Named, visit: Visit) -> Reply {
    let topic = visit.describe_topic(&name).await?;
    let may_alter =
        visit.may(Operation::Alter, Resource::Topic(&name)) && is_users_own(&visit, &name);
    let is_compacted = topic.config.get("cleanup.policy").is_some_and(|it| it.contains("compact"));
    let sum =
        |of: fn(&Traffic) -> f64| topic.partitions.iter().map(|it| of(&it.traffic)).sum::<f64>();
    let traffic = Traffic {
        messages_in_per_second: sum(|it| it.messages_in_per_second),
        bytes_in_per_second: sum(|it| it.bytes_in_per_second),
        bytes_out_per_second: sum(|it| it.bytes_out_per_second),
    };
    let (shown, pager) = window(&visit.form, "from", &topic.partitions);
    let rows = html! { @for partition in shown { (row(partition)) } };
    let columns = [
        words("Partition"),
        words("Leader"),
        words("Replicas"),
        words("In sync"),
        figure("Earliest"),
        NEXT_OFFSET,
        figure("Size"),
        figure("In"),
        figure("Out"),
    ];
    let actions = html! {
        @if may_alter { (button(Icon::Node, "Replicas…", Link::topic(&name).join("replicas"))) }
        @if may_alter && topic.routing.is_none() {
            (button(Icon::Plus, "Add partitions…", Link::topic(&name).join("grow")))
            @if !is_compacted { (button(Icon::Split, "Convert to ranges…", Link::topic(&name).join("convert"))) }
        }
    };
    Ok(frame(&visit, &topic, "Partitions").body(html! {
        dl.stats {
            (stat("Partitions", count(topic.partitions.len())))
            (stat("Partition replicas", count(topic.partition_replicas)))
            (stat("Size", bytes(topic.partitions.iter().filter_map(|it| it.bytes).sum())))
            (charts::rates(&traffic))
        }
        @if let Some(routing) = &topic.routing { (lineage::section(&visit.form, &topic, routing, may_alter)) }
        (card_with("Partitions", actions, html! { (table(&columns, rows, html! {})) (pager) }))
    }))
}

fn row(partition: &Partition) -> Markup {
    html! {
        tr {
            td {
                b { (partition.id) }
                @if !is_open(partition) { (badge(Tone::Plain, "Sealed")) }
                @if partition.leader.is_none() && !partition.replicas.is_empty() { (badge(Tone::Bad, "Offline")) }
                @if let Some(error) = &partition.error { p.fault { (text(error)) } }
            }
            td { (maybe(partition.leader)) }
            td { (id_list(&partition.replicas)) }
            td {
                (id_list(&partition.isr))
                @if partition.isr.len() < partition.replicas.len() { (badge(Tone::Warn, "Under-replicated")) }
            }
            td.figure { (maybe(partition.earliest_offset)) }
            td.figure { (maybe(partition.latest_offset)) }
            td.figure { (maybe(partition.bytes.map(bytes))) }
            td.figure { (rate(partition.traffic.bytes_in_per_second)) }
            td.figure { (rate(partition.traffic.bytes_out_per_second)) }
        }
    }
}

pub(super) async fn groups(Named(name): Named, visit: Visit) -> Reply {
    let topic = visit.describe_topic(&name).await?;
    let list = lists::group_list(&visit, Some(&name)).await?;
    Ok(frame(&visit, &topic, "Groups").body(list))
}

pub(super) async fn traffic(Named(name): Named, visit: Visit) -> Reply {
    let (topic, traffic) = (visit.describe_topic(&name).await?, visit.topic_traffic(&name).await?);
    let subject = HistoryQuery { topic: Some(name), ..HistoryQuery::default() };
    let history = charts::history(&visit, subject).await?;
    Ok(frame(&visit, &topic, "Traffic").body(html! {
        (charts::period(&visit.form))
        div.charts { (charts::traffic(&history)) (charts::lag(&history)) (charts::stored(&history)) }
        div.halves { (busiest_keys(&traffic)) (busiest_clients(&traffic)) }
    }))
}

fn busiest_keys(traffic: &TopicTraffic) -> Markup {
    let rows = html! {
        @for busy in traffic.keys.iter().flatten() {
            tr {
                td { (inline(busy.key.as_ref())) }
                td.figure { (format!("{:.1} %", busy.percent)) (meter(busy.percent, 100.0)) }
            }
        }
    };
    let nothing = match traffic.keys {
        Some(_) => {
            empty(Icon::Key, "No recent writes", "Keys are sampled from the last few minutes.")
        }
        None => empty(Icon::Lock, "Hidden", "Keys are for those who may read the topic."),
    };
    let share = figure("Share").noted("of the bytes written lately, estimated from a sample.");
    card("Busiest keys", table(&[words("Key"), share], rows, nothing))
}

fn busiest_clients(traffic: &TopicTraffic) -> Markup {
    let rows = html! {
        @for client in &traffic.clients {
            tr {
                td { (text(client.client_id.as_deref().unwrap_or("HTTP"))) }
                td { (text(client.user.as_deref().unwrap_or("Administrator"))) }
                td { (client.host) }
                td.figure { (rate(client.bytes_in_per_second)) }
                td.figure { (rate(client.bytes_out_per_second)) }
            }
        }
    };
    let columns = [words("Client"), words("User"), words("Host"), figure("In"), figure("Out")];
    let nothing =
        empty(Icon::User, "No recent clients", "Nobody has written or read in the last minute.");
    card("Busiest clients", table(&columns, rows, nothing))
}
