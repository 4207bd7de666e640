//! The three schema languages: parsing, normal forms, compatibility and decoding. All of it is pure.

mod avro;
mod json;
mod output;
mod protobuf;

use std::fmt::Display;

use serde_json::Value;

use crate::SchemaType;

/// Of one comparison. More would not help anybody.
const MAX_FINDINGS: usize = 20;
/// The most that one comparison examines, and how deep it follows names.
const MAX_STEPS: usize = 2_000_000;
const MAX_DEPTH: usize = 400;

/// The text of a referenced schema, and the name that it goes by.
pub struct Source {
    pub name: String,
    pub text: String,
}

pub enum Parsed {
    Avro(avro::Avro),
    Protobuf(protobuf::Protobuf),
    Json(json::JsonSchema),
}

impl Parsed {
    /// Each of `sources` comes after those that it refers to. Nothing else is ever opened.
    pub fn new(kind: SchemaType, text: &str, sources: &[Source]) -> Result<Self, String> {
        match kind {
            SchemaType::Avro => avro::Avro::parse(text, sources).map(Self::Avro),
            SchemaType::Protobuf => protobuf::Protobuf::parse(text, sources).map(Self::Protobuf),
            SchemaType::Json => json::JsonSchema::parse(text, sources).map(Self::Json),
        }
    }

    /// How it breaks its specification in a way that Confluent's registry lets pass.
    pub fn flaw(&self) -> Option<&str> {
        if let Self::Avro(schema) = self { schema.flaw.as_deref() } else { None }
    }

    /// A spelling that is the same for all that differ only in spelling.
    pub fn normal_form(&self) -> &str {
        match self {
            Self::Avro(schema) => &schema.normal,
            Self::Protobuf(schema) => &schema.normal,
            Self::Json(schema) => &schema.normal,
        }
    }

    /// What is stored of `text`, from which this was parsed, unless that is to be the normal form.
    pub fn as_written(&self, text: &str) -> String {
        match self {
            Self::Protobuf(schema) if schema.was_binary => schema.normal.clone(),
            _ => text.to_owned(),
        }
    }

    /// A Protobuf schema as a `FileDescriptorProto` in base64.
    pub fn serialized(&self) -> Option<String> {
        if let Self::Protobuf(schema) = self { Some(schema.serialized()) } else { None }
    }

    /// Why this cannot read all that `writer` can write. Empty if it can.
    pub fn cannot_read(&self, writer: &Self) -> Vec<String> {
        let mut findings = Findings::default();
        match (self, writer) {
            (Self::Avro(own), Self::Avro(other)) => avro::compare(own, other, &mut findings),
            (Self::Protobuf(own), Self::Protobuf(other)) => {
                protobuf::compare(own, other, &mut findings);
            }
            (Self::Json(own), Self::Json(other)) => json::compare(own, other, &mut findings),
            _ => findings.add("/", "the two are in different schema languages"),
        }
        if findings.is_exhausted {
            return vec!["the two are too large or too deeply nested to compare".to_owned()];
        }
        findings.found
    }

    /// One line of JSON. `body` is what follows the schema's id in a message.
    pub fn decode(&self, body: &[u8]) -> Result<String, String> {
        match self {
            Self::Avro(schema) => schema.decode(body).map(|it| it.to_string()),
            Self::Protobuf(schema) => schema.decode(body).map(|it| it.to_string()),
            Self::Json(_) => json::decode(body),
        }
    }
}

/// What a comparison has found, and how much it may still do.
#[derive(Default)]
struct Findings {
    found: Vec<String>,
    steps: usize,
    is_exhausted: bool,
}

impl Findings {
    fn add(&mut self, place: impl Display, what: impl Display) {
        if self.found.len() < MAX_FINDINGS {
            self.found.push(format!("at {place}: {what}"));
        }
    }

    /// Counts `steps` at `depth`, and says whether the comparison may go on.
    fn proceed(&mut self, steps: usize, depth: usize) -> bool {
        self.steps += steps;
        self.is_exhausted |= self.steps > MAX_STEPS || depth > MAX_DEPTH;
        !self.is_exhausted
    }
}

/// `serde_json` refuses what is nested more than 128 deep, which bounds all recursion over it.
fn parse_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|why| format!("it is not JSON: {why}"))
}
