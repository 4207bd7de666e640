//! Tags: labels on resources, which policies and lists select by.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Refusal;

const MAX_TAGS: usize = 20;
const MAX_KEY_BYTES: usize = 128;
const MAX_VALUE_BYTES: usize = 256;

pub type Tags = BTreeMap<String, String>;

/// A resource that can have tags. This type is stored: see `record.rs` before changing it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tagged {
    Topic(Arc<str>),
    Group(Arc<str>),
    Subject(Arc<str>),
    Connector(Arc<str>),
    Instance(Arc<str>),
}

impl fmt::Display for Tagged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "Topic:{name}"),
            Self::Group(name) => write!(f, "Group:{name}"),
            Self::Subject(name) => write!(f, "Subject:{name}"),
            Self::Connector(name) => write!(f, "Connector:{name}"),
            Self::Instance(name) => write!(f, "Instance:{name}"),
        }
    }
}

/// Names one write of a resource's tags, so that tidying up after a resource spares its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TagRevision(pub Uuid);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TagChange {
    Replace(Tags),
    /// Sets these keys, removes those without a value, and leaves the others.
    Edit(BTreeMap<String, Option<String>>),
}

impl TagChange {
    pub(crate) fn applied_to(self, current: &Tags) -> Result<Tags, Refusal> {
        let tags = match self {
            Self::Replace(tags) => tags,
            Self::Edit(edits) => {
                let mut tags = current.clone();
                tags.retain(|key, _| !edits.contains_key(key));
                tags.extend(edits.into_iter().filter_map(|(key, value)| Some((key, value?))));
                tags
            }
        };
        if tags.len() > MAX_TAGS {
            return Err(invalid(format!("a resource may have at most {MAX_TAGS} tags")));
        }
        for (key, value) in &tags {
            check_key(key)?;
            if value.len() > MAX_VALUE_BYTES || !is_plain(value) {
                return Err(invalid(format!(
                    "the value of tag '{key}' may have at most {MAX_VALUE_BYTES} bytes, no control \
                     character, and no space at either end"
                )));
            }
        }
        Ok(tags)
    }
}

/// `KEY:VALUE`, or `KEY` for any value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TagFilter {
    key: String,
    value: Option<String>,
}

impl TagFilter {
    pub fn matches(&self, tags: &Tags) -> bool {
        let is_wanted = |value: &String| self.value.as_ref().is_none_or(|wanted| wanted == value);
        tags.get(&self.key).is_some_and(is_wanted)
    }
}

impl FromStr for TagFilter {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (key, value) = text.split_once(':').map_or((text, None), |(k, v)| (k, Some(v)));
        check_key(key.trim())?;
        Ok(Self { key: key.trim().to_owned(), value: value.map(|it| it.trim().to_owned()) })
    }
}

fn check_key(key: &str) -> Result<(), Refusal> {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) && is_plain(key) && !key.contains(':') {
        return Ok(());
    }
    Err(invalid(format!(
        "the keys of tags must have 1 to {MAX_KEY_BYTES} bytes, no colon, no control character, and \
         no space at either end"
    )))
}

/// A character that nobody sees would let a tag look like one that a policy names, and not be it.
fn is_plain(text: &str) -> bool {
    text.trim() == text && !text.contains(char::is_control)
}

fn invalid(reason: String) -> Refusal {
    Refusal::InvalidRequest(reason)
}
