//! A walk through a topic's messages, bounded in what it examines and in what it keeps.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use millrace_broker::Isolation;
use millrace_metadata::Topic;
use millrace_wire::{Batch, Offset, PartitionIndex, Record, Timestamp, TopicId};

use super::{ANSWER_BYTES, Cursor};
use crate::error::ApiError;
use crate::model::{Header, Message, MessageQuery, Payload};
use crate::routes::Session;

const DEFAULT_LIMIT: usize = 100;
const SCAN_BYTES: usize = 32 << 20;
pub(super) const READ_BYTES: usize = 256 << 10;
/// Roughly what JSON adds to a message or a header.
const FRAMING_BYTES: usize = 64;

pub(super) fn indexes(cursors: &[Cursor]) -> Vec<PartitionIndex> {
    cursors.iter().map(|(index, _)| *index).collect()
}

pub(super) fn unreadable(index: PartitionIndex, offset: Offset, why: impl Display) -> ApiError {
    let detail = format!("Cannot read offset {offset} of partition {index}: {why}.");
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
}

pub(super) struct Scan<'a> {
    pub session: &'a Session,
    /// By id, so that a long poll never slips into a new topic of the same name.
    pub topic: TopicId,
    pub isolation: Isolation,
    key: Option<Vec<u8>>,
    formats: bool,
    pub limit: usize,
    pub answer_bytes_left: usize,
    pub scan_bytes_left: usize,
    pub messages: Vec<Message>,
}

impl<'a> Scan<'a> {
    pub fn new(
        session: &'a Session,
        topic: &Topic,
        query: &MessageQuery,
    ) -> Result<Self, ApiError> {
        let key = match (&query.key, &query.key_base64) {
            (Some(_), Some(_)) => {
                return Err(ApiError::bad_request("Give either key or key_base64."));
            }
            // In a URL, an unescaped `+` arrives as a space.
            (_, Some(encoded)) => Some(
                (BASE64_STANDARD.decode(encoded.replace(' ', "+")))
                    .map_err(|why| ApiError::bad_request(format!("key_base64: {why}")))?,
            ),
            (text, None) => text.clone().map(String::into_bytes),
        };
        Ok(Self {
            session,
            topic: topic.id,
            isolation: match query.uncommitted {
                Some(true) => Isolation::Uncommitted,
                _ => Isolation::Committed,
            },
            key,
            formats: query.formatted == Some(true),
            limit: query.limit.map_or(DEFAULT_LIMIT, NonZeroUsize::get),
            answer_bytes_left: ANSWER_BYTES,
            scan_bytes_left: SCAN_BYTES,
            messages: Vec::new(),
        })
    }

    fn is_full(&self) -> bool {
        self.messages.len() == self.limit
            || self.answer_bytes_left == 0
            || self.scan_bytes_left == 0
    }

    /// Has `pick` choose between each cursor and the first offset at or after `time`.
    pub async fn seek(
        &self,
        cursors: &mut [Cursor],
        time: Timestamp,
        pick: fn(Offset, Offset) -> Offset,
    ) -> Result<(), ApiError> {
        let Session { broker, caller } = self.session;
        let found = broker.offsets_at(caller, self.topic, indexes(cursors), time).await;
        for ((_, next), found) in cursors.iter_mut().zip(found) {
            *next = pick(found?, *next);
        }
        Ok(())
    }

    /// Says whether every partition was read to its end. If not, those that had no turn move to the front of
    /// `cursors`, so that a busy partition cannot starve the others.
    pub async fn read_all(&mut self, cursors: &mut [Cursor]) -> Result<bool, ApiError> {
        let (mut at_end, mut had_a_turn) = (true, 0);
        let Session { broker, caller } = self.session;
        let extents = broker.extents(caller, self.topic, indexes(cursors)).await;
        for ((index, next), extent) in cursors.iter_mut().zip(extents) {
            had_a_turn += usize::from(!self.is_full());
            at_end &= self.read_partition(*index, next, extent?.latest).await?;
        }
        cursors.rotate_left(had_a_turn);
        Ok(at_end)
    }

    async fn read_partition(
        &mut self,
        index: PartitionIndex,
        next: &mut Offset,
        end: Offset,
    ) -> Result<bool, ApiError> {
        let Session { broker, caller } = self.session;
        while *next < end && !self.is_full() {
            let records = broker
                .read_page(caller, self.topic, (index, *next), READ_BYTES, self.isolation)
                .await?;
            *next = records.from;
            if records.batches.is_empty() {
                return Ok(true);
            }
            if records.batches.iter().all(|batch| batch.header().record_count == 0) {
                // An aborted transaction may be long, and this is all that passing over it costs.
                self.scan_bytes_left = self.scan_bytes_left.saturating_sub(READ_BYTES);
            }
            for batch in &records.batches {
                if self.is_full() {
                    break;
                }
                self.read_batch(index, batch, next)?;
            }
            // Reads from memory never wait, and other requests share this thread.
            tokio::task::yield_now().await;
        }
        Ok(*next >= end)
    }

    fn read_batch(
        &mut self,
        index: PartitionIndex,
        batch: &Batch,
        next: &mut Offset,
    ) -> Result<(), ApiError> {
        let mut cut_short = false;
        let read = batch.for_each_record(|record| {
            if record.offset < *next {
                return ControlFlow::Continue(());
            }
            cut_short = self.is_full();
            if cut_short {
                return ControlFlow::Break(());
            }
            *next = record.offset + 1;
            if let Some((message, bytes)) = self.examine(index, &record) {
                self.answer_bytes_left = self.answer_bytes_left.saturating_sub(bytes);
                self.messages.push(message);
            }
            ControlFlow::Continue(())
        });
        read.map_err(|why| unreadable(index, *next, why))?;
        if !cut_short {
            // Compaction may have removed the batch's last records.
            *next = batch.end_offset().max(*next);
        }
        Ok(())
    }

    /// The message with about its size in an answer, if it is wanted.
    pub fn examine(
        &mut self,
        index: PartitionIndex,
        record: &Record<'_>,
    ) -> Option<(Message, usize)> {
        let size = |key: Option<&[u8]>, value: Option<&[u8]>| {
            FRAMING_BYTES + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len)
        };
        let header_bytes: usize = record.headers.map(|(key, value)| size(Some(key), value)).sum();
        let bytes = size(record.key, record.value) + header_bytes;
        self.scan_bytes_left = self.scan_bytes_left.saturating_sub(bytes);
        if self.key.is_some() && self.key.as_deref() != record.key {
            return None;
        }
        let value = record.value.map(Payload::from);
        let formatted = value.as_ref().filter(|_| self.formats).and_then(Payload::formatted);
        let bytes = bytes + formatted.as_ref().map_or(0, String::len);
        let header = |(key, value): (&[u8], Option<&[u8]>)| Header {
            key: String::from_utf8_lossy(key).into_owned(),
            value: value.map(Payload::from),
        };
        let message = Message {
            partition: index.0,
            offset: record.offset.0,
            time: jiff::Timestamp::from_millisecond(record.timestamp.0)
                .ok()
                .filter(|_| record.timestamp.0 >= 0),
            key: record.key.map(Payload::from),
            value,
            formatted,
            decoded_key: None,
            decoded_value: None,
            headers: record.headers.map(header).collect(),
        };
        Some((message, bytes))
    }
}
