//! `object-source`: each new object's rows, once.
//!
//! This file finds the objects that are due. `copy.rs` moves their rows, and `ledger.rs` remembers them.

mod copy;
mod ledger;
mod outlet;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use millrace_access::{Operation, Resource};
use millrace_broker::{Broker, Table};
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::copy::Copier;
use self::ledger::{Ledger, MAX_OBJECTS, Name, version};
use self::outlet::Outlet;
use super::Format;
use super::place::{Address, Credentials, Entry, Place, is_hidden};
use crate::{Config, Context, Failure, Plan, Progress, Source};

const POLL_SECONDS: f64 = 2.0;
/// How many objects are read before the next listing.
const ROUND: usize = 4096;
/// An idle source pauses at least this many times as long as its listing took.
const REST: u32 = 4;
const MAX_PATTERN_BYTES: usize = 256 << 10;
/// What programs call a file until it is whole.
const UNFINISHED: [&str; 6] = [".tmp", ".part", ".partial", ".crdownload", "._copying_", "~"];
/// Rows of the ledger in one change of the table.
const EDITS_AT_ONCE: usize = 128;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    url: String,
    topic: String,
    format: Format,
    pattern: Option<String>,
    poll_seconds: Option<f64>,
    endpoint: Option<String>,
    region: Option<String>,
    credentials: Option<Credentials>,
}

pub(crate) fn check(config: Config) -> Result<Plan, String> {
    let Keys { url, topic, format, pattern, poll_seconds, endpoint, region, credentials } =
        config.parse()?;
    let pattern = pattern.map(|it| RegexBuilder::new(&it).size_limit(MAX_PATTERN_BYTES).build());
    Ok(Plan::Source(Arc::new(ObjectSource {
        place: Place::new(&config, Address { url, endpoint, region, credentials })?,
        topic,
        format,
        pattern: pattern.transpose().map_err(|why| format!("pattern: {why}"))?,
        pause: super::seconds("poll_seconds", poll_seconds, POLL_SECONDS)?,
    })))
}

struct ObjectSource {
    place: Place,
    topic: String,
    format: Format,
    pattern: Option<Regex>,
    pause: Duration,
}

/// What a listing has found.
#[derive(Default)]
struct Survey {
    /// The first of those that can be read now.
    next: BTreeMap<String, Entry>,
    due: i64,
    read: u64,
    ignored: u64,
}

impl Source for ObjectSource {
    fn needs(&self) -> Vec<(Operation, Resource<'_>)> {
        vec![(Operation::Write, Resource::Topic(&self.topic))]
    }

    fn admit(&self, broker: &Broker) -> Result<(), String> {
        self.place.admit(broker.settings())?;
        Outlet::find(broker, &self.topic).map(drop).map_err(|why| why.to_string())
    }

    fn run<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            self.place.admit(context.broker().settings()).map_err(Failure::Fatal)?;
            let mut copier = Copier::resume(self, context).await?;
            loop {
                let began = Instant::now();
                let Survey { next, .. } = self.survey(context).await?;
                if next.is_empty() {
                    context.healthy();
                    sleep(self.pause.max(REST * began.elapsed())).await;
                }
                for entry in next.values() {
                    self.make_room(context, entry).await?;
                    copier.copy(entry).await?;
                }
            }
        })
    }

    fn progress<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Progress, Failure>> {
        Box::pin(async move {
            let Survey { due, read, ignored, .. } = self.survey(context).await?;
            let detail =
                json!({"objects_read": read, "objects_due": due, "objects_ignored": ignored});
            Ok(Progress { lag: Some(due), detail })
        })
    }
}

impl ObjectSource {
    fn name(&self, key: &str) -> Name {
        Name::of(&self.place.url_of(key))
    }

    async fn survey(&self, context: &Context) -> Result<Survey, Failure> {
        self.place.admit(context.broker().settings()).map_err(Failure::Fatal)?;
        let rows = context.broker().read_table(Table::Connectors).await?;
        let ledger = Ledger { definition: &context.definition, rows: &rows };
        let (mut survey, mut listing) = (Survey::default(), self.place.list());
        while let Some(entry) = listing.try_next().await? {
            let account = ledger.get(self.name(&entry.key)).unwrap_or_default();
            if account.finished == version(&entry.version) {
                survey.read += 1;
            } else if !self.takes(&entry) {
                survey.ignored += 1;
            } else {
                survey.due += 1;
                survey.next.extend(entry.is_settled.then(|| (entry.key.clone(), entry)));
                if survey.next.len() > ROUND {
                    survey.next.pop_last();
                }
            }
        }
        Ok(survey)
    }

    fn takes(&self, Entry { key, size, .. }: &Entry) -> bool {
        let name = key.to_ascii_lowercase();
        *size > 0
            && !key.split('/').any(is_hidden)
            && !UNFINISHED.iter().any(|ending| name.ends_with(ending))
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(key))
            // A directory is read with the node's rights, so settings and keys must stay out of reach.
            && (self.place.directory().is_none() || self.is_named_for_format(&name))
    }

    fn is_named_for_format(&self, name: &str) -> bool {
        let mut endings = name.rsplit('.').take(name.matches('.').count());
        let ending = endings.find(|it| !["gz", "zst"].contains(it)).unwrap_or_default();
        match self.format {
            Format::Jsonl => ["jsonl", "ndjson", "json"].contains(&ending),
            Format::Parquet => ["parquet", "parq", "pq"].contains(&ending),
        }
    }

    /// Deleted objects are forgotten only when their room is needed, since a store that is starting or
    /// not mounted may list too few.
    async fn make_room(&self, context: &Context, entry: &Entry) -> Result<(), Failure> {
        let rows = context.broker().read_table(Table::Connectors).await?;
        let ledger = Ledger { definition: &context.definition, rows: &rows };
        if ledger.len() < MAX_OBJECTS || ledger.get(self.name(&entry.key)).is_some() {
            return Ok(());
        }
        let (mut present, mut listing) = (Vec::new(), self.place.list());
        while let Some(entry) = listing.try_next().await? {
            present.extend(Some(self.name(&entry.key)).filter(|it| ledger.get(*it).is_some()));
        }
        present.sort_unstable();
        let edits = ledger.retain(&present);
        if edits.is_empty() {
            return Err(Failure::fatal(format!(
                "it can remember {MAX_OBJECTS} objects. Delete some that it has read, and resume it"
            )));
        }
        for some in edits.chunks(EDITS_AT_ONCE) {
            context.change_in_run(|_| some.to_vec()).await?;
        }
        Ok(())
    }
}
