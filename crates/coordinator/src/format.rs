//! Records as bytes, in the formats that Kafka gives `__consumer_offsets`.
//!
//! Keys are `OffsetCommitKey` (type 1) and `GroupMetadataKey` (type 2); values are
//! `OffsetCommitValue` version 4 and `GroupMetadataValue` version 3. Server-assigned groups have keys
//! of our own, from type 1000 on, which Kafka's tools skip. Their values are a version and postcard.
//! Pending cursors have such a key too.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use millrace_wire::{
    LeaderEpoch, Offset, PartitionId, PartitionIndex, ProducerId, Timestamp, TopicId,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{
    Cursor, Entry, MemberRecord, Membership, PendingCursor, Profile, Record, TopicPartition,
};

/// The longest string that the formats can hold. Requests with longer ones are refused.
pub(crate) const MAX_STRING_BYTES: usize = i16::MAX as usize;

const CURSOR_KEY: i16 = 1;
const MEMBERSHIP_KEY: i16 = 2;
const HEADER_KEY: i16 = 1000;
const MEMBER_KEY: i16 = 1001;
const HOLDING_KEY: i16 = 1002;
const POLICY_KEY: i16 = 1003;
const ACCOUNT_KEY: i16 = 1100;
const OWN_VERSION: i16 = 0;
const PENDING_KEY: i16 = 10_000;
const PENDING_VERSION: i16 = 0;
const CURSOR_VERSION: i16 = 4;
const MEMBERSHIP_VERSION: i16 = 3;
const TOPIC_ID_TAG: usize = 0;
/// No version of Kafka's holds both a topic id and an expiry, so the expiry goes in a tagged field
/// far above Kafka's own, which its tools skip.
const EXPIRY_TAG: usize = 10_000;

/// Why bytes are not a [`Record`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("the record is cut short or malformed")]
    Malformed,
    #[error("the record's value has version {0}, which this release cannot read")]
    UnknownVersion(i16),
}

impl From<bytes::TryGetError> for FormatError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed
    }
}

impl Record {
    /// The record's key, and its value unless it is a tombstone.
    pub fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let mut key = Vec::with_capacity(64);
        match self {
            Self::Cursor { group, partition, cursor } => {
                key.put_i16(CURSOR_KEY);
                put_cursor_key(&mut key, group, partition);
                (key, cursor.as_ref().map(encode_cursor))
            }
            Self::Membership { group, membership } => {
                key.put_i16(MEMBERSHIP_KEY);
                put_string(&mut key, Some(group));
                (key, membership.as_ref().map(encode_membership))
            }
            Self::Policy { group, policy } => {
                key.put_i16(POLICY_KEY);
                put_string(&mut key, Some(group));
                (key, policy.as_ref().map(encode_own))
            }
            Self::Account { group, partition, account } => {
                key.put_i16(ACCOUNT_KEY);
                put_string(&mut key, Some(group));
                key.put_u128(partition.topic.0.as_u128());
                key.put_i32(partition.index.0);
                (key, account.as_ref().map(encode_own))
            }
            Self::Assigned { group, entry } => {
                let value = encode_entry(&mut key, group, entry);
                (key, value)
            }
            Self::Pending { group, partition, producer, pending } => {
                key.put_i16(PENDING_KEY);
                put_cursor_key(&mut key, group, partition);
                key.put_i64(producer.0);
                (key, pending.as_ref().map(encode_pending))
            }
        }
    }

    /// Gives `None` for a type of key that is not known, which a loader skips as Kafka's does.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, FormatError> {
        let mut key = Reader(key);
        Ok(match key.0.try_get_i16()? {
            CURSOR_KEY => Some(Self::Cursor {
                group: key.string()?.into(),
                partition: key.partition()?,
                cursor: value.map(|value| Reader(value).cursor()).transpose()?,
            }),
            MEMBERSHIP_KEY => Some(Self::Membership {
                group: key.string()?.into(),
                membership: value.map(|value| Reader(value).membership()).transpose()?,
            }),
            POLICY_KEY => {
                Some(Self::Policy { group: key.string()?.into(), policy: decode_own(value)? })
            }
            ACCOUNT_KEY => Some(Self::Account {
                group: key.string()?.into(),
                partition: PartitionId {
                    topic: TopicId(Uuid::from_u128(key.0.try_get_u128()?)),
                    index: PartitionIndex(key.0.try_get_i32()?),
                },
                account: decode_own(value)?,
            }),
            key_type @ (HEADER_KEY | MEMBER_KEY | HOLDING_KEY) => Some(Self::Assigned {
                group: key.string()?.into(),
                entry: match key_type {
                    HEADER_KEY => Entry::Header(decode_own(value)?),
                    MEMBER_KEY => Entry::Member(key.string()?.into(), decode_own(value)?),
                    _ => Entry::Holding(key.string()?.into(), decode_own(value)?),
                },
            }),
            PENDING_KEY => Some(Self::Pending {
                group: key.string()?.into(),
                partition: key.partition()?,
                producer: ProducerId(key.0.try_get_i64()?),
                pending: value.map(|value| Reader(value).pending()).transpose()?,
            }),
            _ => None,
        })
    }
}

fn encode_entry(key: &mut Vec<u8>, group: &str, entry: &Entry) -> Option<Vec<u8>> {
    let (key_type, member, value) = match entry {
        Entry::Header(header) => (HEADER_KEY, None, header.as_ref().map(encode_own)),
        Entry::Member(id, member) => (MEMBER_KEY, Some(id), member.as_ref().map(encode_own)),
        Entry::Holding(id, holding) => (HOLDING_KEY, Some(id), holding.as_ref().map(encode_own)),
    };
    key.put_i16(key_type);
    put_string(key, Some(group));
    if let Some(id) = member {
        put_string(key, Some(id));
    }
    value
}

fn encode_own(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, OWN_VERSION.to_be_bytes().to_vec())
        .expect("a vector has room, and stored types have known lengths")
}

fn decode_own<T: DeserializeOwned>(value: Option<&[u8]>) -> Result<Option<T>, FormatError> {
    let decode = |mut reader: Reader| {
        reader.version(OWN_VERSION)?;
        postcard::from_bytes(reader.0).map_err(|_| FormatError::Malformed)
    };
    value.map(Reader).map(decode).transpose()
}

fn put_cursor_key(key: &mut Vec<u8>, group: &str, partition: &TopicPartition) {
    put_string(key, Some(group));
    put_string(key, Some(&partition.topic));
    key.put_i32(partition.index.0);
}

fn encode_pending(pending: &PendingCursor) -> Vec<u8> {
    let mut out = Vec::with_capacity(72);
    out.put_i16(PENDING_VERSION);
    out.put_i16(pending.epoch);
    out.put_i64(pending.rank);
    out.append(&mut encode_cursor(&pending.cursor));
    out
}

fn encode_cursor(cursor: &Cursor) -> Vec<u8> {
    let mut out = Vec::with_capacity(56 + cursor.metadata.len());
    out.put_i16(CURSOR_VERSION);
    out.put_i64(cursor.offset.0);
    out.put_i32(cursor.leader_epoch.0);
    put_compact_string(&mut out, &cursor.metadata);
    out.put_i64(cursor.committed_at.0);
    put_varint(&mut out, 1 + usize::from(cursor.expires_at.is_some()));
    put_tagged(&mut out, TOPIC_ID_TAG, cursor.topic_id.0.as_bytes());
    if let Some(at) = cursor.expires_at {
        put_tagged(&mut out, EXPIRY_TAG, &at.0.to_be_bytes());
    }
    out
}

fn encode_membership(membership: &Membership) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(MEMBERSHIP_VERSION);
    put_string(&mut out, Some(&membership.protocol_type));
    out.put_i32(membership.generation);
    put_string(&mut out, membership.protocol.as_deref());
    put_string(&mut out, membership.leader.as_deref());
    out.put_i64(membership.since.0);
    out.put_i32(membership.members.len() as i32);
    for MemberRecord { id, profile, subscription, assignment } in &membership.members {
        put_string(&mut out, Some(id));
        put_string(&mut out, profile.instance_id.as_deref());
        put_string(&mut out, Some(&profile.client_id));
        put_string(&mut out, Some(&profile.client_host));
        out.put_i32(profile.rebalance_timeout_ms);
        out.put_i32(profile.session_timeout_ms);
        for bytes in [subscription, assignment] {
            out.put_i32(bytes.len() as i32);
            out.put_slice(bytes);
        }
    }
    out
}

pub(crate) fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    debug_assert!(text.is_none_or(|text| text.len() <= MAX_STRING_BYTES));
    out.put_i16(text.map_or(-1, |text| text.len() as i16));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

pub(crate) fn put_compact_string(out: &mut Vec<u8>, text: &str) {
    put_varint(out, text.len() + 1);
    out.put_slice(text.as_bytes());
}

pub(crate) fn put_tagged(out: &mut Vec<u8>, tag: usize, field: &[u8]) {
    put_varint(out, tag);
    put_varint(out, field.len());
    out.put_slice(field);
}

pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

/// Reads from the front of a slice. It allocates nothing on the word of a declared length.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn partition(&mut self) -> Result<TopicPartition, FormatError> {
        let topic = self.string()?.into();
        Ok(TopicPartition { topic, index: PartitionIndex(self.0.try_get_i32()?) })
    }

    fn pending(mut self) -> Result<PendingCursor, FormatError> {
        self.version(PENDING_VERSION)?;
        let (epoch, rank) = (self.0.try_get_i16()?, self.0.try_get_i64()?);
        Ok(PendingCursor { epoch, rank, cursor: self.cursor()? })
    }

    fn cursor(mut self) -> Result<Cursor, FormatError> {
        self.version(CURSOR_VERSION)?;
        let mut cursor = Cursor {
            offset: Offset(self.0.try_get_i64()?),
            leader_epoch: LeaderEpoch(self.0.try_get_i32()?),
            metadata: self.compact_string()?.into(),
            committed_at: Timestamp(self.0.try_get_i64()?),
            topic_id: TopicId::default(),
            expires_at: None,
        };
        self.tagged_fields(|tag, mut field| {
            match tag {
                TOPIC_ID_TAG => cursor.topic_id = TopicId(Uuid::from_u128(field.try_get_u128()?)),
                EXPIRY_TAG => cursor.expires_at = Some(Timestamp(field.try_get_i64()?)),
                _ => {}
            }
            Ok(())
        })?;
        Ok(cursor)
    }

    fn membership(mut self) -> Result<Membership, FormatError> {
        self.version(MEMBERSHIP_VERSION)?;
        Ok(Membership {
            protocol_type: self.string()?.into(),
            generation: self.0.try_get_i32()?,
            protocol: self.nullable_string()?.map(Arc::from),
            leader: self.nullable_string()?.map(Arc::from),
            since: Timestamp(self.0.try_get_i64()?),
            members: (0..self.length()?).map(|_| self.member()).collect::<Result<_, _>>()?,
        })
    }

    fn member(&mut self) -> Result<MemberRecord, FormatError> {
        Ok(MemberRecord {
            id: self.string()?.into(),
            profile: Profile {
                instance_id: self.nullable_string()?.map(Arc::from),
                client_id: self.string()?.into(),
                client_host: self.string()?.into(),
                rebalance_timeout_ms: self.0.try_get_i32()?,
                session_timeout_ms: self.0.try_get_i32()?,
            },
            subscription: self.bytes()?,
            assignment: self.bytes()?,
        })
    }

    pub fn tagged_fields(
        &mut self,
        mut read: impl FnMut(usize, &'a [u8]) -> Result<(), FormatError>,
    ) -> Result<(), FormatError> {
        for _ in 0..self.varint()? {
            let (tag, size) = (self.varint()?, self.varint()?);
            read(tag, self.take(size)?)?;
        }
        Ok(())
    }

    pub fn version(&mut self, known: i16) -> Result<(), FormatError> {
        match self.0.try_get_i16()? {
            version if version == known => Ok(()),
            version => Err(FormatError::UnknownVersion(version)),
        }
    }

    pub fn string(&mut self) -> Result<&'a str, FormatError> {
        self.nullable_string()?.ok_or(FormatError::Malformed)
    }

    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, FormatError> {
        usize::try_from(self.0.try_get_i16()?).ok().map(|size| self.text(size)).transpose()
    }

    pub fn compact_string(&mut self) -> Result<&'a str, FormatError> {
        let size = self.varint()?.checked_sub(1).ok_or(FormatError::Malformed)?;
        self.text(size)
    }

    fn text(&mut self, size: usize) -> Result<&'a str, FormatError> {
        str::from_utf8(self.take(size)?).map_err(|_| FormatError::Malformed)
    }

    fn bytes(&mut self) -> Result<Bytes, FormatError> {
        let size = self.length()?;
        self.take(size).map(Bytes::copy_from_slice)
    }

    pub fn length(&mut self) -> Result<usize, FormatError> {
        usize::try_from(self.0.try_get_i32()?).map_err(|_| FormatError::Malformed)
    }

    pub fn varint(&mut self) -> Result<usize, FormatError> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.0.try_get_u8()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(FormatError::Malformed)
    }

    pub fn take(&mut self, size: usize) -> Result<&'a [u8], FormatError> {
        self.0.split_off(..size).ok_or(FormatError::Malformed)
    }
}
