//! Why a batch is refused, and how a Kafka client is told.

use kafka_protocol::ResponseError;

use crate::{Codec, Timestamp};

/// What is wrong with a record batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the bytes end before the record batch does")]
    Truncated,
    #[error("a partition takes one batch per request")]
    Several,
    #[error("only record format v2, of Kafka 0.11 and later, is accepted")]
    OldFormat,
    #[error("the record batch is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the record batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the record batch has {size} bytes, and max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the record batch decompresses to more than the limit of {limit} bytes")]
    ExpandsTooFar { limit: usize },
    #[error("the record batch names compression type {0}, which does not exist")]
    UnknownCodec(u8),
    #[error("the records are not valid {0} data")]
    Undecodable(Codec),
    /// The first records that break the topic's rules, in order.
    #[error("one or more records were rejected{}", first_of(.0))]
    Records(Vec<RecordError>),
}

/// A record that breaks its topic's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordError {
    /// The record's place in its batch, from 0.
    pub index: i32,
    pub fault: RecordFault,
}

/// The rule that a record breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordFault {
    #[error("a compacted topic needs a key on every record")]
    NoKey,
    #[error("timestamp {timestamp} is outside the topic's range of {earliest} to {latest}")]
    TimestampOutOfRange { timestamp: Timestamp, earliest: Timestamp, latest: Timestamp },
    #[error("only a broker may set the timestamp type to LogAppendTime")]
    ClaimsAppendTime,
}

impl BatchError {
    /// The error code for a Produce response.
    pub fn code(&self) -> ResponseError {
        match self {
            Self::Corrupt(_) => ResponseError::CorruptMessage,
            Self::TooLarge { .. } | Self::ExpandsTooFar { .. } => ResponseError::MessageTooLarge,
            Self::UnknownCodec(_) => ResponseError::UnsupportedCompressionType,
            Self::Records(errors) if errors.iter().any(|e| e.fault != RecordFault::NoKey) => {
                ResponseError::InvalidTimestamp
            }
            Self::Truncated
            | Self::Several
            | Self::OldFormat
            | Self::Invalid(_)
            | Self::Undecodable(_)
            | Self::Records(_) => ResponseError::InvalidRecord,
        }
    }

    /// The `record_errors` of a Produce response.
    pub fn record_errors(&self) -> &[RecordError] {
        match self {
            Self::Records(errors) => errors,
            _ => &[],
        }
    }
}

fn first_of(errors: &[RecordError]) -> String {
    errors.first().map(|e| format!("; record {}: {}", e.index, e.fault)).unwrap_or_default()
}
