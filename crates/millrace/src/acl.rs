//! `millrace acl`.

use std::net::IpAddr;
use std::num::NonZeroUsize;

use millrace_manage::model::{AccessQuery, Acl, AclPage, AclQuery, NewAcls};
use reqwest::Method;

use crate::client::Client;
use crate::{output, policy};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the ACLs, or those that have all that is given
    #[command(visible_alias = "describe")]
    List(Selection),
    /// Allow or deny operations on resources to a Kafka client
    Create {
        /// User:NAME, or User:* for everybody
        #[arg(long)]
        principal: String,
        /// Such as Read, Write, Describe or All; repeatable
        #[arg(long, required = true)]
        operation: Vec<String>,
        /// Topic:NAME, Group:NAME, TransactionalId:NAME or Cluster; repeatable. The name * stands for all
        #[arg(long, required = true)]
        resource: Vec<String>,
        #[command(flatten)]
        details: Details,
    },
    /// Delete the ACLs that have all that is given
    Delete(Selection),
    /// Say whether a Kafka client may do something, and why
    Explain {
        /// Such as Read or Write
        operation: String,
        /// Topic:NAME, Group:NAME, TransactionalId:NAME or Cluster
        resource: String,
        /// The client's user
        #[arg(long, value_name = "NAME")]
        user: String,
        /// The client's address
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
        host: IpAddr,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    /// Such as User:alice
    #[arg(long)]
    principal: Option<String>,
    /// Such as Read
    #[arg(long)]
    operation: Option<String>,
    /// TYPE:NAME, or TYPE for any name
    #[arg(long)]
    resource: Option<String>,
    #[command(flatten)]
    details: Details,
}

#[derive(clap::Args)]
pub struct Details {
    /// Literal, which a new ACL is by default, or Prefixed. Match selects all that apply to the resource
    #[arg(long)]
    pattern: Option<String>,
    /// An address or a CIDR range. A new ACL's is * by default
    #[arg(long)]
    host: Option<String>,
    /// Allow, which a new ACL is by default, or Deny
    #[arg(long)]
    permission: Option<String>,
}

impl Selection {
    fn query(self, limit: Option<NonZeroUsize>) -> AclQuery {
        let Self { principal, operation, resource, details: Details { pattern, host, permission } } =
            self;
        AclQuery {
            principal,
            operation,
            resource,
            pattern,
            host,
            permission,
            limit,
            ..AclQuery::default()
        }
    }
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    let (request, done) = match verb {
        Verb::List(selection) => {
            let all = NonZeroUsize::new(u32::MAX as usize);
            (client.request(Method::GET, &["acls"]).query(&selection.query(all)), None)
        }
        Verb::Create { principal, operation, resource, details } => {
            let Details { pattern, host, permission } = details;
            let shared = Acl { principal, pattern, host, permission, ..Acl::default() };
            let pairs = resource
                .iter()
                .flat_map(|on| operation.iter().map(move |it| (it.clone(), on.clone())));
            let acls =
                pairs.map(|(operation, resource)| Acl { operation, resource, ..shared.clone() });
            let new = NewAcls { acls: acls.collect() };
            (client.request(Method::POST, &["acls"]).json(&new), Some("Created"))
        }
        Verb::Delete(selection) => (
            client.request(Method::DELETE, &["acls"]).query(&selection.query(None)),
            Some("Deleted"),
        ),
        Verb::Explain { operation, resource, user, host } => {
            let query = AccessQuery {
                user: Some(user),
                action: operation,
                resource,
                kafka_host: Some(host),
            };
            return policy::explain(client, query).await;
        }
    };
    let page: AclPage = client.call(request).await?;
    if client.json {
        return output::json(&page);
    }
    if let Some(done) = done {
        output::line(format_args!("{done} {}.\n", output::count(page.acls.len(), "ACL")))?;
    }
    let rows = page.acls.into_iter().map(|it| {
        let [permission, host, pattern] = [it.permission, it.host, it.pattern].map(output::or_dash);
        [permission, it.principal, host, it.operation, it.resource, pattern]
    });
    output::table(["PERMISSION", "PRINCIPAL", "HOST", "OPERATION", "RESOURCE", "PATTERN"], rows)
}
