//! Kafka's features, by which clients and tools learn which protocols a cluster speaks.

use millrace_access::{Operation, Resource};
use millrace_metadata::{FeatureLevel, Image};

use crate::{Broker, Caller, Error};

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

/// Transactions, whose markers an older node would not take.
pub(crate) const TRANSACTION_VERSION: Feature =
    Feature { name: "transaction.version", level: 2, since: FeatureLevel(2) };

pub(crate) const FEATURES: &[Feature] = &[
    // Kafka calls this level 4.4-IV2. It says whose answers ours match, and nothing about formats.
    Feature { name: "metadata.version", level: 33, since: FeatureLevel(1) },
    Feature { name: "eligible.leader.replicas.version", level: 1, since: FeatureLevel(1) },
    GROUP_VERSION,
    TRANSACTION_VERSION,
    // Level 2 would promise dead-letter queues.
    Feature { name: "share.version", level: 1, since: GROUP_VERSION.since },
];

impl Feature {
    pub fn is_finalized(&self, image: &Image) -> bool {
        image.feature_level() >= self.since
    }
}

impl Broker {
    /// Finalizes the features at these levels, all or none, by raising the cluster's feature level.
    pub async fn finalize_features(
        &self,
        caller: &Caller,
        levels: &[(&str, i16)],
        validate_only: bool,
    ) -> Result<(), Error> {
        self.authorize(caller, Operation::Alter, Resource::Cluster)?;
        let mut needed = FeatureLevel::default();
        for &(name, level) in levels {
            let feature = FEATURES.iter().find(|feature| feature.name == name);
            let feature =
                feature.ok_or_else(|| Error::Feature(format!("Millrace has no feature {name}")))?;
            if level != feature.level {
                let only = feature.level;
                return Err(Error::Feature(format!(
                    "Millrace supports only level {only} of {name}"
                )));
            }
            needed = needed.max(feature.since);
        }
        let image = self.fresh_image(caller, Operation::Alter).await?;
        if let Some(node) = image.nodes().find(|node| node.supports < needed) {
            return Err(Error::Feature(format!("node {} must be upgraded first", node.id)));
        }
        if validate_only || image.feature_level() >= needed {
            return Ok(());
        }
        self.raise_feature_level(caller).await
    }
}
