//! What the cluster keeps of its connectors, as JSON in the rows of a table that no client can read.
//!
//! A definition is under its name. What its runs note is under its id, so nothing of a deleted
//! connector reaches a new one of the same name.

use millrace_broker::{RowEdit, Rows, sink_group};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Keys;
use crate::rights::Author;

const DEFINITIONS: &str = "connector/";
/// The number of a source's latest run.
pub(crate) const EPOCH: &str = "epoch";
/// What a source saved.
pub(crate) const SAVED: &str = "saved";
/// Before each node's id: why it is retrying.
pub(crate) const TROUBLE: &str = "trouble/";
/// Before each partition: its [`Expired`].
pub(crate) const EXPIRED: &str = "expired/";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub name: String,
    pub id: Uuid,
    /// Grows with every change, and the connector's work then starts again.
    pub revision: u64,
    pub kind: String,
    pub config: Keys,
    pub state: State,
    /// `None` if no policy binds whoever gave the configuration.
    #[serde(default)]
    pub author: Option<Author>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Running,
    Paused,
    Failed(String),
}

/// Offsets of a partition that were deleted before a sink had delivered them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expired {
    pub topic: String,
    pub partition: i32,
    pub count: i64,
    /// One above the last of them.
    pub end: i64,
}

impl Expired {
    /// With `earlier` counted in. A gap that is noted again counts once.
    pub(crate) fn after(self, earlier: Option<Self>) -> Self {
        let Some(earlier) = earlier else { return self };
        let new = (self.end - earlier.end).clamp(0, self.count);
        Self { count: earlier.count + new, end: self.end.max(earlier.end), ..self }
    }
}

pub(crate) fn put(key: String, value: &impl Serialize) -> RowEdit {
    let json = serde_json::to_vec(value).expect("rows are plain data with text for keys");
    (key, Some(json.into()))
}

pub(crate) fn get<T: DeserializeOwned>(rows: &Rows, key: &str) -> Option<T> {
    serde_json::from_slice(rows.get(key)?).ok()
}

impl Definition {
    pub fn named(rows: &Rows, name: &str) -> Option<Self> {
        get(rows, &format!("{DEFINITIONS}{name}"))
    }

    /// In order of name.
    pub fn all(rows: &Rows) -> impl Iterator<Item = Self> {
        rows.under(DEFINITIONS).filter_map(|(_, json)| serde_json::from_slice(json).ok())
    }

    /// The group in which a sink keeps its positions.
    pub fn group(&self) -> String {
        sink_group(self.id)
    }

    /// The key of one of its notes.
    pub fn note(&self, name: &str) -> String {
        format!("note/{}/{name}", self.id)
    }

    /// What has become of it, unless it was deleted.
    pub fn latest(&self, rows: &Rows) -> Option<Self> {
        Self::named(rows, &self.name).filter(|now| now.id == self.id)
    }

    /// Stores it as its next revision, which has had no trouble yet.
    pub fn revised(mut self, rows: &Rows) -> Vec<RowEdit> {
        self.revision += 1;
        let mut edits = self.forget(rows, TROUBLE);
        edits.push(put(format!("{DEFINITIONS}{}", self.name), &self));
        edits
    }

    pub fn deleted(&self, rows: &Rows) -> Vec<RowEdit> {
        let mut edits = self.forget(rows, "");
        edits.push((format!("{DEFINITIONS}{}", self.name), None));
        edits
    }

    fn forget(&self, rows: &Rows, notes: &str) -> Vec<RowEdit> {
        let prefix = self.note(notes);
        rows.under(&prefix).map(|(rest, _)| (format!("{prefix}{rest}"), None)).collect()
    }
}
