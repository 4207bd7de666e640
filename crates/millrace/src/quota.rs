//! `millrace quota`.

use millrace_manage::model::{Quota, QuotaOwner, QuotaPage, QuotaQuery};
use reqwest::Method;

use crate::client::Client;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the quotas, or those that have these names
    #[command(visible_alias = "describe")]
    List(Owner),
    /// Set some of a quota's limits, and leave the others. Each holds on each node
    #[command(visible_aliases = ["create", "alter"])]
    Set {
        #[command(flatten)]
        owner: Owner,
        #[command(flatten)]
        limits: Limits,
    },
    /// Remove all of a quota's limits
    Delete(Owner),
}

#[derive(clap::Args)]
pub struct Owner {
    /// A user, or '<default>' for each user without a quota of its own
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A client id, or '<default>'
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// An address, or '<default>'
    #[arg(long, value_name = "ADDRESS")]
    ip: Option<String>,
}

#[derive(clap::Args)]
#[group(required = true)]
pub struct Limits {
    /// Bytes per second that may be written, such as 10MB
    #[arg(long, value_name = "SIZE", value_parser = millrace_load::size::<u64>)]
    producer_byte_rate: Option<u64>,
    /// Bytes per second that may be read
    #[arg(long, value_name = "SIZE", value_parser = millrace_load::size::<u64>)]
    consumer_byte_rate: Option<u64>,
    /// Percent of one thread's time
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    request_percentage: Option<f64>,
    /// New connections per second, for an address
    #[arg(long, value_name = "N")]
    connection_creation_rate: Option<u64>,
}

/// JSON would turn an infinity into null, which removes the limit.
fn percent(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it: &f64| it.is_finite()).ok_or("expected a number")
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List(owner) => show(client, list(client, &owner).await?),
        Verb::Set { owner, limits } => {
            let listed = list(client, &owner).await?;
            let Owner { user, client_id, ip } = owner;
            let is_own = |it: &Quota| it.user == user && it.client_id == client_id && it.ip == ip;
            let old = listed.into_iter().find(is_own).unwrap_or_default();
            let quota = Quota {
                user,
                client_id,
                ip,
                producer_byte_rate: limits.producer_byte_rate.or(old.producer_byte_rate),
                consumer_byte_rate: limits.consumer_byte_rate.or(old.consumer_byte_rate),
                request_percentage: limits.request_percentage.or(old.request_percentage),
                connection_creation_rate: limits.connection_creation_rate,
            };
            let set = client.call(client.request(Method::PUT, &["quotas"]).json(&quota)).await?;
            show(client, vec![set])
        }
        Verb::Delete(Owner { user, client_id, ip }) => {
            let owner = QuotaOwner { user, client_id, ip };
            client.send(client.request(Method::DELETE, &["quotas"]).query(&owner)).await?;
            if client.json {
                return output::json(&serde_json::json!({ "deleted": owner }));
            }
            output::note("There is no such quota any more.");
            Ok(())
        }
    }
}

async fn list(client: &Client, owner: &Owner) -> anyhow::Result<Vec<Quota>> {
    let mut query = QuotaQuery {
        user: owner.user.clone(),
        client_id: owner.client_id.clone(),
        ip: owner.ip.clone(),
        ..QuotaQuery::default()
    };
    let mut quotas = Vec::new();
    loop {
        let page: QuotaPage =
            client.call(client.request(Method::GET, &["quotas"]).query(&query)).await?;
        quotas.extend(page.quotas);
        query.page_token = page.next_page_token;
        if query.page_token.is_none() {
            return Ok(quotas);
        }
    }
}

fn show(client: &Client, quotas: Vec<Quota>) -> anyhow::Result<()> {
    if client.json {
        return output::json(&QuotaPage { quotas, next_page_token: None });
    }
    let rate = |bytes: Option<u64>| bytes.map(|it| output::rate(it as f64));
    let rows = quotas.into_iter().map(|quota| {
        let cells = [
            quota.user,
            quota.client_id,
            quota.ip,
            rate(quota.producer_byte_rate),
            rate(quota.consumer_byte_rate),
            quota.request_percentage.map(|it| format!("{it} %")),
            quota.connection_creation_rate.map(|it| format!("{it}/s")),
        ];
        cells.map(output::or_dash)
    });
    output::table(["USER", "CLIENT ID", "IP", "PRODUCE", "FETCH", "TIME", "CONNECTIONS"], rows)
}
