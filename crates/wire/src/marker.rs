//! The control batch that ends a transaction in one partition.

use std::ops::ControlFlow;

use bytes::Buf;
use serde::{Deserialize, Serialize};

use crate::builder::Writer;
use crate::{Batch, BatchHeader, Headers, Offset, ProducerId, ProducerStamp, Record, Timestamp};

/// How a transaction ends. The numbers are Kafka's types of control record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

/// Decides all that its producer has written to the partition since its last marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: i16,
    pub coordinator_epoch: i32,
    pub outcome: Outcome,
}

impl Marker {
    pub fn batch(self, now: Timestamp) -> Batch {
        let mut writer = Writer::new(BatchHeader {
            last_offset_delta: 0,
            base_timestamp: now,
            producer: Some(ProducerStamp::unsequenced(self.producer, self.epoch)),
            transactional: true,
            control: true,
            ..BatchHeader::EMPTY
        });
        // The key and the value each begin with a version of two bytes, which is 0.
        let key = [0, 0, 0, self.outcome as u8];
        let mut value = [0; 6];
        value[2..].copy_from_slice(&self.coordinator_epoch.to_be_bytes());
        writer.push(&Record {
            offset: Offset(0),
            timestamp: now,
            key: Some(&key),
            value: Some(&value),
            headers: Headers { count: 0, encoded: &[] },
        });
        writer.finish()
    }

    fn read(stamp: ProducerStamp, record: &Record<'_>) -> Option<Self> {
        let outcome = match record.key?.get(2..)?.try_get_i16().ok()? {
            0 => Outcome::Abort,
            1 => Outcome::Commit,
            _ => return None,
        };
        let coordinator_epoch = record.value?.get(2..)?.try_get_i32().ok()?;
        Some(Self { producer: stamp.id, epoch: stamp.epoch, coordinator_epoch, outcome })
    }
}

impl Batch {
    /// `None` for a batch of messages, and for a marker that compaction has emptied.
    pub fn marker(&self) -> Option<Marker> {
        let header = self.header();
        let (stamp, mut marker) = (header.producer.filter(|_| header.control)?, None);
        let read = self.for_each_record(|record| {
            marker = Marker::read(stamp, &record);
            ControlFlow::Break(())
        });
        read.ok().and(marker)
    }
}
