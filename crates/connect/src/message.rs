//! A message on its way through a connector.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use millrace_wire::{Offset, Record, Timestamp};
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::Partition;

/// Its fields are as stored, which is what a dead letter keeps.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
    /// JSON, where a schema of the registry gave it.
    pub decoded_key: Option<Bytes>,
    pub decoded_value: Option<Bytes>,
}

/// Bytes in JSON, as the HTTP API has them.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Payload<'a> {
    Text(&'a str),
    Binary { base64: String },
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::binary(bytes), Self::Text)
    }
}

impl Payload<'_> {
    pub(crate) fn binary(bytes: &[u8]) -> Self {
        Self::Binary { base64: BASE64_STANDARD.encode(bytes) }
    }
}

/// A message as the HTTP API has it, with its topic.
#[derive(Serialize)]
pub struct MessageJson<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub time: Option<jiff::Timestamp>,
    pub key: Option<Payload<'a>>,
    pub value: Option<Payload<'a>>,
    pub headers: Vec<HeaderJson<'a>>,
}

#[derive(Serialize)]
pub struct HeaderJson<'a> {
    pub key: Cow<'a, str>,
    pub value: Option<Payload<'a>>,
}

impl Message {
    pub(crate) fn of(record: &Record<'_>) -> Self {
        let copy = Bytes::copy_from_slice;
        Self {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(copy),
            value: record.value.map(copy),
            headers: record.headers.map(|(name, value)| (copy(name), value.map(copy))).collect(),
            decoded_key: None,
            decoded_value: None,
        }
    }

    /// Decoded, if it was.
    pub fn key(&self) -> Option<&[u8]> {
        self.decoded_key.as_deref().or(self.key.as_deref())
    }

    /// Decoded, if it was.
    pub fn value(&self) -> Option<&[u8]> {
        self.decoded_value.as_deref().or(self.value.as_deref())
    }

    /// The value, if it is JSON, without the white space around it.
    pub fn json_value(&self) -> Option<&str> {
        let text = str::from_utf8(self.value()?).ok()?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text).trim_ascii();
        serde_json::from_str::<IgnoredAny>(text).is_ok().then_some(text)
    }

    /// `None` if its producer gave none, or one that no calendar has.
    pub fn time(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_millisecond(self.timestamp.0).ok().filter(|_| self.timestamp.0 >= 0)
    }

    pub fn to_json<'a>(&'a self, partition: &'a Partition) -> MessageJson<'a> {
        let headers = self.headers.iter().map(|(name, value)| HeaderJson {
            key: String::from_utf8_lossy(name),
            value: value.as_deref().map(Payload::from),
        });
        MessageJson {
            topic: &partition.topic,
            partition: partition.id.index.0,
            offset: self.offset.0,
            time: self.time(),
            key: self.key().map(Payload::from),
            value: self.value().map(Payload::from),
            headers: headers.collect(),
        }
    }

    /// About what it takes in memory.
    pub fn weight(&self) -> usize {
        let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let fields = [&self.key, &self.value, &self.decoded_key, &self.decoded_value].map(length);
        let headers = self.headers.iter().map(|it| size_of_val(it) + it.0.len() + length(&it.1));
        size_of::<Self>() + fields.into_iter().chain(headers).sum::<usize>()
    }
}
