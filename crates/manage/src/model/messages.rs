//! Messages, and requests to write and read them.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use jiff::Timestamp;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ObjectBuilder, Schema, SchemaType};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::{ConfigValue, Payload};

/// The most messages that one request may write.
pub const MAX_MESSAGES_PER_REQUEST: usize = 100_000;

/// What a write waits for, as in Kafka.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "ConfigValue")]
pub enum Acks {
    #[default]
    #[serde(rename = "all")]
    All,
    #[serde(rename = "1")]
    Leader,
    #[serde(rename = "0")]
    None,
}

impl FromStr for Acks {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "all" | "-1" => Ok(Self::All),
            "1" => Ok(Self::Leader),
            "0" => Ok(Self::None),
            _ => Err("acks must be all, 1 or 0"),
        }
    }
}

impl TryFrom<ConfigValue> for Acks {
    type Error = &'static str;

    fn try_from(value: ConfigValue) -> Result<Self, Self::Error> {
        value.to_string().parse()
    }
}

impl PartialSchema for Acks {
    fn schema() -> RefOr<Schema> {
        let values: [serde_json::Value; 5] =
            ["all".into(), 1.into(), 0.into(), "1".into(), "0".into()];
        ObjectBuilder::new().schema_type(SchemaType::AnyValue).enum_values(Some(values)).into()
    }
}

impl ToSchema for Acks {}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub key: String,
    pub value: Option<Payload>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessages {
    #[serde(default)]
    pub acks: Acks,
    #[serde(deserialize_with = "bounded")]
    #[schema(max_items = 100_000)]
    pub messages: Vec<NewMessage>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Payload>,
    /// Null is a tombstone, which deletes its key from a compacted topic, so it cannot be left out.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub value: Option<Payload>,
    #[serde(default, deserialize_with = "super::or_empty", skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<Header>,
    /// By default where Java's partitioner puts the key. Keyless messages take turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
}

/// Stops at the limit, before a body of tiny messages takes many times its size in memory.
fn bounded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<NewMessage>, D::Error> {
    struct Bounded;

    impl<'de> Visitor<'de> for Bounded {
        type Value = Vec<NewMessage>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of messages")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut messages = Vec::new();
            while let Some(message) = list.next_element()? {
                if messages.len() == MAX_MESSAGES_PER_REQUEST {
                    return Err(A::Error::custom(format!(
                        "more than {MAX_MESSAGES_PER_REQUEST} messages"
                    )));
                }
                messages.push(message);
            }
            Ok(messages)
        }
    }

    deserializer.deserialize_seq(Bounded)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Position {
    pub partition: i32,
    pub offset: i64,
}

/// Where each message was stored, in the order of the request.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Stored {
    pub messages: Vec<Position>,
    /// Only for a range topic. The positions are then in this inlet, and not places to read at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inlet: Option<String>,
}

/// A place in each of several partitions, spelled `PARTITION:OFFSET,...`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Positions(pub Vec<Position>);

impl TryFrom<String> for Positions {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut seen = BTreeSet::new();
        let parse = |pair: &str| {
            let (partition, offset) = pair.split_once(':')?;
            let position =
                Position { partition: partition.parse().ok()?, offset: offset.parse().ok()? };
            (position.offset >= 0 && seen.insert(position.partition)).then_some(position)
        };
        let positions: Option<_> = text.split(',').map(parse).collect();
        positions.map(Self).ok_or("expected PARTITION:OFFSET pairs, with each partition once")
    }
}

impl From<Positions> for String {
    fn from(positions: Positions) -> Self {
        let pairs: Vec<_> =
            positions.0.iter().map(|at| format!("{}:{}", at.partition, at.offset)).collect();
        pairs.join(",")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MessageQuery {
    /// By default all partitions.
    pub partition: Option<i32>,
    /// Start here, or at the earliest message if that is later.
    #[param(minimum = 0)]
    pub offset: Option<i64>,
    /// Read these partitions from these offsets: `PARTITION:OFFSET,...`. In place of `partition` and `offset`.
    #[param(value_type = Option<String>)]
    pub positions: Option<Positions>,
    /// Start no earlier than the first message at or after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    #[serde(default, deserialize_with = "query_time")]
    pub time: Option<Timestamp>,
    /// Only messages with this key.
    pub key: Option<String>,
    /// In place of `key`, for one that is not text.
    pub key_base64: Option<String>,
    /// Read backwards: from the end, from `offset`, or from just before `positions` or `time`.
    pub newest_first: Option<bool>,
    /// Give each message whose value is JSON a `formatted` copy of it.
    pub formatted: Option<bool>,
    /// Decode keys and values by the schema registry.
    pub decode: Option<bool>,
    /// Also return the messages of transactions that are open or were aborted. By default false.
    pub uncommitted: Option<bool>,
    /// The most messages to return. By default 100.
    #[param(value_type = Option<u32>, minimum = 1)]
    pub limit: Option<NonZeroUsize>,
    /// How long to wait for a first message when there is none. By default 0.
    #[param(minimum = 0, maximum = 300)]
    pub wait_seconds: Option<f64>,
}

/// In a URL, the unescaped `+` of a zone such as `+02:00` arrives as a space.
fn query_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let time = text.parse().or_else(|_| text.replace(' ', "+").parse());
    time.map(Some).map_err(|_| {
        D::Error::custom("expected a time with its zone, such as 2027-01-31T08:00:00Z")
    })
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Message {
    pub partition: i32,
    pub offset: i64,
    /// Null when the producer gave none, or one that RFC 3339 cannot spell.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub time: Option<Timestamp>,
    pub key: Option<Payload>,
    pub value: Option<Payload>,
    /// On request: the value with line breaks and indentation, if it is a JSON object or array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub formatted: Option<String>,
    /// On request, if the key names a schema that the caller may see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_key: Option<Decoding>,
    /// The same for the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_value: Option<Decoding>,
    pub headers: Vec<Header>,
}

/// What a schema of the registry makes of a key or value.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Decoding {
    pub schema_id: u32,
    /// As JSON text. Null if it does not fit the schema, and then `error` says why.
    pub json: Option<Payload>,
    pub error: Option<String>,
}

impl Message {
    /// As JSON if it was decoded, and otherwise as it is stored.
    pub fn readable_key(&self) -> Option<&Payload> {
        self.decoded_key.as_ref().and_then(|it| it.json.as_ref()).or(self.key.as_ref())
    }

    pub fn readable_value(&self) -> Option<&Payload> {
        self.decoded_value.as_ref().and_then(|it| it.json.as_ref()).or(self.value.as_ref())
    }
}

/// Messages, in order within each partition.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct MessagePage {
    pub messages: Vec<Message>,
    /// The `offset` to go on from, when one partition was read forwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<i64>,
    /// The `positions` to go on from.
    #[schema(value_type = String)]
    pub next_positions: Positions,
    /// Whether every partition was read to its end. If not, a limit cut the answer short, perhaps to nothing.
    pub at_end: bool,
}
