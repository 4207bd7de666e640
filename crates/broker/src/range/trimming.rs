//! Deletes the records of lanes once they are routed. Nothing else deletes from a lane.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use millrace_log::Log;
use millrace_wire::{LeaderEpoch, Offset, PartitionId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Lane;
use crate::{Broker, TopicKey};

/// Trimming costs a checkpoint of the lanes, so it waits for this long or for this much. A lane's next
/// leader reads all that was not trimmed again.
const PAUSE: Duration = Duration::from_secs(2);
const BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Trims {
    due: Mutex<Due>,
    has_any: Notify,
    has_much: Notify,
}

#[derive(Default)]
struct Due {
    starts: BTreeMap<PartitionId, (LeaderEpoch, Offset)>,
    bytes: usize,
}

impl Trims {
    /// The lane is routed up to `end`, which is `bytes` further than before.
    pub fn note(&self, lane: &Lane, end: Offset, bytes: usize) {
        let mut due = self.due.lock();
        if due.starts.is_empty() {
            self.has_any.notify_one();
        }
        due.starts.insert(lane.id, (lane.epoch, end));
        if (due.bytes + 1..=due.bytes + bytes).contains(&BYTES) {
            self.has_much.notify_one();
        }
        due.bytes += bytes;
    }

    pub fn cancel(&self, lane: PartitionId) {
        self.due.lock().starts.remove(&lane);
    }
}

impl Broker {
    pub(super) async fn trim_lanes(&self) {
        let trims = &self.ranges.trims;
        loop {
            trims.has_any.notified().await;
            _ = timeout(PAUSE, trims.has_much.notified()).await;
            let mut by_log: Vec<(Arc<Log>, Vec<_>)> = Vec::new();
            let due = take(&mut *trims.due.lock());
            for (id, (epoch, start)) in due.starts {
                let led = self.partitions.led(TopicKey::Id(id.topic), id.index, Some(epoch));
                let Ok(led) = led else { continue };
                match by_log.iter_mut().find(|(log, _)| Arc::ptr_eq(log, &led.log)) {
                    Some((_, starts)) => starts.push((id, start)),
                    None => by_log.push((led.log, vec![(id, start)])),
                }
            }
            for (log, starts) in by_log {
                // After a failure of the log, the lanes' next leaders trim them.
                _ = log.delete_before(starts.clone()).await;
                starts.into_iter().for_each(|(id, _)| self.partitions.start_moved(id));
            }
        }
    }
}
