//! A `kafka-source`'s progress, and its promotion.

use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::Reply;
use super::connectors::{below, link};
use crate::console::kit::*;
use crate::console::link::{Done, Named};
use crate::console::visit::Visit;
use crate::model::Connector;

pub(super) fn is_mirror(connector: &Connector) -> bool {
    connector.r#type == "kafka-source"
}

pub(super) fn progress(connector: &Connector, may_promote: bool) -> Markup {
    let progress = &connector.progress;
    let number = |key: &str| progress[key].as_u64().unwrap_or_default();
    let lines = |key: &str| {
        let lines = progress[key].as_array().into_iter().flatten();
        Vec::from_iter(lines.filter_map(|it| it.as_str()))
    };
    let (copied, offsets) = (number("copied"), number("offsets"));
    let is_promoted = progress["promoted"] == true;
    let messages = html! {
        @if is_promoted {
            "Promoted: the topics are writable"
        } @else {
            (count(copied)) " of " (count(offsets)) " offsets in " (counted(number("topics"), "topic"))
            (meter(copied as f64, offsets as f64))
        }
    };
    let figures = facts([
        ("Messages", messages),
        ("Groups", html! { (count(number("groups"))) }),
        ("ACLs", html! { (count(number("acls"))) }),
        ("Schemas", html! { (count(number("schemas"))) }),
    ]);
    let content = html! {
        (figures)
        @for (key, title) in [("problems", "Left behind"), ("notes", "Different from the source")] {
            @if !lines(key).is_empty() {
                h3 { (title) }
                ul { @for line in lines(key) { li { (text(line)) } } }
            }
        }
        @if may_promote && !is_promoted {
            p { (primary_button(Icon::Play, "Promote…", link(&connector.name).join("promote"))) }
        }
    };
    card("Migration", content)
}

pub(super) async fn promote(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Connector(&name))?;
    let content = html! {
        p {
            "Stop the source's producers and consumers first. If nothing is left behind, copying ends "
            "for good and the topics become writable."
        }
    };
    let form = save_form(content, "Promote", link(&name));
    visit
        .answer(below(&name, "Promote the connector").body(form), async {
            visit.connectors().promote(&name, false).await?;
            Ok(link(&name).after(Done::Saved))
        })
        .await
}
