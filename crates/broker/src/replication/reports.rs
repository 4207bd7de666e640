//! What this node tells the controller about its replicas, many at a time.

use std::sync::Arc;
use std::time::Duration;

use millrace_log::{Log, LogError};
use millrace_metadata::{Partition, Request};
use millrace_quorum::ProposeError;
use millrace_wire::PartitionId;
use tokio::time::sleep;

use crate::Broker;

/// The partitions in one request, which keeps the controller from being busy with it for long.
const PARTITIONS_AT_ONCE: usize = 16_384;
/// The least time between two reports about logs.
const REPORT_PAUSE: Duration = Duration::from_millis(100);

impl Broker {
    /// A leader asks again for as long as it needs to, so a failure here loses nothing.
    pub(super) async fn change_isrs(&self) {
        loop {
            for changes in self.partitions.isr_changes().await.chunks(PARTITIONS_AT_ONCE) {
                let (count, example) = (changes.len(), self.name_of(changes[0].partition));
                let isr: Vec<_> = changes[0].isr.iter().map(|(node, _)| node.0).collect();
                let request = Request::ChangeIsr { leader: self.id(), changes: changes.to_vec() };
                match self.propose(request).await {
                    Ok(_) => tracing::info!(
                        "asked to change the in-sync replicas of {count} partitions, such as {example} to {isr:?}"
                    ),
                    Err(error) => tracing::debug!("cannot change in-sync replicas: {error}"),
                }
            }
        }
    }

    pub(super) async fn report_logs(&self) {
        let (mut images, has_news) = (self.images(), self.partitions.has_reports());
        loop {
            let is_active = images.borrow_and_update().is_active(self.id());
            let (losses, mut ends) = self.partitions.reports();
            ends.retain(|_| is_active);
            if losses.is_empty() && ends.is_empty() {
                tokio::select! {
                    biased;
                    () = has_news.notified() => continue,
                    Ok(()) = images.changed() => continue,
                }
            }
            let report = async {
                self.report_loss(&losses).await?;
                for ends in ends.chunks(PARTITIONS_AT_ONCE).map(<[_]>::to_vec) {
                    let (node, incarnation) = (self.id(), self.incarnation());
                    self.quorum.propose(Request::ReportLogEnds { node, incarnation, ends }).await?;
                }
                Ok::<(), ProposeError>(())
            };
            match report.await {
                Ok(()) => self.reconciled().await,
                Err(error) => tracing::debug!("cannot report the state of replicas: {error}"),
            }
            sleep(REPORT_PAUSE).await;
        }
    }

    /// Tells the controller what the recovery of `log` may have lost. It must not serve before.
    pub(crate) async fn report_recovery(&self, log: &Arc<Log>) -> Result<(), LogError> {
        let is_suspect = |id: &PartitionId| {
            log.extent(*id).is_some_and(|extent| extent.may_have_lost || extent.damage.is_some())
        };
        let suspects: Vec<_> = log.partitions().into_iter().filter(is_suspect).collect();
        if suspects.is_empty() {
            return Ok(());
        }
        self.insist_on_loss(&suspects).await;
        log.loss_reported(suspects).await
    }

    /// Tells the controller of the replicas that it counts on, and that none of `logs` has. They must
    /// not be created before: an empty one looks sound.
    pub(crate) async fn report_missing(&self, logs: &[Arc<Log>]) {
        let is_missing = |(id, partition): &(PartitionId, &Partition)| {
            partition.replicas.len() > 1
                && partition.is_electable(self.id())
                && !logs.iter().any(|log| log.holds(*id))
        };
        let image = self.quorum.image();
        let missing: Vec<_> = image.partitions().filter(is_missing).map(|(id, _)| id).collect();
        self.insist_on_loss(&missing).await;
    }

    async fn insist_on_loss(&self, partitions: &[PartitionId]) {
        while let Err(error) = self.report_loss(partitions).await {
            tracing::debug!("cannot report replicas that may have lost data: {error}");
            sleep(REPORT_PAUSE).await;
        }
    }

    pub(super) async fn report_loss(&self, partitions: &[PartitionId]) -> Result<(), ProposeError> {
        for partitions in partitions.chunks(PARTITIONS_AT_ONCE).map(<[_]>::to_vec) {
            let (count, example) = (partitions.len(), self.name_of(partitions[0]));
            self.quorum.propose(Request::ReportLoss { node: self.id(), partitions }).await?;
            tracing::warn!(
                "{count} replicas on this node, such as {example}, may lack messages; \
                 those that have another replica will copy them from it"
            );
        }
        Ok(())
    }

    fn name_of(&self, id: PartitionId) -> String {
        let image = self.quorum.image();
        let topic = image.topic_by_id(id.topic);
        topic.map_or_else(|| id.to_string(), |topic| format!("{}-{}", topic.name, id.index))
    }
}
