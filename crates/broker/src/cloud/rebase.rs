//! A leader whose log lacks the end of what is uploaded starts afresh there, before it takes a write.
//!
//! That is one that was restored, one whose disk was lost with no other replica, and one that was elected
//! without being in sync. Otherwise it would give uploaded offsets to other messages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_log::{Log, Snapshot};
use millrace_metadata::{Partition, Tier};
use millrace_wire::PartitionId;
use tokio::time::timeout;

use crate::Broker;
use crate::partitions::HostedTopic;

/// The node acts on no metadata meanwhile, so an outage of the store must not hold it for long.
const PATIENCE: Duration = Duration::from_secs(1);

impl Broker {
    pub(crate) async fn rebase_leaders(&self, topics: &[HostedTopic], logs: &[Arc<Log>]) {
        for log in logs {
            let lacking = self.lacking_in(log, topics);
            if lacking.is_empty() {
                continue;
            }
            let snapshots = join_all(lacking.into_iter().map(|it| self.snapshot_of(it))).await;
            let ids: Vec<_> = snapshots.iter().map(|(id, _)| *id).collect();
            // A log that fails is taken out of service, with its replicas.
            if log.install(snapshots).await.is_ok() {
                ids.into_iter().for_each(|id| self.partitions.reshaped(id, log));
            }
        }
    }

    fn lacking_in(&self, log: &Log, topics: &[HostedTopic]) -> Vec<(Arc<str>, PartitionId, Tier)> {
        let (own, before, mut lacking) = (self.id(), self.image(), Vec::new());
        let had_no_claim =
            |was: &Partition| !was.isr.contains(&own) && !was.eligible.contains(&own);
        for topic in topics.iter().filter(|topic| topic.config.cloud.is_some()) {
            let led = topic.metadata.partitions_with_ids().filter(|(_, it)| it.leader == Some(own));
            for (id, _) in led.filter(|(id, _)| log.holds(*id) && log.transit(*id).is_none()) {
                // What lies behind damage may yet come back, and the partition takes no writes until then.
                let Some(extent) = log.extent(id).filter(|it| it.damage.is_none()) else {
                    continue;
                };
                let tier = self.partitions.tier(id);
                let has_parted = before.partition(id).is_some_and(had_no_claim)
                    && extent.start < tier.end
                    && tier
                        .last_epoch
                        .is_some_and(|it| log.epoch_at(id, tier.end + -1) != Some(it));
                if extent.end < tier.end || has_parted {
                    lacking.push((Arc::clone(&topic.metadata.name), id, tier));
                }
            }
        }
        lacking
    }

    /// Without the manifest's snapshot, a producer's retry of an uploaded batch is not recognized.
    async fn snapshot_of(
        &self,
        (name, id, tier): (Arc<str>, PartitionId, Tier),
    ) -> (PartitionId, Snapshot) {
        let stored = async {
            let manifest = self.cloud.shelf(&name, id).ok()?.manifest(tier.manifest).await.ok()?;
            Snapshot::decode(&manifest.snapshot).filter(|it| it.start() == tier.end)
        };
        let stored = timeout(PATIENCE, stored).await.ok().flatten();
        tracing::info!(
            "partition {} of topic {name} goes on from offset {}, where its uploaded messages end",
            id.index,
            tier.end
        );
        (id, stored.unwrap_or_else(|| Snapshot::blank(tier.end, tier.last_epoch)))
    }
}
