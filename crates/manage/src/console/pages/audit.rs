//! The audit log.

use maud::html;

use super::Reply;
use crate::console::kit::*;
use crate::console::page::Page;
use crate::console::visit::{PAGE_ROWS, Visit};
use crate::model::{AuditKind, AuditQuery};

const KINDS: [(AuditKind, &str, Tone); 5] = [
    (AuditKind::Change, "Change", Tone::Info),
    (AuditKind::Denial, "Denial", Tone::Warn),
    (AuditKind::Login, "Login", Tone::Plain),
    (AuditKind::FailedLogin, "Failed login", Tone::Bad),
    (AuditKind::Loss, "Lost entries", Tone::Bad),
];

pub(super) async fn list(visit: Visit) -> Reply {
    let form = &visit.form;
    let query = AuditQuery {
        kind: KINDS.iter().find(|kind| form.raw("kind") == Some(kind.1)).map(|kind| kind.0),
        principal: form.text("principal"),
        resource: form.text("resource"),
        tag: form.text("tag"),
        since: form.time("since")?,
        until: form.time("until")?,
        limit: Some(PAGE_ROWS),
        page_token: form.exact("page"),
    };
    let found = visit.read_audit_log(query).await?;
    let rows = html! {
        @for entry in &found.entries {
            tr {
                td { (moment(entry.time)) }
                td {
                    @for (_, label, tone) in KINDS.into_iter().filter(|kind| kind.0 == entry.kind) { (badge(tone, label)) }
                    @if entry.count > 1 { " ×" (count(entry.count)) }
                }
                td { b { (text(&entry.principal)) } p.faint { (text(&entry.host)) " to node " (entry.node) ", " (text(&entry.listener)) } }
                td { (text(&entry.action)) }
                td { (text(&entry.resource)) p.faint { (text(&entry.detail)) } }
            }
        }
    };
    let columns = [words("Time"), words("Kind"), words("Who"), words("Action"), words("Resource")];
    let advice = match found.next_page_token {
        Some(_) => "One search looks at only so much. The next page goes on from there.",
        None => "Nothing that matches is recorded.",
    };
    let kinds = [("", "Any")].into_iter().chain(KINDS.map(|kind| (kind.1, kind.1)));
    Ok(Page::new("Audit log").about("Logins, denials and changes, the newest first.").body(html! {
        form.filters role="search" {
            (form.field("principal", "Who").search())
            (form.field("kind", "Kind").choice(kinds))
            (form.field("resource", "Resource").example("Topic:orders"))
            (form.tag_filter())
            (form.field("since", "Since (UTC)").time())
            (form.field("until", "Until (UTC)").time())
            button.button { (Icon::Search) "Search" }
        }
        section.card {
            (table(&columns, rows, empty(Icon::Scroll, "No entries", advice)))
            (pager(form, found.next_page_token.clone()))
        }
    }))
}
