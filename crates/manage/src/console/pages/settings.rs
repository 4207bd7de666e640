//! The settings of a topic, of one node or of all, and what must follow a raised message size.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::{Reply, topic};
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::page::Page;
use crate::console::visit::{Form, Visit};
use crate::error::ApiError;
use crate::model::{ClientSetting, ConfigValue, Setting, SettingsChange, Topic, TopicChange};

const DEFAULT: &str = "default";

pub(super) async fn of_topic(Named(name): Named, visit: Visit) -> Reply {
    let topic = visit.describe_topic(&name).await?;
    let may_change = visit.may(Operation::AlterConfigs, Resource::Topic(&name));
    let editor = (may_change && topic::is_users_own(&visit, &name))
        .then(|| Link::topic(&name).join("settings").join("edit"));
    Ok(topic::frame(&visit, &topic, "Settings").body(html! {
        (must_follow(&topic.client_settings))
        (search_bar(&visit.form, html! {}))
        (list(&visit.form, settings_of(&topic), editor))
    }))
}

pub(super) async fn edit_of_topic(Named(name): Named, mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::AlterConfigs, Resource::Topic(&name))?;
    let (topic, back) = (visit.describe_topic(&name).await?, Link::topic(&name).join("settings"));
    let (key, editor) = editor(&mut visit.form, settings_of(&topic), &back)?;
    visit
        .answer(topic::below(&name, &key).body(editor), async {
            let config = requested(&visit.form, &key);
            visit.change_topic(&name, TopicChange { config, ..TopicChange::default() }).await?;
            Ok(back.after(Done::Saved))
        })
        .await
}

pub(super) async fn of_nodes(visit: Visit) -> Reply {
    let (form, node) = (&visit.form, visit.form.parse::<i32>("node")?);
    let (found, cluster) = (visit.describe_settings(node).await?, visit.describe_cluster().await?);
    let scopes = Vec::from_iter(
        cluster.nodes.iter().map(|it| (it.id.to_string(), format!("Node {}", it.id))),
    );
    let scopes = [("", "All nodes")]
        .into_iter()
        .chain(scopes.iter().map(|(id, label)| (id.as_str(), label.as_str())));
    let editor = visit
        .may(Operation::AlterConfigs, Resource::Cluster)
        .then(|| Link::to("/settings/edit").with_some("node", node));
    let about = match node {
        Some(_) => "Every setting of one node. Its own value wins over the one for all nodes.",
        None => {
            "What can be changed for all nodes while they run. Choose a node to see every setting."
        }
    };
    Ok(Page::new("Settings").about(about).body(html! {
        (must_follow(&found.client_settings))
        (search_bar(form, html! { (form.field("node", "Of").choice(scopes)) }))
        (list(form, found.settings, editor))
    }))
}

pub(super) async fn edit_of_nodes(mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::AlterConfigs, Resource::Cluster)?;
    let node = visit.form.parse::<i32>("node")?;
    let (found, back) =
        (visit.describe_settings(node).await?, Link::to("/settings").with_some("node", node));
    let (key, editor) = editor(&mut visit.form, found.settings, &back)?;
    let scope = node.map_or("For all nodes".to_owned(), |id| format!("For node {id}"));
    let page = Page::new(&key).under("Settings", back.clone()).about(&scope);
    visit
        .answer(page.body(editor), async {
            visit
                .change_settings(node, SettingsChange { config: requested(&visit.form, &key) })
                .await?;
            Ok(back.after(Done::Saved))
        })
        .await
}

fn settings_of(topic: &Topic) -> Vec<Setting> {
    let settings = topic.config.iter().map(|(key, value)| Setting {
        key: key.clone(),
        value: Some(value.clone()),
        source: if topic.overrides.contains(key) { "topic" } else { DEFAULT }.to_owned(),
        changeable: true,
        description: String::new(),
    });
    settings.collect()
}

/// Those that were set come first.
fn list(form: &Form, mut settings: Vec<Setting>, editor: Option<Link>) -> Markup {
    let search = form.text("search").unwrap_or_default().to_lowercase();
    settings.retain(|setting| setting.key.contains(&search));
    settings.sort_by_key(|setting| setting.source == DEFAULT);
    let (shown, pager) = window(form, "from", &settings);
    let rows = html! {
        @for setting in shown {
            tr {
                td {
                    b { (text(&setting.key)) }
                    @if !setting.description.is_empty() { p.faint { (description(setting)) } }
                }
                td { code { (maybe(setting.value.as_deref().filter(|it| !it.is_empty()).map(text))) } }
                td { (badge(if setting.source == DEFAULT { Tone::Plain } else { Tone::Info }, &setting.source)) }
                td.figure {
                    @if let Some(editor) = editor.clone().filter(|_| setting.changeable) {
                        a.act href=(editor.with("key", &setting.key)) aria-label={ "Change " (setting.key) } { "Change" }
                    }
                }
            }
        }
    };
    let columns = [words("Key"), words("Value"), words("Set by"), figure("Actions")];
    let nothing = empty(Icon::Sliders, "No settings", "No key matches the search.");
    html! { section.card { (table(&columns, rows, nothing)) (pager) } }
}

/// Descriptions have their keys and values between backticks.
fn description(setting: &Setting) -> Markup {
    html! {
        @for (index, part) in setting.description.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// The key that the address names, and its form.
fn editor(form: &mut Form, settings: Vec<Setting>, back: &Link) -> Reply<(String, Markup)> {
    let key: String = form.need("key")?;
    let setting = settings.into_iter().find(|setting| setting.key == key);
    let setting =
        setting.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "There is no such setting."))?;
    form.prefill("value", setting.value.as_deref().unwrap_or_default());
    let deletes = key.contains("retention") || key.ends_with("cleanup.policy");
    let fields = html! {
        @if !setting.description.is_empty() { p { (description(&setting)) } }
        @if deletes { (notice(Tone::Warn, html! { "Messages that the new value does not keep are deleted, and cannot be brought back." })) }
        (form.field("value", "Value").focused())
        @if setting.source != DEFAULT { (form.field("unset", "Return to the default instead").check()) }
    };
    Ok((key, if deletes { danger_form } else { save_form }(fields, "Save", back.clone())))
}

fn requested(form: &Form, key: &str) -> BTreeMap<String, Option<ConfigValue>> {
    let value = ConfigValue::Text(form.text("value").unwrap_or_default());
    [(key.to_owned(), (!form.is_checked("unset")).then_some(value))].into()
}

fn must_follow(settings: &[ClientSetting]) -> Markup {
    let rows = html! {
        @for setting in settings {
            tr { td { (setting.client) } td { code { (setting.key) } } td.figure { code { (setting.value) } } }
        }
    };
    let aside =
        html! { "The size limit is above Kafka's default, and so above that of these clients." };
    html! {
        @if !settings.is_empty() {
            (card_with("Client settings that must follow", aside,
                table(&[words("Client"), words("Setting"), figure("At least")], rows, html! {})))
        }
    }
}
