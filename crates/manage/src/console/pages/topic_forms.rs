//! Creating, growing, tagging, protecting and deleting a topic.

use std::collections::BTreeMap;

use axum::response::Response;
use maud::html;
use millrace_access::{Operation, Resource};

use super::Reply;
use super::topic::below;
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::page::Page;
use crate::console::visit::Visit;
use crate::error::ApiError;
use crate::model::{ConfigValue, NewTopic, TopicChange, TopicRestore};

pub(super) async fn create(visit: Visit) -> Reply<Response> {
    let form = &visit.form;
    let kinds = [("", "Fixed, as in Kafka"), ("range", "Ranges, which split and merge")];
    let engines = [("", "Local disks"), ("cloud", "Cloud: older messages in an object store")];
    let fields = html! {
        (form.field("name", "Name").required().focused().hint("Letters, digits, dots, hyphens and underscores."))
        div.pair {
            (form.field("partitions", "Partitions").number().example("The cluster's default"))
            (form.field("replicas", "Replicas").number().example("The cluster's default"))
        }
        (form.field("partitioning", "Partitioning").choice(kinds))
        (form.field("engine", "Storage").choice(engines))
        (form.field("settings", "Settings").area(3).example("retention.ms=604800000").hint("One key=value on each line."))
        (form.tags_field())
    };
    let page = Page::new("Create a topic").under("Topics", Link::to("/topics"));
    let page = page.body(save_form(fields, "Create", Link::to("/topics")));
    visit
        .answer(page, async {
            let mut config = form.pairs("settings", '=')?;
            config.extend(form.text("partitioning").map(|kind| ("partitioning".to_owned(), kind)));
            config.extend(form.text("engine").map(|engine| ("storage.engine".to_owned(), engine)));
            let new = NewTopic {
                name: form.need("name")?,
                partition_count: form.parse("partitions")?,
                replication_factor: form.parse("replicas")?,
                config: config
                    .into_iter()
                    .map(|(key, value)| (key, ConfigValue::Text(value)))
                    .collect(),
                tags: form.pairs("tags", ':')?.into_iter().collect(),
            };
            let topic = visit.create_topic(new).await?;
            let link = Link::topic(&topic.name);
            Ok(if topic.client_settings.is_empty() { link } else { link.join("settings") }
                .after(Done::Created))
        })
        .await
}

pub(super) async fn restore(visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let form = &visit.form;
    let fields = html! {
        p { "This copies the uploaded messages of a cloud topic, with their offsets. The topic appears when all are there." }
        (form.field("name", "Name").required().focused())
        (form.field("url", "Store").required().example("s3://bucket/prefix").hint("The cloud.url of the cluster that had the topic."))
    };
    let page = Page::new("Restore a topic").under("Topics", Link::to("/topics"));
    let page = page.body(save_form(fields, "Restore", Link::to("/topics")));
    visit
        .answer(page, async {
            let name: String = form.need("name")?;
            let started =
                visit.restore_topic(&name, TopicRestore { url: form.need("url")? }).await?;
            Ok(Link::to("/tasks").join(&started.task_id))
        })
        .await
}

pub(super) async fn grow(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Topic(&name))?;
    let present = visit.describe_topic(&name).await?.partitions.len();
    let fields = html! {
        p { "The topic has " (counted(present, "partition")) "." }
        (notice(Tone::Warn, html! {
            "Partitions cannot be taken away again. Keys will map to other partitions than before, "
            "so a key's new messages may be read before its old ones."
        }))
        (visit.form.field("partitions", "Partitions in all").number().required().focused())
    };
    let page = below(&name, "Add partitions").body(danger_form(
        fields,
        "Add partitions",
        Link::topic(&name),
    ));
    visit
        .answer(page, async {
            let partition_count = Some(visit.form.need("partitions")?);
            save(&visit, &name, TopicChange { partition_count, ..TopicChange::default() }).await
        })
        .await
}

pub(super) async fn tag(Named(name): Named, mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::Tag, Resource::Topic(&name))?;
    let present = visit.describe_topic(&name).await?.tags;
    visit.form.prefill_tags(&present);
    let fields = html! { (visit.form.tags_field()) };
    let page = below(&name, "Tags").body(save_form(fields, "Save", Link::topic(&name)));
    visit
        .answer(page, async {
            let mut tags = BTreeMap::from_iter(present.into_keys().map(|key| (key, None)));
            tags.extend(
                visit.form.pairs("tags", ':')?.into_iter().map(|(key, value)| (key, Some(value))),
            );
            save(&visit, &name, TopicChange { tags, ..TopicChange::default() }).await
        })
        .await
}

pub(super) async fn protect(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::AlterConfigs, Resource::Topic(&name))?;
    let is_protected = visit.describe_topic(&name).await?.protected;
    let fields = html! {
        p { "While a topic is protected, nobody can delete it: not here, and not by any client." }
        input type="hidden" name="protected" value=(!is_protected);
    };
    let page = match is_protected {
        true => below(&name, "Lift the protection").body(danger_form(
            fields,
            "Unprotect",
            Link::topic(&name),
        )),
        false => {
            below(&name, "Protect the topic").body(save_form(fields, "Protect", Link::topic(&name)))
        }
    };
    visit
        .answer(page, async {
            let value = ConfigValue::Flag(visit.form.need("protected")?);
            let config = [("deletion.protection".to_owned(), Some(value))].into();
            save(&visit, &name, TopicChange { config, ..TopicChange::default() }).await
        })
        .await
}

pub(super) async fn delete(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Delete, Resource::Topic(&name))?;
    let topic = visit.describe_topic(&name).await?;
    let size = bytes(topic.partitions.iter().filter_map(|partition| partition.bytes).sum());
    let fields = html! {
        (notice(Tone::Warn, html! {
            "This deletes " b { (name) } " and all of its messages, " (size) " in "
            (counted(topic.partitions.len(), "partition")) ". It cannot be undone."
        }))
        (visit.form.field("confirmation", "Type the topic's name to confirm").must_equal(&name).focused())
    };
    let page = below(&name, "Delete the topic").body(danger_form(
        fields,
        "Delete the topic",
        Link::topic(&name),
    ));
    visit
        .answer(page, async {
            if visit.form.posted("confirmation").map(str::trim) != Some(name.as_str()) {
                return Err(ApiError::bad_request(
                    "That is not the topic's name. Nothing was deleted.",
                ));
            }
            visit.delete_topic(name.clone()).await?;
            Ok(Link::to("/topics").after(Done::Deleted))
        })
        .await
}

async fn save(visit: &Visit, name: &str, change: TopicChange) -> Reply<Link> {
    visit.change_topic(name, change).await?;
    Ok(Link::topic(name).after(Done::Saved))
}
