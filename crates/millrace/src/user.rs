//! `millrace user`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::{SpanRelativeTo, Unit};
use millrace_manage::model::{IssuedToken, NewToken, NewUser, Role, User, UserChange, UserPage};
use reqwest::Method;

use crate::client::{Client, path_segment};
use crate::listing::{Filter, note_more};
use crate::{keyword, output, read_text};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the users
    List(Filter),
    /// Show a user's roles and tokens
    Describe(Name),
    /// Create a user, and print its first token
    Create {
        #[command(flatten)]
        user: Name,
        #[command(flatten)]
        traits: Traits,
        #[command(flatten)]
        lifetime: Lifetime,
    },
    /// Replace a user's password or roles
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true)
        .args(["role", "no_roles", "password_file"]))]
    Alter {
        #[command(flatten)]
        user: Name,
        #[command(flatten)]
        traits: Traits,
        /// Take all roles away
        #[arg(long, conflicts_with = "role")]
        no_roles: bool,
    },
    /// Delete a user, which ends its tokens, sessions and Kafka connections
    Delete(Name),
    /// Give a user one more token, and print it
    IssueToken {
        #[command(flatten)]
        user: Name,
        #[command(flatten)]
        lifetime: Lifetime,
    },
    /// Revoke one of a user's tokens
    RevokeToken {
        #[command(flatten)]
        user: Name,
        /// The token's id, which `user describe` shows
        #[arg(value_parser = path_segment)]
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Name {
    /// The user's name
    #[arg(value_parser = path_segment)]
    name: String,
}

#[derive(clap::Args)]
pub struct Traits {
    /// viewer, operator or admin; repeatable
    #[arg(long, value_parser = keyword::<Role>)]
    role: Vec<Role>,
    /// A file with the password for SASL and the console, or - for standard input
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Lifetime {
    /// How long the token lasts, such as 12h or 30d, or never [default: 90d]
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    lifetime: Option<u32>,
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List(filter) => {
            let request = client.request(Method::GET, &["users"]).query(&filter.query());
            list(client, client.call(request).await?)
        }
        Verb::Describe(Name { name }) => {
            describe(client, &client.call(client.request(Method::GET, &["users", &name])).await?)
        }
        Verb::Create { user, traits, lifetime } => {
            let new = NewUser {
                name: user.name,
                password: traits.password_file.as_deref().map(password).transpose()?,
                roles: traits.role.into_iter().collect(),
                lifetime_seconds: lifetime.lifetime,
            };
            show_token(
                client,
                &client.call(client.request(Method::POST, &["users"]).json(&new)).await?,
            )
        }
        Verb::Alter { user, traits, no_roles } => {
            let change = UserChange {
                password: traits.password_file.as_deref().map(password).transpose()?,
                roles: (no_roles || !traits.role.is_empty())
                    .then(|| traits.role.into_iter().collect()),
            };
            let request = client.request(Method::PATCH, &["users", &user.name]).json(&change);
            describe(client, &client.call(request).await?)
        }
        Verb::Delete(Name { name }) => client.delete("user", &["users", &name]).await,
        Verb::IssueToken { user, lifetime } => {
            let request = client.request(Method::POST, &["users", &user.name, "tokens"]);
            let new = NewToken { lifetime_seconds: lifetime.lifetime };
            show_token(client, &client.call(request.json(&new)).await?)
        }
        Verb::RevokeToken { user, id } => {
            client.delete("token", &["users", &user.name, "tokens", &id]).await
        }
    }
}

/// The line's end is no part of it.
fn password(file: &Path) -> anyhow::Result<String> {
    Ok(read_text(file)?.trim_end_matches(['\r', '\n']).to_owned())
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    if text.eq_ignore_ascii_case("never") {
        return Ok(0);
    }
    let span = text.parse::<jiff::Span>().ok();
    let total =
        span.and_then(|it| it.total((Unit::Second, SpanRelativeTo::days_are_24_hours())).ok());
    let total = total.filter(|seconds| (1.0..=f64::from(u32::MAX)).contains(seconds));
    total.map(|seconds| seconds as u32).ok_or("expected a time such as 12h or 30d, or never")
}

/// Only the token goes to standard output, where a script can take it.
fn show_token(client: &Client, issued: &IssuedToken) -> anyhow::Result<()> {
    if client.json {
        return output::json(issued);
    }
    let end = issued
        .expires
        .map_or_else(|| "never expires".to_owned(), |at| format!("expires at {at:.0}"));
    output::note(format_args!("Token {} is shown only now, and {end}.", issued.id));
    output::line(&issued.token)
}

fn list(client: &Client, page: UserPage) -> anyhow::Result<()> {
    if client.json {
        return output::json(&page);
    }
    output::table(HEADER, page.users.iter().map(row))?;
    note_more(page.next_page_token);
    Ok(())
}

const HEADER: [&str; 4] = ["USER", "ROLES", "PASSWORD", "TOKENS"];

fn row(user: &User) -> [String; 4] {
    let password = match (user.has_password, user.password_opens_console) {
        (false, _) => "-",
        (true, false) => "SASL",
        (true, true) => "SASL, console",
    };
    [user.name.clone(), roles(&user.roles), password.to_owned(), user.tokens.len().to_string()]
}

fn roles(roles: &BTreeSet<Role>) -> String {
    let names = Vec::from_iter(roles.iter().map(|role| role.name()));
    output::or_dash((!names.is_empty()).then(|| names.join(",")))
}

fn describe(client: &Client, user: &User) -> anyhow::Result<()> {
    if client.json {
        return output::json(user);
    }
    output::table(HEADER, [row(user)])?;
    output::line("")?;
    let tokens = user.tokens.iter().map(|token| {
        let expires = token.expires.map_or_else(|| "never".to_owned(), |at| format!("{at:.0}"));
        [token.id.clone(), format!("{:.0}", token.created), expires]
    });
    output::table(["TOKEN", "CREATED", "EXPIRES"], tokens)
}
