//! Decides from a topic's traffic which partitions to split and which to merge.
//!
//! A partition must be hot, or a pair cold, without a break for some time. A new partition starts from
//! nothing, so that time is its cool-down too.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

use millrace_wire::PartitionIndex;
use serde::{Deserialize, Serialize};

use crate::traffic::{Sample, Samples};
use crate::{KeyHash, KeyRange, Lineage, Reshape, Traffic};

/// A wrong merge costs more than a late one, so it waits for this many cool-downs.
const MERGE_PATIENCE: u32 = 3;
/// A split must leave each child at least one part in this many of the traffic. If no point does, one
/// key has most of it.
const SMALLEST_SHARE: u64 = 5;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub split_bytes_per_second: Option<u64>,
    /// Of two neighbours together.
    pub merge_bytes_per_second: Option<u64>,
    /// Open ones.
    pub max_partitions: usize,
    pub cool_down: Duration,
}

/// A partition that stays over its limit, and is not split.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overload {
    pub partition: PartitionIndex,
    pub bytes_per_second: u64,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// One key has `percent` of its traffic. `key` is that key's first 64 bytes.
    HotKey {
        hash: KeyHash,
        key: Option<Vec<u8>>,
        percent: u8,
    },
    MaxPartitions,
}

#[derive(Default)]
pub struct Resizer {
    hot: BTreeMap<PartitionIndex, Heat>,
    /// For how long each pair of neighbours has been cold.
    cold: BTreeMap<(PartitionIndex, PartitionIndex), Duration>,
    overloads: BTreeMap<PartitionIndex, Overload>,
}

/// What is known of a hot partition since it was last judged.
#[derive(Default)]
struct Heat {
    time: Duration,
    bytes: u64,
    samples: Samples,
}

impl Limits {
    /// How often to [`observe`](Resizer::observe).
    pub fn interval(&self) -> Duration {
        (self.cool_down / 5).min(Duration::from_secs(10))
    }
}

impl Resizer {
    /// Takes all the traffic of the last `elapsed`, and says what to do. No two name one partition.
    pub fn observe(
        &mut self,
        lineage: &Lineage,
        limits: &Limits,
        traffic: Traffic,
        elapsed: Duration,
    ) -> Vec<Reshape> {
        let open = lineage.open();
        let bytes = |partition| traffic.bytes.get(&partition).copied().unwrap_or(0);

        let mut cold_before = take(&mut self.cold);
        for pair in open.windows(2).map(|pair| (pair[0].0, pair[1].0)) {
            let together = rate(bytes(pair.0) + bytes(pair.1), elapsed);
            if limits.merge_bytes_per_second.is_some_and(|limit| together < limit) {
                self.cold.insert(pair, cold_before.remove(&pair).unwrap_or_default() + elapsed);
            }
        }

        let (mut hot_before, mut samples) = (take(&mut self.hot), traffic.samples.kept);
        samples.sort_by_key(|sample| sample.hash);
        for &(partition, range) in &open {
            let bytes = bytes(partition);
            if limits.split_bytes_per_second.is_some_and(|limit| rate(bytes, elapsed) > limit) {
                let mut heat = hot_before.remove(&partition).unwrap_or_default();
                (heat.time, heat.bytes) = (heat.time + elapsed, heat.bytes + bytes);
                heat.samples.extend(within(&samples, range).iter().cloned());
                self.hot.insert(partition, heat);
            }
        }
        self.overloads.retain(|partition, _| self.hot.contains_key(partition));

        let mut reshapes = self.merges(&open, limits);
        let room = limits.max_partitions.saturating_sub(open.len() - reshapes.len());
        reshapes.extend(self.splits(room, limits));
        reshapes
    }

    pub fn overloads(&self) -> impl Iterator<Item = &Overload> {
        self.overloads.values()
    }

    fn merges(&self, open: &[(PartitionIndex, KeyRange)], limits: &Limits) -> Vec<Reshape> {
        let patience = limits.cool_down.saturating_mul(MERGE_PATIENCE);
        let (mut merges, mut taken) = (Vec::new(), None);
        for (lower, upper) in open.windows(2).map(|pair| (pair[0].0, pair[1].0)) {
            let is_due = self.cold.get(&(lower, upper)).is_some_and(|time| *time >= patience);
            if is_due && taken != Some(lower) {
                merges.push(Reshape::Merge(lower, upper));
                taken = Some(upper);
            }
        }
        merges
    }

    /// At most `room`, the hottest first.
    fn splits(&mut self, room: usize, limits: &Limits) -> Vec<Reshape> {
        let due = self
            .hot
            .iter_mut()
            .filter(|(_, heat)| heat.time >= limits.cool_down && !heat.samples.kept.is_empty());
        let mut due: Vec<_> = due.map(|(partition, heat)| (*partition, take(heat))).collect();
        due.sort_by_key(|(_, heat)| Reverse(rate(heat.bytes, heat.time)));
        let mut splits = Vec::new();
        for (partition, Heat { time, bytes, samples }) in due {
            let cause = match halving_point(samples.kept) {
                Ok(at) if splits.len() < room => {
                    splits.push(Reshape::Split { partition, at: Some(at) });
                    self.overloads.remove(&partition);
                    continue;
                }
                Ok(_) => Cause::MaxPartitions,
                Err(hot_key) => hot_key,
            };
            let bytes_per_second = rate(bytes, time);
            self.overloads.insert(partition, Overload { partition, bytes_per_second, cause });
        }
        splits
    }
}

fn rate(bytes: u64, time: Duration) -> u64 {
    (bytes as f64 / time.as_secs_f64()) as u64
}

fn within(sorted: &[Sample], range: KeyRange) -> &[Sample] {
    let place = |bound| sorted.partition_point(|sample| sample.hash < bound);
    &sorted[place(range.from)..place(range.to)]
}

/// The hash that divides the bytes of `samples`, which are not empty, most evenly.
fn halving_point(mut samples: Vec<Sample>) -> Result<KeyHash, Cause> {
    samples.sort_by_key(|sample| sample.hash);
    samples.dedup_by(|repeat, first| {
        let is_same = repeat.hash == first.hash;
        first.bytes += if is_same { repeat.bytes } else { 0 };
        is_same
    });
    let (total, mut below) = (samples.iter().map(|sample| sample.bytes).sum::<u64>(), 0);
    let points = samples.windows(2).map(|pair| {
        below += pair[0].bytes;
        (below.min(total - below), KeyRange { from: pair[0].hash, to: pair[1].hash }.middle())
    });
    match points.max() {
        Some((lighter, at)) if lighter * SMALLEST_SHARE >= total => Ok(at),
        _ => {
            let heaviest = samples.into_iter().max_by_key(|sample| sample.bytes);
            let Sample { hash, key, bytes } = heaviest.expect("there are samples");
            Err(Cause::HotKey { hash, key, percent: (bytes * 100 / total) as u8 })
        }
    }
}
