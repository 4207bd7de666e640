//! Fetch. Its answer is encoded here, since the generated encoder would copy every record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, TopicName};
use millrace_metadata::Node;
use millrace_wire::{NodeId, Offset, PartitionIndex, TopicId};
use uuid::Uuid;

use super::{Call, decode, epoch_if_given, isolation};
use crate::fetch::{Answer, Bounds, Cursor, FetchTerms, Session};
use crate::net::{Close, Outbox};
use crate::{Broker, Caller, Error, Isolation, TopicKey};

const FIRST_FROM_FOLLOWERS: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
const FIRST_WITH_LEADERS: i16 = 16;
/// The session epochs that open a session, and that do without one.
const OPENING: i32 = 0;
const SESSIONLESS: i32 = -1;
/// More than a partition's fields take.
const PARTITION_BYTES: usize = 48;

pub(super) async fn answer(
    broker: &Broker,
    call: &Call,
    body: Bytes,
    out: &mut Outbox,
) -> Result<(), Close> {
    let (request, _held) = decode::<FetchRequest>(broker, body, call.version)?;
    let mut encoder = Encoder {
        broker,
        caller: &call.caller,
        leaders: BTreeMap::new(),
        version: call.version,
        isolation: isolation(request.isolation_level),
    };
    let outcome = fetch(broker, call, request).await;
    out.frame(call.correlation_id, call.version >= FIRST_FLEXIBLE, |out| {
        match outcome {
            Ok((session_id, answers)) => encoder.response(out, 0, session_id, answers),
            Err(error) => encoder.response(out, error.code(), 0, Vec::new()),
        }
        Ok(())
    })
}

async fn fetch(
    broker: &Broker,
    call: &Call,
    request: FetchRequest,
) -> Result<(i32, Vec<Answer>), ResponseError> {
    let (id, epoch, by_id) =
        (request.session_id, request.session_epoch, call.version >= FIRST_WITH_TOPIC_IDS);
    let is_full = epoch == OPENING || epoch == SESSIONLESS;
    let mut session = if is_full {
        broker.sessions.close(&call.caller, id);
        Box::default()
    } else {
        broker.sessions.take(&call.caller, id, epoch, by_id)?
    };
    let settings = broker.settings();
    let is_elsewhere =
        |rack: &&str| !rack.is_empty() && Some(*rack) != settings.broker_rack.as_deref();
    let rack = Some(request.rack_id.as_str()).filter(is_elsewhere);
    let rack = rack.filter(|_| settings.selects_replicas_by_rack).map(str::to_owned);
    let terms = FetchTerms {
        from_follower: call.version >= FIRST_FROM_FOLLOWERS,
        rack: rack.as_deref(),
        isolation: isolation(request.isolation_level),
        min_bytes: request.min_bytes.max(0) as usize,
        max_bytes: (request.max_bytes.max(0) as usize).min(call.fetch_allowance),
        max_wait: Duration::from_millis(request.max_wait_ms.max(0) as u64),
    };
    update(&mut session, request, by_id, is_full);
    let answers = broker.fetch(&call.caller, &mut session, terms).await;
    let who = (&call.caller, call.client_id.as_str());
    broker.note_reads(who, answers.iter().map(|it| (it.topic.key(), it.index, it.bytes)));
    let id = if epoch == SESSIONLESS || (!is_full && session.len() == 0) {
        broker.sessions.close(&call.caller, id);
        0
    } else if is_full {
        broker.sessions.open(&call.caller, session, by_id).unwrap_or(0)
    } else {
        broker.sessions.put_back(id, session);
        id
    };
    Ok((id, answers))
}

/// Consumes the request, so that its frame is not pinned while the fetch waits.
fn update(session: &mut Session, request: FetchRequest, by_id: bool, is_full: bool) {
    fn key(by_id: bool, name: &TopicName, id: Uuid) -> TopicKey<'_> {
        if by_id { TopicKey::Id(TopicId(id)) } else { TopicKey::Name(name) }
    }
    for topic in &request.topics {
        let cursors = topic.partitions.iter().map(|partition| {
            let cursor = Cursor {
                offset: Offset(partition.fetch_offset),
                max_bytes: partition.partition_max_bytes.max(0) as usize,
                epoch: epoch_if_given(partition.current_leader_epoch.max(-1)),
                last_fetched_epoch: epoch_if_given(partition.last_fetched_epoch.max(-1)),
            };
            (PartitionIndex(partition.partition), cursor)
        });
        session.set(key(by_id, &topic.topic, topic.topic_id), cursors);
    }
    for topic in request.forgotten_topics_data.iter().filter(|_| !is_full) {
        session.forget(
            key(by_id, &topic.topic, topic.topic_id),
            topic.partitions.iter().copied().map(PartitionIndex),
        );
    }
}

struct Encoder<'a> {
    broker: &'a Broker,
    caller: &'a Caller,
    /// Those that its errors have named so far.
    leaders: BTreeMap<NodeId, Arc<Node>>,
    version: i16,
    isolation: Isolation,
}

impl Encoder<'_> {
    fn response(
        &mut self,
        out: &mut Outbox,
        error_code: i16,
        session_id: i32,
        mut answers: Vec<Answer>,
    ) {
        let copied = |answer: &Answer| {
            PARTITION_BYTES + answer.batches.iter().map(Outbox::copied_bytes).sum::<usize>()
        };
        let buffer = out.buffer();
        buffer.reserve(answers.iter().map(copied).sum::<usize>() + PARTITION_BYTES);
        buffer.put_i32(0); // throttle time
        if self.version >= 7 {
            buffer.put_i16(error_code);
            buffer.put_i32(session_id);
        }
        let same_topic = |a: &Answer, b: &Answer| Arc::ptr_eq(&a.topic, &b.topic);
        self.length(buffer, Some(answers.chunk_by(same_topic).count()));
        for partitions in answers.chunk_by_mut(same_topic) {
            let buffer = out.buffer();
            match partitions[0].topic.key() {
                TopicKey::Id(id) => buffer.put_slice(id.0.as_bytes()),
                TopicKey::Name(name) => self.string(buffer, name),
            }
            self.length(buffer, Some(partitions.len()));
            partitions.iter_mut().for_each(|answer| self.partition(out, answer));
            self.no_tags(out.buffer());
        }
        self.node_endpoints(out.buffer());
    }

    /// The answer's one tagged field.
    fn node_endpoints(&self, buffer: &mut Vec<u8>) {
        if self.leaders.is_empty() {
            return self.no_tags(buffer);
        }
        let nodes = self.leaders.values();
        let nodes = nodes.filter_map(|node| Some((node, node.endpoint(&self.caller.listener)?)));
        let mut field = Vec::new();
        self.length(&mut field, Some(nodes.clone().count()));
        for (node, endpoint) in nodes {
            field.put_i32(node.id.0);
            self.string(&mut field, &endpoint.host);
            field.put_i32(endpoint.port.into());
            match &node.rack {
                Some(rack) => self.string(&mut field, rack),
                None => self.length(&mut field, None),
            }
            self.no_tags(&mut field);
        }
        buffer.put_slice(&[1, 0]); // one tagged field: tag 0
        put_varint(buffer, field.len());
        buffer.put_slice(&field);
    }

    fn partition(&mut self, out: &mut Outbox, answer: &mut Answer) {
        let unknown = Bounds { start: Offset(-1), stable: Offset(-1), high_watermark: Offset(-1) };
        let (error_code, Bounds { start, stable, high_watermark }) = match &answer.range {
            Ok(bounds) if answer.is_settled => (0, *bounds),
            Ok(bounds) => (0, Bounds { start: bounds.start, ..unknown }),
            Err(error) => (self.code(error.code()), unknown),
        };
        let buffer = out.buffer();
        buffer.put_i32(answer.index.0);
        buffer.put_i16(error_code);
        buffer.put_i64(high_watermark.0);
        buffer.put_i64(stable.0);
        if self.version >= 5 {
            buffer.put_i64(start.0);
        }
        let lists_aborted_transactions = match answer.range {
            Ok(_) => self.isolation == Isolation::Committed,
            Err(ref error) => {
                matches!(error, Error::UnknownPartition | Error::UnknownTopicId | Error::Denied(_))
            }
        };
        self.length(buffer, lists_aborted_transactions.then_some(answer.aborted.len()));
        for aborted in &answer.aborted {
            buffer.put_i64(aborted.producer.0);
            buffer.put_i64(aborted.first.0);
            self.no_tags(buffer);
        }
        if self.version >= FIRST_FROM_FOLLOWERS {
            buffer.put_i32(answer.preferred_replica.map_or(-1, |node| node.0));
        }
        self.length(buffer, Some(answer.bytes));
        answer.batches.drain(..).for_each(|batch| out.put_batch(batch));
        if let Some(range) = answer.file.take() {
            out.put_file(range);
        }
        let buffer = out.buffer();
        if let Some((epoch, end)) = answer.diverging {
            buffer.put_slice(&[1, 0, 13]); // one tagged field: tag 0, of 13 bytes
            buffer.put_i32(epoch.0);
            buffer.put_i64(end.0);
        } else if let Err(error) = &answer.range
            && self.version >= FIRST_WITH_LEADERS
            && let Some(leader) =
                self.broker.current_leader(self.caller, answer.topic.key(), answer.index, error)
        {
            buffer.put_slice(&[1, 1, 9]); // one tagged field: tag 1, of 9 bytes
            buffer.put_i32(leader.node.id.0);
            buffer.put_i32(leader.epoch.0);
            self.leaders.insert(leader.node.id, leader.node);
        }
        self.no_tags(buffer);
    }

    fn code(&self, error: ResponseError) -> i16 {
        match error {
            // These versions predate this error. Their clients retry on the other.
            ResponseError::KafkaStorageError if self.version <= 5 => {
                ResponseError::NotLeaderOrFollower.code()
            }
            ResponseError::OffsetNotAvailable if self.version < FIRST_FROM_FOLLOWERS => {
                ResponseError::NotLeaderOrFollower.code()
            }
            error => error.code(),
        }
    }

    /// Of an array or of bytes. `None` is null.
    fn length(&self, buffer: &mut Vec<u8>, length: Option<usize>) {
        if self.version < FIRST_FLEXIBLE {
            return buffer.put_i32(length.map_or(-1, |length| length as i32));
        }
        put_varint(buffer, length.map_or(0, |length| length + 1));
    }

    fn string(&self, buffer: &mut Vec<u8>, text: &str) {
        if self.version < FIRST_FLEXIBLE {
            buffer.put_i16(text.len() as i16);
        } else {
            self.length(buffer, Some(text.len()));
        }
        buffer.put_slice(text.as_bytes());
    }

    fn no_tags(&self, buffer: &mut Vec<u8>) {
        if self.version >= FIRST_FLEXIBLE {
            buffer.put_u8(0);
        }
    }
}

pub(super) fn put_varint(buffer: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        buffer.put_u8(number as u8 | 0x80);
        number >>= 7;
    }
    buffer.put_u8(number as u8);
}
