//! The node's data directories: opening their logs, and opening one anew after its disk failed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_disk::Disk;
use millrace_log::{FullPolicy, Limits, Log, LogError, Options};
use millrace_metadata::Request;
use millrace_settings::DiskFullPolicy;
use millrace_wire::NodeId;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::Broker;

/// The first and the longest pause before a failed directory is tried again.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));

pub(crate) struct Directories {
    each: Vec<Directory>,
    network_runtimes: Vec<Handle>,
    upkeep_runtime: Handle,
}

struct Directory {
    disk: Arc<dyn Disk>,
    file_system_bytes: u64,
    commit_runtime: Handle,
    state: Mutex<State>,
}

#[derive(Clone)]
enum State {
    Closed,
    /// It must be closed before the disk is opened again.
    OutOfService(Arc<Log>),
    InService(Arc<Log>),
}

impl Directories {
    pub fn new(
        disks: Vec<(Arc<dyn Disk>, u64)>,
        commit_runtimes: Vec<Handle>,
        upkeep_runtime: Handle,
    ) -> Self {
        let directory = |((disk, file_system_bytes), commit_runtime)| Directory {
            disk,
            file_system_bytes,
            commit_runtime,
            state: Mutex::new(State::Closed),
        };
        Self {
            each: disks
                .into_iter()
                .zip(commit_runtimes.iter().cloned().cycle())
                .map(directory)
                .collect(),
            network_runtimes: commit_runtimes,
            upkeep_runtime,
        }
    }

    pub fn count(&self) -> usize {
        self.each.len()
    }

    /// Where the links to and from `node` run.
    pub fn runtime_for(&self, node: NodeId) -> &Handle {
        self.network_runtime(node.0.unsigned_abs() as usize)
    }

    pub fn first_disk(&self) -> &Arc<dyn Disk> {
        &self.each[0].disk
    }

    pub fn upkeep_runtime(&self) -> &Handle {
        &self.upkeep_runtime
    }

    pub fn network_runtime(&self, turn: usize) -> &Handle {
        &self.network_runtimes[turn % self.network_runtimes.len()]
    }

    /// The logs in service, and whether that is all of them.
    pub fn in_service(&self) -> (Vec<Arc<Log>>, bool) {
        let logs: Vec<_> = self.each.iter().filter_map(Directory::serving).collect();
        let all = logs.len() == self.each.len();
        (logs, all)
    }
}

impl Directory {
    fn serving(&self) -> Option<Arc<Log>> {
        match &*self.state.lock() {
            State::InService(log) => Some(Arc::clone(log)),
            _ => None,
        }
    }
}

impl Broker {
    /// Each directory's path, the space that it may use, and its log if that is in service.
    pub(crate) fn directories(&self) -> impl Iterator<Item = (&Path, u64, Option<Arc<Log>>)> {
        self.directories.each.iter().map(|it| (it.disk.root(), self.space_bytes(it), it.serving()))
    }

    /// Whether every data directory is in service, and the node is not stopping.
    pub fn is_ready(&self) -> bool {
        !self.stopping.is_cancelled() && self.directories.in_service().1
    }

    /// The bytes of messages and journals in the directories that are in service.
    pub fn disk_bytes(&self) -> u64 {
        self.directories.in_service().0.iter().map(|log| log.used_bytes()).sum()
    }

    pub(crate) async fn open_directories(&self) -> Result<(), LogError> {
        for (number, directory) in self.directories.each.iter().enumerate() {
            match self.open_log(directory).await {
                Ok(log) => *directory.state.lock() = State::InService(log),
                // The node starts all the same, so that topics can be deleted to make room.
                Err(LogError::Disk(error)) if error.is_full() => tracing::error!("{error}"),
                Err(error) => return Err(error),
            }
            self.spawn(
                |broker| async move { broker.supervise(&broker.directories.each[number]).await },
            );
        }
        self.report_missing(&self.directories.in_service().0).await;
        Ok(())
    }

    pub(crate) async fn close_directories(&self) -> bool {
        let mut clean = true;
        for directory in &self.directories.each {
            if let Err(error) = self.close_log(directory).await {
                tracing::error!(
                    "{} will be recovered at the next start: {error}",
                    directory.disk.root().display()
                );
                clean = false;
            }
        }
        clean
    }

    async fn supervise(&self, directory: &Directory) {
        let root = directory.disk.root().display();
        let mut pause = RETRY_PAUSES.0;
        loop {
            let state = directory.state.lock().clone();
            if let State::InService(log) = state {
                let error = log.ended().await;
                tracing::error!("{root} is out of service: {error}");
            }
            // Its failure is known already.
            let _ = self.close_log(directory).await;
            tokio::time::sleep(pause).await;
            match self.reopen(directory).await {
                Ok(()) => {
                    tracing::info!("{root} is in service again");
                    pause = RETRY_PAUSES.0;
                }
                Err(error) => {
                    tracing::error!("{root} is still out of service: {error}");
                    pause = (pause * 2).min(RETRY_PAUSES.1);
                }
            }
        }
    }

    async fn reopen(
        &self,
        directory: &Directory,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let log = self.open_log(directory).await?;
        // Offsets that were given but not stored will be given again, so the old epochs must end.
        self.quorum
            .propose(Request::RenewLeadership { leader: self.id(), partitions: log.partitions() })
            .await?;
        *directory.state.lock() = State::InService(log);
        self.reconciled().await;
        Ok(())
    }

    async fn open_log(&self, directory: &Directory) -> Result<Arc<Log>, LogError> {
        let (log, _logged) =
            Log::open(Arc::clone(&directory.disk), self.log_options(directory)).await?;
        *directory.state.lock() = State::OutOfService(Arc::clone(&log));
        let broker = self.shared().ok_or(LogError::Closed)?;
        let (committer, committing) = (Arc::clone(&broker), Arc::clone(&log));
        directory
            .commit_runtime
            .spawn(async move { committing.run_commits(&committer.partitions).await });
        let kept = Arc::clone(&log);
        self.directories
            .upkeep_runtime
            .spawn(async move { kept.run_upkeep(&broker.partitions).await });
        self.report_recovery(&log).await?;
        Ok(log)
    }

    async fn close_log(&self, directory: &Directory) -> Result<(), LogError> {
        let (State::InService(log) | State::OutOfService(log)) = directory.state.lock().clone()
        else {
            return Ok(());
        };
        *directory.state.lock() = State::OutOfService(Arc::clone(&log));
        log.note_committed(&self.partitions);
        self.partitions.drop_log(&log);
        let closed = log.close().await;
        *directory.state.lock() = State::Closed;
        closed
    }

    /// Each directory's share of `disk.capacity.bytes`.
    fn capacity_bytes(&self) -> Option<u64> {
        self.settings().disk_capacity_bytes.map(|bytes| bytes / self.directories.each.len() as u64)
    }

    fn space_bytes(&self, directory: &Directory) -> u64 {
        directory.file_system_bytes.min(self.capacity_bytes().unwrap_or(u64::MAX))
    }

    fn log_options(&self, directory: &Directory) -> Options {
        let (settings, count) = (self.settings(), self.directories.each.len());
        Options {
            budget: self.budget.clone(),
            clock: self.clock(),
            limits: Limits::new(settings.memory_max_bytes / count, self.space_bytes(directory)),
            capacity_bytes: self.capacity_bytes(),
            full_policy: match settings.disk_full_policy {
                DiskFullPolicy::Reject => FullPolicy::Reject,
                DiskFullPolicy::DeleteOldest => FullPolicy::DeleteOldest {
                    high_watermark_percent: settings.disk_high_watermark_percent,
                },
            },
            cache_watermark_percent: settings.disk_high_watermark_percent,
            retention_interval: settings.log_retention_check_interval,
            compaction_interval: settings.log_cleaner_backoff.unwrap_or(Duration::MAX),
            producer_expiry_ms: settings.producer_id_expiration_ms,
            salt: self.random(),
            removed_topics: self
                .quorum
                .image()
                .removed_topics()
                .map(|removed| removed.id)
                .collect(),
        }
    }
}
