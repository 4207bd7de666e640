//! What the metadata knows of range topics and their inlets.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use millrace_range::{INLET_PREFIX, Lineage, ReshapeError, Seal};
use millrace_wire::{LeaderEpoch, PartitionId, PartitionIndex, TopicId};
use serde::{Deserialize, Serialize};

use crate::Topic;

/// How records find their partitions. It is stored: see `record.rs` before changing it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Partitioning {
    /// Producers choose.
    #[default]
    Fixed,
    Range {
        inlet: TopicId,
        lineage: Arc<Lineage>,
    },
    /// Its partitions are the lanes of the range topic `topic`, whose overrides it shares.
    Inlet {
        topic: TopicId,
    },
}

/// Asks that an ordinary topic become a range topic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Conversion {
    pub name: String,
    /// Of the ranges. By default as many as it has partitions.
    pub partition_count: Option<i32>,
    pub lanes: Option<i32>,
}

/// What the leader of a partition that takes no more records has committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealReport {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub seal: Seal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum RangeFault {
    #[error(transparent)]
    Reshape(#[from] ReshapeError),
    #[error(
        "topic '{0}' has fixed partitions; `millrace topic convert {0}` makes it a range topic"
    )]
    Fixed(Arc<str>),
    #[error(
        "the producers of '{0}' must move when it becomes a range topic; \
         `millrace topic convert {0}` names them, and converts it on confirmation"
    )]
    Unconfirmed(Arc<str>),
    #[error("'{0}' is a range topic already")]
    Converted(Arc<str>),
    #[error(
        "'{0}' is a range topic for good; copy its messages to a new topic with fixed partitions"
    )]
    Irreversible(Arc<str>),
    #[error("'{0}' is a range topic; add a partition with `millrace topic split {0} PARTITION`")]
    Growth(Arc<str>),
    #[error("the inlet has {0} lane(s) for good: another number would break the order of keys")]
    Lanes(usize),
    #[error(
        "this is the inlet of range topic '{0}'; change or delete '{0}', and its inlet follows"
    )]
    Inlet(Arc<str>),
    #[error("topic '{0}' has the name that the inlet needs; delete it, or choose another name")]
    InletTaken(Arc<str>),
    #[error("a range topic's name must leave room for '{INLET_PREFIX}' within 249 characters")]
    NameTooLong,
    #[error("each range has all the old partitions as parents; ask for at most {0} ranges")]
    TooManyRanges(usize),
}

impl RangeFault {
    pub(crate) fn code(&self) -> ResponseError {
        match self {
            Self::Reshape(_) | Self::Growth(_) | Self::TooManyRanges(_) => {
                ResponseError::InvalidPartitions
            }
            Self::InletTaken(_) | Self::NameTooLong => ResponseError::InvalidTopicException,
            Self::Inlet(_) => ResponseError::PolicyViolation,
            Self::Fixed(_)
            | Self::Unconfirmed(_)
            | Self::Converted(_)
            | Self::Irreversible(_)
            | Self::Lanes(_) => ResponseError::InvalidConfig,
        }
    }
}

impl Topic {
    /// That of a range topic.
    pub fn lineage(&self) -> Option<&Arc<Lineage>> {
        match &self.partitioning {
            Partitioning::Range { lineage, .. } => Some(lineage),
            _ => None,
        }
    }

    /// That of a range topic.
    pub fn inlet(&self) -> Option<TopicId> {
        match self.partitioning {
            Partitioning::Range { inlet, .. } => Some(inlet),
            _ => None,
        }
    }

    pub fn is_inlet(&self) -> bool {
        matches!(self.partitioning, Partitioning::Inlet { .. })
    }

    /// Whether the partition is a lane, or was only ever written to by routers.
    pub fn is_routed(&self, index: PartitionIndex) -> bool {
        (self.is_inlet() || self.lineage().is_some_and(|lineage| !lineage.is_fixed(index)))
            && self.partition(index).is_some()
    }

    /// The name of the range topic whose inlet this is.
    pub fn inlet_for(&self) -> Option<&str> {
        self.is_inlet().then(|| self.name.strip_prefix(INLET_PREFIX))?
    }

    pub(crate) fn change_lineage(&mut self, change: impl FnOnce(&mut Lineage)) {
        if let Partitioning::Range { lineage, .. } = &mut self.partitioning {
            change(Arc::make_mut(lineage));
        }
    }
}
