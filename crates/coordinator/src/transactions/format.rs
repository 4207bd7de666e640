//! Records as bytes, in the formats that Kafka gives `__transaction_state`: `TransactionLogKey`
//! version 0 and `TransactionLogValue` version 1.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use millrace_wire::{PartitionId, PartitionIndex, ProducerId, Timestamp, TopicId};
use uuid::Uuid;

use super::{Entry, Partition, Producer, Record, State};
use crate::FormatError;
use crate::format::{Reader, put_compact_string, put_string, put_tagged, put_varint};

const KEY: i16 = 0;
const VERSION: i16 = 1;
const REPLACED_ID_TAG: usize = 0;
const PROTOCOL_TAG: usize = 2;
/// Kafka's format has neither of these, so they go far above its own tags, and its tools skip them.
const REPLACED_EPOCH_TAG: usize = 10_000;
const TOPIC_ID_TAG: usize = 10_000;
/// The protocol in which an end raises the epoch.
const BUMPING: i16 = 2;

impl Record {
    /// The record's key, and its value unless it is a tombstone.
    pub fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let mut key = Vec::with_capacity(4 + self.id.len());
        key.put_i16(KEY);
        put_string(&mut key, Some(&self.id));
        (key, self.entry.as_ref().map(encode_entry))
    }

    /// Gives `None` for a type of key that is not known, which a loader skips as Kafka's does.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, FormatError> {
        let mut key = Reader(key);
        if key.0.try_get_i16()? != KEY {
            return Ok(None);
        }
        let entry = value.map(|value| decode_entry(Reader(value))).transpose()?;
        Ok(Some(Self { id: key.string()?.into(), entry }))
    }
}

fn encode_entry(entry: &Entry) -> Vec<u8> {
    let mut out = Vec::with_capacity(128 + 4 * entry.partitions.len());
    out.put_i16(VERSION);
    out.put_i64(entry.producer.id.0);
    out.put_i16(entry.producer.epoch);
    out.put_i32(entry.timeout_ms);
    out.put_u8(State::ALL.iter().take_while(|state| **state != entry.state).count() as u8);
    let topics = entry.partitions.chunk_by(|a, b| a.id.topic == b.id.topic);
    put_varint(&mut out, topics.clone().count() + 1);
    for partitions in topics {
        put_compact_string(&mut out, &partitions[0].topic);
        put_varint(&mut out, partitions.len() + 1);
        partitions.iter().for_each(|partition| out.put_i32(partition.id.index.0));
        put_varint(&mut out, 1);
        put_tagged(&mut out, TOPIC_ID_TAG, partitions[0].id.topic.0.as_bytes());
    }
    out.put_i64(entry.updated_at.0);
    out.put_i64(entry.started_at.0);
    put_varint(&mut out, usize::from(entry.bumped) + 2 * usize::from(entry.replaced.is_some()));
    if let Some(replaced) = entry.replaced {
        put_tagged(&mut out, REPLACED_ID_TAG, &replaced.id.0.to_be_bytes());
    }
    if entry.bumped {
        put_tagged(&mut out, PROTOCOL_TAG, &BUMPING.to_be_bytes());
    }
    if let Some(replaced) = entry.replaced {
        put_tagged(&mut out, REPLACED_EPOCH_TAG, &replaced.epoch.to_be_bytes());
    }
    out
}

fn decode_entry(mut reader: Reader) -> Result<Entry, FormatError> {
    reader.version(VERSION)?;
    let mut entry = Entry {
        producer: Producer {
            id: ProducerId(reader.0.try_get_i64()?),
            epoch: reader.0.try_get_i16()?,
        },
        timeout_ms: reader.0.try_get_i32()?,
        state: *State::ALL
            .get(usize::from(reader.0.try_get_u8()?))
            .ok_or(FormatError::Malformed)?,
        partitions: decode_partitions(&mut reader)?,
        updated_at: Timestamp(reader.0.try_get_i64()?),
        started_at: Timestamp(reader.0.try_get_i64()?),
        replaced: None,
        bumped: false,
    };
    let (mut id, mut epoch) = (None, None);
    reader.tagged_fields(|tag, mut field| {
        match tag {
            REPLACED_ID_TAG => id = Some(ProducerId(field.try_get_i64()?)),
            REPLACED_EPOCH_TAG => epoch = Some(field.try_get_i16()?),
            PROTOCOL_TAG => entry.bumped = field.try_get_i16()? >= BUMPING,
            _ => {}
        }
        Ok(())
    })?;
    entry.replaced = id.zip(epoch).map(|(id, epoch)| Producer { id, epoch });
    Ok(entry)
}

fn decode_partitions(reader: &mut Reader) -> Result<Vec<Partition>, FormatError> {
    let mut partitions = Vec::new();
    for _ in 1..reader.varint()? {
        let name: Arc<str> = reader.compact_string()?.into();
        let indexes = (1..reader.varint()?).map(|_| reader.0.try_get_i32());
        let (indexes, mut topic) = (indexes.collect::<Result<Vec<_>, _>>()?, None);
        reader.tagged_fields(|tag, mut field| {
            if tag == TOPIC_ID_TAG {
                topic = Some(TopicId(Uuid::from_u128(field.try_get_u128()?)));
            }
            Ok(())
        })?;
        let topic = topic.ok_or(FormatError::Malformed)?;
        partitions.extend(indexes.into_iter().map(|index| Partition {
            topic: Arc::clone(&name),
            id: PartitionId { topic, index: PartitionIndex(index) },
        }));
    }
    Ok(partitions)
}
