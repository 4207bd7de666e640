//! Skipping, resetting, configuring, creating and deleting a group.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::Reply;
use super::message::{LISTED_BYTES, details};
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::page::Page;
use crate::console::visit::{Form, Visit, missing};
use crate::error::ApiError;
use crate::model::{End, Group, GroupSettings, Move, Reset, ResetTarget, Skip};

const TARGETS: [(&str, &str); 4] = [
    ("latest", "Latest: clear the backlog"),
    ("earliest", "Earliest: read everything again"),
    ("time", "A time"),
    ("offset", "An offset"),
];

fn below(group: &str, title: &str) -> Page {
    Page::new(title).under("Groups", Link::to("/groups")).under(group, Link::group(group))
}

pub(super) async fn skip(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Read, Resource::Group(&name))?;
    let form = &visit.form;
    let (topic, partition): (String, i32) = (form.need("topic")?, form.need("partition")?);
    let skip =
        |offset, dry_run| Skip { topic: topic.clone(), partition, offset, dry_run: Some(dry_run) };
    let message = visit.skip_message(&name, skip(form.parse("offset")?, true)).await?.message;
    let content = html! {
        (notice(Tone::Warn, html! {
            b { (text(&name)) } " will never handle this message, offset " (message.offset) " in partition "
            (partition) " of " b { (topic) } ". It stays in the topic. The consumer that has the partition "
            "is made to join again, and goes on after it."
        }))
        (details(&message, LISTED_BYTES))
        // So that only the message that was shown is skipped, however often this is sent.
        input type="hidden" name="offset" value=(message.offset);
    };
    let page = below(&name, "Skip a message").body(danger_form(
        content,
        "Skip the message",
        Link::group(&name),
    ));
    visit
        .answer(page, async {
            visit.skip_message(&name, skip(Some(form.need("offset")?), false)).await?;
            Ok(Link::group(&name).after(Done::Skipped))
        })
        .await
}

/// The choice goes into the address. Its preview comes with the button that carries it out.
pub(super) async fn reset(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Read, Resource::Group(&name))?;
    let (form, group) = (&visit.form, visit.describe_group(&name).await?);
    let (page, choice) = (below(&name, "Reset the group"), reset_choice(form, &group));
    if form.raw("to").is_none() {
        return Ok(page.body(choice).into_response());
    }
    let preview = async { visit.reset_group(&name, requested_reset(form, true)?).await };
    let moves = match preview.await {
        Ok(moves) => moves.partitions,
        Err(error) => return Ok(page.body(choice).refused(error).into_response()),
    };
    let confirmation =
        danger_form(reset_preview(form, &group, &moves), "Reset the group", Link::group(&name));
    visit
        .answer(page.body(html! { div.halves { (choice) (confirmation) } }), async {
            visit.reset_group(&name, requested_reset(form, false)?).await?;
            Ok(Link::group(&name).after(Done::Reset))
        })
        .await
}

fn requested_reset(form: &Form, dry_run: bool) -> Reply<Reset> {
    let to = match form.raw("to") {
        Some("earliest") => ResetTarget::Earliest,
        Some("latest") => ResetTarget::Latest,
        Some("time") => ResetTarget::Time(form.time("time")?.ok_or_else(|| missing("time"))?),
        Some("offset") => ResetTarget::Offset(form.need("offset")?),
        _ => return Err(ApiError::bad_request("to: expected earliest, latest, time or offset.")),
    };
    let (topic, partition) = (form.need("topic")?, form.parse("partition")?);
    Ok(Reset {
        topic,
        to,
        partition,
        dry_run: Some(dry_run),
        force: Some(form.is_checked("force")),
    })
}

fn reset_choice(form: &Form, group: &Group) -> Markup {
    let mut topics = BTreeSet::from_iter(group.partitions.iter().map(|row| row.topic.as_str()));
    let topic = form.field("topic", "Topic").required();
    let topic = if topics.is_empty() {
        topic
    } else {
        topics.extend(form.raw("topic"));
        topic.one_of(topics)
    };
    html! {
        form.card.fields.reset {
            div.pair { (topic) (form.field("partition", "Partition").number().example("All")) }
            (form.field("to", "Move to").choice(TARGETS))
            (form.field("time", "Time (UTC)").time().hint("The group goes on with the first message at or after it."))
            (form.field("offset", "Next to read").number().hint("The offset of the first message that the group is to read."))
            div.actions { button.button.primary { "Preview" } }
        }
    }
}

fn reset_preview(form: &Form, group: &Group, moves: &[Move]) -> Markup {
    let distances = || moves.iter().filter_map(|it| Some(it.cursor - it.previous?));
    let passed: i64 = distances().map(|distance| distance.max(0)).sum();
    let repeated: i64 = distances().map(|distance| (-distance).max(0)).sum();
    let (shown, pager) = window(form, "from", moves);
    let rows = html! {
        @for step in shown {
            tr {
                td { (step.topic) ", " (step.partition) }
                td.figure { (maybe(step.previous)) }
                td.figure { b { (step.cursor) } }
                td.figure { (count(step.lag)) }
            }
        }
    };
    let columns = [
        words("Partition"),
        figure("Next to read, now"),
        figure("Afterwards"),
        figure("Lag afterwards"),
    ];
    html! {
        h2 { "Preview" }
        (notice(Tone::Warn, html! {
            "The group passes over " b { (counted(passed, "message")) } " and reads " b { (count(repeated)) } " again."
            @if form.raw("to") == Some("latest") { " It also passes over what arrives until you confirm." }
        }))
        div { (table(&columns, rows, html! {})) (pager) }
        @if !group.consumers.is_empty() {
            (form.field("force", "Evict the group's consumers").check().required().hint("They join again, and go on from the new cursors."))
        }
    }
}

pub(super) async fn create(mut visit: Visit) -> Reply<Response> {
    visit.form.prefill("order", true);
    let form = &visit.form;
    let fields =
        html! { (form.field("name", "Name").required().focused()) (settings_fields(form, true)) };
    let page = Page::new("Create a group").under("Groups", Link::to("/groups"));
    visit
        .answer(page.body(save_form(fields, "Create", Link::to("/groups"))), async {
            let name: String = form.need("name")?;
            // Putting a group that exists would replace its settings.
            if visit.describe_group(&name).await.is_ok() {
                return Err(ApiError::new(StatusCode::CONFLICT, "There is a group of this name."));
            }
            visit.put_group(&name, requested_settings(form)?).await?;
            Ok(Link::group(&name).after(Done::Created))
        })
        .await
}

pub(super) async fn configure(Named(name): Named, mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::AlterConfigs, Resource::Group(&name))?;
    let group = visit.describe_group(&name).await?;
    visit.form.prefill("start", if group.start == End::Latest { "latest" } else { "earliest" });
    visit.form.prefill("timeout", group.timeout_seconds);
    visit.form.prefill("order", group.order);
    visit.form.prefill("ephemeral", group.ephemeral);
    visit.form.prefill_tags(&group.tags);
    let fields = settings_fields(&visit.form, visit.may(Operation::Tag, Resource::Group(&name)));
    let page =
        below(&name, "Settings and tags").body(save_form(fields, "Save", Link::group(&name)));
    visit
        .answer(page, async {
            visit.put_group(&name, requested_settings(&visit.form)?).await?;
            Ok(Link::group(&name).after(Done::Saved))
        })
        .await
}

fn settings_fields(form: &Form, with_tags: bool) -> Markup {
    html! {
        div.pair {
            (form.field("start", "Begins a new topic at").choice([("earliest", "Earliest"), ("latest", "Latest")]))
            (form.field("timeout", "HTTP consumers' timeout, in seconds").number())
        }
        (form.field("order", "Keep each key in order").check().hint("A range topic's partition is read only after its ancestors."))
        (form.field("ephemeral", "Ephemeral").check().hint("The group and its cursors are deleted once a timeout passes without consumers."))
        @if with_tags { (form.tags_field()) }
    }
}

fn requested_settings(form: &Form) -> Reply<GroupSettings> {
    let tags = form.raw("tags").map(|_| form.pairs("tags", ':')).transpose()?;
    Ok(GroupSettings {
        order: Some(form.is_checked("order")),
        timeout_seconds: form.parse("timeout")?,
        start: Some(if form.raw("start") == Some("latest") { End::Latest } else { End::Earliest }),
        ephemeral: Some(form.is_checked("ephemeral")),
        tags: tags.map(|tags| tags.into_iter().collect()),
    })
}

pub(super) async fn delete(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Delete, Resource::Group(&name))?;
    let warning = notice(
        Tone::Warn,
        html! {
            "This deletes " b { (text(&name)) } " with its cursors. A consumer that joins it later will not know where it was."
        },
    );
    let page = below(&name, "Delete the group").body(danger_form(
        warning,
        "Delete the group",
        Link::group(&name),
    ));
    visit
        .answer(page, async {
            visit.delete_group(&name).await?;
            Ok(Link::to("/groups").after(Done::Deleted))
        })
        .await
}
