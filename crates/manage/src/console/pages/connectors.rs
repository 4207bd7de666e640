//! Connectors.

use std::collections::BTreeMap;

use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};
use millrace_connect::{KINDS, Keys};
use serde_json::Value;

use super::Reply;
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::page::Page;
use crate::console::visit::{Form, Visit};
use crate::error::ApiError;
use crate::model::{Connector, ConnectorState};

const LIST: &str = "/connectors";

pub(super) fn link(name: &str) -> Link {
    Link::to(LIST).join(name)
}

pub(super) fn below(name: &str, title: &str) -> Page {
    Page::new(title).under("Connectors", Link::to(LIST)).under(name, link(name))
}

fn state(connector: &Connector) -> Markup {
    let state = match (connector.state, &connector.error) {
        (ConnectorState::Running, None) => badge(Tone::Good, "Running"),
        (ConnectorState::Running, Some(_)) => badge(Tone::Warn, "Retrying"),
        (ConnectorState::Paused, _) => badge(Tone::Plain, "Paused"),
        (ConnectorState::Failed, _) => badge(Tone::Bad, "Failed"),
    };
    html! { (state) @if !connector.expired.is_empty() { " " (badge(Tone::Warn, "Missed messages")) } }
}

fn pretty(keys: &Keys) -> String {
    format!("{:#}", Value::Object(keys.clone()))
}

pub(super) async fn list(visit: Visit) -> Reply {
    let form = &visit.form;
    let found = visit.list_connectors(form.page_query()).await?;
    let rows = html! {
        @for connector in &found.connectors {
            tr {
                td { (name_link(&connector.name, link(&connector.name))) }
                td { (connector.r#type) }
                td { (state(connector)) }
                td.figure { (maybe(connector.lag.map(count))) }
                td { (tag_links(&connector.tags, LIST)) }
            }
        }
    };
    let columns = [words("Connector"), words("Type"), words("State"), figure("Lag"), words("Tags")];
    let advice = "A connector moves messages between topics and another system.";
    let create = primary_button(Icon::Plus, "Create a connector", Link::to("/new/connector"));
    let may_create = visit.may(Operation::Create, Resource::Connector(""));
    Ok(Page::new("Connectors").actions(html! { @if may_create { (create) } }).body(html! {
        (search_bar(form, html! { (form.tag_filter()) }))
        section.card {
            (table(&columns, rows, empty(Icon::Send, "No connectors", advice)))
            (pager(form, found.next_page_token.clone()))
        }
    }))
}

pub(super) async fn show(Named(name): Named, visit: Visit) -> Reply {
    let (connector, here) = (visit.describe_connector(&name).await?, link(&name));
    let may = |operation| visit.may(operation, Resource::Connector(&name));
    let actions = html! {
        @if may(Operation::Alter) {
            @if connector.state == ConnectorState::Running {
                (button(Icon::Skip, "Pause…", here.join("pause")))
            } @else {
                (primary_button(Icon::Play, "Resume…", here.join("resume")))
            }
            (button(Icon::Edit, "Change", here.join("edit")))
        }
        @if may(Operation::Delete) { (button(Icon::Trash, "Delete…", here.join("delete"))) }
    };
    let tone = if connector.state == ConnectorState::Failed { Tone::Bad } else { Tone::Warn };
    let expired = html! {
        @for gap in &connector.expired {
            tr { td { (gap.topic) } td.figure { (gap.partition) } td.figure { (count(gap.count)) } td.figure { (gap.end_offset) } }
        }
    };
    let columns = [words("Topic"), figure("Partition"), figure("Offsets"), figure("Below offset")];
    let body = html! {
        @if let Some(error) = &connector.error { (notice(tone, text(error))) }
        (card("Status", html! { div.padded { (facts([
            ("Type", html! { (connector.r#type) }),
            ("State", state(&connector)),
            ("Lag", maybe(connector.lag.map(count))),
            ("Nodes", id_list(&connector.nodes)),
            ("Group", maybe(connector.group.as_ref().map(|it| name_link(it, Link::group(it))))),
        ])) } }))
        @if !connector.expired.is_empty() {
            (card("Deleted before they were delivered", table(&columns, expired, html! {})))
        }
        @if super::migration::is_mirror(&connector) && !connector.progress.is_null() {
            (super::migration::progress(&connector, may(Operation::Alter)))
        } @else if !connector.progress.is_null() {
            (card("Progress", html! { pre { (text(&format!("{:#}", connector.progress))) } }))
        }
        (card("Configuration", html! { pre { (text(&pretty(&connector.config))) } }))
    };
    let page = Page::new(&name).under("Connectors", Link::to(LIST));
    Ok(page.summary(tag_links(&connector.tags, LIST)).actions(actions).body(body))
}

/// Never from the address, where whoever made a link could have put a URL of their own.
fn posted_config(form: &Form) -> Result<Keys, ApiError> {
    let bad = |field: &str, why| {
        ApiError::bad_request(format!("{field}: this is no JSON object: {why}."))
    };
    let text = form.posted("config").unwrap_or_default().trim_start_matches('\u{feff}');
    let mut keys: Keys =
        serde_json::from_str(text).map_err(|why| bad("config", why.to_string()))?;
    if let Some(secret) = form.secret("credentials") {
        let credentials: Keys = serde_json::from_str(&secret)
            .map_err(|why| bad("credentials", format!("see column {}", why.column())))?;
        keys.insert("credentials".to_owned(), credentials.into());
    }
    Ok(keys)
}

/// A refused form is shown again, but without the secrets that were typed into its configuration.
fn config_fields(form: &Form, otherwise: &Keys) -> Markup {
    let typed = form.posted("config").and_then(|text| serde_json::from_str::<Keys>(text).ok());
    let config =
        pretty(&typed.map_or_else(|| otherwise.clone(), |it| millrace_connect::shown(&it)));
    let hint = "As JSON. They are never shown again.";
    html! {
        (form.field("config", "Configuration").area(12).required().showing(&config))
        (form.field("credentials", "Credentials").secret().example(r#"{"username": "ann", "password": "…"}"#).hint(hint))
        (form.tags_field())
    }
}

pub(super) async fn create(visit: Visit) -> Reply<Response> {
    let form = &visit.form;
    let asked = KINDS.iter().find(|kind| form.raw("type") == Some(kind.name));
    let kind = asked.unwrap_or(&KINDS[0]);
    let fields = html! {
        (form.field("name", "Name").required().focused())
        (config_fields(form, &serde_json::from_str(kind.example).unwrap_or_default()))
    };
    let tabs = KINDS.iter().map(|it| (it.name, Link::to("/new/connector").with("type", it.name)));
    let page =
        Page::new("Create a connector").under("Connectors", Link::to(LIST)).tabs(kind.name, tabs);
    visit
        .answer(page.body(save_form(fields, "Create the connector", Link::to(LIST))), async {
            let (name, tags) = (form.need::<String>("name")?, form.pairs("tags", ':')?);
            let tags = BTreeMap::from_iter(tags);
            visit.broker.authorize_new(&visit.caller, Resource::Connector(&name), &tags)?;
            visit.connectors().create(&name, kind.name, posted_config(form)?, tags).await?;
            Ok(link(&name).after(Done::Created))
        })
        .await
}

pub(super) async fn edit(Named(name): Named, mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Connector(&name))?;
    let old = visit.describe_connector(&name).await?;
    visit.form.prefill_tags(&old.tags);
    let form = &visit.form;
    let fields = save_form(config_fields(form, &old.config), "Save", link(&name));
    visit
        .answer(below(&name, "Change the connector").body(fields), async {
            let mut config =
                Keys::from_iter(old.config.keys().map(|key| (key.clone(), Value::Null)));
            config.extend(posted_config(form)?);
            let mut tags = BTreeMap::from_iter(old.tags.keys().map(|key| (key.clone(), None)));
            tags.extend(
                form.pairs("tags", ':')?.into_iter().map(|(key, value)| (key, Some(value))),
            );
            tags.retain(|key, value| old.tags.get(key) != value.as_ref());
            visit.connectors().change(&name, &config, tags).await?;
            Ok(link(&name).after(Done::Saved))
        })
        .await
}

pub(super) async fn pause(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Connector(&name))?;
    let content =
        html! { p { "It keeps its positions. Retention goes on in its topics meanwhile." } };
    let page = below(&name, "Pause the connector").body(save_form(content, "Pause", link(&name)));
    visit
        .answer(page, async {
            visit.connectors().pause(&name).await?;
            Ok(link(&name).after(Done::Saved))
        })
        .await
}

pub(super) async fn resume(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Connector(&name))?;
    let content = html! { p { "It goes on where it stopped." } };
    let page = below(&name, "Resume the connector").body(save_form(content, "Resume", link(&name)));
    visit
        .answer(page, async {
            visit.connectors().resume(&name).await?;
            Ok(link(&name).after(Done::Saved))
        })
        .await
}

pub(super) async fn delete(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Delete, Resource::Connector(&name))?;
    let content = notice(
        Tone::Warn,
        html! {
            "This deletes " b { (text(&name)) } " with its positions and credentials. A new one would start from the beginning."
        },
    );
    let form = danger_form(content, "Delete the connector", link(&name));
    visit
        .answer(below(&name, "Delete the connector").body(form), async {
            visit.connectors().delete(&name).await?;
            Ok(Link::to(LIST).after(Done::Deleted))
        })
        .await
}
