//! Policies, and the question why something is allowed or denied.

use axum::http::StatusCode;
use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::Reply;
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::page::Page;
use crate::console::visit::{Form, Visit};
use crate::error::ApiError;
use crate::model::{Access, AccessQuery, PolicyText};

const EXAMPLE: &str =
    "permit (principal == User::\"ana\", action == Action::\"Read\", resource is Topic);";

fn below(title: impl Into<String>) -> Page {
    Page::new(title).under("Policies", Link::to("/policies"))
}

pub(super) async fn policies(visit: Visit) -> Reply {
    let found = visit.list_policies(visit.form.page_query())?;
    let may_change = visit.may(Operation::Alter, Resource::Cluster);
    let actions = html! { @if may_change { (primary_button(Icon::Plus, "Create policy", Link::to("/new/policy"))) } };
    let about = "They govern the API and the console. A forbid wins over any permit.";
    Ok(Page::new("Policies").about(about).actions(actions).body(html! {
        (search_bar(&visit.form, html! {}))
        @for policy in &found.policies {
            @let link = Link::to("/policies").join(&policy.name);
            section.card {
                header {
                    h2 { (text(&policy.name)) }
                    @if policy.built_in { (badge(Tone::Plain, "Built in")) }
                    @if may_change && !policy.built_in {
                        div.aside { a.act href=(link.join("edit")) { "Change" } a.act href=(link.join("delete")) { "Delete…" } }
                    }
                }
                pre { (text(&policy.cedar.replace("\r\n", "\n"))) }
            }
        }
        @if found.policies.is_empty() { section.card { (empty(Icon::Shield, "No policies", "No name matches the search.")) } }
        (pager(&visit.form, found.next_page_token.clone()))
    }))
}

fn cedar_field(form: &Form) -> Markup {
    html! { (form.field("cedar", "Statements, in Cedar").area(12).required().example(EXAMPLE)) }
}

async fn save(visit: &Visit, name: String) -> Reply<Link> {
    visit.put_policy(name, PolicyText { cedar: visit.form.lines("cedar") }).await?;
    Ok(Link::to("/policies").after(Done::Saved))
}

pub(super) async fn create_policy(visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let fields = html! { (visit.form.field("name", "Name").required().focused()) (cedar_field(&visit.form)) };
    visit
        .answer(
            below("Create a policy").body(save_form(fields, "Create", Link::to("/policies"))),
            async {
                let name: String = visit.form.need("name")?;
                if visit.describe_policy(&name).is_ok() {
                    return Err(ApiError::new(
                        StatusCode::CONFLICT,
                        "There is a policy of this name.",
                    ));
                }
                save(&visit, name).await
            },
        )
        .await
}

pub(super) async fn edit_policy(Named(name): Named, mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let policy = visit.describe_policy(&name)?;
    visit.form.prefill("cedar", policy.cedar);
    let page =
        below(&name).body(save_form(cedar_field(&visit.form), "Save", Link::to("/policies")));
    visit.answer(page, save(&visit, name)).await
}

pub(super) async fn delete_policy(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let policy = visit.describe_policy(&name)?;
    let content = html! {
        (notice(Tone::Warn, html! { "What " b { (text(&name)) } " permits ends at once, and so does what it forbids." }))
        pre { (text(&policy.cedar)) }
    };
    visit
        .answer(
            below("Delete the policy").body(danger_form(
                content,
                "Delete the policy",
                Link::to("/policies"),
            )),
            async {
                visit.delete_policy(name).await?;
                Ok(Link::to("/policies").after(Done::Deleted))
            },
        )
        .await
}

pub(super) async fn check(visit: Visit) -> Reply {
    let form = &visit.form;
    let actions = [
        "Read",
        "Write",
        "Describe",
        "Create",
        "Alter",
        "Delete",
        "Tag",
        "DescribeConfigs",
        "AlterConfigs",
    ];
    let question = html! {
        form.card.fields {
            div.pair {
                (form.field("action", "Action").one_of(actions))
                (form.field("resource", "Resource").required().example("Topic:orders"))
            }
            @if visit.may(Operation::Read, Resource::Cluster) {
                (form.field("user", "User").example("Yourself"))
                (form.field("kafka_host", "As a Kafka client at this address")
                    .hint("With an address, the ACLs decide. Without, the policies do."))
            }
            div.actions { button.button.primary { "Check" } }
        }
    };
    let page =
        Page::new("Check access").about("Whether a user may do something, and what decides that.");
    Ok(match form.text("resource").map(|resource| explain(&visit, resource)) {
        None => page.body(question),
        Some(Err(error)) => page.body(question).refused(error),
        Some(Ok(access)) => {
            let (tone, verdict) =
                if access.allowed { (Tone::Good, "Allowed.") } else { (Tone::Warn, "Denied.") };
            page.body(html! { (notice(tone, html! { b { (verdict) } " " (text(&access.reason)) })) (question) })
        }
    })
}

fn explain(visit: &Visit, resource: String) -> Reply<Access> {
    let form = &visit.form;
    let (action, kafka_host) = (form.need("action")?, form.parse("kafka_host")?);
    visit.explain_access(AccessQuery { user: form.text("user"), action, resource, kafka_host })
}
