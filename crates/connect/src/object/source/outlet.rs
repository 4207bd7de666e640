//! The topic that a source fills, or a range topic's inlet.

use bytes::Bytes;
use millrace_broker::{Acks, Broker, Error, Isolation};
use millrace_wire::{
    BatchBuilder, Codec, Offset, PartitionIndex, ProducerId, ProducerStamp, TopicId,
    murmur2_partition,
};
use serde::{Deserialize, Serialize};

use crate::{Context, Failure};

/// At most what a batch takes beside its records, and a record beside its value.
const BATCH_OVERHEAD_BYTES: usize = 64;
pub(super) const RECORD_OVERHEAD_BYTES: usize = 20;
const SEARCH_BYTES: usize = 1 << 20;

pub(super) struct Outlet {
    id: TopicId,
    partitions: i32,
    /// For the records of one batch.
    pub room: usize,
}

/// Where one batch goes, and what makes the partition know it again: each batch is the first of a
/// new epoch of an idempotent producer. So a repeat is dropped, and a late one is fenced or dropped.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Slot {
    topic: TopicId,
    partition: i32,
    producer: i64,
    epoch: i16,
    /// The batch lies at or above this.
    floor: Offset,
}

impl Outlet {
    pub fn find(broker: &Broker, name: &str) -> Result<Self, Failure> {
        let image = broker.image();
        let missing = || Failure::retry(format!("topic '{name}' does not exist. Create it first."));
        let topic = image.topic(name).ok_or_else(missing)?;
        Error::refuse_inlet(topic).map_err(Failure::fatal)?;
        let config = broker.current_settings().topic_config(&topic.overrides);
        let obstacles = [
            (topic.is_internal(), "is an internal topic"),
            (config.compact, "is compacted, and rows have no keys"),
            (config.mirrored, "is a mirror, and read-only"),
            (config.stand_ins, "has message.order=normal, which may store a message twice"),
        ];
        if let Some((_, what)) = obstacles.iter().find(|(holds, _)| *holds) {
            return Err(Failure::fatal(format!("'{name}' {what}")));
        }
        let topic = topic.inlet().map_or(Some(topic), |id| image.topic_by_id(id));
        let topic = topic.ok_or_else(missing)?;
        let room = config.max_message_bytes.min(config.max_decompressed_message_bytes);
        let room = room.saturating_sub(BATCH_OVERHEAD_BYTES);
        Ok(Self { id: topic.id, partitions: topic.partitions.len() as i32, room })
    }

    /// The slot after `last`. All rows of one object go to one partition, in order.
    pub async fn slot(
        &self,
        context: &Context,
        key: &str,
        last: Option<Slot>,
    ) -> Result<Slot, Failure> {
        let (broker, caller) = (context.broker(), context.caller());
        let (producer, epoch) = match last.filter(|it| it.epoch < i16::MAX - 1) {
            Some(last) => (last.producer, last.epoch + 1),
            None => (broker.new_producer_id(caller).await?.0, 0),
        };
        let partition = murmur2_partition(key.as_bytes(), self.partitions);
        let mut extents = broker.extents(caller, self.id, vec![partition]).await;
        let floor = extents.remove(0)?.latest;
        Ok(Slot { topic: self.id, partition: partition.0, producer, epoch, floor })
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.id == slot.topic
    }
}

impl Slot {
    pub async fn fill(self, context: &Context, values: &[Bytes]) -> Result<(), Failure> {
        let (broker, mut batch) = (context.broker(), BatchBuilder::new(Codec::None));
        let (id, epoch, now) = (ProducerId(self.producer), self.epoch, broker.now());
        batch.producer(ProducerStamp { id, epoch, first_sequence: 0, last_sequence: 0 });
        values.iter().for_each(|value| batch.push(now, None, Some(&value[..]), &[]));
        let batches = vec![(PartitionIndex(self.partition), vec![batch.finish()])];
        let written = broker.write(context.caller(), self.topic, batches, Acks::All).await;
        // Whatever the fault, the next run finds out whether the batch is there, and why not.
        let fault = written.into_iter().flatten().find_map(Result::err);
        fault.map_or(Ok(()), |why| Err(Failure::retry(format!("the topic takes no rows: {why}"))))
    }

    /// Looks for the batch itself, since a partition forgets an idle producer. An inlet cannot be read.
    pub async fn is_filled(self, context: &Context) -> Result<bool, Failure> {
        let (broker, caller) = (context.broker(), context.caller());
        if broker.image().topic_by_id(self.topic).is_none_or(|it| it.is_inlet()) {
            return Ok(false);
        }
        let (index, mut next) = (PartitionIndex(self.partition), self.floor);
        let end = broker.extents(caller, self.topic, vec![index]).await.remove(0)?.latest;
        while next < end {
            let place = (index, next);
            let page =
                broker.read_page(caller, self.topic, place, SEARCH_BYTES, Isolation::Uncommitted);
            let batches = page.await?.batches;
            let mut stamps = batches.iter().filter_map(|batch| batch.header().producer);
            if stamps.any(|it| (it.id.0, it.epoch) == (self.producer, self.epoch)) {
                return Ok(true);
            }
            next = batches.last().map_or(end, |batch| batch.end_offset());
        }
        Ok(false)
    }
}
