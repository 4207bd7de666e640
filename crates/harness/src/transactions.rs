//! The requests of a transactional producer, and what a reader of committed messages sees.

use std::collections::BTreeSet;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeTransactionsRequest, EndTxnRequest,
    InitProducerIdRequest, ProduceRequest, TxnOffsetCommitRequest,
};
use millrace_wire::{BatchBuilder, Codec, ProducerId, ProducerStamp, split_batches};

use crate::shortcuts::unpack_batch;
use crate::{Client, Message, Topic, now, requests, text, wait_for};

/// A transactional id, and the identity that it was last given.
#[derive(Clone, Debug)]
pub struct Transactor {
    pub id: String,
    pub producer: i64,
    pub epoch: i16,
}

impl Transactor {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), producer: -1, epoch: -1 }
    }

    #[must_use]
    pub fn in_epoch(&self, epoch: i16) -> Self {
        Self { epoch, ..self.clone() }
    }

    /// With a timeout that no test outlasts.
    pub fn init(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&self.id)))
            .with_transaction_timeout_ms(900_000)
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
    }

    pub fn add(&self, partitions: &[(&Topic, i32)]) -> AddPartitionsToTxnRequest {
        let topics = partitions.chunk_by(|a, b| a.0.name == b.0.name).map(|partitions| {
            AddPartitionsToTxnTopic::default()
                .with_name(text(&partitions[0].0.name))
                .with_partitions(partitions.iter().map(|(_, index)| *index).collect())
        });
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id))
            .with_v3_and_below_producer_id(self.producer.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(topics.collect())
    }

    pub fn add_group(&self, group: &str) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group))
    }

    pub fn produce(&self, topic: &Topic, index: i32, sequence: i32, value: &str) -> ProduceRequest {
        let (id, epoch) = (ProducerId(self.producer), self.epoch);
        let mut batch = BatchBuilder::new(Codec::None);
        batch.transactional(ProducerStamp {
            id,
            epoch,
            first_sequence: sequence,
            last_sequence: sequence,
        });
        batch.push(now(), None, Some(value.as_bytes()), &[]);
        requests::produce(topic, index, batch.finish()).with_transactional_id(Some(text(&self.id)))
    }

    pub fn commit(
        &self,
        group: &str,
        topic: &Topic,
        index: i32,
        offset: i64,
    ) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(&topic.name))
            .with_topic_id(topic.id)
            .with_partitions(vec![partition]);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group))
            .with_topics(vec![topic])
    }

    pub fn end(&self, commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit)
    }

    pub fn describe(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![text(&self.id)])
    }
}

impl Client {
    /// The committed values of a partition, once no transaction is open in it.
    #[track_caller]
    pub fn read_committed(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        let (mut messages, mut from) = (Vec::new(), 0);
        wait_for(|| {
            let request = requests::fetch(topic, partition, from).with_isolation_level(1);
            let answer = self.call(12, &request).responses.remove(0).partitions.remove(0);
            let (error_code, end) = (answer.error_code, answer.high_watermark);
            from = unpack_committed(answer, from, &mut messages).unwrap_or(from);
            error_code == 0 && from == end
        });
        let value =
            |it: Message| String::from_utf8_lossy(&it.value.unwrap_or_default()).into_owned();
        messages.into_iter().map(value).collect()
    }
}

/// Adds the committed records from offset `from` on to `messages`, and returns the end of the last batch.
#[track_caller]
pub fn unpack_committed(
    answer: PartitionData,
    from: i64,
    messages: &mut Vec<Message>,
) -> Option<i64> {
    let aborted = answer.aborted_transactions.unwrap_or_default();
    let (mut next, mut aborting) = (None, BTreeSet::new());
    for batch in split_batches(answer.records.expect("records are never null")) {
        let batch = batch.expect("an intact batch");
        let (header, end) = (batch.header(), batch.end_offset().0);
        let reached = next.unwrap_or(0)..end;
        let begun = aborted.iter().filter(|it| reached.contains(&it.first_offset));
        aborting.extend(begun.map(|it| it.producer_id.0));
        let producer = header.producer.map_or(-1, |stamp| stamp.id.0);
        if header.control {
            aborting.remove(&producer);
        } else if !aborting.contains(&producer) {
            unpack_batch(&batch, from, messages);
        }
        next = Some(end);
    }
    next
}
