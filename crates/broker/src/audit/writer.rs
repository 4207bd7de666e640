//! Moves the backlog into the audit log's topic.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_access::audit::Backlog;
use millrace_metadata::{AUDIT_TOPIC, FeatureLevel, Topic};
use millrace_wire::{BatchBuilder, Codec, PartitionIndex};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::Broker;

/// Events that repeat within this time are counted.
const WINDOW: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a reader, or a node that stops, waits for the backlog to be stored.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);
const BATCH_BYTES: usize = 256 << 10;

/// These hold for each partition, and override whatever defaults the nodes have.
const SETTINGS: [(&str, &str); 5] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "34560000000"),
    ("retention.bytes", "536870912"),
    ("segment.bytes", "16777216"),
    ("unclean.leader.election.enable", "false"),
];

impl Broker {
    pub(crate) async fn run_audit_writer(&self) {
        let (audit, mut window_ends) = (&self.audit, None);
        loop {
            if window_ends.is_some_and(|at| at <= Instant::now()) {
                audit.backlog.lock().end_window(self.now().0);
                window_ends = None;
            }
            let (has_window, is_empty) = {
                let backlog = audit.backlog.lock();
                (backlog.has_window(), backlog.is_empty())
            };
            window_ends = window_ends.or_else(|| has_window.then(|| Instant::now() + WINDOW));
            if is_empty {
                audit.drained.notify_waiters();
                match window_ends {
                    Some(at) => _ = timeout_at(at, audit.added.notified()).await,
                    None => audit.added.notified().await,
                }
            } else if !self.store_audit_entries().await {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Stores the counts of repeated events too, before the node stops.
    pub(crate) async fn close_audit_log(&self) {
        self.audit.backlog.lock().end_window(self.now().0);
        self.audit.added.notify_one();
        if !self.drain_audit_backlog().await {
            tracing::warn!("Some events could not be stored in the audit log before the stop");
        }
    }

    /// Says whether the backlog has been stored, after waiting a while for that.
    pub(super) async fn drain_audit_backlog(&self) -> bool {
        let drained = self.audit.drained.notified();
        let is_empty = self.audit.backlog.lock().is_empty();
        is_empty || (self.can_have_audit_topic() && timeout(DRAIN_PATIENCE, drained).await.is_ok())
    }

    /// An older node would let clients write to it.
    fn can_have_audit_topic(&self) -> bool {
        self.image().feature_level() >= FeatureLevel(3)
    }

    /// Writes one batch of each shelf, and says whether any was stored.
    async fn store_audit_entries(&self) -> bool {
        let Some(topic) = self.audit_topic().await else { return false };
        let mut has_stored = false;
        for shelf in 0..Backlog::SHELVES {
            let Some((count, batch)) = self.next_audit_batch(shelf) else { continue };
            match self.write_own(topic.id, PartitionIndex(shelf as i32), batch).await {
                Ok(()) => {
                    self.audit.backlog.lock().stored(shelf, count);
                    has_stored = true;
                }
                Err(fault) => tracing::debug!("cannot write to the audit log: {fault}"),
            }
        }
        has_stored
    }

    fn next_audit_batch(&self, shelf: usize) -> Option<(usize, Bytes)> {
        let backlog = self.audit.backlog.lock();
        let (mut batch, now) = (BatchBuilder::new(Codec::None), self.now());
        for json in backlog.waiting(shelf) {
            batch.push(now, None, Some(json), &[]);
            if batch.size() >= BATCH_BYTES {
                break;
            }
        }
        (batch.record_count() > 0).then(|| (batch.record_count() as usize, batch.finish()))
    }

    async fn audit_topic(&self) -> Option<Arc<Topic>> {
        let known = self.image().topic(AUDIT_TOPIC).cloned();
        if known.is_some() || !self.can_have_audit_topic() {
            return known;
        }
        let overrides = SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let shape = (Backlog::SHELVES as i32, self.settings().offsets_topic_replication_factor);
        self.create_internal(AUDIT_TOPIC, shape, overrides).await
    }
}
