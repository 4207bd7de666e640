//! Writing to a partition.

use std::sync::Arc;

use bytes::Bytes;
use millrace_access::Operation;
use millrace_replica::Acks;
use millrace_wire::{
    Batch, BatchError, BatchHeader, LeaderEpoch, PartitionId, PartitionIndex, Timestamp,
    check_memory_bytes, check_produced, check_produced_if_light,
};

use crate::partitions::HostedTopic;
use crate::stand_in::under_alias;
use crate::{Broker, Caller, Enlistment, Error, Flow, Receipt, TopicKey};

/// A topic that a caller may write to.
pub struct Writable(Arc<HostedTopic>);

impl Writable {
    pub fn partition_count(&self) -> usize {
        self.0.metadata.partitions.len()
    }

    /// The size of the largest batch that it takes.
    pub fn max_batch_bytes(&self) -> usize {
        self.0.rules.max_bytes
    }

    pub(crate) fn is_replicated(&self) -> bool {
        self.0.is_replicated
    }

    pub(crate) fn stamps_append_time(&self) -> bool {
        self.0.rules.log_append_time
    }

    pub(crate) fn takes_transactions(&self) -> Result<(), Error> {
        if self.0.log_config.internal {
            return Err(Error::InternalTopic);
        }
        if self.0.config.range.is_some() {
            return Err(Error::RangeTransaction);
        }
        // A stand-in would put part of a transaction where none of its markers goes.
        if self.0.config.stand_ins { Err(Error::UnorderedTransaction) } else { Ok(()) }
    }
}

impl Broker {
    pub fn writable(&self, caller: &Caller, topic: TopicKey<'_>) -> Result<Writable, Error> {
        // Looked up first, so that the topic that is written to is no newer than the check.
        let found = self.partitions.topic(topic);
        let named = found.as_ref().map_or(topic, |it| TopicKey::Name(&it.metadata.name));
        self.authorize_topic(caller, Operation::Write, named)?;
        found.map(Writable)
    }

    /// Counts what a Kafka client sends to `topic`.
    pub(crate) fn note_writer(
        &self,
        caller: &Caller,
        client_id: &[u8],
        topic: &Writable,
        bytes: usize,
    ) {
        let who = (caller, Some(client_id));
        self.observer.clients.note(who, topic.0.id, (Flow::Produce, bytes), self.now());
    }

    /// Checks one batch and gives it its offsets. Nobody may be told so before [`Self::acknowledge`].
    ///
    /// With `message.order=normal` it may go to another partition: see [`Receipt::index`].
    pub async fn append(
        &self,
        topic: &Writable,
        index: PartitionIndex,
        records: Bytes,
        acks: Acks,
    ) -> Result<Receipt, Error> {
        self.append_enlisted(None, topic, index, records, acks).await
    }

    /// [`Self::append`], which takes a transactional batch only with its `enlistment`.
    pub async fn append_enlisted(
        &self,
        enlistment: Option<&Enlistment>,
        writable: &Writable,
        index: PartitionIndex,
        records: Bytes,
        acks: Acks,
    ) -> Result<Receipt, Error> {
        let Writable(topic) = writable;
        if topic.metadata.partition(index).is_none() {
            return Err(Error::UnknownPartition);
        }
        if topic.log_config.internal {
            return Err(Error::InternalTopic);
        }
        if topic.config.mirrored {
            return Err(Error::Mirrored);
        }
        // As in Kafka, this counts before anything else that is wrong with the batch.
        let is_transactional = BatchHeader::parse(&records).is_ok_and(|it| it.transactional);
        let enlistment =
            is_transactional.then(|| enlistment.ok_or(Error::NoTransactionalId)).transpose()?;
        let now = self.now();
        let frame = records.as_ptr().addr()..records.as_ptr().addr() + records.len();
        let mut batch = match check_produced_if_light(records, &topic.rules, now) {
            Ok(checked) => checked?,
            Err(records) => Box::pin(self.check_heavy(topic, records, now)).await?,
        };
        // A batch that had to change is a copy, which the frame's charge does not cover.
        if !frame.contains(&batch.body().as_ptr().addr()) {
            batch = batch.kept_by(|copy| self.budget.charge(copy.len()).pin(copy));
        }
        self.sample_keys(topic.id, &topic.picker, &batch, now);
        let mut id = PartitionId { topic: topic.id, index };
        if let Some(enlistment) = enlistment {
            writable.takes_transactions()?;
            return self.partitions.append_transactional(id, enlistment, batch, acks, now);
        }
        if let Some(stand_in) = topic.stand_in(index) {
            id.index = stand_in.sibling;
            if let Some(copy) = under_alias(&batch, index) {
                batch = copy.kept_by(|copy| self.budget.charge(copy.len()).pin(copy));
            }
        }
        self.partitions.append(id, None, batch, acks, now)
    }

    /// Waits until each write may be acknowledged. One that never may is replaced by its error.
    pub async fn acknowledge(&self, writes: &mut [Result<Receipt, Error>]) {
        self.partitions.acknowledge(writes).await;
    }

    /// Appends the node's own batch, only in the leader epoch `epoch`, with `acks=all`.
    pub(crate) fn append_internal(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        batch: Bytes,
    ) -> Result<Receipt, Error> {
        let batch = Batch::stored(self.budget.charge(batch.len()).pin(batch))?;
        self.partitions.append(partition, Some(epoch), batch, Acks::All, self.now())
    }

    /// [`Self::acknowledge`] for one write.
    pub async fn committed(&self, receipt: &Receipt) -> Result<(), Error> {
        let mut writes = [Ok(receipt.clone())];
        self.acknowledge(&mut writes).await;
        let [write] = writes;
        write.map(drop)
    }

    /// Checks a batch that takes long to decompress, away from the network threads.
    async fn check_heavy(
        &self,
        topic: &Arc<HostedTopic>,
        records: Bytes,
        now: Timestamp,
    ) -> Result<Batch, BatchError> {
        let (topic, bytes) = (Arc::clone(topic), check_memory_bytes(&records, &topic.rules));
        self.off_thread(bytes, move || check_produced(records, &topic.rules, now)).await
    }

    /// Does `work`, which may take this much memory, where it holds up no connection.
    pub(crate) async fn off_thread<T: Send + 'static>(
        &self,
        memory_bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let budget = self.budget.clone();
        let charged = move || {
            let _charge = budget.charge(memory_bytes);
            work()
        };
        in_turn(&self.heavy_checks, charged).await
    }
}

/// Does `work` on another thread, once one of `turns` is free.
pub(crate) async fn in_turn<T: Send + 'static>(
    turns: &Arc<tokio::sync::Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let turn = Arc::clone(turns).acquire_owned().await;
    let working = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    match working.await {
        Ok(outcome) => outcome,
        // The node is stopping, and this request with it.
        Err(_) => std::future::pending().await,
    }
}
