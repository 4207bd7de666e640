//! ShareFetch. Its answer is put together here, since the generated encoder would copy every record.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ShareFetchRequest, ShareFetchResponse};
use kafka_protocol::protocol::{Encodable, StrBytes};
use millrace_coordinator::share::ShareError;
use millrace_wire::{Batch, PartitionId};

use super::admin::code_and_message;
use super::fetch::put_varint;
use super::share_acknowledge::{Leaders, Verdicts, partition_id};
use super::{Call, decode};
use crate::net::{Close, Outbox};
use crate::{Broker, Delivery, ShareAnswer, ShareFetch, TopicKey};

const BATCH_OPTIMIZED: i8 = 0;
const RECORD_LIMIT: i8 = 1;
const NO_TAGS: u8 = 0;

pub(super) async fn answer(
    broker: &Broker,
    call: &Call,
    body: Bytes,
    out: &mut Outbox,
) -> Result<(), Close> {
    let (request, _held) = decode::<ShareFetchRequest>(broker, body, call.version)?;
    match fetch(broker, call, request).await {
        Ok(answer) => out.frame(call.correlation_id, true, |out| {
            encode(out, answer, Leaders::new(broker, &call.caller), call.version)
        }),
        Err(error) => {
            let (code, message) = code_and_message::<()>(&Err(error.into()));
            let refusal = ShareFetchResponse::default().with_error_code(code);
            out.answer(call.correlation_id, call.version, &refusal.with_error_message(message))
        }
    }
}

async fn fetch(
    broker: &Broker,
    call: &Call,
    request: ShareFetchRequest,
) -> Result<ShareAnswer, ShareError> {
    let ShareFetchRequest { min_bytes, max_bytes, max_records, max_wait_ms, .. } = request;
    if request.is_renew_ack && [min_bytes, max_bytes, max_records, max_wait_ms] != [0; 4] {
        return Err(ShareError::Invalid("a request that renews cannot fetch or wait"));
    } else if ![BATCH_OPTIMIZED, RECORD_LIMIT].contains(&request.share_acquire_mode) {
        return Err(ShareError::Invalid("the acquire mode is unknown"));
    }
    let (mut verdicts, mut added) = (Verdicts::new(request.is_renew_ack), Vec::new());
    for topic in &request.topics {
        for partition in &topic.partitions {
            let id = partition_id(topic.topic_id, partition.partition_index);
            let said = partition.acknowledgement_batches.iter();
            verdicts.add(
                id,
                said.map(|it| ((it.first_offset, it.last_offset), &*it.acknowledge_types)),
            );
            added.push(id);
        }
    }
    let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
        topic.partitions.iter().map(|index| partition_id(topic.topic_id, *index))
    });
    let fetch = ShareFetch {
        added,
        forgotten: forgotten.collect(),
        min_bytes: min_bytes.max(0) as usize,
        max_bytes: (max_bytes.max(0) as usize).min(call.fetch_allowance),
        max_records,
        is_exact: request.share_acquire_mode == RECORD_LIMIT,
        max_wait: Duration::from_millis(max_wait_ms.max(0) as u64),
    };
    let ids = (request.group_id.as_ref(), request.member_id.as_deref());
    let request = verdicts.into_request(ids, request.share_session_epoch)?;
    let answer = broker.share_fetch(&call.caller, &call.tether, request, fetch).await?;
    let reads = answer.fetched.iter().filter_map(|(id, delivery)| {
        let bytes = delivery.as_ref().ok()?.batches.iter().map(Batch::size).sum();
        Some((TopicKey::Id(id.topic), id.index, bytes))
    });
    broker.note_reads((&call.caller, call.client_id.as_str()), reads);
    Ok(answer)
}

/// Its leaders and endpoints have the form of ShareAcknowledge's, in the same versions.
fn encode(
    out: &mut Outbox,
    answer: ShareAnswer,
    mut leaders: Leaders,
    version: i16,
) -> Result<(), Close> {
    let ShareAnswer { lock_ms, mut acknowledged, mut fetched } = answer;
    let ids: BTreeSet<PartitionId> = acknowledged.keys().chain(fetched.keys()).copied().collect();
    let ids = Vec::from_iter(ids);
    let topics = ids.chunk_by(|a, b| a.topic == b.topic);
    out.buffer().put_i32(0); // throttle time
    put_outcome(out.buffer(), (0, None));
    out.buffer().put_i32(lock_ms);
    put_length(out.buffer(), topics.clone().count());
    for partitions in topics {
        out.buffer().put_slice(partitions[0].topic.0.as_bytes());
        put_length(out.buffer(), partitions.len());
        for id in partitions {
            let acknowledged = acknowledged.remove(id).unwrap_or(Ok(()));
            let fetched = fetched.remove(id).unwrap_or_else(|| Ok(Delivery::default()));
            let leader = leaders.after(*id, fetched.as_ref().err().or(acknowledged.as_ref().err()));
            let (mut code, message) = code_and_message(&fetched);
            // Java's consumer gives up on this error here, and asks again after the other.
            if code == ResponseError::CoordinatorNotAvailable.code() {
                code = ResponseError::KafkaStorageError.code();
            }
            out.buffer().put_i32(id.index.0);
            put_outcome(out.buffer(), (code, message));
            put_outcome(out.buffer(), code_and_message(&acknowledged));
            put(out, &leader, version)?;
            put_delivery(out, fetched.unwrap_or_default());
            out.buffer().put_u8(NO_TAGS);
        }
        out.buffer().put_u8(NO_TAGS);
    }
    let endpoints = leaders.endpoints();
    put_length(out.buffer(), endpoints.len());
    endpoints.iter().try_for_each(|endpoint| put(out, endpoint, version))?;
    out.buffer().put_u8(NO_TAGS);
    Ok(())
}

fn put_delivery(out: &mut Outbox, Delivery { acquired, batches }: Delivery) {
    put_length(out.buffer(), batches.iter().map(Batch::size).sum());
    batches.into_iter().for_each(|batch| out.put_batch(batch));
    let buffer = out.buffer();
    put_length(buffer, acquired.len());
    for acquired in acquired {
        buffer.put_i64(acquired.offsets.start.0);
        buffer.put_i64(acquired.offsets.end.0 - 1);
        buffer.put_i16(acquired.deliveries);
        buffer.put_u8(NO_TAGS);
    }
}

fn put_outcome(buffer: &mut Vec<u8>, (code, message): (i16, Option<StrBytes>)) {
    buffer.put_i16(code);
    put_varint(buffer, message.as_ref().map_or(0, |message| message.len() + 1));
    buffer.put_slice(message.unwrap_or_default().as_bytes());
}

fn put_length(buffer: &mut Vec<u8>, length: usize) {
    put_varint(buffer, length + 1);
}

fn put(out: &mut Outbox, part: &impl Encodable, version: i16) -> Result<(), Close> {
    part.encode(out.buffer(), version).map_err(|error| Close::Encode(error.to_string()))
}
