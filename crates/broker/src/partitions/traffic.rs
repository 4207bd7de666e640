//! The table as monitoring sees it. Each call holds the lock for a few partitions only.

use std::sync::Arc;

use millrace_log::Log;
use millrace_wire::{Offset, PartitionId, PartitionIndex, Timestamp, TopicId};
use smallvec::SmallVec;

use super::{Partitions, TopicKey};
use crate::observe::TrafficMeter;

/// A hosted partition at one moment.
pub(crate) struct Glance {
    pub id: PartitionId,
    pub log: Arc<Log>,
    pub is_led: bool,
    /// The end that clients are told, if this node leads and knows it.
    pub latest: Option<Offset>,
    pub traffic: TrafficMeter,
}

impl Partitions {
    /// Those of `ids` that are in service here.
    pub fn glance(&self, ids: &[PartitionId]) -> Vec<Glance> {
        let (mut glances, mut table) = (Vec::with_capacity(ids.len()), self.table.lock());
        for &id in ids {
            let Ok(hosted) = table.topics.hosted(id) else { continue };
            let (replica, log) = (&hosted.replica, Arc::clone(&hosted.log));
            let is_led = replica.leads(None).is_ok();
            let latest = (is_led && replica.is_settled()).then(|| replica.high_watermark());
            glances.push(Glance { id, log, is_led, latest, traffic: hosted.traffic });
        }
        glances
    }

    /// Counts the bytes that a consumer is given, and sums them up for each run of one topic.
    pub fn count_reads<'a>(
        &self,
        reads: impl Iterator<Item = (TopicKey<'a>, PartitionIndex, usize)>,
        now: Timestamp,
    ) -> SmallVec<[(TopicId, usize); 2]> {
        let (mut table, mut sums) = (None, SmallVec::<[(TopicId, usize); 2]>::new());
        for (key, index, bytes) in reads.filter(|(_, _, bytes)| *bytes > 0) {
            let topics = &mut table.get_or_insert_with(|| self.table.lock()).topics;
            let Ok(hosted) = topics.entry(key).and_then(|it| it.hosted(index)) else { continue };
            hosted.traffic.add(now, [0, bytes as u64, 0]);
            match sums.last_mut() {
                Some((topic, sum)) if *topic == hosted.id.topic => *sum += bytes,
                _ => sums.push((hosted.id.topic, bytes)),
            }
        }
        sums
    }
}
