//! Users, their roles and their tokens.

use std::collections::BTreeSet;

use axum::response::Response;
use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::Reply;
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::page::Page;
use crate::console::visit::{Form, Visit};
use crate::model::{IssuedToken, NewToken, NewUser, Role, User, UserChange};

const ROLES: [(Role, &str); 3] = [
    (Role::Viewer, "Sees topics, groups and the cluster, but no messages."),
    (Role::Operator, "Also reads, writes, creates, changes and deletes topics and groups."),
    (Role::Admin, "May do anything."),
];

fn user_link(name: &str) -> Link {
    Link::to("/users").join(name)
}

fn below(user: &str, title: &str) -> Page {
    Page::new(title).under("Users", Link::to("/users")).under(user, user_link(user))
}

fn roles(user: &User) -> Markup {
    html! { @for role in &user.roles { (badge(Tone::Info, role.name())) } }
}

fn password(user: &User) -> &'static str {
    match (user.has_password, user.password_opens_console) {
        (false, _) => "No password",
        (true, false) => "A password for Kafka only",
        (true, true) => "A password for Kafka and the console",
    }
}

pub(super) async fn list(visit: Visit) -> Reply {
    let found = visit.list_users(visit.form.page_query())?;
    let rows = html! {
        @for user in &found.users {
            tr {
                td { (name_link(&user.name, user_link(&user.name))) }
                td { (roles(user)) }
                td { (password(user)) }
                td.figure { (user.tokens.len()) }
            }
        }
    };
    let columns = [words("User"), words("Roles"), words("Password"), figure("Tokens")];
    let nothing =
        empty(Icon::User, "No users", "A user logs in to Kafka, the API and this console.");
    let actions = html! {
        @if visit.may(Operation::Alter, Resource::Cluster) { (primary_button(Icon::Plus, "Create user", Link::to("/new/user"))) }
    };
    Ok(Page::new("Users").actions(actions).body(html! {
        (search_bar(&visit.form, html! {}))
        section.card { (table(&columns, rows, nothing)) (pager(&visit.form, found.next_page_token.clone())) }
    }))
}

pub(super) async fn show(Named(name): Named, visit: Visit) -> Reply {
    let user = visit.describe_user(&name).await?;
    let (here, may_change) = (user_link(&name), visit.may(Operation::Alter, Resource::Cluster));
    let rows = html! {
        @for token in &user.tokens {
            tr {
                td { code { (token.id) } }
                td { (moment(token.created)) }
                td { @if let Some(time) = token.expires { (moment(time)) } @else { "Never" } }
                td.figure { @if may_change { a.act href=(here.join("revoke").with("id", &token.id)) { "Revoke…" } } }
            }
        }
    };
    let columns = [words("Id"), words("Created"), words("Expires"), figure("Actions")];
    let tokens = table(
        &columns,
        rows,
        empty(Icon::Key, "No tokens", "A program calls the API with a token."),
    );
    let actions = html! {
        @if may_change {
            (button(Icon::Edit, "Roles and password", here.join("edit")))
            (button(Icon::Key, "New token", here.join("token")))
            (button(Icon::Trash, "Delete…", here.join("delete")))
        }
    };
    let page = Page::new(&name).under("Users", Link::to("/users")).actions(actions);
    Ok(page
        .summary(html! { (roles(&user)) span { (password(&user)) } })
        .body(card("Tokens", tokens)))
}

fn role_fields(form: &Form) -> Markup {
    html! { fieldset { legend { "Roles" } @for (role, hint) in ROLES { (form.field(role.name(), role.name()).check().hint(hint)) } } }
}

fn requested_roles(form: &Form) -> BTreeSet<Role> {
    ROLES.into_iter().map(|(role, _)| role).filter(|role| form.is_checked(role.name())).collect()
}

fn lifetime_field(form: &Form) -> Markup {
    let lifetimes = [
        ("7776000", "In 90 days"),
        ("86400", "In a day"),
        ("31536000", "In a year"),
        ("0", "Never"),
    ];
    html! { (form.field("lifetime", "The token expires").choice(lifetimes)) }
}

/// The answer to the form itself, since a token must not go into an address.
fn reveal(user: &str, issued: &IssuedToken) -> Page {
    below(user, "The new token").body(html! {
        section.card.fields {
            (notice(Tone::Warn, html! { "Copy it now. It is not stored, and never shown again." }))
            pre.token { (issued.token) }
            div.actions { a.button href=(user_link(user)) { "Done" } }
        }
    })
}

pub(super) async fn create(visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let form = &visit.form;
    let fields = html! {
        (form.field("name", "Name").required().focused())
        (form.field("password", "Password").secret().hint("For Kafka clients and the console. Without one, the user has only its token."))
        (role_fields(form))
        (lifetime_field(form))
    };
    let page = Page::new("Create a user").under("Users", Link::to("/users"));
    visit
        .answer(page.body(save_form(fields, "Create", Link::to("/users"))), async {
            let name: String = form.need("name")?;
            let (password, lifetime_seconds) = (form.secret("password"), form.parse("lifetime")?);
            let new = NewUser {
                name: name.clone(),
                password,
                roles: requested_roles(form),
                lifetime_seconds,
            };
            let issued = visit.create_user(new).await?;
            Ok(reveal(&name, &issued))
        })
        .await
}

pub(super) async fn edit(Named(name): Named, mut visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let user = visit.describe_user(&name).await?;
    for role in user.roles {
        visit.form.prefill(role.name(), true);
    }
    let form = &visit.form;
    let fields = html! {
        (role_fields(form))
        (form.field("password", "New password").secret().hint("Leave it empty to keep the old one. A new one ends what the old one opened."))
    };
    visit
        .answer(
            below(&name, "Roles and password").body(save_form(fields, "Save", user_link(&name))),
            async {
                let change = UserChange {
                    password: form.secret("password"),
                    roles: Some(requested_roles(form)),
                };
                visit.change_user(&name, change).await?;
                Ok(user_link(&name).after(Done::Saved))
            },
        )
        .await
}

pub(super) async fn issue_token(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let page = below(&name, "New token").body(save_form(
        lifetime_field(&visit.form),
        "Create",
        user_link(&name),
    ));
    visit
        .answer(page, async {
            let lifetime_seconds = visit.form.parse("lifetime")?;
            let issued = visit.issue_token(&name, NewToken { lifetime_seconds }).await?;
            Ok(reveal(&name, &issued))
        })
        .await
}

pub(super) async fn revoke_token(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let id: String = visit.form.need("id")?;
    let warning = notice(
        Tone::Warn,
        html! { "The token " code { (text(&id)) } " stops working, and the sessions that it opened end." },
    );
    visit
        .answer(
            below(&name, "Revoke the token").body(danger_form(warning, "Revoke", user_link(&name))),
            async {
                visit.revoke_token(&name, id).await?;
                Ok(user_link(&name).after(Done::Deleted))
            },
        )
        .await
}

pub(super) async fn delete(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Alter, Resource::Cluster)?;
    let warning = notice(
        Tone::Warn,
        html! { "This deletes " b { (text(&name)) } ", and ends its tokens, sessions and Kafka connections." },
    );
    visit
        .answer(
            below(&name, "Delete the user").body(danger_form(
                warning,
                "Delete the user",
                user_link(&name),
            )),
            async {
                visit.delete_user(&name).await?;
                Ok(Link::to("/users").after(Done::Deleted))
            },
        )
        .await
}
