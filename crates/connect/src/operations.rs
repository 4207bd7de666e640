//! Creating, changing and deleting connectors, from any node. Each operation authorizes its caller.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use millrace_access::{Operation, Resource};
use millrace_broker::{Broker, Caller, Change, Error, Fault, FaultKind, RowEdit, Rows, Table};
use millrace_budget::Budget;
use millrace_metadata::Tags;
use uuid::Uuid;

use crate::config::Checked;
use crate::rights::Author;
use crate::store::{Definition, State};
use crate::{Context, Failure, Keys, Kind, Plan, rights, runtime, secrets};

const MAX_CONNECTORS: usize = 500;
const MAX_NAME_BYTES: usize = 128;

/// The cluster's connectors, as one caller may use them.
#[derive(Clone, Copy)]
pub struct Connectors<'a> {
    pub broker: &'a Arc<Broker>,
    pub caller: &'a Caller,
}

fn invalid(why: String) -> Fault {
    Fault::new(FaultKind::Invalid, why)
}

fn conflict(why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Conflict, why)
}

pub(crate) fn find(rows: &Rows, name: &str) -> Result<Definition, Fault> {
    Definition::named(rows, name)
        .ok_or_else(|| Fault::new(FaultKind::NotFound, "There is no such connector."))
}

fn check_name(name: &str) -> Result<(), Fault> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.len() <= MAX_NAME_BYTES
        && name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.bytes().all(is_legal)
    {
        return Ok(());
    }
    Err(invalid(format!(
        "name must have 1 to {MAX_NAME_BYTES} ASCII letters, digits, '.', '_' or '-', and start with a letter or a digit"
    )))
}

impl Connectors<'_> {
    pub async fn create(
        self,
        name: &str,
        kind: &str,
        config: Keys,
        tags: Tags,
    ) -> Result<(), Fault> {
        let (Self { broker, caller }, resource) = (self, Resource::Connector(name));
        broker.catch_up().await;
        broker.authorize_new(caller, resource, &tags)?;
        check_name(name)?;
        let checked = self.admit(kind, &config)?;
        let (id, state) = (Uuid::new_v4(), State::Running);
        let author = Author::of(broker, caller, &checked.topics);
        let definition = Definition {
            name: name.into(),
            id,
            revision: 0,
            kind: kind.into(),
            config,
            state,
            author,
        };
        let has_room = |rows: &Rows| match Definition::named(rows, name) {
            Some(_) => Err(conflict(format!("Connector '{name}' already exists."))),
            None if Definition::all(rows).count() >= MAX_CONNECTORS => {
                Err(conflict(format!("A cluster may have at most {MAX_CONNECTORS} connectors.")))
            }
            None => Ok(()),
        };
        has_room(&broker.read_table(Table::Connectors).await?)?;
        // The tags come first, so that no policy ever sees it without them.
        broker.replace_tags(caller, resource, tags.clone()).await?;
        let stored = async {
            self.start_cursors(&definition, &checked.topics).await?;
            let decide = |rows: &Rows| has_room(rows).map(|()| definition.clone().revised(rows));
            self.record("CreateConnector", name, summary(&definition), decide).await
        };
        match stored.await {
            // A rival for the name may have written its own meanwhile.
            Ok(()) => Ok(broker.replace_tags(caller, resource, tags).await?),
            Err(fault) => {
                if fault.kind != FaultKind::Unavailable {
                    _ = broker.delete_group(&Caller::node(), &definition.group()).await;
                }
                Err(fault)
            }
        }
    }

    /// Sets these keys of the configuration and these tags, and removes those that are null.
    pub async fn change(
        self,
        name: &str,
        edits: &Keys,
        tag_edits: BTreeMap<String, Option<String>>,
    ) -> Result<(), Fault> {
        let (Self { broker, caller }, resource) = (self, Resource::Connector(name));
        broker.catch_up().await;
        if !tag_edits.is_empty() {
            broker.authorize(caller, Operation::Tag, resource)?;
        }
        if !edits.is_empty() || tag_edits.is_empty() {
            broker.authorize(caller, Operation::Alter, resource)?;
        }
        let old = find(&broker.read_table(Table::Connectors).await?, name)?;
        let config = secrets::edited(&old.config, edits).map_err(invalid)?;
        let new = Definition { config, ..old.clone() };
        let checked =
            (new.config != old.config).then(|| self.admit(&new.kind, &new.config)).transpose()?;
        if !tag_edits.is_empty() {
            let mut tags = broker.tags_of(resource);
            tags.retain(|key, _| !tag_edits.contains_key(key));
            tags.extend(tag_edits.into_iter().filter_map(|(key, value)| Some((key, value?))));
            broker.replace_tags(caller, resource, tags).await?;
        }
        let Some(Checked { mut topics, .. }) = checked else { return Ok(()) };
        let author = Author::of(broker, caller, &topics);
        let before = Checked::new(&old.kind, &old.config).map(|it| it.topics).unwrap_or_default();
        topics.retain(|topic| !before.contains(topic));
        self.start_cursors(&new, &topics).await?;
        self.record("AlterConnector", name, summary(&new), |rows| {
            let now = old.latest(rows).filter(|now| now.config == old.config);
            let now =
                now.ok_or_else(|| conflict("Somebody else has just changed the connector."))?;
            Ok(Definition { config: new.config.clone(), author: author.clone(), ..now }
                .revised(rows))
        })
        .await
    }

    /// Nothing that is written after this returns is delivered, until [`Self::resume`].
    pub async fn pause(self, name: &str) -> Result<(), Fault> {
        self.enter(name, "PauseConnector", State::Paused).await
    }

    /// A failed connector tries again, too.
    pub async fn resume(self, name: &str) -> Result<(), Fault> {
        self.enter(name, "ResumeConnector", State::Running).await
    }

    async fn enter(self, name: &str, action: &'static str, state: State) -> Result<(), Fault> {
        self.broker.authorize(self.caller, Operation::Alter, Resource::Connector(name))?;
        self.record(action, name, String::new(), |rows| {
            Ok(match find(rows, name)? {
                now if now.state == state => Vec::new(),
                now => {
                    // A configuration that no longer passes its check moves no message.
                    if state == State::Running
                        && let Ok(checked) = Checked::new(&now.kind, &now.config)
                    {
                        rights::authorize_topics(self.broker, self.caller, &checked)?;
                    }
                    Definition { state: state.clone(), ..now }.revised(rows)
                }
            })
        })
        .await
    }

    pub async fn delete(self, name: &str) -> Result<(), Fault> {
        let resource = Resource::Connector(name);
        self.broker.authorize(self.caller, Operation::Delete, resource)?;
        let definition = find(&self.broker.read_table(Table::Connectors).await?, name)?;
        let decide = |rows: &Rows| {
            Ok(definition.latest(rows).map(|it| it.deleted(rows)).unwrap_or_default())
        };
        self.record("DeleteConnector", name, String::new(), decide).await?;
        if Kind::named(&definition.kind).is_ok_and(Kind::is_sink) {
            // Each member tries as well, when it leaves.
            _ = runtime::disband(self.broker, &definition.group()).await;
        }
        Ok(self.broker.replace_tags(&Caller::node(), resource, Tags::new()).await?)
    }

    /// [`Source::promote`](crate::Source::promote).
    pub async fn promote(self, name: &str, force: bool) -> Result<(), Fault> {
        let (Self { broker, caller }, resource) = (self, Resource::Connector(name));
        broker.authorize(caller, Operation::Alter, resource)?;
        let definition = find(&broker.read_table(Table::Connectors).await?, name)?;
        let context = self.context(definition).map_err(conflict)?;
        let Plan::Source(source) = &context.checked.plan else {
            return Err(conflict("only a kafka-source can be promoted"));
        };
        rights::authorize_topics(broker, caller, &context.checked)?;
        let change = Change::new("PromoteConnector", resource, if force { "by force" } else { "" });
        let underway = broker.begin_changes(caller, |_| vec![change]);
        let scrub = |why: String| context.checked.secrets.scrub(&why);
        underway.conclude(source.promote(&context, caller, force).await.map_err(|it| match it {
            Failure::Retry(why) => Fault::new(FaultKind::Unavailable, scrub(why)),
            Failure::Fatal(why) => conflict(scrub(why)),
        }))
    }

    /// For a single question to a source.
    pub(crate) fn context(self, definition: Definition) -> Result<Context, String> {
        Context::new(self.broker, &Budget::new(self.broker.budget().limit() / 4), definition)
    }

    /// Refuses a configuration that cannot work, or that the caller may not give.
    fn admit(self, kind: &str, config: &Keys) -> Result<Checked, Fault> {
        let Self { broker, caller } = self;
        let checked = Checked::new(kind, config).map_err(invalid)?;
        rights::authorize_topics(broker, caller, &checked)?;
        rights::authorize_addresses(broker, caller, config)?;
        let admitted = match &checked.plan {
            Plan::Sink(sink) => sink.admit(broker),
            Plan::Source(source) => source.admit(broker),
        };
        admitted.map_err(|why| invalid(format!("config: {why}")))?;
        let image = broker.image();
        for name in checked.topics.iter().chain(&checked.dead_letter_topic) {
            let missing =
                || invalid(format!("config: topic '{name}' does not exist. Create it first."));
            let topic = image.topic(name).ok_or_else(missing)?;
            Error::refuse_inlet(topic)?;
            if checked.dead_letter_topic.as_ref() == Some(name)
                && broker.current_settings().topic_config(&topic.overrides).compact
            {
                return Err(invalid(format!(
                    "config: '{name}' is compacted, and would lose dead letters"
                )));
            }
        }
        Ok(checked)
    }

    /// What `topics` hold now is what the sink owes.
    async fn start_cursors(self, definition: &Definition, topics: &[String]) -> Result<(), Fault> {
        let (broker, node, group) = (self.broker, &Caller::node(), definition.group());
        let mut cursors = Vec::new();
        for name in topics {
            let topic = broker.describe_topic(node, name)?;
            let ids = Vec::from_iter(topic.placed().map(|(id, _)| id));
            let indexes = ids.iter().map(|id| id.index).collect();
            for (id, extent) in ids.into_iter().zip(broker.extents(node, topic.id, indexes).await) {
                cursors.push((id, extent?.earliest));
            }
        }
        if !cursors.is_empty() {
            broker.set_group_policy(node, &group, runtime::policy()).await?;
            broker.reset_group(node, &group, cursors, true).await?;
        }
        Ok(())
    }

    /// Changes the table, and tells the audit log.
    async fn record(
        self,
        action: &'static str,
        name: &str,
        detail: String,
        decide: impl Fn(&Rows) -> Result<Vec<RowEdit>, Fault>,
    ) -> Result<(), Fault> {
        let change = Change::new(action, Resource::Connector(name), detail);
        let underway = self.broker.begin_changes(self.caller, |_| vec![change]);
        let decide = |rows: Rows| ready(decide(&rows).map(|edits| (edits, ())));
        underway.conclude(self.broker.change_table(Table::Connectors, decide).await)
    }
}

fn summary(definition: &Definition) -> String {
    format!("{} {}", definition.kind, serde_json::Value::Object(secrets::shown(&definition.config)))
}
