//! The operations that read the registry.
//!
//! A schema belongs to no one subject. Its id resolves for whoever may describe a subject that has it.

use millrace_access::{Operation, Resource};
use millrace_broker::Caller;
use millrace_metadata::Tags;

use crate::catalog::{Catalog, Entry};
use crate::{Config, Error, Mode, Registry, Schema, SchemaType, SchemaVersion, Showing, Which};

/// What one caller may see of the registry, with every change that was acknowledged before it was made.
pub struct View {
    pub(crate) registry: Registry,
    pub(crate) caller: Caller,
    pub(crate) catalog: Catalog,
}

impl Registry {
    pub async fn view(&self, caller: &Caller) -> Result<View, Error> {
        Ok(View { catalog: self.catalog().await?, registry: self.clone(), caller: caller.clone() })
    }

    pub(crate) fn shows(&self, caller: &Caller, subject: &str) -> bool {
        self.broker.may(caller, Operation::Describe, Resource::Subject(subject))
    }
}

impl View {
    pub fn subjects(&self, prefix: &str, showing: Showing) -> Result<Vec<String>, Error> {
        let mut subjects = self.catalog.subjects(prefix, showing)?;
        subjects.retain(|subject| self.registry.shows(&self.caller, subject));
        Ok(subjects)
    }

    /// Oldest first.
    pub fn versions(&self, subject: &str, showing: Showing) -> Result<Vec<u32>, Error> {
        self.entry(subject, Which::Latest, showing)?;
        Ok(self.catalog.entries(subject, showing)?.iter().map(|it| it.version).collect())
    }

    pub fn version(
        &self,
        subject: &str,
        which: Which,
        showing: Showing,
    ) -> Result<SchemaVersion, Error> {
        self.catalog.version(subject, self.entry(subject, which, showing)?)
    }

    pub fn schema(&self, id: u32) -> Result<Schema, Error> {
        self.uses(id, Showing::All)?;
        self.catalog.schema(id)
    }

    pub fn last_id(&self) -> Result<u32, Error> {
        self.catalog.last_id()
    }

    /// The subjects and versions that are this schema.
    pub fn uses(&self, id: u32, showing: Showing) -> Result<Vec<(String, u32)>, Error> {
        let mut uses = self.catalog.uses(id)?;
        uses.retain(|(subject, _)| self.registry.shows(&self.caller, subject));
        if uses.is_empty() {
            return Err(Error::NoSchema);
        }
        let shown = uses.into_iter().filter(|(_, entry)| showing.shows(entry.deleted));
        Ok(shown.map(|(subject, entry)| (subject, entry.version)).collect())
    }

    /// The ids of the live schemas that refer to this version.
    pub fn referrers(&self, subject: &str, which: Which) -> Result<Vec<u32>, Error> {
        let mut ids =
            self.catalog.referrers(subject, self.entry(subject, which, Showing::All)?.version);
        ids.retain(|id| self.uses(*id, Showing::Live).is_ok_and(|uses| !uses.is_empty()));
        Ok(ids)
    }

    /// What is in force, or without `inherit` only what the subject has of its own.
    pub fn config(&self, subject: Option<&str>, inherit: bool) -> Result<Config, Error> {
        self.registry.authorize(&self.caller, Operation::Describe, subject)?;
        match subject.filter(|_| !inherit) {
            Some(name) => {
                self.catalog.own_config(subject)?.ok_or_else(|| Error::NoConfig(name.into()))
            }
            None => self.catalog.config(subject),
        }
    }

    /// As [`Self::config`].
    pub fn mode(&self, subject: Option<&str>, inherit: bool) -> Result<Mode, Error> {
        self.registry.authorize(&self.caller, Operation::Describe, subject)?;
        match subject.filter(|_| !inherit) {
            Some(name) => self.catalog.own_mode(subject)?.ok_or_else(|| Error::NoMode(name.into())),
            None => self.catalog.mode(subject),
        }
    }

    pub fn tags(&self, subject: &str) -> Result<Tags, Error> {
        self.entry(subject, Which::Latest, Showing::All)?;
        Ok(self.registry.broker.tags_of(Resource::Subject(subject)))
    }

    /// The version of `subject` that is this schema, however it is spelled.
    pub async fn lookup(
        &self,
        subject: &str,
        schema: Schema,
        showing: Showing,
    ) -> Result<SchemaVersion, Error> {
        self.authorize_trial(subject, &schema)?;
        self.entry(subject, Which::Latest, showing)?;
        let (catalog, subject) = (self.catalog.clone(), subject.to_owned());
        let lookup = move || {
            let candidate = catalog.examine(schema, false, Showing::All)?;
            let entry = catalog.find(&subject, &candidate, showing)?.ok_or(Error::NoSchema)?;
            catalog.version(&subject, entry)
        };
        self.registry.work(lookup).await
    }

    /// Why `schema` could not follow one version, or with `None` be registered now. Empty if it could.
    pub async fn objections(
        &self,
        subject: &str,
        which: Option<Which>,
        schema: Schema,
    ) -> Result<Vec<String>, Error> {
        self.authorize_trial(subject, &schema)?;
        let only = match which.map(|which| self.entry(subject, which, Showing::Live)) {
            // Anything may be a subject's first version.
            Some(Err(Error::NoSubject(_))) if which == Some(Which::Latest) => None,
            entry => entry.transpose()?,
        };
        let (catalog, subject) = (self.catalog.clone(), subject.to_owned());
        let check = move || {
            catalog.objections(&subject, &catalog.examine(schema, false, Showing::Live)?, only)
        };
        self.registry.work(check).await
    }

    /// The text of a schema that this caller has read: for Protobuf, its descriptor in base64.
    pub async fn serialized(&self, id: u32) -> Result<String, Error> {
        let schema = self.schema(id)?;
        if schema.schema_type != SchemaType::Protobuf {
            return Ok(schema.schema);
        }
        Ok(self.parsed(id).await?.serialized().unwrap_or(schema.schema))
    }

    fn entry(&self, subject: &str, which: Which, showing: Showing) -> Result<Entry, Error> {
        self.registry.authorize(&self.caller, Operation::Describe, Some(subject))?;
        self.catalog.entry(subject, which, showing)
    }

    /// Having a schema parsed is for the subject's producers and consumers.
    fn authorize_trial(&self, subject: &str, schema: &Schema) -> Result<(), Error> {
        let writes =
            self.registry.broker.may(&self.caller, Operation::Write, Resource::Subject(subject));
        let operation = if writes { Operation::Write } else { Operation::Read };
        self.registry.authorize(&self.caller, operation, Some(subject))?;
        self.registry.authorize_references(&self.caller, schema)
    }
}
