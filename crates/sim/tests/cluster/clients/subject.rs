//! A partition under test: its history, and how messages are written into records.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use millrace_broker::TopicKey;
use millrace_history::{History, Keyed, Message};
use millrace_sim::Random;
use millrace_wire::{
    Batch, BatchBuilder, Codec, Offset, PartitionId, PartitionIndex, ProducerStamp, Record,
    Timestamp, TopicId,
};
use parking_lot::Mutex;
use rand::RngExt;
use uuid::Uuid;

pub const RETENTION: Duration = Duration::from_secs(2);

/// Keys are used for a while and then left alone, so that their last message stays the last.
const MESSAGES_PER_KEY_SET: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Buffered,
    Trimmed,
    Expiring,
    Compacted,
    /// Its minimum ISR goes up and down.
    Demanding,
    /// It has one replica, from before the cluster grew.
    Sole,
    /// It is safe with two replicas.
    Wandering,
    /// Its messages are soon only in the object store, as are those of the next two.
    Cloud,
    CloudTrimmed,
    CloudExpiring,
}

impl Kind {
    pub const REPLICATED: [Self; 6] = [
        Self::Plain,
        Self::Buffered,
        Self::Trimmed,
        Self::Expiring,
        Self::Compacted,
        Self::Demanding,
    ];

    pub const CLOUD: [Self; 3] = [Self::Cloud, Self::CloudTrimmed, Self::CloudExpiring];

    pub fn is_cloud(self) -> bool {
        Self::CLOUD.contains(&self)
    }

    pub fn overrides(self) -> Vec<(&'static str, String)> {
        let segments = ("segment.ms", "500".into());
        let cloud = |kind: Self| {
            let more =
                [("storage.engine", "cloud".to_owned()), ("local.retention.ms", "300".to_owned())];
            [kind.overrides(), more.to_vec()].concat()
        };
        match self {
            Self::Cloud | Self::CloudTrimmed => cloud(Self::Trimmed),
            Self::CloudExpiring => cloud(Self::Expiring),
            Self::Plain | Self::Demanding | Self::Sole => vec![],
            Self::Wandering => vec![("min.insync.replicas", "2".into())],
            Self::Buffered => vec![("durability", "buffered".into())],
            Self::Trimmed => vec![segments],
            Self::Expiring => vec![segments, ("retention.ms", RETENTION.as_millis().to_string())],
            Self::Compacted => vec![
                segments,
                ("cleanup.policy", "compact".into()),
                ("delete.retention.ms", "300".into()),
                ("min.cleanable.dirty.ratio", "0.01".into()),
            ],
        }
    }
}

pub struct Subject {
    pub id: PartitionId,
    pub kind: Kind,
    pub history: Mutex<History>,
    /// Whether the faults went beyond what its durability promises.
    may_lose: AtomicBool,
    is_closing: AtomicBool,
    next_producer: AtomicU32,
    /// The records below this were reported deleted.
    start: Mutex<Offset>,
}

impl Subject {
    pub fn new(id: PartitionId, kind: Kind) -> Arc<Self> {
        let (history, may_lose, is_closing, next_producer, start) = Default::default();
        Arc::new(Self { id, kind, history, may_lose, is_closing, next_producer, start })
    }

    pub fn topic(&self) -> TopicKey<'static> {
        TopicKey::Id(self.id.topic)
    }

    pub fn allow_losses(&self) {
        self.may_lose.store(true, Ordering::Relaxed);
        self.history.lock().allow_losses();
    }

    pub fn may_lose(&self) -> bool {
        self.may_lose.load(Ordering::Relaxed)
    }

    /// Has its clients finish what they began.
    pub fn close(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    pub fn deleted_before(&self, offset: Offset) {
        let mut start = self.start.lock();
        *start = offset.max(*start);
    }

    pub fn promised_start(&self) -> Offset {
        *self.start.lock()
    }

    /// The first message of a new producer.
    pub fn first_message(&self) -> Message {
        Message { producer: self.next_producer.fetch_add(1, Ordering::Relaxed), number: 0 }
    }

    /// Notes the messages as sent, and makes a batch of them.
    pub fn batch(
        self: &Arc<Self>,
        messages: &[Message],
        stamp: Option<ProducerStamp>,
        random: &mut Random,
    ) -> Bytes {
        let mut batch = BatchBuilder::new(Codec::None);
        stamp.into_iter().for_each(|stamp| batch.producer(stamp));
        self.fill(batch, messages, random)
    }

    pub fn transactional_batch(
        self: &Arc<Self>,
        messages: &[Message],
        stamp: ProducerStamp,
        random: &mut Random,
    ) -> Bytes {
        let mut batch = BatchBuilder::new(Codec::None);
        batch.transactional(stamp);
        self.fill(batch, messages, random)
    }

    fn fill(
        self: &Arc<Self>,
        mut batch: BatchBuilder,
        messages: &[Message],
        random: &mut Random,
    ) -> Bytes {
        for &message in messages {
            let key = message.number / MESSAGES_PER_KEY_SET * 3 + random.random_range(0..3);
            let deletes = self.kind == Kind::Compacted && random.random_ratio(1, 3);
            let keyed = if deletes { Keyed::Tombstone(key) } else { Keyed::Value(key) };
            self.history.lock().sent(message, (self.kind == Kind::Compacted).then_some(keyed));
            let len = match random.random_range(0..2000) {
                0 => 300_000,
                1..100 => 5000,
                _ => 20,
            };
            let value = (!deletes).then(|| vec![message.number as u8; len]);
            let label = self.label(message);
            let headers = [(&b"label"[..], Some(&label[..]))];
            batch.push(Timestamp(1 << 40), Some(&key.to_be_bytes()), value.as_deref(), &headers);
        }
        if matches!(self.kind, Kind::Expiring | Kind::CloudExpiring) {
            let (this, messages) = (Arc::clone(self), messages.to_vec());
            tokio::spawn(async move {
                // The clients' clock trails the nodes' by up to a step.
                tokio::time::sleep(RETENTION - Duration::from_millis(50)).await;
                messages.into_iter().for_each(|message| this.history.lock().expired(message));
            });
        }
        batch.finish()
    }

    /// The messages from `from` on. Each must be whole, and of this partition.
    pub fn messages<'a>(
        &self,
        batches: impl Iterator<Item = &'a Batch>,
        from: Offset,
    ) -> Vec<(i64, Message)> {
        let mut found = Vec::new();
        let mut visit = |record: Record<'_>| {
            let (id, message) = Self::origin(&record);
            assert_eq!(id, self.id, "{message} is of another partition");
            found.extend((record.offset >= from).then_some((record.offset.0, message)));
            ControlFlow::Continue(())
        };
        batches.for_each(|batch| batch.for_each_record(&mut visit).unwrap());
        found
    }

    /// Where a record, which must be whole, was sent, and as which message.
    pub fn origin(record: &Record<'_>) -> (PartitionId, Message) {
        let mut label = record.headers.into_iter().next().and_then(|(_, value)| value).unwrap();
        let message = Message { producer: label.get_u32(), number: label.get_u64() };
        let index = PartitionIndex(label.get_i32());
        assert!(record.value.is_none_or(|value| value.ends_with(&[message.number as u8])));
        (PartitionId { topic: TopicId(Uuid::from_slice(label).unwrap()), index }, message)
    }

    pub fn label(&self, message: Message) -> Vec<u8> {
        let mut label = Vec::with_capacity(32);
        label.put_u32(message.producer);
        label.put_u64(message.number);
        label.put_i32(self.id.index.0);
        label.put_slice(self.id.topic.0.as_bytes());
        label
    }
}
