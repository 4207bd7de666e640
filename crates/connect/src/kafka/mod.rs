//! `kafka-source`: mirrors another cluster's topics at their offsets, with what their users need.
//!
//! `steering` passes over the source again and again, and brings `topics`, `groups`, `acls` and
//! `schemas` in line. A `pump` for each of its brokers copies the messages. Every step can be repeated,
//! by two nodes at once too, so nothing but findings is saved. `promotion` ends it.
//!
//! Start reading at `stretch.rs`, then `pump.rs`.

mod acls;
mod compare;
mod findings;
mod groups;
mod link;
mod promotion;
mod pump;
mod remote;
mod schemas;
mod settings;
mod steering;
mod stretch;
mod topics;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use millrace_access::{Operation, Resource};
use millrace_broker::Caller;
use millrace_settings::{Account, Address};
use millrace_tls::Connector;
use regex::RegexSet;
use serde::Deserialize;

use self::link::Access;
use self::remote::{Brokers, Remote, SourceTopic};
use crate::web::{self, Target};
use crate::{Config, Context, Failure, Plan, Progress, Source};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    bootstrap: List,
    topics: List,
    groups: Option<List>,
    acls: Option<bool>,
    schema_registry: Option<String>,
    #[serde(default)]
    credentials: Credentials,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of texts, or one with commas between them")]
enum List {
    Joined(String),
    Items(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Credentials {
    mechanism: Option<String>,
    username: Option<String>,
    password: Option<String>,
    schema_registry: web::Credentials,
}

struct Mirror {
    bootstrap: Vec<Address>,
    tls: Option<Connector>,
    account: Option<Account>,
    patterns: Vec<String>,
    topics: RegexSet,
    groups: RegexSet,
    copies_acls: bool,
    registry: Option<Target>,
}

impl List {
    fn items(self) -> Vec<String> {
        match self {
            Self::Joined(text) => text.split(',').map(|it| it.trim().to_owned()).collect(),
            Self::Items(items) => items,
        }
    }
}

fn whole_names(key: &str, patterns: &[String]) -> Result<RegexSet, String> {
    // Alone first, or `a)|(b` would slip out of its anchors.
    RegexSet::new(patterns)
        .and_then(|_| RegexSet::new(patterns.iter().map(|it| format!("^(?:{it})$"))))
        .map_err(|why| {
            format!("{key} must be names or regular expressions, such as orders.*: {why}")
        })
}

pub(crate) fn check(mut config: Config) -> Result<Plan, String> {
    let Keys { bootstrap, topics, groups, acls, schema_registry, credentials } = config.parse()?;
    let address = |text: &String| Address::parse(text).filter(|it| !it.host.is_empty());
    let bootstrap: Option<Vec<_>> = bootstrap.items().iter().map(address).collect();
    let bootstrap = bootstrap.filter(|it| !it.is_empty()).ok_or("bootstrap must be HOST:PORT")?;
    let patterns = topics.items();
    if patterns.iter().all(String::is_empty) {
        return Err("topics must name at least one topic".to_owned());
    }
    let account = match (credentials.mechanism, credentials.username, credentials.password) {
        (None, None, None) => None,
        (mechanism, Some(user), Some(password)) => {
            let mechanism = mechanism.as_deref().unwrap_or("SCRAM-SHA-512");
            let account = Account::new(mechanism, user, password);
            Some(account.map_err(|why| format!("credentials: mechanism {why}"))?)
        }
        _ => return Err("credentials needs a username and a password".to_owned()),
    };
    // The registry's own URL says whether it has TLS.
    let tls = std::mem::take(&mut config.has_tls).then(|| Connector::new(&config.tls));
    let registry =
        schema_registry.map(|url| Target::new(&config, &url, credentials.schema_registry));
    Ok(Plan::Source(Arc::new(Mirror {
        bootstrap,
        tls: tls.transpose().map_err(|why| format!("tls: {why}"))?,
        account,
        topics: whole_names("topics", &patterns)?,
        patterns,
        groups: whole_names("groups", &groups.map_or(vec![".*".to_owned()], List::items))?,
        copies_acls: acls.unwrap_or(true),
        registry: registry.transpose().map_err(|why| format!("schema_registry: {why}"))?,
    })))
}

impl Mirror {
    fn remote(&self, context: &Context, brokers: Brokers) -> Remote {
        let access = Access {
            bootstrap: self.bootstrap.clone(),
            tls: self.tls.clone(),
            account: self.account.clone(),
            budget: context.broker().budget().clone(),
        };
        Remote::new(access, brokers)
    }

    /// The source's topics that are to be copied.
    async fn selected(
        &self,
        context: &Context,
        remote: &mut Remote,
    ) -> Result<Vec<SourceTopic>, Failure> {
        let mut layout = remote.layout().await?;
        if layout.cluster_id == context.broker().image().cluster_id().to_string() {
            return Err(Failure::fatal("bootstrap names this very cluster"));
        }
        layout.topics.retain(|it| self.topics.is_match(&it.name));
        Ok(layout.topics)
    }
}

impl Source for Mirror {
    /// It may set any group's position and grant any right, so it is for who may alter the cluster.
    fn needs(&self) -> Vec<(Operation, Resource<'_>)> {
        let topics = self.patterns.iter().map(|it| (Operation::Write, Resource::Topic(it)));
        topics.chain([(Operation::Alter, Resource::Cluster)]).collect()
    }

    fn run<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(self.mirror(context))
    }

    fn progress<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Progress, Failure>> {
        Box::pin(self.measure(context))
    }

    fn promote<'a>(
        &'a self,
        context: &'a Context,
        _caller: &'a Caller,
        force: bool,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(self.cut_over(context, force))
    }
}
