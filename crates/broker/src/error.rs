//! Why an operation failed, and the Kafka code for each reason.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use millrace_access::{Denial, ResourceKind};
use millrace_coordinator::share::{Declined, ShareError};
use millrace_disk::DiskError;
use millrace_log::{AppendError, Damage, LogError, ReadError};
use millrace_metadata::Topic;
use millrace_quorum::ProposeError;
use millrace_range::INLET_PREFIX;
use millrace_replica::Refusal;
use millrace_wire::{BatchError, LeaderEpoch, Offset};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the topic or partition does not exist")]
    UnknownPartition,
    #[error("no topic has this id")]
    UnknownTopicId,
    #[error("only the node itself may change an internal topic")]
    InternalTopic,
    #[error("'{0}' is a range topic: write to its inlet, '{INLET_PREFIX}{0}'")]
    PastInlet(Arc<str>),
    #[error(
        "this is the inlet of range topic '{0}', and is only written to: use '{0}' for all else"
    )]
    Inlet(Arc<str>),
    #[error("range topics take no transactional writes: use an idempotent producer")]
    RangeTransaction,
    #[error(
        "the topic mirrors another cluster's, and is read-only until its connector is promoted"
    )]
    Mirrored,
    #[error("the topic is not mirrored, or its partition ends elsewhere")]
    NotNextInMirror,
    #[error("the partition is sealed")]
    Sealed,
    /// Whoever reads takes it as an empty partition, which any node leads.
    #[error("the partition is sealed, and its messages have expired")]
    Released { end: Offset, epoch: LeaderEpoch },
    #[error(transparent)]
    Replica(#[from] Refusal),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("acks must be 0, 1 or -1 (all)")]
    InvalidAcks,
    #[error("zstd needs version 7 of Produce")]
    ZstdTooOld,
    #[error("a transactional batch needs a transactional id")]
    NoTransactionalId,
    #[error("a topic with message.order=normal takes no transactions")]
    UnorderedTransaction,
    #[error("the transactional batches of a request must have one producer id and epoch")]
    SeveralProducers,
    #[error("the partition is not part of an open transaction of this producer")]
    NotInTransaction,
    #[error("the producer has a transaction open, and this batch is not transactional")]
    TransactionOpen,
    #[error("too many transactions are open on this node; end some, or raise memory.max.bytes")]
    TooManyTransactions,
    #[error("the transaction's coordinator cannot answer now: {0}")]
    NoCoordinator(ResponseError),
    #[error("the transaction's coordinator refused the write: {0}")]
    NotEnlisted(ResponseError),
    #[error("coordinator epoch {got} is older than {current}")]
    FencedCoordinator { current: i32, got: i32 },
    #[error("expected sequence {expected}, but got {got}")]
    OutOfOrder { expected: i32, got: i32 },
    #[error("producer epoch {got} is older than {current}")]
    FencedProducer { current: i16, got: i16 },
    #[error("the offset is outside the partition's range, {start} to {end}")]
    OutOfRange { start: Offset, end: Offset },
    #[error("records can be deleted only from a topic whose cleanup.policy includes delete")]
    CompactedOnly,
    #[error("the disk is full; delete topics or records, or add space")]
    DiskFull,
    #[error("the partition's data directory is out of service; the node's log says why")]
    Offline,
    #[error(transparent)]
    Damaged(Box<Damage>),
    #[error("{0}")]
    InvalidRequest(String),
    #[error("the object store cannot give these messages now; the node's log says why")]
    StoreFailed,
    #[error("topics cannot be deleted while delete.topic.enable is false")]
    DeletionDisabled,
    #[error("{0}")]
    Feature(String),
    #[error("ACLs are off: no node has authorizer.class.name")]
    NoAuthorizer,
    #[error("log.dirs has no such directory")]
    UnknownDirectory,
    #[error("this node has no replica of the partition")]
    NoReplicaHere,
    #[error("a replica can move to another directory only after `millrace cluster upgrade`")]
    OtherDirectory,
    #[error(transparent)]
    Controller(#[from] ProposeError),
    #[error(transparent)]
    Share(#[from] ShareError),
    #[error(transparent)]
    Denied(#[from] Denial),
    /// The policies refuse a user of HTTP, for this reason.
    #[error("{0}")]
    Unpermitted(String),
}

impl Error {
    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::InvalidRequest(reason.into())
    }

    /// For a coordinator's answer about a write.
    pub(crate) fn not_enlisted(code: ResponseError) -> Self {
        match code {
            ResponseError::CoordinatorNotAvailable
            | ResponseError::CoordinatorLoadInProgress
            | ResponseError::NotCoordinator
            | ResponseError::ConcurrentTransactions
            | ResponseError::NetworkException
            | ResponseError::RequestTimedOut => Self::NoCoordinator(code),
            ResponseError::ProducerFenced => Self::NotEnlisted(ResponseError::InvalidProducerEpoch),
            _ => Self::NotEnlisted(code),
        }
    }

    /// An inlet is only written to.
    pub fn refuse_inlet(topic: &Topic) -> Result<(), Self> {
        topic.inlet_for().map_or(Ok(()), |name| Err(Self::Inlet(name.into())))
    }

    pub(crate) fn declined(&self) -> Option<Declined> {
        if let Self::Share(ShareError::Declined(why)) = self { Some(*why) } else { None }
    }

    pub fn code(&self) -> ResponseError {
        match self {
            Self::UnknownPartition => ResponseError::UnknownTopicOrPartition,
            Self::UnknownTopicId => ResponseError::UnknownTopicId,
            Self::InternalTopic | Self::PastInlet(_) | Self::Sealed => {
                ResponseError::InvalidTopicException
            }
            Self::Mirrored | Self::NotNextInMirror => ResponseError::InvalidTopicException,
            // Every consumer reports this one and stops, which it does on no other.
            Self::Inlet(_) => ResponseError::TopicAuthorizationFailed,
            Self::Replica(Refusal::NotLeader | Refusal::Deposed) | Self::Released { .. } => {
                ResponseError::NotLeaderOrFollower
            }
            Self::Replica(Refusal::OffsetNotAvailable) => ResponseError::OffsetNotAvailable,
            Self::Replica(Refusal::TimedOut) => ResponseError::RequestTimedOut,
            Self::Replica(Refusal::NotEnoughReplicasAfterAppend) => {
                ResponseError::NotEnoughReplicasAfterAppend
            }
            Self::Replica(Refusal::FencedEpoch) => ResponseError::FencedLeaderEpoch,
            Self::Replica(Refusal::UnknownEpoch) => ResponseError::UnknownLeaderEpoch,
            Self::Replica(Refusal::NotEnoughReplicas) => ResponseError::NotEnoughReplicas,
            Self::Batch(error) => error.code(),
            Self::InvalidAcks => ResponseError::InvalidRequiredAcks,
            Self::ZstdTooOld => ResponseError::UnsupportedCompressionType,
            Self::NoTransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            Self::UnorderedTransaction | Self::RangeTransaction => ResponseError::InvalidRecord,
            Self::SeveralProducers => ResponseError::InvalidProducerIdMapping,
            Self::NotInTransaction | Self::TransactionOpen => ResponseError::InvalidTxnState,
            // Every producer retries on this, and does not look for another leader.
            Self::NoCoordinator(_) | Self::TooManyTransactions => ResponseError::NotEnoughReplicas,
            Self::NotEnlisted(code) => *code,
            Self::FencedCoordinator { .. } => ResponseError::TransactionCoordinatorFenced,
            Self::OutOfOrder { .. } => ResponseError::OutOfOrderSequenceNumber,
            Self::FencedProducer { .. } => ResponseError::InvalidProducerEpoch,
            Self::OutOfRange { .. } => ResponseError::OffsetOutOfRange,
            Self::CompactedOnly => ResponseError::PolicyViolation,
            Self::DiskFull | Self::Offline | Self::Damaged(_) => ResponseError::KafkaStorageError,
            Self::StoreFailed => ResponseError::KafkaStorageError,
            Self::InvalidRequest(_) => ResponseError::InvalidRequest,
            Self::DeletionDisabled => ResponseError::TopicDeletionDisabled,
            Self::Feature(_) => ResponseError::InvalidUpdateVersion,
            Self::NoAuthorizer => ResponseError::SecurityDisabled,
            Self::UnknownDirectory => ResponseError::LogDirNotFound,
            Self::NoReplicaHere => ResponseError::ReplicaNotAvailable,
            Self::OtherDirectory => ResponseError::PolicyViolation,
            Self::Controller(error) => error.code(),
            Self::Share(error) => error.code(),
            Self::Unpermitted(_) => ResponseError::ClusterAuthorizationFailed,
            Self::Denied(denial) => match denial.kind {
                ResourceKind::Topic => ResponseError::TopicAuthorizationFailed,
                ResourceKind::Group => ResponseError::GroupAuthorizationFailed,
                ResourceKind::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
                ResourceKind::Cluster
                | ResourceKind::Subject
                | ResourceKind::Connector
                | ResourceKind::Instance => ResponseError::ClusterAuthorizationFailed,
            },
        }
    }
}

impl From<millrace_metadata::Refusal> for Error {
    fn from(refusal: millrace_metadata::Refusal) -> Self {
        Self::Controller(refusal.into())
    }
}

impl From<Declined> for Error {
    fn from(why: Declined) -> Self {
        Self::Share(why.into())
    }
}

impl From<AppendError> for Error {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::UnknownPartition => Self::UnknownPartition,
            AppendError::Full => Self::DiskFull,
            AppendError::OutOfOrder { expected, got } => Self::OutOfOrder { expected, got },
            AppendError::Fenced { current, got } => Self::FencedProducer { current, got },
            AppendError::FencedCoordinator { current, got } => {
                Self::FencedCoordinator { current, got }
            }
            AppendError::NotInTransaction => Self::NotInTransaction,
            AppendError::TransactionOpen => Self::TransactionOpen,
            AppendError::TooManyTransactions => Self::TooManyTransactions,
            AppendError::Damaged(damage) => Self::Damaged(damage.into()),
            AppendError::Misplaced { .. } | AppendError::Log(_) => Self::Offline,
        }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::UnknownPartition => Self::UnknownPartition,
            ReadError::OutOfRange { start, end } => Self::OutOfRange { start, end },
            ReadError::Damaged(damage) => Self::Damaged(damage.into()),
            ReadError::Log(_) => Self::Offline,
        }
    }
}

/// Why a node did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address} for listener {listener}: {source}")]
    Listen { listener: String, address: String, source: std::io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error(transparent)]
    Tls(#[from] millrace_tls::TlsError),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Quorum(#[from] millrace_quorum::StartError),
    #[error("the cloud.* settings cannot be used: {0}")]
    Cloud(#[from] millrace_cloud::OpenError),
}

impl StartError {
    pub(crate) fn listen(listener: &millrace_settings::Listener, source: std::io::Error) -> Self {
        Self::Listen { listener: listener.name.clone(), address: listener.bind.to_string(), source }
    }
}
