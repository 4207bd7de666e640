//! The keys that take most of a topic's bytes.
//!
//! A few batches a second of each topic are picked, each standing for the bytes since the last. They
//! are opened on the upkeep thread, so a write pays one addition and two loads.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::quality::FixedState;
use millrace_wire::{Batch, Timestamp, TopicId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::Broker;

/// The mean time between two picks of a busy topic, and the time after which any write is picked.
const PICK_EVERY_MS: i64 = 250;
const LONGEST_GAP_MS: i64 = 2000;
/// Picks that find the queue full are dropped. With the pause, that bounds the work for all topics.
const QUEUED_PICKS: usize = 8;
const PAUSE: Duration = Duration::from_millis(5);
/// Of a batch's first bytes, about so many records are looked at.
const OPENED_BYTES: usize = 1 << 20;
const RECORDS_PER_PICK: usize = 16;
/// A longer key is known by its start.
const KEY_BYTES: usize = 96;
const KEYS_PER_TOPIC: usize = 32;
/// Past this many, the quieter half is forgotten.
const MAX_TOPICS: usize = 2048;
const HALF_LIFE_MS: f64 = 60_000.0;

/// Decides which of one topic's batches are picked. Races only blur the weights.
#[derive(Default)]
pub(crate) struct Picker {
    passed_bytes: AtomicU64,
    gap_bytes: AtomicU64,
    picked_at: AtomicI64,
}

/// The topic, the batch, and the bytes that it stands for.
type Pick = (TopicId, Batch, u64);

pub(super) struct Keys {
    picks: mpsc::Sender<Pick>,
    queue: tokio::sync::Mutex<mpsc::Receiver<Pick>>,
    tallies: Mutex<BTreeMap<TopicId, Tally>>,
}

/// Bytes by key, which fade with age. A new key takes the place of the lightest (Space-Saving).
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    at: Timestamp,
    total: f64,
    keys: Vec<Count>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Count {
    key: Option<Vec<u8>>,
    /// What was seen of this key, and what it may have had before it got its place.
    seen: f64,
    inherited: f64,
}

#[derive(Clone, Debug)]
pub struct BusyKey {
    pub key: Option<Vec<u8>>,
    /// Of the bytes written in the last few minutes. An estimate.
    pub percent: f64,
}

impl Picker {
    /// Gives the bytes that the batch stands for, if it is picked.
    #[inline]
    fn pick(&self, bytes: u64, now: Timestamp) -> Option<u64> {
        let passed = self.passed_bytes.fetch_add(bytes, Relaxed) + bytes;
        let elapsed_ms = now.0.abs_diff(self.picked_at.load(Relaxed));
        if passed < self.gap_bytes.load(Relaxed) && elapsed_ms < LONGEST_GAP_MS as u64 {
            return None;
        }
        // Keys often come in turns, so even gaps would miss some.
        let chance = 0.5 + (dice((now, passed)) % 1024) as f64 / 1024.0;
        let gap = passed as f64 * PICK_EVERY_MS as f64 / elapsed_ms.max(1) as f64;
        self.gap_bytes.store((gap * chance) as u64, Relaxed);
        self.picked_at.store(now.0, Relaxed);
        Some(self.passed_bytes.swap(0, Relaxed))
    }
}

fn dice(seed: (Timestamp, u64)) -> u64 {
    FixedState::default().hash_one(seed)
}

impl Default for Keys {
    fn default() -> Self {
        let (picks, queue) = mpsc::channel(QUEUED_PICKS);
        Self { picks, queue: queue.into(), tallies: Mutex::default() }
    }
}

impl Keys {
    pub fn of(&self, topic: TopicId, now: Timestamp) -> Option<Tally> {
        self.tallies.lock().get(&topic).cloned().map(|mut tally| {
            tally.fade(now);
            tally
        })
    }

    fn count(&self, (topic, batch, weight): Pick, now: Timestamp) {
        let stride = (batch.header().record_count as usize).div_ceil(RECORDS_PER_PICK).max(1);
        let (mut number, mut opened, mut seen) =
            (dice((now, weight)) as usize % stride, 0, Vec::new());
        // The batch has passed its checks, and a sample that is cut short is still one.
        _ = batch.for_each_record(|record| {
            let bytes = 1 + record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
            if number.is_multiple_of(stride) {
                seen.push((record.key.map(|key| key[..key.len().min(KEY_BYTES)].to_vec()), bytes));
            }
            (number, opened) = (number + 1, opened + bytes);
            if opened < OPENED_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let scale = weight as f64 / seen.iter().map(|(_, bytes)| *bytes).sum::<usize>() as f64;
        let mut tallies = self.tallies.lock();
        if tallies.len() >= MAX_TOPICS && !tallies.contains_key(&topic) {
            tallies.values_mut().for_each(|tally| tally.fade(now));
            let mut totals: Vec<_> = tallies.values().map(|tally| tally.total).collect();
            let (_, &mut median, _) = totals.select_nth_unstable_by(MAX_TOPICS / 2, f64::total_cmp);
            tallies.retain(|_, tally| tally.total > median);
        }
        let tally = tallies.entry(topic).or_default();
        tally.fade(now);
        seen.into_iter().for_each(|(key, bytes)| tally.add(key, bytes as f64 * scale));
    }
}

impl Tally {
    fn fade(&mut self, now: Timestamp) {
        let left = 0.5_f64.powf(now.ms_since(self.at).max(0) as f64 / HALF_LIFE_MS);
        (self.at, self.total) = (now, self.total * left);
        for count in &mut self.keys {
            (count.seen, count.inherited) = (count.seen * left, count.inherited * left);
        }
    }

    fn add(&mut self, key: Option<Vec<u8>>, bytes: f64) {
        self.total += bytes;
        let most = |count: &Count| count.seen + count.inherited;
        if let Some(count) = self.keys.iter_mut().find(|count| count.key == key) {
            count.seen += bytes;
        } else if self.keys.len() < KEYS_PER_TOPIC {
            self.keys.push(Count { key, seen: bytes, inherited: 0.0 });
        } else if let Some(least) = self.keys.iter_mut().min_by(|a, b| most(a).total_cmp(&most(b)))
        {
            *least = Count { key, seen: bytes, inherited: most(least) };
        }
    }
}

/// The keys of several nodes' tallies, the busiest first. A topic that has faded to under a byte has none.
pub(super) fn busiest(tallies: Vec<Tally>) -> Vec<BusyKey> {
    let total: f64 = tallies.iter().map(|tally| tally.total).sum();
    let mut by_key = BTreeMap::<_, f64>::new();
    for count in tallies.into_iter().flat_map(|tally| tally.keys).filter(|_| total >= 1.0) {
        *by_key.entry(count.key).or_default() += count.seen;
    }
    let keys = by_key.into_iter().map(|(key, seen)| BusyKey { key, percent: 100.0 * seen / total });
    let mut keys = Vec::from_iter(keys);
    keys.sort_by(|a, b| b.percent.total_cmp(&a.percent));
    keys
}

impl Broker {
    #[inline]
    pub(crate) fn sample_keys(
        &self,
        topic: TopicId,
        picker: &Picker,
        batch: &Batch,
        now: Timestamp,
    ) {
        if let Some(weight) = picker.pick(batch.size() as u64, now)
            && !self.budget.is_pressed()
        {
            _ = self.observer.keys.picks.try_send((topic, batch.clone(), weight));
        }
    }

    pub(super) async fn count_keys(&self) {
        let keys = &self.observer.keys;
        let mut queue = keys.queue.lock().await;
        while let Some(pick) = queue.recv().await {
            keys.count(pick, self.now());
            tokio::time::sleep(PAUSE).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use millrace_wire::{BatchBuilder, Codec};

    use super::*;

    fn batch_with(key: &str) -> Batch {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(Timestamp(0), Some(key.as_bytes()), Some(&[0; 200]), &[]);
        Batch::stored(builder.finish()).unwrap()
    }

    #[test]
    fn a_few_picks_a_second_find_a_hot_key_among_many_that_come_in_turns() {
        let (keys, picker, topic) = (Keys::default(), Picker::default(), TopicId::default());
        let (bytes, mut picks) = (batch_with("hot").size() as u64, 0);
        for ms in 1..=300_000 {
            if let Some(weight) = picker.pick(bytes, Timestamp(ms)) {
                let key = if ms % 5 < 2 { "hot".to_owned() } else { ms.to_string() };
                keys.count((topic, batch_with(&key), weight), Timestamp(ms));
                picks += 1;
            }
        }
        assert!((900..1500).contains(&picks), "{picks}");
        let tally = keys.of(topic, Timestamp(300_000)).unwrap();
        assert_eq!(tally.keys.len(), KEYS_PER_TOPIC);
        let found = busiest(vec![tally]);
        assert_eq!(found[0].key.as_deref(), Some(&b"hot"[..]));
        assert!((32.0..48.0).contains(&found[0].percent) && found[1].percent < 2.0, "{found:?}");
        assert!(busiest(Vec::from_iter(keys.of(topic, Timestamp(3_600_000)))).is_empty());
    }
}
