//! The fleet's instances.

use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::Reply;
use crate::console::kit::*;
use crate::console::link::{Link, Named};
use crate::console::page::Page;
use crate::console::visit::Visit;
use crate::model::{Instance, InstanceState};

pub(super) const LIST: &str = "/instances";

pub(super) fn instance_link(name: &str) -> Link {
    Link::to(LIST).join(name)
}

fn state(instance: &Instance) -> Markup {
    let tone = match instance.state {
        InstanceState::Running => Tone::Good,
        InstanceState::Degraded => Tone::Bad,
        InstanceState::Deleting => Tone::Warn,
        InstanceState::Creating | InstanceState::Changing => Tone::Info,
    };
    badge(tone, instance.state.name())
}

pub(super) async fn list(visit: Visit) -> Reply {
    let found = visit.list_instances(&visit.api, visit.form.page_query()).await?;
    let rows = html! {
        @for it in &found.instances {
            tr {
                td { (name_link(&it.name, instance_link(&it.name))) }
                td { (state(it)) }
                td.figure { (count(it.traffic_mb_per_second)) " MB/s" }
                td.figure { (it.brokers) }
                td { (it.network.name()) }
                td { (text(&it.version)) }
                td { (tag_links(&it.tags, LIST)) }
            }
        }
    };
    let columns = [
        words("Instance"),
        words("State"),
        figure("Traffic"),
        figure("Brokers"),
        words("Network"),
        words("Version"),
        words("Tags"),
    ];
    let is_fleet = visit.api.fleet.get().is_some();
    let advice = match is_fleet {
        true => "An instance is a cluster that you ask for by its traffic.",
        false => "Start this node with --fleet, and it runs clusters to order.",
    };
    let actions = html! {
        @if is_fleet { (primary_button(Icon::Plus, "Create instance", Link::to("/new/instance"))) }
    };
    Ok(Page::new("Instances").actions(actions).body(html! {
        (search_bar(&visit.form, html! { (visit.form.tag_filter()) }))
        section.card {
            (table(&columns, rows, empty(Icon::Node, "No instances", advice)))
            (pager(&visit.form, found.next_page_token.clone()))
        }
    }))
}

pub(super) async fn show(Named(name): Named, visit: Visit) -> Reply {
    let it = visit.instances(&visit.api).describe(&name).await?;
    let (here, may) = (instance_link(&name), |to| visit.may(to, Resource::Instance(&name)));
    let actions = html! {
        @if may(Operation::Alter) {
            (button(Icon::Edit, "Change", here.join("edit")))
            @if it.major_upgrade_available { (button(Icon::Play, "Major upgrade…", here.join("upgrade"))) }
        }
        @if may(Operation::Tag) { (button(Icon::Tag, "Tags", here.join("tags"))) }
        @if may(Operation::Delete) { (button(Icon::Trash, "Delete…", here.join("delete"))) }
    };
    let code =
        |value: &Option<String>| maybe(value.as_ref().map(|it| html! { code { (text(it)) } }));
    let endpoints = facts([
        ("Private, in plain text", code(&it.endpoints.vpc)),
        ("Open to", html! { (text(it.vpc_cidr.as_deref().unwrap_or("Loopback"))) }),
        ("Public, by SASL over TLS", code(&it.endpoints.internet)),
    ]);
    let specification = facts([
        ("Version", text(&it.version)),
        ("Feature level", maybe(it.feature_level)),
        ("Retention", html! { (counted(it.retention_hours, "hour")) }),
        ("Largest message", html! { (it.max_message_mb) " MB" }),
        ("Disk", html! { (count(it.disk_gb)) " GB" }),
        ("When it is full", html! { (it.disk_full_policy.name()) }),
    ]);
    let summary = html! {
        (state(&it))
        @if let Some(activity) = &it.activity { span { (text(activity)) } }
        (tag_links(&it.tags, LIST))
    };
    let page = Page::new(&name).under("Instances", Link::to(LIST)).actions(actions);
    Ok(page.summary(summary).body(html! {
        @if let Some(error) = &it.error { (notice(Tone::Bad, text(error))) }
        @if let Some(failed) = &it.failed_update {
            (notice(Tone::Warn, html! {
                "The update to " b { (text(&failed.version)) } " failed, and is undone. " (text(&failed.reason))
            }))
        }
        dl.stats {
            (stat("Traffic", format!("{} MB/s", count(it.traffic_mb_per_second))))
            (stat("Brokers", it.brokers))
            (stat("Memory of each", bytes(it.broker_memory_bytes)))
            (stat("Disk of each", bytes(it.broker_disk_bytes)))
        }
        (card("Endpoints", endpoints))
        (card("Specification", specification))
        @if let Some(certificate) = &it.ca_certificate {
            (card("Certificate authority", html! { pre { (certificate) } }))
        }
    }))
}
