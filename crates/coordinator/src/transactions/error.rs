//! Why a transactional request is refused.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

/// Why a transactional request, or one part of it, is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum TransactionError {
    #[error("the transactional id is empty or longer than 32,767 bytes")]
    InvalidId,
    #[error("the timeout is not between 1 and transaction.max.timeout.ms")]
    InvalidTimeout,
    #[error("the pattern is not a regular expression, or is too large")]
    InvalidPattern,
    #[error("the transactional id does not exist")]
    NotFound,
    #[error("the transactional id has expired, or belongs to another producer id")]
    UnknownProducer,
    #[error("the transactional id is in another epoch")]
    Fenced,
    #[error("the transaction has not begun, or has ended the other way")]
    InvalidState,
    #[error("the partition is not in the transaction")]
    NotEnlisted,
    #[error("the previous transaction is still ending")]
    Concurrent,
    #[error("the request needs a new producer id, and none could be had")]
    NeedsProducerId,
    #[error("the transaction has too many partitions, or ids hold all the memory that they may")]
    Full,
    #[error("the topic or partition does not exist")]
    UnknownPartition,
    #[error("another partition of the request was refused")]
    NotAttempted,
    #[error("the answer would be too large; ask for less at a time")]
    AnswerTooLarge,
    #[error("the cluster's feature level is too low; run `millrace cluster upgrade`")]
    NeedsUpgrade,
    #[error("another node coordinates this transactional id")]
    NotCoordinator,
    #[error("the transaction's coordinator is still loading")]
    Loading,
    #[error("the transaction's coordinator is not available")]
    Unavailable,
    #[error("not authorized for the transactional id")]
    Denied,
    #[error("not authorized for the topic")]
    TopicDenied,
    #[error("not authorized for the group")]
    GroupDenied,
}

impl TransactionError {
    /// Whether the same request may soon succeed.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Concurrent | Self::NotCoordinator | Self::Loading | Self::Unavailable)
    }

    /// The error as Kafka's clients know it.
    pub fn code(self) -> ResponseError {
        match self {
            Self::InvalidId | Self::AnswerTooLarge => ResponseError::InvalidRequest,
            Self::InvalidTimeout => ResponseError::InvalidTransactionTimeout,
            Self::InvalidPattern => ResponseError::InvalidRegularExpression,
            Self::Denied => ResponseError::TransactionalIdAuthorizationFailed,
            Self::TopicDenied => ResponseError::TopicAuthorizationFailed,
            Self::GroupDenied => ResponseError::GroupAuthorizationFailed,
            Self::NotFound => ResponseError::TransactionalIdNotFound,
            Self::UnknownProducer => ResponseError::InvalidProducerIdMapping,
            Self::Fenced => ResponseError::ProducerFenced,
            Self::InvalidState => ResponseError::InvalidTxnState,
            Self::NotEnlisted => ResponseError::TransactionAbortable,
            Self::Concurrent => ResponseError::ConcurrentTransactions,
            Self::Full => ResponseError::PolicyViolation,
            Self::UnknownPartition => ResponseError::UnknownTopicOrPartition,
            Self::NotAttempted => ResponseError::OperationNotAttempted,
            Self::NeedsUpgrade => ResponseError::UnsupportedVersion,
            Self::NotCoordinator => ResponseError::NotCoordinator,
            Self::Loading | Self::NeedsProducerId => ResponseError::CoordinatorLoadInProgress,
            Self::Unavailable => ResponseError::CoordinatorNotAvailable,
        }
    }
}
