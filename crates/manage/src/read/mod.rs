//! `GET /topics/T/messages`: a bounded scan that can be resumed, repeated while a long poll finds nothing.

mod backwards;
mod decode;
mod scan;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use bytes::Bytes;
use millrace_access::{Operation, Resource};
use millrace_broker::{Flow, Paced};
use millrace_metadata::Topic;
use millrace_wire::{Offset, PartitionIndex, Timestamp};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

use self::scan::Scan;
use crate::error::ApiError;
use crate::extract::{Params, TopicName};
use crate::model::{Message, MessagePage, MessageQuery, Position, Positions};
use crate::routes::{Api, Session};

const MAX_WAIT: Duration = Duration::from_secs(300);
const ANSWER_BYTES: usize = 4 << 20;
/// The size of answers while clients that read slowly hold all of [`Api::answer_room`].
const SMALL_ANSWER_BYTES: usize = 64 << 10;

/// A partition, and the next offset to look at in it or, when reading backwards, the one above that.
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
    let turn = session.await_quota(Flow::Fetch).await?;
    let (page, room) = session.read_messages(&api, &turn, &name, &query).await?;
    let json = serde_json::to_vec(&page)
        .map_err(|why| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, why.to_string()))?;
    turn.charge(json.len());
    Ok(([(CONTENT_TYPE, "application/json")], holding(json, room)))
}

impl Session {
    /// The page comes with its share of [`Api::answer_room`], to be held for as long as it is.
    /// The caller charges `turn` with what it sends.
    pub async fn read_messages(
        &self,
        api: &Api,
        turn: &Paced,
        name: &str,
        query: &MessageQuery,
    ) -> Result<(MessagePage, Option<OwnedSemaphorePermit>), ApiError> {
        self.broker.authorize(&self.caller, Operation::Read, Resource::Topic(name))?;
        let is_backwards = query.newest_first == Some(true);
        let deadline = Instant::now() + requested_wait(query, is_backwards)?;
        let topic = self.topic(name).await?;
        millrace_broker::Error::refuse_inlet(&topic)?;
        let mut scan = Scan::new(self, &topic, query)?;
        let mut cursors = requested_cursors(&topic, query, is_backwards)?;
        if let Some(time) = query.time {
            let time = Timestamp(time.as_millisecond().max(0));
            scan.seek(&mut cursors, time, if is_backwards { Offset::min } else { Offset::max })
                .await?;
        }

        let (mut at_end, room) = loop {
            let room = api.answer_room.clone().try_acquire_many_owned(ANSWER_BYTES as u32).ok();
            scan.answer_bytes_left = if room.is_some() { ANSWER_BYTES } else { SMALL_ANSWER_BYTES };
            scan.answer_bytes_left = scan.answer_bytes_left.min(turn.read_allowance());
            if is_backwards {
                break (scan.read_backwards(&mut cursors).await?, room);
            }
            let at_end = scan.read_all(&mut cursors).await?;
            if !scan.messages.is_empty() || !at_end || Instant::now() >= deadline {
                break (at_end, room);
            }
            drop(room);
            let arrival = timeout_at(
                deadline,
                self.broker.wait_at_leaders(&self.caller, scan.topic, &cursors, scan.isolation),
            );
            if api.stopping.run_until_cancelled(arrival).await.is_none() {
                break (at_end, None);
            }
        };

        if query.decode == Some(true) {
            at_end &=
                self.decode_page(api, &mut scan.messages, (&mut cursors[..], is_backwards)).await?;
        }

        let positions: Vec<_> = cursors
            .iter()
            .map(|(index, at)| Position { partition: index.0, offset: at.0 })
            .collect();
        let next_offset = match positions[..] {
            [only] if !is_backwards => Some(only.offset),
            _ => None,
        };
        let next_positions = Positions(positions);
        Ok((MessagePage { messages: scan.messages, next_offset, next_positions, at_end }, room))
    }

    /// The first message from `cursor` on. If there is none, the offset at which the search stopped.
    pub async fn next_message(
        &self,
        topic: &Topic,
        cursor: Cursor,
        uncommitted: bool,
    ) -> Result<Result<Message, Offset>, ApiError> {
        let query = MessageQuery {
            limit: Some(NonZeroUsize::MIN),
            uncommitted: Some(uncommitted),
            ..MessageQuery::default()
        };
        let (mut scan, mut cursors) = (Scan::new(self, topic, &query)?, [cursor]);
        scan.read_all(&mut cursors).await?;
        Ok(scan.messages.pop().ok_or(cursors[0].1))
    }
}

fn requested_wait(query: &MessageQuery, is_backwards: bool) -> Result<Duration, ApiError> {
    match Duration::try_from_secs_f64(query.wait_seconds.unwrap_or(0.0)) {
        Ok(wait) if is_backwards && !wait.is_zero() => {
            Err(ApiError::bad_request("With newest_first there is nothing to wait for."))
        }
        Ok(wait) if wait <= MAX_WAIT => Ok(wait),
        _ => {
            Err(ApiError::bad_request(format!("wait_seconds must be 0 to {}.", MAX_WAIT.as_secs())))
        }
    }
}

/// An answer that holds its room until the client has taken it.
pub(crate) fn holding(bytes: Vec<u8>, room: Option<OwnedSemaphorePermit>) -> Bytes {
    Bytes::from_owner(Answer { bytes, _room: room })
}

struct Answer {
    bytes: Vec<u8>,
    _room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn requested_cursors(
    topic: &Topic,
    query: &MessageQuery,
    is_backwards: bool,
) -> Result<Vec<Cursor>, ApiError> {
    let start = match is_backwards {
        true => Offset(query.offset.unwrap_or(i64::MAX).saturating_add(1)),
        false => Offset(query.offset.unwrap_or(0)),
    };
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
        (_, Some(partition), _) => vec![(PartitionIndex(partition), start)],
        (_, None, _) => topic.placed().map(|(id, _)| (id.index, start)).collect(),
    };
    match cursors.iter().find(|(index, _)| topic.partition(*index).is_none()) {
        Some((index, _)) => Err(ApiError::no_partition(StatusCode::NOT_FOUND, topic, *index)),
        None => Ok(cursors),
    }
}
