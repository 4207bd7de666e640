//! Client quotas.

use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::Reply;
use crate::console::kit::*;
use crate::console::link::{Done, Link};
use crate::console::page::Page;
use crate::console::visit::{Form, PAGE_ROWS, Visit};
use crate::model::{Quota, QuotaOwner, QuotaQuery};

fn owner(form: &Form) -> QuotaOwner {
    QuotaOwner { user: form.exact("user"), client_id: form.exact("client_id"), ip: form.text("ip") }
}

fn owner_fields(form: &Form) -> Markup {
    html! { (form.field("user", "User")) (form.field("client_id", "Client id")) (form.field("ip", "Address")) }
}

fn owner_in_words(owner: &QuotaOwner) -> Markup {
    let parts = [("User", &owner.user), ("Client id", &owner.client_id), ("Address", &owner.ip)];
    html! { @for (kind, name) in parts { @if let Some(name) = name { div { span.faint { (kind) } " " b { (text(name)) } } } } }
}

fn link(path: &'static str, quota: &Quota) -> Link {
    let Quota { user, client_id, ip, .. } = quota;
    Link::to(path)
        .with_some("user", user.as_ref())
        .with_some("client_id", client_id.as_ref())
        .with_some("ip", ip.as_ref())
}

/// The form starts with the present limits.
fn edit_link(quota: &Quota) -> Link {
    link("/quotas/edit", quota)
        .with_some("writes", quota.producer_byte_rate)
        .with_some("reads", quota.consumer_byte_rate)
        .with_some("time", quota.request_percentage)
        .with_some("connections", quota.connection_creation_rate)
}

pub(super) async fn list(visit: Visit) -> Reply {
    let (form, QuotaOwner { user, client_id, ip }) = (&visit.form, owner(&visit.form));
    let found = visit.list_quotas(QuotaQuery {
        user,
        client_id,
        ip,
        limit: Some(PAGE_ROWS),
        page_token: form.exact("page"),
    })?;
    let may_change = visit.may(Operation::AlterConfigs, Resource::Cluster);
    let rows = html! {
        @for quota in &found.quotas {
            tr {
                td { (owner_in_words(&quota.owner())) }
                td.figure { (maybe(quota.producer_byte_rate.map(|it| rate(it as f64)))) }
                td.figure { (maybe(quota.consumer_byte_rate.map(|it| rate(it as f64)))) }
                td.figure { (maybe(quota.request_percentage.map(|it| format!("{it} %")))) }
                td.figure { (maybe(quota.connection_creation_rate.map(|it| format!("{it}/s")))) }
                td.figure {
                    @if may_change {
                        a.act href=(edit_link(quota)) { "Change" }
                        a.act href=(link("/quotas/delete", quota)) { "Remove…" }
                    }
                }
            }
        }
    };
    let columns = [
        words("Of"),
        figure("Writes"),
        figure("Reads"),
        figure("Request time"),
        figure("New connections"),
        figure("Actions"),
    ];
    let nothing = empty(
        Icon::Gauge,
        "No quotas",
        "A quota keeps one client from taking what the others need.",
    );
    let actions = html! { @if may_change { (primary_button(Icon::Plus, "Set a quota", Link::to("/quotas/edit"))) } };
    Ok(Page::new("Quotas").about("Each limit holds on each node.").actions(actions).body(html! {
        form.filters role="search" { (owner_fields(form)) button.button { (Icon::Search) "Search" } }
        section.card { (table(&columns, rows, nothing)) (pager(form, found.next_page_token.clone())) }
    }))
}

pub(super) async fn edit(visit: Visit) -> Reply<Response> {
    visit.require(Operation::AlterConfigs, Resource::Cluster)?;
    let form = &visit.form;
    let fields = html! {
        p { "Name a user, a client id or both, or else an address. " code { "<default>" } " stands for each that has no quota of its own." }
        div.pair { (owner_fields(form)) }
        div.pair {
            (form.field("writes", "Writes, in bytes a second").number().example("No limit"))
            (form.field("reads", "Reads, in bytes a second").number().example("No limit"))
        }
        div.pair {
            (form.field("time", "Percent of one thread").number().example("No limit"))
            (form.field("connections", "New connections a second").number().example("Only for an address"))
        }
    };
    let page = Page::new("Set a quota").under("Quotas", Link::to("/quotas"));
    visit
        .answer(page.body(save_form(fields, "Save", Link::to("/quotas"))), async {
            let QuotaOwner { user, client_id, ip } = owner(form);
            let quota = Quota {
                user,
                client_id,
                ip,
                producer_byte_rate: form.parse("writes")?,
                consumer_byte_rate: form.parse("reads")?,
                request_percentage: form.parse("time")?,
                connection_creation_rate: form.parse("connections")?,
            };
            visit.put_quota(&quota).await?;
            Ok(Link::to("/quotas").after(Done::Saved))
        })
        .await
}

pub(super) async fn delete(visit: Visit) -> Reply<Response> {
    visit.require(Operation::AlterConfigs, Resource::Cluster)?;
    let owner = owner(&visit.form);
    let content = html! { p { "A default quota applies afterwards, if there is one." } div { (owner_in_words(&owner)) } };
    let page = Page::new("Remove the quota").under("Quotas", Link::to("/quotas"));
    visit
        .answer(page.body(danger_form(content, "Remove the quota", Link::to("/quotas"))), async {
            visit.delete_quota(&owner).await?;
            Ok(Link::to("/quotas").after(Done::Deleted))
        })
        .await
}
