//! Kafka requests over many partitions, or many of them at once. Any error code is an error.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use millrace_harness::requests::{self, LATEST, TIMEOUT_MS};
use millrace_harness::{Client, PATIENCE, Topic, text, wait_for_some};
use millrace_wire::{Batch, split_batches};

/// The most partitions or topics in one request.
pub(crate) const PER_REQUEST: usize = 1000;
const IN_FLIGHT: usize = 16;

pub(crate) type Place<'a> = (&'a Topic, i32);

/// Every partition of `topics`, which have `partitions` each.
pub(crate) fn places(topics: &[Topic], partitions: usize) -> Vec<Place<'_>> {
    let of = |topic| (0..partitions as i32).map(move |index| (topic, index));
    topics.iter().flat_map(of).collect()
}

pub(crate) fn accepted(code: i16) -> Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| bail!("the broker said {error:?}"))
}

/// Repeats `attempt` until it succeeds. After the harness's patience, gives its last error.
pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    wait_for_some(|| Some(attempt()).filter(|it| it.is_ok() || start.elapsed() > PATIENCE / 2))
}

/// Sends small requests over all of `clients` in turn, several at a time. Answers are in their order.
pub(crate) fn pipelined<R: Request>(
    clients: &mut [Client],
    version: i16,
    requests: impl IntoIterator<Item = R>,
) -> Result<Vec<R::Response>> {
    let (mut answers, mut sent, count) = (Vec::new(), 0, clients.len());
    let mut requests = requests.into_iter();
    loop {
        for request in requests.by_ref().take(count * IN_FLIGHT) {
            clients[sent % count].try_send(version, &request)?;
            sent += 1;
        }
        if answers.len() == sent {
            return Ok(answers);
        }
        for number in answers.len()..sent {
            answers.push(clients[number % count].try_receive::<R>(version)?);
        }
    }
}

/// Returns once every partition is served.
pub(crate) fn create(
    client: &mut Client,
    names: &[String],
    partitions: usize,
) -> Result<Vec<Topic>> {
    let mut topics = Vec::new();
    for names in names.chunks(PER_REQUEST) {
        let wanted = names.iter().map(|name| requests::creatable(name, partitions as i32, &[]));
        let request = CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
        for created in client.try_call(7, &request.with_topics(wanted.collect()))?.topics {
            accepted(created.error_code).with_context(|| format!("{:?}", created.error_message))?;
            topics.push(Topic { name: created.name.to_string(), id: created.topic_id });
        }
    }
    await_service(client, &places(&topics, partitions))?;
    Ok(topics)
}

pub(crate) fn await_service(client: &mut Client, places: &[Place]) -> Result<()> {
    let mut parts = places.chunks(PER_REQUEST);
    parts.try_for_each(|part| eventually(|| offsets(client, part, LATEST)).map(drop))
}

pub(crate) fn delete(client: &mut Client, topics: &[Topic]) -> Result<()> {
    topics.chunks(PER_REQUEST).try_for_each(|topics| {
        let names = topics.iter().map(|topic| text(&topic.name)).collect();
        let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
        let answer = client.try_call(5, &request.with_topic_names(names))?;
        answer.responses.iter().try_for_each(|deleted| accepted(deleted.error_code))
    })
}

/// Joins the entries of one-partition requests into a list that names each topic once.
fn by_topic<T>(
    entries: impl Iterator<Item = T>,
    absorb: impl Fn(&mut T, &mut T) -> bool,
) -> Vec<T> {
    let mut entries: Vec<_> = entries.collect();
    entries.dedup_by(|next, kept| absorb(kept, next));
    entries
}

/// Moves `more` to `list` if both belong to the same topic.
fn absorbed<T>(is_same: bool, list: &mut Vec<T>, more: &mut Vec<T>) -> bool {
    if is_same {
        list.append(more);
    }
    is_same
}

/// Kafka answers in an order of its own.
fn in_order<T>(
    places: &[Place],
    answers: impl Iterator<Item = ((TopicName, i32), T)>,
) -> Result<Vec<T>> {
    let mut answers: HashMap<_, _> = answers.collect();
    let found = places
        .iter()
        .map(|(topic, index)| answers.remove(&(text::<TopicName>(&topic.name), *index)));
    found.collect::<Option<_>>().context("a partition is missing from the answer")
}

/// What one ListOffsets request gives for `time`.
pub(crate) fn offsets(client: &mut Client, places: &[Place], time: i64) -> Result<Vec<i64>> {
    let one = |&(topic, index): &Place| requests::list_offsets(topic, index, time);
    let topics = by_topic(places.iter().flat_map(|place| one(place).topics), |kept, next| {
        absorbed(kept.name == next.name, &mut kept.partitions, &mut next.partitions)
    });
    let answer = client.try_call(7, &one(&places[0]).with_topics(topics))?;
    let found = answer.topics.into_iter().flat_map(|topic| {
        topic.partitions.into_iter().map(move |it| ((topic.name.clone(), it.partition_index), it))
    });
    let found = in_order(places, found)?.into_iter();
    found.map(|it| accepted(it.error_code).map(|()| it.offset)).collect()
}

/// Writes a batch to each place in one request, and returns their offsets.
pub(crate) fn write(
    client: &mut Client,
    places: &[Place],
    batches: impl IntoIterator<Item = Bytes>,
) -> Result<Vec<i64>> {
    let one = |&(topic, index): &Place, batch| requests::produce(topic, index, batch);
    let entries =
        places.iter().zip(batches).flat_map(|(place, batch)| one(place, batch).topic_data);
    let topics = by_topic(entries, |kept, next| {
        absorbed(kept.name == next.name, &mut kept.partition_data, &mut next.partition_data)
    });
    let answer = client.try_call(12, &one(&places[0], Bytes::new()).with_topic_data(topics))?;
    let stored = answer.responses.into_iter().flat_map(|topic| {
        topic.partition_responses.into_iter().map(move |it| ((topic.name.clone(), it.index), it))
    });
    let stored = in_order(places, stored)?.into_iter();
    stored.map(|it| accepted(it.error_code).map(|()| it.base_offset)).collect()
}

/// Shows `visit` every batch of each place, with that place's position in the list. The batches are
/// intact and without gaps. Returns the ends.
pub(crate) fn read(
    client: &mut Client,
    places: &[Place],
    mut visit: impl FnMut(usize, &Batch) -> Result<()>,
) -> Result<Vec<i64>> {
    let mut next = vec![0; places.len()];
    for first in (0..places.len()).step_by(PER_REQUEST) {
        let mut unfinished = Vec::from_iter(first..places.len().min(first + PER_REQUEST));
        let mut last_progress = Instant::now();
        while !unfinished.is_empty() {
            ensure!(last_progress.elapsed() < PATIENCE, "fetches bring nothing");
            let wanted: Vec<_> = unfinished.iter().map(|&at| places[at]).collect();
            let answers = fetch(client, &wanted, unfinished.iter().map(|&at| next[at]))?;
            for (at, answer) in std::mem::take(&mut unfinished).into_iter().zip(answers) {
                accepted(answer.error_code)?;
                // Kafka may end an answer with part of a batch. A damaged one brings no progress.
                for batch in split_batches(answer.records.unwrap_or_default()).map_while(Result::ok)
                {
                    ensure!(batch.header().base_offset.0 == next[at], "a gap at {}", next[at]);
                    visit(at, &batch)?;
                    (next[at], last_progress) = (batch.end_offset().0, Instant::now());
                }
                unfinished.extend((next[at] < answer.high_watermark).then_some(at));
            }
        }
    }
    Ok(next)
}

fn fetch(
    client: &mut Client,
    places: &[Place],
    offsets: impl Iterator<Item = i64>,
) -> Result<Vec<fetch_response::PartitionData>> {
    let entries = places.iter().zip(offsets);
    let entries =
        entries.flat_map(|(&(topic, index), from)| requests::fetch(topic, index, from).topics);
    let topics = by_topic(entries, |kept, next| {
        absorbed(kept.topic == next.topic, &mut kept.partitions, &mut next.partitions)
    });
    let answer = client.try_call(12, &FetchRequest::default().with_topics(topics))?;
    let fetched = answer.responses.into_iter().flat_map(|topic| {
        topic.partitions.into_iter().map(move |it| ((topic.topic.clone(), it.partition_index), it))
    });
    in_order(places, fetched)
}

/// Commits `offset` in the first `partitions` of `topic`, as one who is no member.
pub(crate) fn commit(
    group: &str,
    topic: &str,
    partitions: usize,
    offset: i64,
) -> OffsetCommitRequest {
    let cursors = (0..partitions as i32).map(|index| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
    });
    let topic = OffsetCommitRequestTopic::default().with_name(text(topic));
    OffsetCommitRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![topic.with_partitions(cursors.collect())])
}

pub(crate) fn committed(answer: &OffsetCommitResponse) -> Result<()> {
    let mut cursors = answer.topics.iter().flat_map(|topic| &topic.partitions);
    cursors.try_for_each(|cursor| accepted(cursor.error_code))
}

/// Asks for all of a group's cursors, at version 7 or lower.
pub(crate) fn ask_cursors(group: &str) -> OffsetFetchRequest {
    OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None)
}

pub(crate) fn cursors(answer: &OffsetFetchResponse) -> Result<Vec<i64>> {
    accepted(answer.error_code)?;
    let cursors = answer.topics.iter().flat_map(|topic| &topic.partitions);
    Ok(cursors.map(|cursor| cursor.committed_offset).collect())
}

/// Returns once `group` has a coordinator that has loaded its state.
pub(crate) fn await_coordinator(client: &mut Client, group: &str) -> Result<()> {
    eventually(|| {
        client.try_call(3, &FindCoordinatorRequest::default().with_key(text(group)))?;
        accepted(client.try_call(7, &ask_cursors(group))?.error_code)
    })
}

/// The first heartbeat of a member of the consumer protocol, at version 1.
pub(crate) fn join(group: &str, topic: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text("member"))
        .with_rebalance_timeout_ms(300_000)
        .with_subscribed_topic_names(Some(vec![text(topic)]))
        .with_topic_partitions(Some(Vec::new()))
}

/// A later one. The epoch -1 leaves.
pub(crate) fn heartbeat(group: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text("member"))
        .with_member_epoch(epoch)
}

/// How many partitions an answer to a heartbeat assigns.
pub(crate) fn assigned(answer: &ConsumerGroupHeartbeatResponse) -> Result<usize> {
    accepted(answer.error_code)?;
    let topics = answer.assignment.iter().flat_map(|it| &it.topic_partitions);
    Ok(topics.map(|topic| topic.partitions.len()).sum())
}
