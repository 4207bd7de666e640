//! The rules of registering and deleting. Each reads a [`Catalog`], and edits it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::catalog::{Catalog, Entry};
use crate::format::Parsed;
use crate::model::MAX_NUMBER;
use crate::{Error, Level, Mode, Proposal, Schema, Showing, Which};

const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// A check ends with the version that brings its findings to this many.
const ENOUGH_FINDINGS: usize = 20;

/// A schema that has been found valid.
pub(crate) struct Candidate {
    schema: Schema,
    parsed: Parsed,
    /// The same for all spellings of it.
    fingerprint: String,
}

impl Catalog {
    /// Its references must be among the versions that are `referable`.
    pub fn examine(
        &self,
        mut schema: Schema,
        normalize: bool,
        referable: Showing,
    ) -> Result<Candidate, Error> {
        // Windows editors start a file with a byte order mark.
        schema.schema = schema.schema.trim_start_matches('\u{feff}').to_owned();
        let too_large = || Error::TooLarge(format!("it may have {MAX_SCHEMA_BYTES} bytes"));
        if schema.schema.trim().is_empty() {
            return Err(Error::InvalidSchema("it is empty".to_owned()));
        } else if schema.schema.len() > MAX_SCHEMA_BYTES {
            return Err(too_large());
        }
        for reference in &mut schema.references {
            let which = reference.version.to_string().parse()?;
            let entry = self.entry(&reference.subject, which, referable).map_err(|why| {
                Error::InvalidSchema(format!("the reference {} is missing. {why}", reference.name))
            })?;
            reference.version = entry.version.cast_signed();
        }
        let (parsed, _) = self.parse(&schema)?;
        let mut references = schema.references.clone();
        references.sort();
        let identity = json!([schema.schema_type, parsed.normal_form(), references]).to_string();
        let fingerprint = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(identity));
        schema.schema = match normalize {
            true => parsed.normal_form().to_owned(),
            false => parsed.as_written(&schema.schema),
        };
        if schema.schema.len() > MAX_SCHEMA_BYTES {
            return Err(too_large());
        }
        Ok(Candidate { schema, parsed, fingerprint })
    }

    /// The version of `subject` that is this schema. Of several, one with the very same text, or the newest.
    pub fn find(
        &self,
        subject: &str,
        candidate: &Candidate,
        showing: Showing,
    ) -> Result<Option<Entry>, Error> {
        let ids = self.ids_of(&candidate.fingerprint);
        let found = self.entries(subject, showing)?.into_iter().filter(|it| ids.contains(&it.id));
        let is_exact = |entry: &Entry| self.schema(entry.id).is_ok_and(|it| it == candidate.schema);
        Ok(found.max_by_key(|entry| (!entry.deleted, is_exact(entry), entry.version)))
    }

    /// Why the subject's level would refuse the candidate: after `only` that version, or as its next.
    pub fn objections(
        &self,
        subject: &str,
        candidate: &Candidate,
        only: Option<Entry>,
    ) -> Result<Vec<String>, Error> {
        // One that was imported stays in use, since its clients cannot be changed all at once.
        if let Some(flaw) = candidate.parsed.flaw()
            && self.ids_of(&candidate.fingerprint).is_empty()
        {
            return Err(Error::InvalidSchema(flaw.to_owned()));
        }
        let (backward, forward, depth) = match self.config(Some(subject))?.level.unwrap_or_default()
        {
            Level::None => return Ok(Vec::new()),
            Level::Backward => (true, false, 1),
            Level::Forward => (false, true, 1),
            Level::Full => (true, true, 1),
            Level::BackwardTransitive => (true, false, usize::MAX),
            Level::ForwardTransitive => (false, true, usize::MAX),
            Level::FullTransitive => (true, true, usize::MAX),
        };
        let earlier =
            only.map_or_else(|| self.entries(subject, Showing::Live), |it| Ok(vec![it]))?;
        let (new, mut objections) = (&candidate.parsed, Vec::new());
        for Entry { version, id, .. } in earlier.into_iter().rev().take(depth) {
            let (old, _) = self.parse(&self.schema(id)?)?;
            if backward {
                let found = new.cannot_read(&old).into_iter();
                objections
                    .extend(found.map(|why| format!("it cannot read version {version}, {why}")));
            }
            if forward {
                let found = old.cannot_read(new).into_iter();
                objections
                    .extend(found.map(|why| format!("version {version} cannot read it, {why}")));
            }
            if objections.len() >= ENOUGH_FINDINGS {
                break;
            }
        }
        Ok(objections)
    }

    pub fn register(&mut self, subject: &str, proposal: Proposal) -> Result<Entry, Error> {
        let Proposal { schema, id, version, normalize } = proposal;
        let mode = self.mode(Some(subject))?;
        if let (Mode::Import, Some(id)) = (mode, id) {
            return self.import(subject, schema, (id, version), false);
        }
        let normalize = normalize || self.config(Some(subject))?.normalize == Some(true);
        let candidate = self.examine(schema, normalize, Showing::Live)?;
        let is_asked_for = |it: &Entry| {
            id.is_none_or(|id| id == it.id) && version.is_none_or(|at| at == it.version)
        };
        if let Some(entry) = self.find(subject, &candidate, Showing::Live)?.filter(is_asked_for) {
            return Ok(entry);
        }
        self.check_writable(subject)?;
        let next = self.next_version(subject)?;
        if mode == Mode::Import {
            return Err(refusal(format!(
                "Subject '{subject}' is in import mode, so a schema needs an id."
            )));
        } else if id.is_some() || version.is_some_and(|version| version != next) {
            return Err(refusal("An id or a version can be chosen only in import mode."));
        }
        let objections = self.objections(subject, &candidate, None)?;
        if !objections.is_empty() {
            return Err(Error::Incompatible(objections));
        }
        let id = self.ids_of(&candidate.fingerprint).first().copied();
        let entry = Entry { version: next, id: id.unwrap_or(self.last_id()? + 1), deleted: false };
        self.store(subject, entry, candidate)
    }

    /// Takes the id and the version as given, and checks no compatibility. Doing it again changes nothing.
    pub fn import(
        &mut self,
        subject: &str,
        schema: Schema,
        (id, version): (u32, Option<u32>),
        deleted: bool,
    ) -> Result<Entry, Error> {
        let candidate = self.examine(schema, false, Showing::All)?;
        if self.has_schema(id) && !self.ids_of(&candidate.fingerprint).contains(&id) {
            return Err(refusal(format!("Id {id} belongs to another schema.")));
        }
        let present = self.entries(subject, Showing::Live)?.into_iter().find(|it| it.id == id);
        let version =
            version.or(present.map(|it| it.version)).unwrap_or(self.next_version(subject)?);
        let entry = Entry { version, id, deleted };
        match self.entry_at(subject, version)? {
            Some(other) if other.id != id => {
                Err(refusal(format!("Version {version} of '{subject}' is another schema.")))
            }
            Some(same) if same.deleted == deleted => Ok(same),
            _ => self.check_writable(subject).and_then(|()| self.store(subject, entry, candidate)),
        }
    }

    fn store(&mut self, subject: &str, entry: Entry, candidate: Candidate) -> Result<Entry, Error> {
        if [entry.id, entry.version].iter().any(|it| !(1..=MAX_NUMBER).contains(it)) {
            return Err(refusal(format!("Ids and versions go from 1 to {MAX_NUMBER}.")));
        }
        if !self.has_schema(entry.id) {
            self.put_schema(entry.id, candidate.schema, candidate.fingerprint)?;
        }
        self.put_entry(subject, entry);
        Ok(entry)
    }

    fn next_version(&self, subject: &str) -> Result<u32, Error> {
        Ok(self.entries(subject, Showing::All)?.last().map_or(1, |last| last.version + 1))
    }

    pub fn delete_version(
        &mut self,
        subject: &str,
        which: Which,
        permanent: bool,
    ) -> Result<u32, Error> {
        let is_live_latest = which == Which::Latest && !permanent;
        let entry =
            self.entry(subject, which, if is_live_latest { Showing::Live } else { Showing::All })?;
        match (entry.deleted, permanent) {
            (true, false) => Err(Error::VersionDeleted(entry.version)),
            (false, true) => Err(Error::VersionNotDeleted(entry.version)),
            _ => self.delete(subject, &[entry], permanent).map(|()| entry.version),
        }
    }

    pub fn delete_subject(&mut self, subject: &str, permanent: bool) -> Result<Vec<u32>, Error> {
        self.entry(subject, Which::Latest, Showing::All)?;
        let doomed = match (self.entries(subject, Showing::Live)?, permanent) {
            (live, false) if live.is_empty() => {
                return Err(Error::SubjectDeleted(subject.to_owned()));
            }
            (live, true) if !live.is_empty() => {
                return Err(Error::SubjectNotDeleted(subject.to_owned()));
            }
            (live, false) => live,
            (_, true) => self.entries(subject, Showing::All)?,
        };
        self.delete(subject, &doomed, permanent)?;
        self.set_config(Some(subject), None);
        self.set_mode(Some(subject), None);
        Ok(doomed.iter().map(|entry| entry.version).collect())
    }

    /// References are checked afterwards, so those among the `doomed` themselves do not count.
    fn delete(&mut self, subject: &str, doomed: &[Entry], permanent: bool) -> Result<(), Error> {
        self.check_writable(subject)?;
        for entry in doomed {
            match permanent {
                true => self.remove_entry(subject, *entry)?,
                false => self.put_entry(subject, Entry { deleted: true, ..*entry }),
            }
        }
        for &Entry { version, .. } in doomed {
            for referrer in self.referrers(subject, version) {
                if permanent || self.uses(referrer)?.iter().any(|(_, it)| !it.deleted) {
                    return Err(Error::Referenced { subject: subject.to_owned(), version });
                }
            }
        }
        Ok(())
    }

    /// Without `force`, import mode is only for what is empty.
    pub fn change_mode(
        &mut self,
        subject: Option<&str>,
        mode: Option<Mode>,
        force: bool,
    ) -> Result<(), Error> {
        if mode == Some(Mode::Import) && self.mode(subject)? != Mode::Import && !force {
            let is_empty = match subject {
                Some(subject) => self.entries(subject, Showing::Live)?.is_empty(),
                None => self.subjects("", Showing::Live)?.is_empty(),
            };
            if !is_empty {
                return Err(refusal("There are schemas already, so import mode needs force=true."));
            }
        }
        self.set_mode(subject, mode);
        Ok(())
    }

    pub fn check_writable(&self, subject: &str) -> Result<(), Error> {
        match self.mode(Some(subject))? {
            Mode::Readwrite | Mode::Import => Ok(()),
            _ => Err(refusal(format!("Subject '{subject}' is in read-only mode."))),
        }
    }
}

fn refusal(why: impl Into<String>) -> Error {
    Error::NotPermitted(why.into())
}
