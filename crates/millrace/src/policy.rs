//! `millrace policy`.

use std::path::PathBuf;

use millrace_manage::model::{Access, AccessQuery, Policy, PolicyPage, PolicyText};
use reqwest::Method;

use crate::client::{Client, path_segment};
use crate::listing::{Filter, note_more};
use crate::{output, read_text};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the policies, those of the roles too
    List(Filter),
    /// Print a policy's text
    Describe(Name),
    /// Create or replace a policy
    #[command(visible_alias = "alter")]
    Create {
        #[command(flatten)]
        policy: Name,
        /// A file of Cedar statements, or - for standard input
        file: PathBuf,
    },
    /// Delete a policy
    Delete(Name),
    /// Say whether a user of HTTP may do something, and why
    Explain {
        /// Describe, Create, Alter, Tag, Delete, Read or Write
        action: String,
        /// Topic:NAME, Group:NAME, Subject:NAME, Connector:NAME, Instance:NAME or Cluster
        resource: String,
        /// [default: the user of MILLRACE_TOKEN]
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Name {
    /// The policy's name
    #[arg(value_parser = path_segment)]
    name: String,
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List(filter) => {
            let request = client.request(Method::GET, &["policies"]).query(&filter.query());
            let page: PolicyPage = client.call(request).await?;
            if client.json {
                return output::json(&page);
            }
            let kind = |policy: &Policy| if policy.built_in { "role" } else { "own" };
            let rows = page.policies.iter().map(|it| [it.name.clone(), kind(it).to_owned()]);
            output::table(["POLICY", "KIND"], rows)?;
            note_more(page.next_page_token);
            Ok(())
        }
        Verb::Describe(Name { name }) => {
            let policy: Policy =
                client.call(client.request(Method::GET, &["policies", &name])).await?;
            // Tabs and carriage returns would be printed as escapes, which Cedar does not read.
            let text = policy.cedar.replace("\r\n", "\n").replace('\t', "  ");
            if client.json { output::json(&policy) } else { output::line(text.trim_end()) }
        }
        Verb::Create { policy: Name { name }, file } => {
            let text = PolicyText { cedar: read_text(&file)? };
            let request = client.request(Method::PUT, &["policies", &name]).json(&text);
            let policy: Policy = client.call(request).await?;
            if client.json {
                output::json(&policy)
            } else {
                output::line(format_args!("Stored policy {name}."))
            }
        }
        Verb::Delete(Name { name }) => client.delete("policy", &["policies", &name]).await,
        Verb::Explain { action, resource, user } => {
            explain(client, AccessQuery { user, action, resource, kafka_host: None }).await
        }
    }
}

pub async fn explain(client: &Client, query: AccessQuery) -> anyhow::Result<()> {
    let access: Access =
        client.call(client.request(Method::GET, &["access"]).query(&query)).await?;
    if client.json { output::json(&access) } else { output::line(output::inline(&access.reason)) }
}
