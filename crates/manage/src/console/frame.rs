//! The document around every page: navigation, heading, and what a form has just done.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use millrace_access::{Operation, Principal, Resource};

use super::kit::{Icon, Tone, notice, text, visible};
use super::link::Link;
use super::page::Page;
use crate::error::ApiError;
use crate::routes::Session;

/// A label, a path, an icon, and what its page needs on the cluster.
type Entry = (&'static str, &'static str, Icon, Option<Operation>);

const NAVIGATION: &[(&str, &[Entry])] = &[
    (
        "Data",
        &[
            ("Overview", "/", Icon::Pulse, None),
            ("Topics", "/topics", Icon::Topic, None),
            ("Groups", "/groups", Icon::Group, None),
            ("Connectors", "/connectors", Icon::Send, None),
            ("Schemas", "/schemas", Icon::Scroll, None),
            ("Tags", "/tags", Icon::Tag, None),
        ],
    ),
    (
        "Cluster",
        &[
            ("Nodes", "/nodes", Icon::Node, Some(Operation::Describe)),
            ("Tasks", "/tasks", Icon::Play, Some(Operation::Describe)),
            ("Risks", "/risks", Icon::Warning, Some(Operation::Describe)),
            ("Settings", "/settings", Icon::Sliders, Some(Operation::DescribeConfigs)),
            ("Quotas", "/quotas", Icon::Gauge, Some(Operation::DescribeConfigs)),
        ],
    ),
    ("Fleet", &[("Instances", "/instances", Icon::Node, None)]),
    (
        "Security",
        &[
            ("Users", "/users", Icon::User, Some(Operation::Read)),
            ("Policies", "/policies", Icon::Shield, Some(Operation::Read)),
            ("ACLs", "/acls", Icon::Lock, Some(Operation::Read)),
            ("Audit log", "/audit", Icon::Scroll, Some(Operation::Read)),
            ("Check access", "/access", Icon::Key, None),
        ],
    ),
];

/// Completes a response that is a [`Page`] or an [`ApiError`], and leaves any other alone.
pub(super) fn around(
    mut response: Response,
    session: &Session,
    here: &Link,
    has_logged_in: bool,
) -> Response {
    let carried = response.extensions_mut();
    let page = carried.remove::<Page>().or_else(|| carried.remove::<ApiError>().map(failure));
    let Some(page) = page else { return response };
    let section = page.trail.first().map_or(here, |(_, link)| link).path();
    let body = html! {
        a.skip href="#content" { "Skip to the content" }
        aside.sidebar {
            div {
                a.brand href="/" { (logo()) "Millrace" }
                (navigation(session, section))
                (account(session, has_logged_in))
            }
        }
        main id="content" tabindex="-1" {
            (heading(&page))
            (page.tabs)
            @if let Some(error) = &page.refusal {
                (notice(Tone::Bad, text(error.detail())))
            } @else if let Some(done) = here.done() {
                (notice(Tone::Good, html! { (done.words()) }))
            }
            (page.body)
        }
    };
    (page.status(), document(&page.title, body)).into_response()
}

/// For somebody without a session.
pub(super) fn bare(page: Page) -> Response {
    let body = html! {
        main.gate {
            div.brand { (logo()) "Millrace" }
            div.card {
                h1 { (page.title) }
                @if let Some(error) = &page.refusal { (notice(Tone::Bad, text(error.detail()))) }
                (page.body)
            }
        }
    };
    (page.status(), document(&page.title, body)).into_response()
}

pub(super) fn bare_refusal(error: &ApiError) -> Response {
    bare(failure(error.clone()))
}

fn failure(error: ApiError) -> Page {
    let body = html! { p { a href="/" { "Go to the overview" } } };
    Page::new(error.status().canonical_reason().unwrap_or_default()).body(body).refused(error)
}

fn document(title: &str, body: Markup) -> Html<String> {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (visible(title)) " · Millrace" }
                link rel="icon" href="/assets/logo.svg";
                link rel="stylesheet" href="/assets/console.css";
                script src="/assets/console.js" {}
            }
            body { (body) }
        }
    };
    Html(markup.into_string())
}

fn logo() -> Markup {
    html! { img src="/assets/logo.svg" alt="" width="28" height="28"; }
}

fn navigation(Session { broker, caller }: &Session, section: &str) -> Markup {
    let is_open =
        |entry: &&Entry| entry.3.is_none_or(|it| broker.may(caller, it, Resource::Cluster));
    html! {
        nav aria-label="Sections" {
            @for (heading, entries) in NAVIGATION {
                @if entries.iter().any(|entry| is_open(&entry)) { p { (heading) } }
                @for (label, path, icon, _) in entries.iter().filter(is_open) {
                    a href=(path) aria-current=[(*path == section).then_some("page")] { (icon) (label) }
                }
            }
        }
    }
}

fn account(session: &Session, has_logged_in: bool) -> Markup {
    let user = match &session.caller.principal {
        Principal::Http(user) => &**user,
        _ => "Administrator",
    };
    html! {
        div.account {
            span.who { (text(user)) }
            button.plain.scripted type="button" data-theme-switch aria-label="Switch between light and dark"
                title="Light or dark" { (Icon::Contrast) }
            @if has_logged_in {
                form method="post" action="/logout" {
                    button.plain aria-label="Log out" title="Log out" { (Icon::Exit) }
                }
            }
        }
    }
}

fn heading(page: &Page) -> Markup {
    html! {
        header.heading {
            div {
                @if !page.trail.is_empty() {
                    nav.trail aria-label="Pages above" {
                        @for (title, link) in &page.trail { a href=(link) { (text(title)) } }
                    }
                }
                h1 { (text(&page.title)) }
                div.summary { (page.summary) }
            }
            div.actions { (page.actions) }
        }
    }
}
