//! `GET /topics/T/messages`: a bounded scan that can be resumed, repeated while a long poll finds nothing.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use bytes::Bytes;
use millrace_broker::Isolation;
use millrace_metadata::Topic;
use millrace_wire::{Batch, Offset, PartitionIndex, Record, Timestamp, TopicId};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

use crate::error::ApiError;
use crate::extract::{Params, TopicName};
use crate::model::{Header, Message, MessagePage, MessageQuery, Payload, Position, Positions};
use crate::routes::{Api, Session};

const DEFAULT_LIMIT: usize = 100;
const MAX_WAIT: Duration = Duration::from_secs(300);
const ANSWER_BYTES: usize = 4 << 20;
/// The size of answers while clients that read slowly hold all of [`Api::answer_room`].
const SMALL_ANSWER_BYTES: usize = 64 << 10;
const SCAN_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 256 << 10;
/// Roughly what JSON adds to a message or a header.
const FRAMING_BYTES: usize = 64;

/// A partition, and the next offset to look at in it.
type Cursor = (PartitionIndex, Offset);

/// Read messages
///
/// An answer is limited in size, and a search by key in how much it examines. Go on from `next_positions`.
#[utoipa::path(get, path = "/api/v1/topics/{topic}/messages", tag = "messages",
    params(("topic" = String, Path), MessageQuery), responses((status = OK, body = MessagePage)))]
pub(crate) async fn read_messages(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    Params(query): Params<MessageQuery>,
) -> Result<impl IntoResponse, ApiError> {
    let wait = Duration::try_from_secs_f64(query.wait_seconds.unwrap_or(0.0))
        .ok()
        .filter(|wait| *wait <= MAX_WAIT);
    let wait = wait.ok_or_else(|| {
        ApiError::bad_request(format!("wait_seconds must be 0 to {}.", MAX_WAIT.as_secs()))
    })?;
    let deadline = Instant::now() + wait;
    let topic = session.topic(&name).await?;
    millrace_broker::Error::refuse_inlet(&topic)?;
    let turn = session.await_quota(millrace_broker::Flow::Fetch).await?;
    let mut scan = Scan::new(&session, &topic, &query);
    let mut cursors = requested_cursors(&topic, &query)?;
    if let Some(time) = query.time {
        scan.skip_to(&mut cursors, Timestamp(time.as_millisecond().max(0))).await?;
    }

    let (at_end, room) = loop {
        let room = api.answer_room.clone().try_acquire_many_owned(ANSWER_BYTES as u32).ok();
        scan.answer_bytes_left = if room.is_some() { ANSWER_BYTES } else { SMALL_ANSWER_BYTES };
        scan.answer_bytes_left = scan.answer_bytes_left.min(turn.read_allowance());
        let at_end = scan.read_all(&mut cursors).await?;
        if !scan.messages.is_empty() || !at_end || Instant::now() >= deadline {
            break (at_end, room);
        }
        drop(room);
        let arrival = timeout_at(
            deadline,
            session.broker.wait_at_leaders(&session.caller, scan.topic, &cursors, scan.isolation),
        );
        if api.stopping.run_until_cancelled(arrival).await.is_none() {
            break (at_end, None);
        }
    };

    let positions: Vec<_> =
        cursors.iter().map(|(index, at)| Position { partition: index.0, offset: at.0 }).collect();
    let next_offset = if let [only] = positions[..] { Some(only.offset) } else { None };
    let page = MessagePage {
        messages: scan.messages,
        next_offset,
        next_positions: Positions(positions),
        at_end,
    };
    let json = serde_json::to_vec(&page)
        .map_err(|why| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, why.to_string()))?;
    turn.charge(json.len());
    Ok(([(CONTENT_TYPE, "application/json")], Bytes::from_owner(Answer { json, _room: room })))
}

/// Holds its room until the client has taken it.
struct Answer {
    json: Vec<u8>,
    _room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

fn requested_cursors(topic: &Topic, query: &MessageQuery) -> Result<Vec<Cursor>, ApiError> {
    let cursors: Vec<Cursor> = match (&query.positions, query.partition, query.offset.map(Offset)) {
        (Some(positions), None, None) => {
            positions.0.iter().map(|at| (PartitionIndex(at.partition), Offset(at.offset))).collect()
        }
        (Some(_), ..) => {
            return Err(ApiError::bad_request("Give either positions, or partition and offset."));
        }
        (_, _, Some(Offset(..0))) => {
            return Err(ApiError::bad_request("An offset cannot be negative."));
        }
        (_, Some(partition), offset) => {
            vec![(PartitionIndex(partition), offset.unwrap_or_default())]
        }
        (_, None, offset) => {
            topic.placed().map(|(id, _)| (id.index, offset.unwrap_or_default())).collect()
        }
    };
    match cursors.iter().find(|(index, _)| topic.partition(*index).is_none()) {
        Some((index, _)) => Err(ApiError::no_partition(StatusCode::NOT_FOUND, topic, *index)),
        None => Ok(cursors),
    }
}

fn indexes(cursors: &[Cursor]) -> Vec<PartitionIndex> {
    cursors.iter().map(|(index, _)| *index).collect()
}

struct Scan<'a> {
    session: &'a Session,
    /// By id, so that a long poll never slips into a new topic of the same name.
    topic: TopicId,
    isolation: Isolation,
    key: Option<&'a [u8]>,
    limit: usize,
    answer_bytes_left: usize,
    scan_bytes_left: usize,
    messages: Vec<Message>,
}

impl<'a> Scan<'a> {
    fn new(session: &'a Session, topic: &Topic, query: &'a MessageQuery) -> Self {
        Self {
            session,
            topic: topic.id,
            isolation: match query.uncommitted {
                Some(true) => Isolation::Uncommitted,
                _ => Isolation::Committed,
            },
            key: query.key.as_ref().map(String::as_bytes),
            limit: query.limit.map_or(DEFAULT_LIMIT, NonZeroUsize::get),
            answer_bytes_left: ANSWER_BYTES,
            scan_bytes_left: SCAN_BYTES,
            messages: Vec::new(),
        }
    }

    fn is_full(&self) -> bool {
        self.messages.len() == self.limit
            || self.answer_bytes_left == 0
            || self.scan_bytes_left == 0
    }

    async fn skip_to(&self, cursors: &mut [Cursor], time: Timestamp) -> Result<(), ApiError> {
        let Session { broker, caller } = self.session;
        let found = broker.offsets_at(caller, self.topic, indexes(cursors), time).await;
        for ((_, next), found) in cursors.iter_mut().zip(found) {
            *next = found?.max(*next);
        }
        Ok(())
    }

    /// Says whether every partition was read to its end. If not, those that had no turn move to the front of
    /// `cursors`, so that a busy partition cannot starve the others.
    async fn read_all(&mut self, cursors: &mut [Cursor]) -> Result<bool, ApiError> {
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
            self.examine(index, &record);
            ControlFlow::Continue(())
        });
        read.map_err(|why| {
            let detail = format!("Cannot read offset {next} of partition {index}: {why}.");
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
        })?;
        if !cut_short {
            // Compaction may have removed the batch's last records.
            *next = batch.end_offset().max(*next);
        }
        Ok(())
    }

    fn examine(&mut self, index: PartitionIndex, record: &Record<'_>) {
        let size = |key: Option<&[u8]>, value: Option<&[u8]>| {
            FRAMING_BYTES + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len)
        };
        let header_bytes: usize = record.headers.map(|(key, value)| size(Some(key), value)).sum();
        let bytes = size(record.key, record.value) + header_bytes;
        self.scan_bytes_left = self.scan_bytes_left.saturating_sub(bytes);
        if self.key.is_some() && self.key != record.key {
            return;
        }
        self.answer_bytes_left = self.answer_bytes_left.saturating_sub(bytes);
        let header = |(key, value): (&[u8], Option<&[u8]>)| Header {
            key: String::from_utf8_lossy(key).into_owned(),
            value: value.map(Payload::from),
        };
        self.messages.push(Message {
            partition: index.0,
            offset: record.offset.0,
            time: jiff::Timestamp::from_millisecond(record.timestamp.0)
                .ok()
                .filter(|_| record.timestamp.0 >= 0),
            key: record.key.map(Payload::from),
            value: record.value.map(Payload::from),
            headers: record.headers.map(header).collect(),
        });
    }
}
