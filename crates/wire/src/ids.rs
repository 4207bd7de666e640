//! Offsets, epochs and ids as types of their own, so that swapping two does not compile.

use std::fmt;
use std::ops::{Add, RangeInclusive, Sub};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(
    /// A record's place in its partition.
    Offset(i64)
);
id!(
    /// Counts the leaderships of one partition.
    LeaderEpoch(i32)
);
id!(
    /// A node as clients know it: `node.id`.
    NodeId(i32)
);
id!(
    /// A topic's identity. A name can be used again; an id never is.
    TopicId(Uuid)
);
id!(
    /// A partition's number within its topic.
    PartitionIndex(i32)
);
id!(
    /// An idempotent producer.
    ProducerId(i64)
);
id!(
    /// Milliseconds since the Unix epoch.
    Timestamp(i64)
);

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: PartitionIndex,
}

impl PartitionId {
    /// Where a topic's partitions are in an ordered collection.
    pub fn all_of(topic: TopicId) -> RangeInclusive<Self> {
        let at = |index| Self { topic, index: PartitionIndex(index) };
        at(i32::MIN)..=at(i32::MAX)
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Timestamp {
    /// What Kafka sends where there is no timestamp.
    pub const NONE: Self = Self(-1);

    #[must_use]
    pub fn plus_ms(self, ms: i64) -> Self {
        Self(self.0.saturating_add(ms))
    }

    /// Negative when `earlier` is in fact later.
    pub fn ms_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}
