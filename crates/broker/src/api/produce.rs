//! Produce comes in two halves, so that a connection can start the next request while this one
//! waits for the disk.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
    TopicProduceResponse,
};
use kafka_protocol::messages::{BrokerId, ProduceRequest, ProduceResponse};
use millrace_wire::request::RequestHeader;
use millrace_wire::{BatchError, BatchHeader, Codec, PartitionIndex, TopicId};
use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::admin::text;
use super::{Held, Refusals, decode};
use crate::net::{Close, Outbox};
use crate::{Acks, Broker, Caller, Enlistment, Error, Receipt, TopicKey};

/// Older librdkafka stops compressing unless version 0 is listed. Kafka lists and refuses it too.
pub(super) const ADVERTISED: RangeInclusive<i16> = 0..=13;
const SERVED: RangeInclusive<i16> = 3..=13;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_LEADERS: i16 = 10;
const FIRST_WITH_ABORTABLE: i16 = 11;
/// From here on a write adds its partition to its transaction.
const FIRST_THAT_ADDS: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// A request whose batches are appended.
pub(crate) struct Producing {
    correlation_id: i32,
    version: i16,
    /// Its partitions are in the order of `writes`, and hold all but the outcome.
    response: ProduceResponse,
    writes: SmallVec<[Result<Receipt, Error>; 1]>,
    /// Only a wait for other nodes has one. A stalled disk of this node's ends the wait by itself.
    deadline: Option<Instant>,
    _held: Held,
}

/// `None` if the request is never to be answered.
pub(crate) async fn start_produce(
    broker: &Broker,
    caller: &Caller,
    header: &RequestHeader,
    body: Bytes,
) -> Result<Option<Producing>, Close> {
    let RequestHeader { api_key, version, correlation_id, .. } = *header;
    if !SERVED.contains(&version) {
        return Err(Close::Unsupported { api_key, version });
    }
    let (request, held) = decode::<ProduceRequest>(broker, body, version)?;
    let acks = match request.acks {
        0 => Ok(Acks::None),
        1 => Ok(Acks::Leader),
        -1 => Ok(Acks::All),
        _ => Err(Error::InvalidAcks),
    };
    let enlistment = match &request.transactional_id {
        Some(id) if acks.is_ok() => {
            Some(Box::pin(enlist(broker, caller, id, &request, version)).await)
        }
        _ => None,
    };
    let mut writes: SmallVec<[Result<Receipt, Error>; 1]> = SmallVec::with_capacity(
        request.topic_data.iter().map(|topic| topic.partition_data.len()).sum(),
    );
    let mut is_replicated = false;
    let mut responses = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data.into_iter().filter(|topic| !topic.partition_data.is_empty()) {
        let key = key(version, &topic.name, topic.topic_id);
        let granted = enlistment.as_ref().map_or(Ok(()), |it| it.granted.clone());
        let writable = granted.and_then(|()| broker.writable(caller, key));
        if let Ok(writable) = &writable {
            let sizes =
                topic.partition_data.iter().map(|it| it.records.as_ref().map_or(0, Bytes::len));
            let client_id = header.client_id.as_deref().unwrap_or_default();
            broker.note_writer(caller, client_id, writable, sizes.sum());
        }
        let stamps_time = writable.as_ref().is_ok_and(|topic| topic.stamps_append_time());
        is_replicated |= writable.as_ref().is_ok_and(|topic| topic.is_replicated());
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        for partition in topic.partition_data {
            let records = partition.records.unwrap_or_default();
            writes.push(match (&writable, &acks) {
                (Err(error), _) => Err(error.clone()),
                (Ok(topic), _) if partition.index as usize >= topic.partition_count() => {
                    Err(Error::UnknownPartition)
                }
                _ if version < FIRST_WITH_ZSTD && is_zstd(&records) => Err(Error::ZstdTooOld),
                (_, Err(error)) => Err(error.clone()),
                (Ok(topic), Ok(acks)) => {
                    let index = PartitionIndex(partition.index);
                    broker.append_enlisted(enlistment.as_ref(), topic, index, records, *acks).await
                }
            });
            let mut response = PartitionProduceResponse::default().with_index(partition.index);
            match writes.last() {
                Some(Ok(receipt)) if stamps_time => {
                    response.log_append_time_ms = receipt.appended.max_timestamp.0;
                }
                Some(Err(error)) if names_log_start(error) => {
                    let offsets = broker.offsets(caller, key, PartitionIndex(partition.index));
                    response.log_start_offset = offsets.map_or(-1, |offsets| offsets.earliest.0);
                }
                _ => {}
            }
            partitions.push(response);
        }
        let response =
            TopicProduceResponse::default().with_name(topic.name).with_topic_id(topic.topic_id);
        responses.push(response.with_partition_responses(partitions));
    }
    if let Ok(Acks::None) = acks {
        // Closing the connection is the only way to tell this client of an error.
        return writes
            .into_iter()
            .find_map(Result::err)
            .map_or(Ok(None), |e| Err(Close::Unacknowledged(e.to_string())));
    }
    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
    Ok(Some(Producing {
        deadline: (is_replicated && matches!(acks, Ok(Acks::All)))
            .then(|| Instant::now() + timeout),
        correlation_id,
        version,
        response: ProduceResponse::default().with_responses(responses),
        writes,
        _held: held,
    }))
}

async fn enlist(
    broker: &Broker,
    caller: &Caller,
    transactional_id: &str,
    request: &ProduceRequest,
    version: i16,
) -> Enlistment {
    let mut writes = Vec::new();
    for topic in &request.topic_data {
        let key = key(version, &topic.name, topic.topic_id);
        writes.extend(topic.partition_data.iter().map(|partition| {
            (key, PartitionIndex(partition.index), partition.records.as_deref().unwrap_or_default())
        }));
    }
    broker.enlist_writes(caller, transactional_id, writes, version >= FIRST_THAT_ADDS).await
}

fn key(version: i16, name: &str, id: Uuid) -> TopicKey<'_> {
    if version >= FIRST_WITH_TOPIC_IDS { TopicKey::Id(TopicId(id)) } else { TopicKey::Name(name) }
}

/// Kafka says where the log starts when it refuses a whole, intact batch for what is in it.
fn names_log_start(error: &Error) -> bool {
    use BatchError::{Invalid, Records, Undecodable, UnknownCodec};
    matches!(
        error,
        Error::OutOfOrder { .. }
            | Error::FencedProducer { .. }
            | Error::NotInTransaction
            | Error::TransactionOpen
            | Error::Batch(Invalid(_) | Records(_) | Undecodable(_) | UnknownCodec(_))
    )
}

fn is_zstd(records: &[u8]) -> bool {
    BatchHeader::parse(records).is_ok_and(|header| header.codec == Codec::Zstd)
}

impl Producing {
    pub fn throttled(mut self, throttle_time_ms: i32) -> Self {
        self.response.throttle_time_ms = throttle_time_ms;
        self
    }

    pub async fn acknowledged(&mut self, broker: &Broker) {
        let acknowledged = broker.acknowledge(&mut self.writes);
        let Some(deadline) = self.deadline else { return acknowledged.await };
        if timeout_at(deadline, acknowledged).await.is_err() {
            broker.partitions.give_up(&mut self.writes);
        }
    }

    pub fn answer(
        mut self,
        broker: &Broker,
        caller: &Caller,
        refusals: &mut Refusals,
        out: &mut Outbox,
    ) -> Result<(), Close> {
        refusals.begin_answer();
        let (mut writes, mut leaders) = (self.writes.iter(), BTreeMap::new());
        for topic in &mut self.response.responses {
            for (response, write) in topic.partition_responses.iter_mut().zip(&mut writes) {
                let index = PartitionIndex(response.index);
                let error = match write {
                    Ok(receipt) => {
                        let Receipt { appended, .. } = receipt;
                        let offsets = (appended.base.0, appended.log_start.0);
                        // A stand-in's offsets would name other records of this partition.
                        (response.base_offset, response.log_start_offset) =
                            if receipt.index() == index { offsets } else { (-1, -1) };
                        continue;
                    }
                    Err(error) => error,
                };
                let partition = (topic.name.as_str(), topic.topic_id, response.index);
                let code = refusals.error_for(partition, error.code());
                describe(error, code, self.version, response);
                let key = key(self.version, &topic.name, topic.topic_id);
                if self.version >= FIRST_WITH_LEADERS
                    && let Some(leader) = broker.current_leader(caller, key, index, error)
                {
                    response.current_leader = LeaderIdAndEpoch::default()
                        .with_leader_id(BrokerId(leader.node.id.0))
                        .with_leader_epoch(leader.epoch.0);
                    leaders.insert(leader.node.id, leader.node);
                }
            }
        }
        self.response.node_endpoints.extend(leaders.values().filter_map(|node| {
            let endpoint = node.endpoint(&caller.listener)?;
            let entry = NodeEndpoint::default().with_node_id(BrokerId(node.id.0));
            let entry = entry.with_host(text(&endpoint.host)).with_port(endpoint.port.into());
            Some(entry.with_rack(node.rack.as_ref().map(text)))
        }));
        out.answer(self.correlation_id, self.version, &self.response)
    }
}

fn describe(
    error: &Error,
    code: ResponseError,
    version: i16,
    response: &mut PartitionProduceResponse,
) {
    response.error_code = match code {
        // Version 3 predates this error. Its clients retry on the other.
        ResponseError::KafkaStorageError if version < 4 => {
            ResponseError::NotLeaderOrFollower.code()
        }
        ResponseError::TransactionAbortable if version < FIRST_WITH_ABORTABLE => {
            ResponseError::InvalidTxnState.code()
        }
        code => code.code(),
    };
    (response.base_offset, response.log_append_time_ms) = (-1, -1);
    response.error_message = Some(text(error.to_string()));
    if let Error::Batch(error) = error {
        let records = error.record_errors().iter().map(|record| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(record.index)
                .with_batch_index_error_message(Some(text(record.fault.to_string())))
        });
        response.record_errors = records.collect();
    }
}
