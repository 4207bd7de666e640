//! Produce comes in two halves, so that a connection can start the next request while this one
//! waits for the disk.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_wire::request::RequestHeader;
use millrace_wire::{BatchError, BatchHeader, Codec, PartitionIndex, TopicId};
use smallvec::SmallVec;

use super::{Held, decode};
use crate::net::{Close, Outbox};
use crate::{Acks, Broker, Caller, Error, Receipt, TopicKey};

/// Older librdkafka stops compressing unless version 0 is listed. Kafka lists and refuses it too.
pub(super) const ADVERTISED: RangeInclusive<i16> = 0..=13;
const SERVED: RangeInclusive<i16> = 3..=13;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// A request whose batches are appended.
pub(crate) struct Producing {
    correlation_id: i32,
    version: i16,
    /// Its partitions are in the order of `writes`, and hold all but the outcome.
    response: ProduceResponse,
    writes: SmallVec<[Result<Receipt, Error>; 1]>,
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
    let mut writes: SmallVec<[Result<Receipt, Error>; 1]> = SmallVec::with_capacity(
        request.topic_data.iter().map(|topic| topic.partition_data.len()).sum(),
    );
    let mut responses = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data.into_iter().filter(|topic| !topic.partition_data.is_empty()) {
        let by_id = version >= FIRST_WITH_TOPIC_IDS;
        let key =
            if by_id { TopicKey::Id(TopicId(topic.topic_id)) } else { TopicKey::Name(&topic.name) };
        let writable = broker.writable(caller, key);
        let stamps_time = writable.as_ref().is_ok_and(|topic| topic.stamps_append_time());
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
                    broker.append(topic, PartitionIndex(partition.index), records, *acks).await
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
    Ok(Some(Producing {
        correlation_id,
        version,
        response: ProduceResponse::default().with_responses(responses),
        writes,
        _held: held,
    }))
}

/// Kafka says where the log starts when it refuses a whole, intact batch for what is in it.
fn names_log_start(error: &Error) -> bool {
    use BatchError::{Invalid, Records, Undecodable, UnknownCodec};
    matches!(
        error,
        Error::OutOfOrder { .. }
            | Error::FencedProducer { .. }
            | Error::Batch(Invalid(_) | Records(_) | Undecodable(_) | UnknownCodec(_))
    )
}

fn is_zstd(records: &[u8]) -> bool {
    BatchHeader::parse(records).is_ok_and(|header| header.codec == Codec::Zstd)
}

impl Producing {
    pub async fn acknowledged(&mut self, broker: &Broker) {
        broker.acknowledge(&mut self.writes).await;
    }

    pub fn answer(mut self, out: &mut Outbox) -> Result<(), Close> {
        let partitions =
            self.response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for (response, write) in partitions.zip(&self.writes) {
            match write {
                Ok(Receipt { appended, .. }) => {
                    (response.base_offset, response.log_start_offset) =
                        (appended.base.0, appended.log_start.0);
                }
                Err(error) => describe(error, self.version, response),
            }
        }
        out.answer(self.correlation_id, self.version, &self.response)
    }
}

fn describe(error: &Error, version: i16, response: &mut PartitionProduceResponse) {
    let text = |message: String| Some(StrBytes::from_string(message));
    response.error_code = match error.code() {
        // Version 3 predates this error. Its clients retry on the other.
        ResponseError::KafkaStorageError if version < 4 => {
            ResponseError::NotLeaderOrFollower.code()
        }
        code => code.code(),
    };
    (response.base_offset, response.log_append_time_ms) = (-1, -1);
    response.error_message = text(error.to_string());
    if let Error::Batch(error) = error {
        let records = error.record_errors().iter().map(|record| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(record.index)
                .with_batch_index_error_message(text(record.fault.to_string()))
        });
        response.record_errors = records.collect();
    }
}
