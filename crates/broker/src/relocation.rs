//! Moving replicas between this node's data directories, one at a time.
//!
//! A replica serves while its files are copied, and is out of service only for the last of them.
//! However a move ends, by success, failure or a crash, `conclude` makes one copy of what it left.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use millrace_log::{Log, Transfer, TransferError, Transit};
use millrace_metadata::Request;
use millrace_wire::PartitionId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::Broker;

/// The pause while a directory or the quorum is out of service.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const THROTTLE_PAUSE: Duration = Duration::from_millis(10);
const RATE_KEY: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

#[derive(Default)]
pub(crate) struct Relocations {
    wanted: Mutex<BTreeMap<PartitionId, Relocation>>,
    asked: Notify,
}

#[derive(Clone, Copy)]
pub(crate) struct Relocation {
    /// Its place in `log.dirs`.
    pub directory: usize,
    pub copied_bytes: u64,
}

impl Relocations {
    /// It cancels a move of the replica to anywhere else.
    pub fn ask(&self, id: PartitionId, directory: usize) {
        let mut wanted = self.wanted.lock();
        if wanted.get(&id).is_none_or(|known| known.directory != directory) {
            wanted.insert(id, Relocation { directory, copied_bytes: 0 });
            self.asked.notify_one();
        }
    }

    pub fn all(&self) -> BTreeMap<PartitionId, Relocation> {
        self.wanted.lock().clone()
    }

    fn next(&self) -> Option<(PartitionId, usize)> {
        self.wanted.lock().first_key_value().map(|(&id, it)| (id, it.directory))
    }

    /// Says whether that move is still wanted.
    fn note(&self, id: PartitionId, progress: Relocation) -> bool {
        let mut wanted = self.wanted.lock();
        let known = wanted.get_mut(&id).filter(|known| known.directory == progress.directory);
        known.map(|known| *known = progress).is_some()
    }

    fn forget(&self, id: PartitionId, directory: usize) {
        let mut wanted = self.wanted.lock();
        if wanted.get(&id).is_some_and(|known| known.directory == directory) {
            wanted.remove(&id);
        }
    }
}

impl Broker {
    pub(crate) async fn run_relocations(&self) {
        loop {
            let logs = self.conclude_all().await;
            if let Some((id, directory)) = self.relocations.next() {
                if let Err(error) = self.relocate(id, &logs, directory).await {
                    tracing::warn!(
                        "cannot move {id} to {}: {error}",
                        logs[directory].root().display()
                    );
                }
                self.relocations.forget(id, directory);
            } else {
                drop(logs);
                self.relocations.asked.notified().await;
            }
        }
    }

    async fn relocate(&self, id: PartitionId, logs: &[Arc<Log>], directory: usize) -> Outcome {
        let (from, to) =
            (self.partitions.log_of(id).ok_or(TransferError::Overtaken)?, &logs[directory]);
        if Arc::ptr_eq(&from, to) {
            return Ok(());
        }
        let mut transfer = Transfer::begin(Arc::clone(&from), Arc::clone(to), id).await?;
        let mut is_far = true;
        while is_far {
            let (began, before) = (Instant::now(), transfer.bytes());
            is_far = transfer.advance().await?;
            let progress = Relocation { directory, copied_bytes: transfer.bytes() };
            loop {
                if !self.relocations.note(id, progress) {
                    return Ok(());
                }
                if self.is_within_rate(progress.copied_bytes - before, began.elapsed()) {
                    break;
                }
                sleep(THROTTLE_PAUSE).await;
            }
        }
        let mut hosting = self.reconciler.hosting.lock().await;
        from.note_committed(&self.partitions);
        if !self.partitions.withdraw(id, &from) {
            return Err(TransferError::Overtaken.into());
        }
        self.partitions.chores_done(&from, id).await;
        transfer.finish().await?;
        self.keep_only(id, to, logs).await?;
        *hosting = true;
        drop(hosting);
        self.reconciled().await;
        Ok(())
    }

    fn is_within_rate(&self, bytes: u64, time: Duration) -> bool {
        let image = self.image();
        let rate = image.node_override(self.id(), RATE_KEY).and_then(|it| it.parse::<f64>().ok());
        rate.is_none_or(|rate| bytes as f64 <= rate * time.as_secs_f64())
    }

    /// Puts one whole copy to use, and gives up any other.
    async fn keep_only(&self, id: PartitionId, kept: &Arc<Log>, logs: &[Arc<Log>]) -> Outcome {
        // Its replica starts anew, and the streams of the old one must not pass for its own.
        let renewal = Request::RenewLeadership { leader: self.id(), partitions: vec![id] };
        self.quorum.propose(renewal).await?;
        for log in logs {
            if !Arc::ptr_eq(log, kept) && log.transit(id) == Some(Transit::Whole) {
                log.hollow(id).await?;
            }
        }
        if kept.transit(id).is_some() {
            kept.keep(id).await?;
        }
        tracing::info!("{id} is in {}", kept.root().display());
        Ok(())
    }

    /// Returns every directory's log, once all are in service and none has anything in transit.
    async fn conclude_all(&self) -> Vec<Arc<Log>> {
        loop {
            let (logs, all_in_service) = self.directories.in_service();
            // One that has failed may have stored more than it knows.
            if all_in_service && !logs.iter().any(|log| log.has_ended()) {
                let ids: BTreeSet<_> = logs.iter().flat_map(|log| log.in_transit()).collect();
                let mut is_done = true;
                for id in ids {
                    if let Err(error) = self.conclude(id, &logs).await {
                        tracing::debug!("cannot conclude the move of {id} yet: {error}");
                        is_done = false;
                    }
                }
                if is_done {
                    return logs;
                }
            }
            drop(logs);
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn conclude(&self, id: PartitionId, logs: &[Arc<Log>]) -> Outcome {
        // A copy that is in use may have been written since, so it goes before any in transit.
        let flaws = |log: &&Arc<Log>| {
            (log.transit(id).is_some(), log.extent(id).is_some_and(|it| it.damage.is_some()))
        };
        let best = logs.iter().filter(|log| log.holds(id)).min_by_key(flaws);
        if let Some(best) = best
            && logs.iter().any(|log| log.transit(id) == Some(Transit::Whole))
        {
            let mut hosting = self.reconciler.hosting.lock().await;
            self.keep_only(id, best, logs).await?;
            *hosting = true;
        }
        for log in logs {
            if log.transit(id).is_some() {
                log.clear(id).await?;
            }
        }
        if self.partitions.log_of(id).is_none() {
            *self.reconciler.hosting.lock().await = true;
            self.reconciled().await;
        }
        Ok(())
    }
}
