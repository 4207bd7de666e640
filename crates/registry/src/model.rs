//! What the registry holds, spelled as Confluent's API spells it. These types are stored as JSON.

use std::fmt;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;

/// Clients hold ids and versions in signed 32 bits.
pub(crate) const MAX_NUMBER: u32 = i32::MAX as u32;
const MAX_SUBJECT_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchemaType {
    #[default]
    Avro,
    Protobuf,
    Json,
}

/// Which earlier versions a new one must read, or be read by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    None,
    #[default]
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Mode {
    #[default]
    Readwrite,
    Readonly,
    /// As the registry's mode, it holds even for subjects with a mode of their own.
    ReadonlyOverride,
    Import,
}

/// Of a subject or of the registry. What is not set comes from the next wider one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    #[serde(rename = "compatibilityLevel", skip_serializing_if = "Option::is_none")]
    pub level: Option<Level>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normalize: Option<bool>,
}

impl Config {
    pub(crate) fn or(self, wider: Self) -> Self {
        Self { level: self.level.or(wider.level), normalize: self.normalize.or(wider.normalize) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    /// An Avro type's full name, a Protobuf import's path, or the URL in a `$ref`.
    pub name: String,
    pub subject: String,
    /// In a request, -1 stands for the latest.
    pub version: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schema {
    #[serde(default)]
    pub schema_type: SchemaType,
    pub schema: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SchemaVersion {
    pub subject: String,
    pub version: u32,
    pub id: u32,
    #[serde(default)]
    pub schema_type: SchemaType,
    pub schema: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
    /// Softly: it is hidden from lists and from checks, and its id still resolves.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

/// A schema that is to be registered.
#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub schema: Schema,
    /// Only in import mode.
    pub id: Option<u32>,
    pub version: Option<u32>,
    /// Whether its normal form is stored, in place of its text.
    pub normalize: bool,
}

/// A version of a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Which {
    Latest,
    Number(u32),
}

/// Which versions count, by whether they are soft deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Showing {
    Live,
    All,
    Deleted,
}

impl Showing {
    pub(crate) fn shows(self, is_deleted: bool) -> bool {
        self == Self::All || is_deleted == (self == Self::Deleted)
    }
}

impl FromStr for Which {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.parse() {
            Ok(number @ 1..=MAX_NUMBER) => Ok(Self::Number(number)),
            _ if text == "-1" || text.eq_ignore_ascii_case("latest") => Ok(Self::Latest),
            _ => Err(Error::InvalidVersion),
        }
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (name, (subject, version)) =
                text.split_once('=').and_then(|it| Some((it.0, it.1.rsplit_once(':')?)))?;
            Some(Self {
                name: name.to_owned(),
                subject: subject.to_owned(),
                version: version.parse().ok()?,
            })
        };
        parse()
            .ok_or_else(|| Error::InvalidSchema("a reference is NAME=SUBJECT:VERSION".to_owned()))
    }
}

fn keyword<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_value(text.trim().to_uppercase().into()).ok()
}

macro_rules! spelled_as_in_json {
    ($kind:ty, $error:expr) => {
        impl FromStr for $kind {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                keyword(text).ok_or_else(|| $error)
            }
        }

        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    };
}

spelled_as_in_json!(Level, Error::InvalidLevel);
spelled_as_in_json!(Mode, Error::InvalidMode);
spelled_as_in_json!(
    SchemaType,
    Error::InvalidSchema("its type must be AVRO, PROTOBUF or JSON".to_owned())
);

/// Clients and other registries send a field that they do not use as null or empty.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || *value == false || *value == "",
    }
}

pub(crate) fn check_subject(subject: &str) -> Result<(), Error> {
    if subject.starts_with(":.") || subject.starts_with(":*:") {
        Err(Error::Unsupported("contexts".to_owned()))
    } else if subject.is_empty() || subject.len() > MAX_SUBJECT_BYTES {
        Err(Error::InvalidSubject("a name has 1 to 512 bytes"))
    } else if subject.contains(char::is_control) || matches!(subject, "." | ".." | "__GLOBAL") {
        Err(Error::InvalidSubject("the name is reserved, or holds a control character"))
    } else {
        Ok(())
    }
}
