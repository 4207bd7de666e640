//! The operations that change the registry. Each authorizes its caller, and is audited.

use std::fmt::Display;
use std::sync::Arc;

use millrace_access::{Operation, Resource};
use millrace_broker::{Broker, Caller, Change, Table};
use millrace_metadata::Tags;
use tokio::sync::Semaphore;

use crate::catalog::Catalog;
use crate::decoding::Cache;
use crate::model::check_subject;
use crate::{Config, Error, Level, Mode, Proposal, Schema, SchemaVersion, Showing, Which};

/// How many schemas are parsed or compared at once.
const WORKERS: usize = 2;
/// Several times what the limits on nesting allow to be used. Only what is touched takes memory.
const STACK_BYTES: usize = 32 << 20;

/// One node's way to the registry. Clones share their cache.
#[derive(Clone)]
pub struct Registry {
    pub(crate) broker: Arc<Broker>,
    pub(crate) cache: Arc<Cache>,
    workers: Arc<Semaphore>,
}

impl Registry {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, cache: Arc::default(), workers: Arc::new(Semaphore::new(WORKERS)) }
    }

    /// Adds a version, unless the subject has this schema already.
    pub async fn register(
        &self,
        caller: &Caller,
        subject: &str,
        proposal: Proposal,
    ) -> Result<SchemaVersion, Error> {
        self.authorize(caller, Operation::Write, Some(subject))?;
        self.authorize_references(caller, &proposal.schema)?;
        if proposal.id.is_some() {
            // Ids belong to all subjects.
            self.authorize(caller, Operation::Alter, None)?;
        }
        let name = subject.to_owned();
        let register = move |catalog: &mut Catalog| {
            let entry = catalog.register(&name, proposal.clone())?;
            let version = catalog.version(&name, entry)?;
            Ok((version, format!("version {}, id {}", entry.version, entry.id)))
        };
        self.change(caller, ("RegisterSchema", Some(subject)), register).await
    }

    /// Adds a version of another registry under its own id and number. Its references must be here already.
    pub async fn import(&self, caller: &Caller, version: SchemaVersion) -> Result<(), Error> {
        let SchemaVersion { subject, version, id, schema_type, schema, references, deleted } =
            version;
        let (schema, name) = (Schema { schema_type, schema, references }, subject.clone());
        self.authorize(caller, Operation::Alter, None)?;
        self.authorize(caller, Operation::Write, Some(&subject))?;
        self.authorize_references(caller, &schema)?;
        let import = move |catalog: &mut Catalog| {
            catalog.import(&name, schema.clone(), (id, Some(version)), deleted)?;
            Ok(((), format!("version {version}, id {id}")))
        };
        self.change(caller, ("ImportSchema", Some(&subject)), import).await
    }

    /// Deletes one version, or with `None` all. It gives their numbers.
    pub async fn delete(
        &self,
        caller: &Caller,
        (subject, which): (&str, Option<Which>),
        permanent: bool,
    ) -> Result<Vec<u32>, Error> {
        self.authorize(caller, Operation::Delete, Some(subject))?;
        let name = subject.to_owned();
        let delete = move |catalog: &mut Catalog| {
            let versions = match which {
                Some(which) => vec![catalog.delete_version(&name, which, permanent)?],
                None => catalog.delete_subject(&name, permanent)?,
            };
            let detail = format!("versions {versions:?}, permanent: {permanent}");
            Ok(((versions, catalog.entries(&name, Showing::All)?.is_empty()), detail))
        };
        let (versions, is_gone) =
            self.change(caller, ("DeleteSchema", Some(subject)), delete).await?;
        if is_gone {
            self.broker
                .replace_tags(&Caller::node(), Resource::Subject(subject), Tags::new())
                .await?;
        }
        Ok(versions)
    }

    /// Sets what `config` has, or with `None` unsets all. It gives what was in force before.
    pub async fn configure(
        &self,
        caller: &Caller,
        subject: Option<&str>,
        config: Option<Config>,
    ) -> Result<Config, Error> {
        self.authorize(caller, Operation::Alter, subject)?;
        let name = subject.map(str::to_owned);
        let configure = move |catalog: &mut Catalog| {
            let subject = name.as_deref();
            subject.map_or(Ok(()), |subject| catalog.check_writable(subject))?;
            let (before, own) = (catalog.config(subject)?, catalog.own_config(subject)?);
            catalog.set_config(subject, config.map(|it| it.or(own.unwrap_or_default())));
            Ok((before, or_default(config.map(|it| serde_json::json!(it)))))
        };
        self.change(caller, ("ConfigureSchemas", subject), configure).await
    }

    pub async fn set_level(
        &self,
        caller: &Caller,
        subject: Option<&str>,
        level: Option<Level>,
    ) -> Result<(), Error> {
        let config = level.map(|level| Config { level: Some(level), normalize: None });
        self.configure(caller, subject, config).await.map(drop)
    }

    /// Gives the mode that was in force before.
    pub async fn set_mode(
        &self,
        caller: &Caller,
        subject: Option<&str>,
        mode: Option<Mode>,
        force: bool,
    ) -> Result<Mode, Error> {
        self.authorize(caller, Operation::Alter, subject)?;
        let name = subject.map(str::to_owned);
        let set = move |catalog: &mut Catalog| {
            let before = catalog.mode(name.as_deref())?;
            catalog.change_mode(name.as_deref(), mode, force)?;
            Ok((before, or_default(mode)))
        };
        self.change(caller, ("SetSchemaMode", subject), set).await
    }

    pub async fn set_tags(&self, caller: &Caller, subject: &str, tags: Tags) -> Result<(), Error> {
        self.authorize(caller, Operation::Tag, Some(subject))?;
        self.catalog().await?.entry(subject, Which::Latest, Showing::All)?;
        self.broker.catch_up().await;
        Ok(self.broker.replace_tags(caller, Resource::Subject(subject), tags).await?)
    }

    /// Without a subject it is about the whole registry, which is the cluster's.
    pub(crate) fn authorize(
        &self,
        caller: &Caller,
        operation: Operation,
        subject: Option<&str>,
    ) -> Result<(), Error> {
        subject.map_or(Ok(()), check_subject)?;
        Ok(self.broker.authorize(caller, operation, resource(subject))?)
    }

    pub(crate) fn authorize_references(
        &self,
        caller: &Caller,
        schema: &Schema,
    ) -> Result<(), Error> {
        let mut all = schema.references.iter();
        all.try_for_each(|it| self.authorize(caller, Operation::Describe, Some(&it.subject)))
    }

    pub(crate) async fn catalog(&self) -> Result<Catalog, Error> {
        Ok(self.broker.read_table(Table::Schemas).await?.into())
    }

    /// `decide` gives an answer, and words for the audit log.
    async fn change<T: Send + 'static>(
        &self,
        caller: &Caller,
        (action, subject): (&'static str, Option<&str>),
        decide: impl Fn(&mut Catalog) -> Result<(T, String), Error> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let (decide, underway) = (Arc::new(decide), parking_lot::Mutex::new(None));
        let record = &underway;
        let attempt = |rows| {
            let (decide, mut catalog) = (Arc::clone(&decide), Catalog::from(rows));
            async move {
                let decided =
                    self.work(move || decide(&mut catalog).map(|it| (catalog.edits, it))).await;
                // The attempt before this one has lost to another change.
                if let Some(lost) = record.lock().take() {
                    millrace_broker::Underway::settle(lost, |_| false);
                }
                let (edits, (answer, detail)) = decided?;
                if !edits.is_empty() {
                    let change = Change::new(action, resource(subject), detail);
                    *record.lock() = Some(self.broker.begin_changes(caller, |_| vec![change]));
                }
                Ok::<_, Error>((edits, answer))
            }
        };
        let outcome = self.broker.change_table(Table::Schemas, attempt).await;
        if let Some(underway) = underway.into_inner()
            && !outcome.as_ref().is_err_and(Error::is_transient)
        {
            underway.settle(|_| outcome.is_ok());
        }
        outcome
    }

    /// Does what may take long, or recurse deeply, where it holds up no connection.
    pub(crate) async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let turn = Arc::clone(&self.workers).acquire_owned().await;
        let working = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            stacker::grow(STACK_BYTES, work)
        });
        match working.await {
            Ok(outcome) => outcome,
            Err(failure) if failure.is_panic() => std::panic::resume_unwind(failure.into_panic()),
            // The node is stopping, and this request with it.
            Err(_) => std::future::pending().await,
        }
    }
}

fn resource(subject: Option<&str>) -> Resource<'_> {
    subject.map_or(Resource::Cluster, Resource::Subject)
}

fn or_default(value: Option<impl Display>) -> String {
    value.map_or_else(|| "the default".to_owned(), |value| value.to_string())
}
