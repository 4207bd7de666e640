//! Why a group request is refused.

use kafka_protocol::ResponseError;

use crate::transactions::TransactionError;

/// Why a group request, or one part of it, is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("the group id is empty or longer than 32,767 bytes")]
    InvalidGroupId,
    #[error("a name in the request is longer than 32,767 bytes")]
    NameTooLong,
    #[error(
        "the session timeout is outside group.min.session.timeout.ms to group.max.session.timeout.ms"
    )]
    InvalidSessionTimeout,
    #[error("the group does not exist")]
    GroupNotFound,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the group is of another type")]
    OtherKind,
    #[error("the classic group cannot become a consumer group: {0}")]
    CannotUpgrade(&'static str),
    #[error("the assignor is not one of group.consumer.assignors")]
    UnknownAssignor,
    #[error("the regular expression is not in RE2's syntax, or is too complex")]
    InvalidPattern,
    #[error("the member's epoch is not the group's; it must give up its partitions and join again")]
    FencedEpoch,
    #[error("the member's epoch is out of date, or it does not own the partition")]
    StaleEpoch,
    #[error("a member that has not left holds this instance id")]
    UnreleasedInstance,
    #[error("the cluster's feature level is too low; run `millrace cluster upgrade`")]
    NeedsUpgrade,
    #[error("the group has members")]
    NotEmpty,
    #[error("the group has no such member")]
    UnknownMember,
    #[error("the member must join again with the id that it was given")]
    MemberIdRequired,
    #[error("another member has taken over this instance id")]
    FencedInstance,
    #[error("the group is in another generation")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    Rebalancing,
    #[error("the member shares no protocol with the group")]
    InconsistentProtocol,
    #[error("the group is at its largest size, or groups hold all the memory that they may")]
    GroupFull,
    #[error("the assignment is too large to store")]
    AssignmentTooLarge,
    #[error("the commit is too large, or groups hold all the memory that they may")]
    CommitTooLarge,
    #[error("the metadata is longer than offset.metadata.max.bytes")]
    MetadataTooLarge,
    #[error("the group is subscribed to the topic")]
    Subscribed,
    #[error("the topic or partition does not exist")]
    UnknownPartition,
    #[error("no topic has this id")]
    UnknownTopicId,
    #[error("the answer would be too large; ask for less at a time")]
    AnswerTooLarge,
    #[error("another node coordinates this group")]
    NotCoordinator,
    #[error("the group's coordinator is still loading")]
    Loading,
    #[error("the group's coordinator is not available")]
    Unavailable,
    #[error("a transaction that has not ended may move the offset")]
    Unstable,
    #[error(transparent)]
    Transaction(TransactionError),
    #[error("not authorized for the group")]
    Denied,
    #[error("not authorized for a topic")]
    TopicDenied,
}

impl GroupError {
    /// The error as Kafka's clients know it.
    pub fn code(self) -> ResponseError {
        match self {
            Self::InvalidGroupId => ResponseError::InvalidGroupId,
            Self::Invalid(_) | Self::NameTooLong | Self::AnswerTooLarge => {
                ResponseError::InvalidRequest
            }
            Self::InvalidSessionTimeout => ResponseError::InvalidSessionTimeout,
            Self::GroupNotFound | Self::OtherKind | Self::CannotUpgrade(_) => {
                ResponseError::GroupIdNotFound
            }
            Self::UnknownAssignor => ResponseError::UnsupportedAssignor,
            Self::InvalidPattern => ResponseError::InvalidRegularExpression,
            Self::FencedEpoch => ResponseError::FencedMemberEpoch,
            Self::StaleEpoch => ResponseError::StaleMemberEpoch,
            Self::UnreleasedInstance => ResponseError::UnreleasedInstanceId,
            Self::NeedsUpgrade => ResponseError::UnsupportedVersion,
            Self::NotEmpty => ResponseError::NonEmptyGroup,
            Self::UnknownMember => ResponseError::UnknownMemberId,
            Self::MemberIdRequired => ResponseError::MemberIdRequired,
            Self::FencedInstance => ResponseError::FencedInstanceId,
            Self::IllegalGeneration => ResponseError::IllegalGeneration,
            Self::Rebalancing => ResponseError::RebalanceInProgress,
            Self::InconsistentProtocol => ResponseError::InconsistentGroupProtocol,
            Self::GroupFull => ResponseError::GroupMaxSizeReached,
            Self::AssignmentTooLarge => ResponseError::UnknownServerError,
            Self::CommitTooLarge => ResponseError::InvalidCommitOffsetSize,
            Self::MetadataTooLarge => ResponseError::OffsetMetadataTooLarge,
            Self::Subscribed => ResponseError::GroupSubscribedToTopic,
            Self::UnknownPartition => ResponseError::UnknownTopicOrPartition,
            Self::UnknownTopicId => ResponseError::UnknownTopicId,
            Self::NotCoordinator => ResponseError::NotCoordinator,
            Self::Loading => ResponseError::CoordinatorLoadInProgress,
            Self::Unavailable => ResponseError::CoordinatorNotAvailable,
            Self::Unstable => ResponseError::UnstableOffsetCommit,
            Self::Denied => ResponseError::GroupAuthorizationFailed,
            Self::TopicDenied => ResponseError::TopicAuthorizationFailed,
            Self::Transaction(error) => error.code(),
        }
    }

    /// What a Kafka response's `error_code` field holds for `result`.
    pub fn code_of<T>(result: &Result<T, Self>) -> i16 {
        result.as_ref().map_or_else(|error| error.code().code(), |_| 0)
    }
}
