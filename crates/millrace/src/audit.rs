//! `millrace audit`.

use std::num::NonZeroUsize;

use jiff::Timestamp;
use millrace_manage::model::{AuditKind, AuditPage, AuditQuery};
use reqwest::Method;

use crate::client::Client;
use crate::listing::note_more;
use crate::{keyword, output};

/// How much of an entry's detail a table shows. `--json` has the whole.
const DETAIL_CHARS: usize = 100;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List logins, denials and changes, newest first
    List(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// login, failed-login, denial, change or loss
    #[arg(long, value_parser = keyword::<AuditKind>)]
    kind: Option<AuditKind>,
    /// A user's name, or Administrator
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// Such as Topic:orders, or Topic for any name
    #[arg(long)]
    resource: Option<String>,
    /// An RFC 3339 time
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// An RFC 3339 time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// At most this many
    #[arg(short = 'n', long, value_name = "N", default_value = "100")]
    limit: NonZeroUsize,
    /// Go on where an earlier list ended
    #[arg(long, value_name = "TOKEN")]
    page_token: Option<String>,
}

pub async fn run(client: &Client, Verb::List(args): Verb) -> anyhow::Result<()> {
    let Args { kind, principal, resource, since, until, limit, page_token } = args;
    let mut query = AuditQuery {
        kind,
        principal,
        resource,
        since,
        until,
        limit: Some(limit),
        page_token,
        tag: None,
    };
    let mut entries = Vec::new();
    loop {
        let page: AuditPage =
            client.call(client.request(Method::GET, &["audit"]).query(&query)).await?;
        entries.extend(page.entries);
        query.page_token = page.next_page_token;
        query.limit = NonZeroUsize::new(limit.get().saturating_sub(entries.len()));
        if query.page_token.is_none() || query.limit.is_none() {
            break;
        }
    }
    if client.json {
        return output::json(&AuditPage { entries, next_page_token: query.page_token });
    }
    let rows = entries.into_iter().map(|it| {
        let (time, kind, count) =
            (format!("{:.0}", it.time), format!("{:?}", it.kind), it.count.to_string());
        [
            time,
            kind,
            count,
            it.principal,
            it.host,
            it.action,
            it.resource,
            output::shortened(&it.detail, DETAIL_CHARS),
        ]
    });
    output::table(
        ["TIME", "KIND", "COUNT", "PRINCIPAL", "HOST", "ACTION", "RESOURCE", "DETAIL"],
        rows,
    )?;
    note_more(query.page_token);
    Ok(())
}
