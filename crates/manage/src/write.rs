//! `POST /topics/T/messages`: what a Kafka producer does, on the node's side.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use bytes::Bytes;
use millrace_access::{Operation, Resource};
use millrace_broker as broker;
use millrace_metadata::Topic;
use millrace_range::inlet_name;
use millrace_wire::{
    BatchBuilder, Codec, Offset, PartitionIndex, RecordFault, Timestamp, murmur2_partition,
};

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, TopicName};
use crate::model::{Acks, NewMessage, NewMessages, Position, Stored};
use crate::quotas::WriteTurn;
use crate::routes::{Api, Session};

/// Batches stay this small where they can, because a reader always gets a whole one.
const BATCH_BYTES: usize = 256 << 10;
/// The most that a record's own fields and lengths add to its bytes, and so for a header.
const RECORD_FRAMING_BYTES: usize = 32;

/// Write messages
///
/// All are checked before any is stored. Those of one partition keep their order. A range topic's go
/// through its inlet, and the answer names that and gives their lanes and their offsets there.
#[utoipa::path(post, path = "/api/v1/topics/{topic}/messages", tag = "messages",
    params(("topic" = String, Path)), request_body = NewMessages, responses((status = OK, body = Stored)))]
pub(crate) async fn write_messages(
    State(api): State<Arc<Api>>,
    Extension(session): Extension<Session>,
    TopicName(name): TopicName,
    _: Params<NoParams>,
    WriteTurn(turn): WriteTurn,
    body: Body<NewMessages>,
) -> Result<Json<Stored>, ApiError> {
    session.write_messages(&api, &turn, &name, &body.json).await.map(Json)
}

impl Session {
    pub async fn write_messages(
        &self,
        api: &Api,
        turn: &broker::Paced,
        name: &str,
        new: &NewMessages,
    ) -> Result<Stored, ApiError> {
        let (Self { broker, caller }, NewMessages { acks, messages }) = (self, new);
        broker.authorize(caller, Operation::Write, Resource::Topic(name))?;
        let mut topic = self.topic(name).await?;
        if topic.inlet().is_some() {
            if let Some(number) = messages.iter().position(|message| message.partition.is_some()) {
                return Err(ApiError::bad_request(format!(
                    "messages[{number}]: in a range topic the key chooses the partition; leave partition out."
                )));
            }
            topic = self.topic(&inlet_name(name)).await?;
        }
        let keyless = keyless_partitions(&topic);
        let config = broker.current_settings().topic_config(&topic.overrides);
        let mut plan = Plan {
            max_batch_bytes: config.max_message_bytes,
            now: broker.now(),
            runs: BTreeMap::new(),
        };
        for (number, message) in messages.iter().enumerate() {
            if config.compact && message.key.is_none() {
                return Err(ApiError::bad_request(format!(
                    "messages[{number}]: {}.",
                    RecordFault::NoKey
                )));
            }
            plan.add(choose_partition(api, &topic, &keyless, message)?, number, message)?;
        }

        // An answer gives offsets, which are certain only once the write has happened: so 0 waits as 1 does.
        let acks = if *acks == Acks::All { broker::Acks::All } else { broker::Acks::Leader };
        let (mut batches, mut contents) = (Vec::new(), Vec::new());
        for (index, runs) in plan.runs {
            let (bytes, numbers): (Vec<Bytes>, Vec<_>) =
                runs.into_iter().map(|run| (run.batch.finish(), run.numbers)).unzip();
            turn.charge(bytes.iter().map(Bytes::len).sum());
            batches.push((index, bytes));
            contents.push(numbers);
        }
        let outcomes = broker.write(caller, topic.id, batches, acks).await;

        let mut positions = vec![None; messages.len()];
        for (writes, runs) in outcomes.iter().zip(contents) {
            for ((index, base), numbers) in
                writes.iter().zip(runs).filter_map(|(write, of)| Some((write.as_ref().ok()?, of)))
            {
                for (number, offset) in numbers.into_iter().zip(base.0..) {
                    positions[number] = Some(Position { partition: index.0, offset });
                }
            }
        }
        let inlet = topic.is_inlet().then(|| topic.name.to_string());
        if let Some(error) = outcomes.into_iter().flatten().find_map(Result::err) {
            return Err(ApiError::from(error).with_stored(positions, inlet.as_deref()));
        }
        let messages: Vec<_> = positions.into_iter().flatten().collect();
        if topic.is_inlet() && acks == broker::Acks::All {
            // As with any topic, whoever has this answer can read the messages.
            let places =
                messages.iter().map(|it| (PartitionIndex(it.partition), Offset(it.offset)));
            broker.await_routing(caller, topic.id, places.collect()).await;
        }
        Ok(Stored { messages, inlet })
    }
}

/// Those that have a leader, unless none has.
fn keyless_partitions(topic: &Topic) -> Vec<PartitionIndex> {
    let any_is_led = topic.partitions.iter().any(|partition| partition.leader.is_some());
    let usable = topic.partitions_with_ids().filter(|(_, it)| it.leader.is_some() == any_is_led);
    usable.map(|(id, _)| id.index).collect()
}

fn choose_partition(
    api: &Api,
    topic: &Topic,
    keyless: &[PartitionIndex],
    message: &NewMessage,
) -> Result<PartitionIndex, ApiError> {
    let count = topic.partitions.len();
    let index = match (message.partition, &message.key) {
        (Some(partition), _) => PartitionIndex(partition),
        (None, Some(key)) => murmur2_partition(key, count as i32),
        (None, None) => keyless[api.keyless_turn.fetch_add(1, Ordering::Relaxed) % keyless.len()],
    };
    topic
        .partition(index)
        .map(|_| index)
        .ok_or_else(|| ApiError::no_partition(StatusCode::BAD_REQUEST, topic, index))
}

/// A request's messages, packed into batches that their topic takes.
struct Plan {
    max_batch_bytes: usize,
    now: Timestamp,
    runs: BTreeMap<PartitionIndex, Vec<Run>>,
}

struct Run {
    batch: BatchBuilder,
    /// Each record's place in the request.
    numbers: Vec<usize>,
}

impl Plan {
    fn add(
        &mut self,
        index: PartitionIndex,
        number: usize,
        message: &NewMessage,
    ) -> Result<(), ApiError> {
        let (key, value) = (message.key.as_deref(), message.value.as_deref());
        let headers: Vec<_> =
            message.headers.iter().map(|it| (it.key.as_bytes(), it.value.as_deref())).collect();
        let fields = headers.iter().copied().chain([(key.unwrap_or_default(), value)]);
        let most_bytes: usize = fields
            .map(|(key, value)| RECORD_FRAMING_BYTES + key.len() + value.map_or(0, <[u8]>::len))
            .sum();

        let runs = self.runs.entry(index).or_default();
        let fits =
            |run: &mut Run| run.batch.size() + most_bytes <= self.max_batch_bytes.min(BATCH_BYTES);
        let mut run = runs
            .pop_if(fits)
            .unwrap_or_else(|| Run { batch: BatchBuilder::new(Codec::None), numbers: Vec::new() });
        run.batch.push(self.now, key, value, &headers);
        run.numbers.push(number);
        if run.batch.size() > self.max_batch_bytes {
            let (size, limit) = (run.batch.size(), self.max_batch_bytes);
            let detail = format!(
                "messages[{number}] takes {size} bytes, and the topic's max.message.bytes is {limit}."
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
        runs.push(run);
        Ok(())
    }
}
