//! What followers must do to their logs. A failover brings thousands at once, so they share their syncs.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use millrace_log::{Log, Snapshot};

use crate::Broker;
use crate::partitions::{Chore, ChoreKind};

impl Broker {
    /// Each log's chores are done in order, and one that stalls holds up no other.
    pub(super) async fn run_chores(&self) {
        let (mut waiting, mut busy) = (Vec::<Chore>::new(), Vec::<Arc<Log>>::new());
        let mut running = FuturesUnordered::new();
        loop {
            while let Some(log) = waiting.iter().find_map(|Chore { log, .. }| {
                (!busy.iter().any(|other| Arc::ptr_eq(log, other))).then(|| Arc::clone(log))
            }) {
                let own = waiting.extract_if(.., |chore| Arc::ptr_eq(&chore.log, &log)).collect();
                busy.push(Arc::clone(&log));
                running.push(async move {
                    self.do_chores(&log, own).await;
                    log
                });
            }
            tokio::select! {
                biased;
                Some(done) = running.next() => busy.retain(|log| !Arc::ptr_eq(log, &done)),
                more = self.partitions.chores() => waiting.extend(more),
            }
        }
    }

    /// A log that fails is taken out of service, with its replicas, by its supervisor.
    async fn do_chores(&self, log: &Arc<Log>, chores: Vec<Chore>) {
        let (mut trims, mut cuts, mut snapshots) = (Vec::new(), Vec::new(), Vec::new());
        let (mut reshaped, mut signals) = (Vec::new(), Vec::new());
        for Chore { partition, kind, .. } in chores {
            match kind {
                ChoreKind::Trim(start) => trims.push((partition, start)),
                ChoreKind::Signal(signal) => signals.push(signal),
                ChoreKind::Truncate(offset) => {
                    cuts.push((partition, offset));
                    reshaped.push(partition);
                }
                ChoreKind::Install(bytes) => {
                    // Without one it stays as it is, and its leader sends another.
                    snapshots.extend(Snapshot::decode(&bytes).map(|it| (partition, it)));
                    reshaped.push(partition);
                }
            }
        }
        // No trim is asked for while a log is being cut, so those that are here came first.
        if !trims.is_empty() && log.delete_before(trims.clone()).await.is_ok() {
            trims.into_iter().for_each(|(partition, _)| self.partitions.start_moved(partition));
        }
        let is_done = (cuts.is_empty() || log.truncate(cuts).await.is_ok())
            && (snapshots.is_empty() || log.install(snapshots).await.is_ok());
        if is_done {
            reshaped.into_iter().for_each(|partition| self.partitions.reshaped(partition, log));
        }
        drop(signals);
    }
}
