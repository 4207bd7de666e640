//! Kafka's features, by which clients and tools learn which protocols a cluster speaks.

use millrace_metadata::{FeatureLevel, Image};

/// Millrace supports one level of each feature.
pub(crate) struct Feature {
    pub name: &'static str,
    pub level: i16,
    /// From this level of the cluster on, every node supports it.
    since: FeatureLevel,
}

/// Server-assigned groups, whose records an older node would skip.
pub(crate) const GROUP_VERSION: Feature =
    Feature { name: "group.version", level: 1, since: FeatureLevel(2) };

pub(crate) const FEATURES: &[Feature] = &[
    // Kafka calls this level 4.4-IV2. It says whose answers ours match, and nothing about formats.
    Feature { name: "metadata.version", level: 33, since: FeatureLevel(1) },
    Feature { name: "eligible.leader.replicas.version", level: 1, since: FeatureLevel(1) },
    GROUP_VERSION,
    Feature { name: "transaction.version", level: 2, since: FeatureLevel(2) },
];

impl Feature {
    pub fn is_finalized(&self, image: &Image) -> bool {
        image.feature_level() >= self.since
    }
}
