//! What most tests need of a broker, in one call each. They panic on any error code.

use std::ops::ControlFlow;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest};
use millrace_wire::{Batch, BatchBuilder, Codec, Timestamp, split_batches};

use crate::requests::{self, EARLIEST, LATEST, TIMEOUT_MS};
use crate::{Client, Topic, text, wait_for, wait_for_some};

/// A fetched record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// The wall clock.
pub fn now() -> Timestamp {
    Timestamp(
        SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock past 1970").as_millis() as i64
    )
}

/// An uncompressed batch of keyless records, stamped with the wall clock.
pub fn batch_of(values: &[impl AsRef<[u8]>]) -> Bytes {
    let (mut batch, time) = (BatchBuilder::new(Codec::None), now());
    for value in values {
        batch.push(time, None, Some(value.as_ref()), &[]);
    }
    batch.finish()
}

impl Client {
    /// Creates a topic with one replica, and waits until all its partitions are served.
    #[track_caller]
    pub fn create_topic(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let topic = self.create(requests::creatable(name, partitions, configs));
        for partition in 0..partitions {
            let request = requests::list_offsets(&topic, partition, LATEST);
            wait_for(|| self.call(7, &request).topics[0].partitions[0].error_code == 0);
        }
        topic
    }

    /// Creates a topic, and does not wait for its partitions.
    #[track_caller]
    pub fn create(&mut self, wanted: CreatableTopic) -> Topic {
        let name = wanted.name.to_string();
        let request =
            CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![wanted]);
        let created = self.call(7, &request).topics.remove(0);
        assert_eq!(created.error_code, 0, "creating {name}: {:?}", created.error_message);
        Topic { name, id: created.topic_id }
    }

    /// The leader, replicas and ISR of each partition, as this broker knows them. Empty if it does
    /// not know the topic.
    #[track_caller]
    pub fn partitions(&mut self, name: &str) -> Vec<MetadataResponsePartition> {
        let request = requests::metadata(&[name]).with_allow_auto_topic_creation(false);
        let mut partitions = self.call(12, &request).topics.remove(0).partitions;
        partitions.sort_by_key(|partition| partition.partition_index);
        partitions
    }

    /// The topic of that name, if it exists.
    #[track_caller]
    pub fn find_topic(&mut self, name: &str) -> Option<Topic> {
        let found = self
            .call(12, &requests::metadata(&[name]).with_allow_auto_topic_creation(false))
            .topics
            .remove(0);
        (found.error_code == 0).then(|| Topic { name: name.to_owned(), id: found.topic_id })
    }

    #[track_caller]
    pub fn delete_topic(&mut self, topic: &Topic) {
        let request = DeleteTopicsRequest::default()
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_names(vec![text(&topic.name)]);
        let deleted = self.call(5, &request).responses.remove(0);
        assert_eq!(deleted.error_code, 0, "deleting {}: {:?}", topic.name, deleted.error_message);
    }

    /// Appends `values` as one batch with `acks=all`, and returns the first one's offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, partition: i32, values: &[impl AsRef<[u8]>]) -> i64 {
        let answer = self.offer(topic, partition, batch_of(values));
        assert_eq!(
            answer.error_code, 0,
            "producing to {}-{partition}: {:?}",
            topic.name, answer.error_message
        );
        answer.base_offset
    }

    /// Produces `batch` with `acks=all`, and returns the partition's answer even if it is an error.
    #[track_caller]
    pub fn offer(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: Bytes,
    ) -> PartitionProduceResponse {
        self.call(12, &requests::produce(topic, partition, batch))
            .responses
            .remove(0)
            .partition_responses
            .remove(0)
    }

    /// The offset that ListOffsets gives for `time`.
    #[track_caller]
    fn offset_at(&mut self, topic: &Topic, partition: i32, time: i64) -> i64 {
        let answer = self
            .call(7, &requests::list_offsets(topic, partition, time))
            .topics
            .remove(0)
            .partitions
            .remove(0);
        assert_eq!(answer.error_code, 0, "listing the offsets of {}-{partition}", topic.name);
        answer.offset
    }

    #[track_caller]
    pub fn start_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.offset_at(topic, partition, EARLIEST)
    }

    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.offset_at(topic, partition, LATEST)
    }

    /// Every record from the start of the log to what is its end now.
    #[track_caller]
    pub fn fetch_all(&mut self, topic: &Topic, partition: i32) -> Vec<Message> {
        let (mut next, end) =
            (self.start_offset(topic, partition), self.end_offset(topic, partition));
        let mut messages = Vec::new();
        while next < end {
            next = wait_for_some(|| self.fetch_into(&mut messages, topic, partition, next));
        }
        messages
    }

    /// Fetches once, and returns the offset to go on from, or `None` if the answer was empty.
    #[track_caller]
    pub fn fetch_into(
        &mut self,
        messages: &mut Vec<Message>,
        topic: &Topic,
        partition: i32,
        from: i64,
    ) -> Option<i64> {
        let answer = self
            .call(12, &requests::fetch(topic, partition, from))
            .responses
            .remove(0)
            .partitions
            .remove(0);
        assert_eq!(answer.error_code, 0, "fetching {}-{partition} from {from}", topic.name);
        unpack(answer.records.expect("records are never null"), from, messages)
    }
}

/// Adds the records from offset `from` on to `messages`, and returns the end of the last batch.
#[track_caller]
pub(crate) fn unpack(batches: Bytes, from: i64, messages: &mut Vec<Message>) -> Option<i64> {
    let mut next = None;
    for batch in split_batches(batches) {
        let batch = batch.expect("an intact batch");
        unpack_batch(&batch, from, messages);
        next = Some(batch.end_offset().0);
    }
    next
}

#[track_caller]
pub(crate) fn unpack_batch(batch: &Batch, from: i64, messages: &mut Vec<Message>) {
    let read = batch.for_each_record(|record| {
        if record.offset.0 >= from {
            messages.push(Message {
                offset: record.offset.0,
                timestamp: record.timestamp.0,
                key: record.key.map(<[u8]>::to_vec),
                value: record.value.map(<[u8]>::to_vec),
            });
        }
        ControlFlow::Continue(())
    });
    read.expect("intact records");
}
