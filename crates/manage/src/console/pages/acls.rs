//! Kafka's ACLs.

use axum::http::StatusCode;
use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};
use millrace_metadata::AclOperation;

use super::Reply;
use crate::console::kit::*;
use crate::console::link::{Done, Link};
use crate::console::page::Page;
use crate::console::visit::{Form, PAGE_ROWS, Visit, missing};
use crate::model::{Acl, AclQuery, NewAcls};

const COLUMNS: [Column; 6] = [
    words("Principal"),
    words("Permission"),
    words("Operation"),
    words("Resource"),
    words("Host"),
    figure("Actions"),
];

fn row(acl: &Acl, may_delete: bool) -> Markup {
    let permission = acl.permission.as_deref().unwrap_or_default();
    let deletion = Link::to("/acls/delete")
        .with("principal", &acl.principal)
        .with("operation", &acl.operation)
        .with("resource", &acl.resource)
        .with_some("pattern", acl.pattern.as_ref())
        .with_some("host", acl.host.as_ref())
        .with("permission", permission);
    html! {
        tr {
            td { b { (text(&acl.principal)) } }
            td { (badge(if permission == "Deny" { Tone::Bad } else { Tone::Good }, permission)) }
            td { (acl.operation) }
            td { (text(&acl.resource)) @if acl.pattern.as_deref() == Some("Prefixed") { (badge(Tone::Plain, "Prefix")) } }
            td { (maybe(acl.host.as_deref().map(text))) }
            td.figure { @if may_delete { a.act href=(deletion) { "Delete…" } } }
        }
    }
}

pub(super) async fn list(visit: Visit) -> Reply {
    let form = &visit.form;
    let page = Page::new("ACLs").about("They govern Kafka's clients.");
    let query = AclQuery {
        principal: form.text("principal"),
        resource: form.text("resource"),
        tag: form.text("tag"),
        limit: Some(PAGE_ROWS),
        page_token: form.exact("page"),
        ..AclQuery::default()
    };
    let found = match visit.list_acls(query) {
        Err(error) if error.status() == StatusCode::CONFLICT => {
            return Ok(page.body(
                html! { section.card { (empty(Icon::Lock, "ACLs are off", error.detail())) } },
            ));
        }
        found => found?,
    };
    let may_change = visit.may(Operation::Alter, Resource::Cluster);
    let rows = html! { @for acl in &found.acls { (row(acl, may_change)) } };
    let nothing = empty(Icon::Lock, "No ACLs", "There are none, or none that match.");
    let actions = html! { @if may_change { (primary_button(Icon::Plus, "Create ACL", Link::to("/new/acl"))) } };
    Ok(page.actions(actions).body(html! {
        form.filters role="search" {
            (form.field("principal", "Principal").search().example("User:ana"))
            (form.field("resource", "Resource").example("Topic or Topic:orders"))
            (form.tag_filter())
            button.button { (Icon::Search) "Search" }
        }
        section.card { (table(&COLUMNS, rows, nothing)) (pager(form, found.next_page_token.clone())) }
    }))
}

pub(super) async fn create(mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    visit.form.prefill("operation", "Read");
    let form = &visit.form;
    let operations = Vec::from_iter(AclOperation::ALL.iter().map(|it| format!("{it:?}")));
    let fields = html! {
        div.pair {
            (form.field("principal", "Principal").required().focused().example("User:ana"))
            (form.field("host", "Host").example("Any"))
        }
        div.pair {
            (form.field("permission", "Permission").one_of(["Allow", "Deny"]))
            (form.field("operation", "Operation").one_of(operations.iter().map(String::as_str)))
        }
        (form.field("resource", "Resource").required().hint("Topic:NAME, Group:NAME, TransactionalId:NAME or Cluster. The name * stands for all."))
        (form.field("pattern", "The name is").choice([("Literal", "The whole name"), ("Prefixed", "A prefix")]))
    };
    let page = Page::new("Create an ACL").under("ACLs", Link::to("/acls"));
    visit
        .answer(page.body(save_form(fields, "Create", Link::to("/acls"))), async {
            let acl = Acl {
                principal: form.need("principal")?,
                operation: form.need("operation")?,
                resource: form.need("resource")?,
                pattern: form.text("pattern"),
                host: form.text("host"),
                permission: form.text("permission"),
            };
            visit.create_acls(NewAcls { acls: vec![acl] }).await?;
            Ok(Link::to("/acls").after(Done::Created))
        })
        .await
}

/// Every part must be named, or the filter would match other ACLs too.
fn exactly(form: &Form) -> Reply<AclQuery> {
    let part = |name: &str| {
        form.raw(name).map(|value| Some(value.to_owned())).ok_or_else(|| missing(name))
    };
    Ok(AclQuery {
        principal: part("principal")?,
        operation: part("operation")?,
        resource: part("resource")?,
        pattern: part("pattern")?,
        host: part("host")?,
        permission: part("permission")?,
        ..AclQuery::default()
    })
}

pub(super) async fn delete(visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let found = visit.list_acls(exactly(&visit.form)?)?;
    let rows = html! { @for acl in &found.acls { (row(acl, false)) } };
    let content = html! {
        (notice(Tone::Warn, html! { "Clients that are connected are affected at once." }))
        (table(&COLUMNS, rows, html! { p { "There is no such ACL." } }))
    };
    let page = Page::new("Delete the ACL").under("ACLs", Link::to("/acls"));
    visit
        .answer(page.body(danger_form(content, "Delete the ACL", Link::to("/acls"))), async {
            visit.delete_acls(exactly(&visit.form)?).await?;
            Ok(Link::to("/acls").after(Done::Deleted))
        })
        .await
}
