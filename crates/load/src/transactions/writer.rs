//! One transactional producer.

use std::collections::BTreeMap;
use std::time::SystemTime;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiKey, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest,
    TransactionalId,
};
use kafka_protocol::protocol::StrBytes;
use millrace_wire::{BatchBuilder, Codec, ProducerId, ProducerStamp, Timestamp};
use mio::Token;

use super::Owner;
use super::exchange::{Answer, Exchanges};
use crate::broker::until_ready;
use crate::error::accepted;
use crate::topic::address;
use crate::{LoadError, Topic};

const TRANSACTIONAL_KEY: i8 = 1;
const TRANSACTION_TIMEOUT_MS: i32 = 60_000;

pub(super) struct Writer {
    /// It holds the producer's id and epoch.
    commit: EndTxnRequest,
    coordinator: Token,
    /// A request without batches.
    produce: ProduceRequest,
    /// The connection to the leader of each partition.
    leaders: Vec<Token>,
    value: Vec<u8>,
    partitions_each: usize,
    next_partition: usize,
    /// The Produce requests that the commit waits for.
    unanswered: usize,
}

impl Writer {
    /// As stock clients do, it has a connection to its coordinator and another to each leader.
    pub(super) fn start(
        topic: &Topic,
        number: usize,
        mut connect: impl FnMut(&str) -> Result<Token, LoadError>,
    ) -> Result<Self, LoadError> {
        let (plan, id) = (&topic.plan, StrBytes::from(format!("{}-{number}", topic.name())));
        let find =
            FindCoordinatorRequest::default().with_key_type(TRANSACTIONAL_KEY).with_key(id.clone());
        let id = TransactionalId(id);
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS);
        let (coordinator, given) = until_ready(plan.timeout, || {
            let found = topic.connect(&plan.bootstrap)?.call_at(&find, 1)?;
            accepted(ApiKey::FindCoordinator, found.error_code)?;
            let coordinator = address(&found.host, found.port);
            let given = topic.connect(&coordinator)?.call(&init)?;
            accepted(ApiKey::InitProducerId, given.error_code)?;
            Ok((coordinator, given))
        })?;
        let mut leaders = vec![Token(0); plan.shape.partitions];
        for leader in &topic.leaders {
            let connection = connect(&leader.address)?;
            leader.partitions.iter().for_each(|&partition| leaders[partition] = connection);
        }
        Ok(Self {
            commit: EndTxnRequest::default()
                .with_transactional_id(id.clone())
                .with_producer_id(given.producer_id)
                .with_producer_epoch(given.producer_epoch)
                .with_committed(true),
            coordinator: connect(&coordinator)?,
            produce: ProduceRequest::default()
                .with_transactional_id(Some(id))
                .with_acks(-1)
                .with_timeout_ms(topic.timeout_ms())
                .with_topic_data(vec![TopicProduceData::default().with_name(topic.name.clone())]),
            leaders,
            value: vec![b'x'; plan.shape.record_bytes],
            partitions_each: plan.shape.batches_per_request,
            next_partition: number * plan.shape.batches_per_request,
            unanswered: 0,
        })
    }

    pub(super) fn begin(&mut self, exchanges: &mut Exchanges<Owner>) -> Result<(), LoadError> {
        // Each transaction has an epoch of its own, so its one batch serves all of its partitions.
        let (id, epoch) = (ProducerId(self.commit.producer_id.0), self.commit.producer_epoch);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let mut batch = BatchBuilder::new(Codec::None);
        batch.transactional(ProducerStamp { id, epoch, first_sequence: 0, last_sequence: 0 });
        batch.push(Timestamp(now as i64), None, Some(&self.value), &[]);
        let batch = PartitionProduceData::default().with_records(Some(batch.finish()));

        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for _ in 0..self.partitions_each {
            let partition = self.next_partition % self.leaders.len();
            self.next_partition = partition + 1;
            let batch = batch.clone().with_index(partition as i32);
            by_leader.entry(self.leaders[partition]).or_default().push(batch);
        }
        self.unanswered = by_leader.len();
        by_leader.into_iter().try_for_each(|(leader, batches)| {
            self.produce.topic_data[0].partition_data = batches;
            exchanges.send(leader, &self.produce)
        })
    }

    /// Takes the transaction a step further, and says whether it is committed.
    pub(super) fn handle(
        &mut self,
        answer: Answer,
        exchanges: &mut Exchanges<Owner>,
    ) -> Result<bool, LoadError> {
        let connection = answer.connection;
        let (api, code) = if connection == self.coordinator {
            let ended = answer.to::<EndTxnRequest>()?;
            if ended.error_code == 0 {
                self.commit.producer_id = ended.producer_id;
                self.commit.producer_epoch = ended.producer_epoch;
                return Ok(true);
            }
            (ApiKey::EndTxn, ended.error_code)
        } else {
            let topics = answer.to::<ProduceRequest>()?.responses;
            let mut codes =
                topics.iter().flat_map(|it| &it.partition_responses).map(|it| it.error_code);
            (ApiKey::Produce, codes.find(|&code| code != 0).unwrap_or(0))
        };
        // Either says that the last transaction is still ending. A stock client would pause first.
        let is_early = [ResponseError::ConcurrentTransactions, ResponseError::NotEnoughReplicas];
        if is_early.iter().any(|error| error.code() == code) {
            return exchanges.send_again(connection).map(|()| false);
        }
        accepted(api, code)?;
        self.unanswered -= 1;
        if self.unanswered == 0 {
            exchanges.send(self.coordinator, &self.commit)?;
        }
        Ok(false)
    }
}
