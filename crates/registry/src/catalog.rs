//! The registry's rows. Values are JSON, and numbers in keys have ten digits so that they sort.
//!
//! | Key | Value |
//! |---|---|
//! | `last-id` | the greatest id that was ever given |
//! | `schema/ID` | the schema and its fingerprint |
//! | `version/SUBJECT\nVERSION` | its id, and whether it is soft deleted |
//! | `config/SUBJECT`, `mode/SUBJECT` | the registry's own have no subject |
//! | `same/FINGERPRINT/ID`, `use/ID/SUBJECT\nVERSION`, `referrer/SUBJECT\nVERSION/ID` | none: these are indexes |

use std::collections::BTreeSet;

use millrace_broker::{RowEdit, Rows};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::format::{Parsed, Source};
use crate::{Config, Error, Level, Mode, Reference, Schema, SchemaVersion, Showing, Which};

/// These bound a schema's references, with theirs.
const MAX_REFERENCES: usize = 200;
const MAX_REFERENCE_DEPTH: usize = 32;
const MAX_REFERENCED_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
struct SchemaRow {
    #[serde(flatten)]
    schema: Schema,
    fingerprint: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub version: u32,
    pub id: u32,
    pub deleted: bool,
}

/// The rows at one moment, with the edits that have been made to this copy.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    rows: Rows,
    pub edits: Vec<RowEdit>,
}

impl From<Rows> for Catalog {
    fn from(rows: Rows) -> Self {
        Self { rows, edits: Vec::new() }
    }
}

fn place(subject: &str, version: u32) -> String {
    format!("{subject}\n{version:010}")
}

fn read<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(value).map_err(|_| Error::Damaged(key.to_owned()))
}

impl Catalog {
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.rows.get(key).map(|value| read(key, value)).transpose()
    }

    fn set(&mut self, key: String, value: Option<impl Serialize>) {
        let value = value.map(|value| json!(value).to_string().into());
        if self.rows.get(&key) != value.as_ref() {
            self.edits.push((key.clone(), value.clone()));
            self.rows.apply((key, value));
        }
    }

    fn ids_under(&self, prefix: &str) -> Vec<u32> {
        self.rows.under(prefix).filter_map(|(id, _)| id.parse().ok()).collect()
    }

    pub fn last_id(&self) -> Result<u32, Error> {
        Ok(self.get("last-id")?.unwrap_or(0))
    }

    fn schema_row(&self, id: u32) -> Result<SchemaRow, Error> {
        self.get(&format!("schema/{id:010}"))?.ok_or(Error::NoSchema)
    }

    pub fn schema(&self, id: u32) -> Result<Schema, Error> {
        Ok(self.schema_row(id)?.schema)
    }

    pub fn has_schema(&self, id: u32) -> bool {
        self.rows.get(&format!("schema/{id:010}")).is_some()
    }

    /// Only an import gives one schema several ids.
    pub fn ids_of(&self, fingerprint: &str) -> Vec<u32> {
        self.ids_under(&format!("same/{fingerprint}/"))
    }

    /// The ids of the schemas that have this version among their references.
    pub fn referrers(&self, subject: &str, version: u32) -> Vec<u32> {
        self.ids_under(&format!("referrer/{}/", place(subject, version)))
    }

    /// The versions that are this schema.
    pub fn uses(&self, id: u32) -> Result<Vec<(String, Entry)>, Error> {
        let each = self.rows.under(&format!("use/{id:010}/")).map(|(place, _)| {
            let entry = self.get(&format!("version/{place}"))?;
            let subject = place.split('\n').next().unwrap_or_default().to_owned();
            Ok((subject, entry.ok_or_else(|| Error::Damaged(place.to_owned()))?))
        });
        each.collect()
    }

    /// In order. With [`Showing::Deleted`], those that have no live version.
    pub fn subjects(&self, prefix: &str, showing: Showing) -> Result<Vec<String>, Error> {
        let mut all: Vec<(String, bool)> = Vec::new();
        for (key, value) in self.rows.under("version/").filter(|it| it.0.starts_with(prefix)) {
            let subject = key.split('\n').next().unwrap_or_default();
            let is_deleted = read::<Entry>(key, value)?.deleted;
            match all.last_mut().filter(|last| last.0 == subject) {
                Some(last) => last.1 &= is_deleted,
                None => all.push((subject.to_owned(), is_deleted)),
            }
        }
        Ok(all.into_iter().filter(|it| showing.shows(it.1)).map(|it| it.0).collect())
    }

    /// Oldest first.
    pub fn entries(&self, subject: &str, showing: Showing) -> Result<Vec<Entry>, Error> {
        let all = self.rows.under(&format!("version/{subject}\n")).map(|(_, it)| read(subject, it));
        let mut all: Vec<Entry> = all.collect::<Result<_, _>>()?;
        all.retain(|entry| showing.shows(entry.deleted));
        Ok(all)
    }

    pub fn entry_at(&self, subject: &str, version: u32) -> Result<Option<Entry>, Error> {
        self.get(&format!("version/{}", place(subject, version)))
    }

    pub fn entry(&self, subject: &str, which: Which, showing: Showing) -> Result<Entry, Error> {
        if let Which::Number(version) = which
            && let Some(entry) =
                self.entry_at(subject, version)?.filter(|it| showing.shows(it.deleted))
        {
            return Ok(entry);
        }
        match (self.entries(subject, showing)?.pop(), which) {
            (None, _) => Err(Error::NoSubject(subject.to_owned())),
            (Some(latest), Which::Latest) => Ok(latest),
            (Some(_), Which::Number(version)) => Err(Error::NoVersion(version)),
        }
    }

    pub fn version(&self, subject: &str, entry: Entry) -> Result<SchemaVersion, Error> {
        let (Entry { version, id, deleted }, subject) = (entry, subject.to_owned());
        let Schema { schema_type, schema, references } = self.schema(id)?;
        Ok(SchemaVersion { subject, version, id, schema_type, schema, references, deleted })
    }

    pub fn own_config(&self, subject: Option<&str>) -> Result<Option<Config>, Error> {
        self.get(&format!("config/{}", subject.unwrap_or_default()))
    }

    /// What is in force.
    pub fn config(&self, subject: Option<&str>) -> Result<Config, Error> {
        let [own, wider] =
            [self.own_config(subject)?, self.own_config(None)?].map(Option::unwrap_or_default);
        Ok(own.or(wider).or(Config { level: Some(Level::default()), normalize: None }))
    }

    pub fn own_mode(&self, subject: Option<&str>) -> Result<Option<Mode>, Error> {
        self.get(&format!("mode/{}", subject.unwrap_or_default()))
    }

    /// What is in force.
    pub fn mode(&self, subject: Option<&str>) -> Result<Mode, Error> {
        Ok(match self.own_mode(None)?.unwrap_or_default() {
            Mode::ReadonlyOverride => Mode::ReadonlyOverride,
            wider => self.own_mode(subject)?.unwrap_or(wider),
        })
    }

    /// Also gives the size of all the text that went into it.
    pub fn parse(&self, schema: &Schema) -> Result<(Parsed, usize), Error> {
        let mut sources = Vec::new();
        self.gather(schema, 0, &mut BTreeSet::new(), &mut sources)?;
        let parsed = Parsed::new(schema.schema_type, &schema.schema, &sources);
        let bytes = schema.schema.len() + sources.iter().map(|it| it.text.len()).sum::<usize>();
        Ok((parsed.map_err(Error::InvalidSchema)?, bytes))
    }

    fn gather(
        &self,
        schema: &Schema,
        depth: usize,
        seen: &mut BTreeSet<Reference>,
        sources: &mut Vec<Source>,
    ) -> Result<(), Error> {
        for reference in &schema.references {
            if !seen.insert(reference.clone()) {
                continue;
            }
            let bytes: usize = sources.iter().map(|it| it.text.len()).sum();
            if depth >= MAX_REFERENCE_DEPTH
                || seen.len() > MAX_REFERENCES
                || bytes > MAX_REFERENCED_BYTES
            {
                return Err(Error::TooLarge(format!(
                    "references may go {MAX_REFERENCE_DEPTH} deep, to {MAX_REFERENCES} schemas with \
                     {MAX_REFERENCED_BYTES} bytes in all"
                )));
            }
            let Reference { name, subject, version } = reference;
            let entry =
                self.entry(subject, Which::Number(version.cast_unsigned()), Showing::All)?;
            let referenced = self.schema(entry.id)?;
            if referenced.schema_type != schema.schema_type {
                let kind = referenced.schema_type;
                return Err(Error::InvalidSchema(format!(
                    "the reference {name} is of type {kind}"
                )));
            }
            self.gather(&referenced, depth + 1, seen, sources)?;
            sources.push(Source { name: name.clone(), text: referenced.schema });
        }
        Ok(())
    }

    pub fn put_schema(
        &mut self,
        id: u32,
        schema: Schema,
        fingerprint: String,
    ) -> Result<(), Error> {
        self.set("last-id".to_owned(), Some(self.last_id()?.max(id)));
        self.set_schema(id, &SchemaRow { schema, fingerprint }, true);
        Ok(())
    }

    fn set_schema(&mut self, id: u32, row: &SchemaRow, exists: bool) {
        self.set(format!("schema/{id:010}"), exists.then_some(row));
        self.set(format!("same/{}/{id:010}", row.fingerprint), exists.then_some(()));
        for Reference { subject, version, .. } in &row.schema.references {
            let key = format!("referrer/{}/{id:010}", place(subject, version.cast_unsigned()));
            self.set(key, exists.then_some(()));
        }
    }

    pub fn put_entry(&mut self, subject: &str, entry: Entry) {
        self.set_entry(subject, entry, true);
    }

    /// A schema goes with the last version that uses it.
    pub fn remove_entry(&mut self, subject: &str, entry: Entry) -> Result<(), Error> {
        self.set_entry(subject, entry, false);
        if self.rows.under(&format!("use/{:010}/", entry.id)).next().is_none() {
            self.set_schema(entry.id, &self.schema_row(entry.id)?, false);
        }
        Ok(())
    }

    fn set_entry(&mut self, subject: &str, entry: Entry, exists: bool) {
        let place = place(subject, entry.version);
        self.set(format!("version/{place}"), exists.then_some(entry));
        self.set(format!("use/{:010}/{place}", entry.id), exists.then_some(()));
    }

    pub fn set_config(&mut self, subject: Option<&str>, config: Option<Config>) {
        let config = config.filter(|it| *it != Config::default());
        self.set(format!("config/{}", subject.unwrap_or_default()), config);
    }

    pub fn set_mode(&mut self, subject: Option<&str>, mode: Option<Mode>) {
        self.set(format!("mode/{}", subject.unwrap_or_default()), mode);
    }
}
