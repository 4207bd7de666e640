//! An [`Error`] in the form that travels between nodes.

use std::fmt::Display;

use millrace_metadata::{RangeFault, Refusal, UserFault};
use millrace_quorum::ProposeError;
use millrace_range::ReshapeError;
use millrace_replica::Refusal as ReplicaRefusal;
use millrace_wire::BatchError;
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    Invalid,
    NotFound,
    Conflict,
    Forbidden,
    TooLarge,
    DiskFull,
    Damaged,
    /// The partition is changing its leader, and nothing was done.
    Moving,
    Unavailable,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Controller(ProposeError::Refused(refusal)) => match refusal {
                Refusal::UnknownTopic(_) | Refusal::UnknownTopicId(_) => FaultKind::NotFound,
                Refusal::TopicExists(_)
                | Refusal::NameCollision(_)
                | Refusal::DeletionProtected(_) => FaultKind::Conflict,
                Refusal::UnknownTask | Refusal::UnknownNode(_) => FaultKind::NotFound,
                Refusal::TaskEnded(_) => FaultKind::Conflict,
                Refusal::InternalTopic(_) => FaultKind::Forbidden,
                Refusal::UnknownPolicy | Refusal::User(UserFault::Unknown | UserFault::NoToken) => {
                    FaultKind::NotFound
                }
                Refusal::User(UserFault::Exists) => FaultKind::Conflict,
                Refusal::Range(RangeFault::Reshape(ReshapeError::Unknown { .. })) => {
                    FaultKind::NotFound
                }
                Refusal::Range(
                    RangeFault::Reshape(ReshapeError::Sealed { .. } | ReshapeError::Opening(_))
                    | RangeFault::Converted(_)
                    | RangeFault::InletTaken(_),
                ) => FaultKind::Conflict,
                _ => FaultKind::Invalid,
            },
            Error::UnknownPartition | Error::UnknownTopicId => FaultKind::NotFound,
            Error::InternalTopic
            | Error::DeletionDisabled
            | Error::Denied(_)
            | Error::Unpermitted(_) => FaultKind::Forbidden,
            Error::Batch(BatchError::TooLarge { .. }) => FaultKind::TooLarge,
            Error::DiskFull | Error::Controller(ProposeError::DiskFull) => FaultKind::DiskFull,
            Error::StoreFailed => FaultKind::Unavailable,
            Error::NoAuthorizer => FaultKind::Conflict,
            Error::Mirrored | Error::NotNextInMirror => FaultKind::Conflict,
            Error::Damaged(_) => FaultKind::Damaged,
            Error::Replica(ReplicaRefusal::NotLeader | ReplicaRefusal::OffsetNotAvailable) => {
                FaultKind::Moving
            }
            Error::Offline | Error::Replica(_) | Error::Controller(_) => FaultKind::Unavailable,
            _ => FaultKind::Invalid,
        };
        Self::new(kind, error)
    }
}
