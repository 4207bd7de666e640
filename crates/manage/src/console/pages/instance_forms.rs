//! Creating, changing, tagging, upgrading and deleting an instance.

use std::collections::BTreeMap;

use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};
use serde::de::DeserializeOwned;

use super::Reply;
use super::instances::{LIST, instance_link};
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::page::Page;
use crate::console::visit::{Form, Visit};
use crate::error::ApiError;
use crate::model::{InstanceChange, NewInstance};

fn below(name: &str, title: &str) -> Page {
    Page::new(title).under("Instances", Link::to(LIST)).under(name, instance_link(name))
}

async fn specification_fields(visit: &Visit) -> Reply<Markup> {
    let (form, mut versions) = (&visit.form, Vec::new());
    if visit.may(Operation::Describe, Resource::Cluster) {
        versions = visit.instances(&visit.api).versions().await?;
    }
    // Or the browser would choose another, and saving the form would start an update.
    versions.extend(form.text("version").filter(|present| !versions.contains(present)));
    let networks = [("vpc", "Private only"), ("internet", "Also public, by SASL over TLS")];
    let policies = [("reject", "Refuse writes"), ("delete-oldest", "Delete the oldest messages")];
    Ok(html! {
        (form.field("traffic", "Traffic in MB/s").number().required().hint("The brokers, and their memory and disk, follow from it. More is throttled."))
        div.pair {
            (form.field("retention", "Retention in hours").number().example("72"))
            (form.field("message", "Largest message in MB").number().example("1"))
        }
        div.pair {
            (form.field("disk", "Disk in GB").number().example("Follows the traffic"))
            (form.field("policy", "When it is full").choice(policies))
        }
        (form.field("network", "Endpoints").choice(networks))
        div.pair {
            (form.field("cidr", "Private network").example("10.0.0.0/16"))
            (form.field("domain", "Public domain").example("kafka.example.com"))
        }
        @if !versions.is_empty() {
            (form.field("version", "Version").one_of(versions.iter().map(String::as_str)))
        }
    })
}

fn keyword<T: DeserializeOwned>(form: &Form, name: &str) -> Reply<Option<T>> {
    let word = form.text(name).map(|text| serde_json::from_value(text.into())).transpose();
    word.map_err(|why| ApiError::bad_request(format!("{name}: {why}.")))
}

pub(super) async fn create(visit: Visit) -> Reply<Response> {
    let (form, specification) = (&visit.form, specification_fields(&visit).await?);
    let fields = html! {
        (form.field("name", "Name").required().focused().hint("Lower-case letters, digits and hyphens."))
        (specification)
        (form.tags_field())
    };
    let page = Page::new("Create an instance").under("Instances", Link::to(LIST));
    visit
        .answer(page.body(save_form(fields, "Create", Link::to(LIST))), async {
            let new = NewInstance {
                name: form.need("name")?,
                traffic_mb_per_second: form.need("traffic")?,
                disk_gb: form.parse("disk")?,
                network: keyword(form, "network")?,
                vpc_cidr: form.text("cidr"),
                domain: form.text("domain"),
                retention_hours: form.parse("retention")?,
                max_message_mb: form.parse("message")?,
                disk_full_policy: keyword(form, "policy")?,
                version: form.text("version"),
                tags: Some(form.pairs("tags", ':')?.into_iter().collect()),
            };
            let instance = visit.instances(&visit.api).create(new).await?;
            Ok(instance_link(&instance.name).after(Done::Created))
        })
        .await
}

pub(super) async fn edit(Named(name): Named, mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Instance(&name))?;
    let it = visit.instances(&visit.api).describe(&name).await?;
    for (field, value) in [
        ("traffic", it.traffic_mb_per_second.to_string()),
        ("retention", it.retention_hours.to_string()),
        ("message", it.max_message_mb.to_string()),
        ("disk", if it.disk_is_fixed { it.disk_gb.to_string() } else { String::new() }),
        ("policy", it.disk_full_policy.name().to_owned()),
        ("network", it.network.name().to_owned()),
        ("cidr", it.vpc_cidr.unwrap_or_default()),
        ("domain", it.domain.unwrap_or_default()),
        ("version", it.version),
    ] {
        visit.form.prefill(field, value);
    }
    let (form, fields) = (&visit.form, specification_fields(&visit).await?);
    let page = below(&name, "Change the instance")
        .about("Its brokers restart one at a time, and clients carry on.")
        .body(save_form(fields, "Save", instance_link(&name)));
    visit
        .answer(page, async {
            let change = InstanceChange {
                traffic_mb_per_second: form.parse("traffic")?,
                disk_gb: Some(form.parse("disk")?),
                network: keyword(form, "network")?,
                vpc_cidr: Some(form.text("cidr")),
                domain: Some(form.text("domain")),
                retention_hours: form.parse("retention")?,
                max_message_mb: form.parse("message")?,
                disk_full_policy: keyword(form, "policy")?,
                version: form.text("version"),
                tags: None,
            };
            save(&visit, &name, change).await
        })
        .await
}

pub(super) async fn tag(Named(name): Named, mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::Tag, Resource::Instance(&name))?;
    let present = visit.instances(&visit.api).describe(&name).await?.tags;
    visit.form.prefill_tags(&present);
    let fields = html! { (visit.form.tags_field()) };
    let page = below(&name, "Tags").body(save_form(fields, "Save", instance_link(&name)));
    visit
        .answer(page, async {
            let mut tags = BTreeMap::from_iter(present.into_keys().map(|key| (key, None)));
            for (key, value) in visit.form.pairs("tags", ':')? {
                tags.insert(key, Some(value));
            }
            save(&visit, &name, InstanceChange { tags: Some(tags), ..InstanceChange::default() })
                .await
        })
        .await
}

pub(super) async fn upgrade(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Instance(&name))?;
    let warning = notice(
        Tone::Warn,
        html! { b { (text(&name)) } " starts to use its version's new formats. It can then never return to an older version." },
    );
    let page =
        below(&name, "Major upgrade").body(danger_form(warning, "Upgrade", instance_link(&name)));
    visit
        .answer(page, async {
            visit.instances(&visit.api).upgrade(&name, true).await?;
            Ok(instance_link(&name).after(Done::Saved))
        })
        .await
}

pub(super) async fn delete(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Delete, Resource::Instance(&name))?;
    let fields = html! {
        (notice(Tone::Warn, html! { "This deletes " b { (text(&name)) } " and all of its messages. It cannot be undone." }))
        (visit.form.field("confirmation", "Type the instance's name to confirm").must_equal(&name).focused())
    };
    let form = danger_form(fields, "Delete the instance", instance_link(&name));
    visit
        .answer(below(&name, "Delete the instance").body(form), async {
            if visit.form.posted("confirmation").map(str::trim) != Some(name.as_str()) {
                return Err(ApiError::bad_request(
                    "That is not the instance's name. Nothing was deleted.",
                ));
            }
            visit.instances(&visit.api).delete(&name).await?;
            Ok(Link::to(LIST).after(Done::Deleted))
        })
        .await
}

async fn save(visit: &Visit, name: &str, change: InstanceChange) -> Reply<Link> {
    visit.instances(&visit.api).change(name, change).await?;
    Ok(instance_link(name).after(Done::Saved))
}
