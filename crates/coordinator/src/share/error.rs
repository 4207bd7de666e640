//! Why a share request is refused.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

/// Why a ShareFetch or a ShareAcknowledge, or one partition of it, is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShareError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the member does not hold all of these records; their locks may have run out")]
    NotHeld,
    #[error("the group has share.renew.acknowledge.enable=false")]
    RenewalDisabled,
    #[error("the group holds no records of this partition on this node")]
    NotOpen,
    #[error("the member has no share session on this node")]
    NoSession,
    #[error("the share session is at another epoch")]
    WrongEpoch,
    #[error(
        "the node is at group.share.max.share.sessions, or sessions hold all the memory that they may"
    )]
    SessionsFull,
    #[error("not authorized for the group, or for this member of it")]
    Denied,
    #[error(transparent)]
    Declined(#[from] Declined),
}

/// Why a group's coordinator did not confirm a [`Posting`](super::Posting).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Declined {
    #[error("a later leader of the partition has taken over")]
    Deposed,
    #[error("the group's offset on this partition was altered or deleted")]
    Reset,
    #[error("there is no share group with this id")]
    NoGroup,
    #[error("groups hold all the memory that they may")]
    Full,
    /// It may have been stored all the same.
    #[error("the group's coordinator is not available")]
    Unavailable,
}

impl ShareError {
    /// The error as Kafka's clients know it.
    pub fn code(self) -> ResponseError {
        match self {
            Self::Invalid(_) => ResponseError::InvalidRequest,
            Self::NotHeld | Self::RenewalDisabled => ResponseError::InvalidRecordState,
            Self::Denied => ResponseError::GroupAuthorizationFailed,
            Self::NotOpen => ResponseError::UnknownTopicOrPartition,
            Self::NoSession => ResponseError::ShareSessionNotFound,
            Self::WrongEpoch => ResponseError::InvalidShareSessionEpoch,
            Self::SessionsFull => ResponseError::ShareSessionLimitReached,
            Self::Declined(Declined::Deposed | Declined::Reset) => {
                ResponseError::NotLeaderOrFollower
            }
            Self::Declined(Declined::NoGroup) => ResponseError::UnknownServerError,
            Self::Declined(Declined::Full | Declined::Unavailable) => {
                ResponseError::CoordinatorNotAvailable
            }
        }
    }
}
