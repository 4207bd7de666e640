//! Moves journalled bytes to their segments, and lets go of the memory that held them.

use std::mem::take;
use std::time::Duration;
use std::vec::IntoIter;

use millrace_disk::{BLOCK, Op};
use millrace_wire::PartitionId;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::log::State;
use crate::partition::Partition;
use crate::round_plan::Claim;
use crate::{Log, LogError};

/// The most that one write stages.
const WRITE_BYTES: u64 = 2 << 20;
/// Smaller writes go through the page cache, which merges them.
const DIRECT_WRITE_BYTES: u64 = 128 << 10;
/// How much one step of a sweep takes on while it holds the lock.
const STEP_PARTITIONS: usize = 128;
const STEP_BYTES: u64 = 4 << 20;
/// The pause before trying again when others hold the memory that is wanted.
const PRESSED_PAUSE: Duration = Duration::from_millis(5);
/// The least time from one early sweep to the next.
const EARLY_PAUSE: Duration = Duration::from_millis(10);

/// Syncs wait behind a sweep's writes. So under a light load, where that wait is most of the slowest
/// latencies, partitions are swept early and one at a time. With up to a few hundred busy partitions,
/// a sweep of all is then never due.
#[derive(Default)]
pub(crate) struct EarlySweep {
    partition: Option<PartitionId>,
    asked_at: Option<Instant>,
}

impl Log {
    /// Has one partition of a light round swept, if it has enough for a write of its own.
    pub(crate) fn sweep_early(&self, claims: &[Claim]) {
        let (now, enough) = (Instant::now(), self.options.limits.sweep_bytes_per_partition / 4);
        let state = &mut *self.state.lock();
        if state.early_sweep.asked_at.is_some_and(|at| now < at + EARLY_PAUSE) {
            return;
        }
        let has_enough = |id: &PartitionId| {
            state.partitions.get(id).is_some_and(|it| it.tail.synced >= it.tail.swept + enough)
        };
        if let Some(id) = claims.iter().map(|claim| claim.partition).find(has_enough) {
            state.early_sweep = EarlySweep { partition: Some(id), asked_at: Some(now) };
            self.wake.early_sweep.notify_one();
        }
    }

    pub(crate) fn sweep_is_due(&self, state: &State) -> bool {
        state.unswept_bytes >= self.sweep_bytes(state)
    }

    fn sweep_bytes(&self, state: &State) -> u64 {
        let limits = &self.options.limits;
        let wanted = state.unswept.len() as u64 * limits.sweep_bytes_per_partition;
        wanted.clamp(limits.sweep_bytes.0, limits.sweep_bytes.1)
    }

    /// Lets a sweep that is falling behind take a step. Rounds would otherwise win the disk from it
    /// until the memory budget is spent.
    pub(crate) async fn keep_pace_with_sweep(&self) -> Result<(), LogError> {
        let stepped = self.wake.sweep_step.notified();
        let is_behind = {
            let state = self.state.lock();
            let most = (self.sweep_bytes(&state) / 4 * 5).max(self.options.limits.cache_bytes);
            state.is_sweeping && state.unswept_bytes > most
        };
        if is_behind { self.until(stepped).await } else { Ok(()) }
    }

    pub(crate) fn eviction_is_due(&self, state: &State) -> bool {
        state.weight_appended - state.weight_at_eviction > self.options.limits.cache_bytes / 8
    }

    pub(crate) async fn run_sweeps(&self) -> Result<(), LogError> {
        let budget = &self.options.budget;
        loop {
            let is_early = self.until(async {
                tokio::select! {
                    biased;
                    () = self.wake.sweep.notified() => false,
                    () = budget.pressed() => false,
                    () = self.wake.early_sweep.notified() => true,
                }
            });
            if is_early.await? {
                let _sweeping = self.sweeping.lock().await;
                let todo = Vec::from_iter(self.state.lock().early_sweep.partition.take());
                self.sweep_lane(&Mutex::new(todo.into_iter())).await?;
                continue;
            }
            let mut keep_bytes = self.options.limits.cache_bytes;
            self.evict(keep_bytes);
            if self.sweep_is_due(&self.state.lock()) || budget.is_pressed() {
                self.sweep().await?;
                self.evict(keep_bytes);
            }
            while budget.is_pressed() && keep_bytes > 0 {
                keep_bytes /= 4;
                self.evict(keep_bytes);
            }
            if budget.is_pressed() {
                self.until(tokio::time::sleep(PRESSED_PAUSE)).await?;
            }
        }
    }

    /// Writes every partition's synced bytes to its segments, but for those that a round is writing.
    pub(crate) async fn sweep(&self) -> Result<(), LogError> {
        let _sweeping = self.sweeping.lock().await;
        let todo = {
            let state = &mut *self.state.lock();
            state.is_sweeping = true;
            Mutex::new(state.unswept.clone().into_iter())
        };
        // One lane stages its bytes while the other's are on their way to the disk.
        let (first, second) = tokio::join!(biased; self.sweep_lane(&todo), self.sweep_lane(&todo));
        first.and(second)?;
        let state = &mut *self.state.lock();
        state.is_sweeping = false;
        self.wake.sweep_step.notify_waiters();
        state.unswept.retain(|id| {
            state.partitions.get_mut(id).is_some_and(|partition| {
                partition.listed.unswept = partition.tail.swept < partition.tail.end;
                partition.listed.unswept
            })
        });
        Ok(())
    }

    async fn sweep_lane(&self, todo: &Mutex<IntoIter<PartitionId>>) -> Result<(), LogError> {
        while todo.lock().len() > 0 {
            let (started, ops) = self.start_step(&mut *todo.lock());
            self.write(ops).await?;
            let state = &mut *self.state.lock();
            for (id, to) in started {
                if let Some(partition) = state.partitions.get_mut(&id) {
                    state.unswept_bytes -= partition.finish_writing(to);
                }
            }
            self.wake.sweep_step.notify_waiters();
        }
        Ok(())
    }

    fn start_step(
        &self,
        todo: &mut impl Iterator<Item = PartitionId>,
    ) -> (Vec<(PartitionId, u64)>, Vec<Op>) {
        let (mut started, mut ops, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut state = self.state.lock();
        for id in todo.take(STEP_PARTITIONS) {
            let Some(partition) = state.partitions.get_mut(&id) else { continue };
            let to = partition.sweep_target();
            if !partition.writing && partition.tail.swept < to {
                bytes += to - partition.tail.swept;
                ops.append(&mut partition.start_writing(to));
                started.push((id, to));
            }
            if bytes >= STEP_BYTES {
                break;
            }
        }
        (started, ops)
    }

    /// Drops the swept batches that are not among the last `keep_bytes` appended.
    pub(crate) fn evict(&self, keep_bytes: u64) {
        let (cached, before) = {
            let mut state = self.state.lock();
            state.weight_at_eviction = state.weight_appended;
            (take(&mut state.cached), state.weight_appended.saturating_sub(keep_bytes))
        };
        let mut evicted = Vec::new();
        for step in cached.chunks(STEP_PARTITIONS) {
            evicted.clear();
            let state = &mut *self.state.lock();
            for id in step {
                let Some(partition) = state.partitions.get_mut(id) else { continue };
                partition.tail.evict(before, &mut evicted);
                partition.listed.cached = !partition.tail.is_empty();
                if partition.listed.cached {
                    state.cached.push(*id);
                }
            }
        }
    }
}

impl Partition {
    /// A large write stops at a block's end. The rest would be a write of its own, and can wait.
    fn sweep_target(&self) -> u64 {
        let (synced, origin) = (self.tail.synced, self.active().origin);
        let len = synced.saturating_sub(self.tail.swept.max(origin));
        if len >= DIRECT_WRITE_BYTES + BLOCK as u64 {
            synced - (synced - origin) % BLOCK as u64
        } else {
            synced
        }
    }

    /// The writes that bring its segments up to `to` in the stream.
    pub(crate) fn start_writing(&mut self, to: u64) -> Vec<Op> {
        self.writing = true;
        let mut ops = Vec::new();
        for span in self.spans(self.tail.swept..to) {
            let (file, origin) = (self.path(span.segment), span.segment.origin);
            let direct = span.stream.end - span.stream.start >= DIRECT_WRITE_BYTES;
            let mut from = span.stream.start;
            while from < span.stream.end {
                let position = from - origin;
                let mut end = span.stream.end;
                if end - from > WRITE_BYTES {
                    end = from + WRITE_BYTES - position % BLOCK as u64;
                }
                let run = self.tail.run(from..end);
                let fill = Box::new(move |out: &mut [u8]| run.copy_to(out));
                ops.push(Op::Write {
                    file: file.clone(),
                    position,
                    len: (end - from) as usize,
                    direct,
                    fill,
                });
                from = end;
            }
        }
        ops
    }

    /// Returns how many bytes were written.
    pub(crate) fn finish_writing(&mut self, to: u64) -> u64 {
        self.writing = false;
        to - std::mem::replace(&mut self.tail.swept, to)
    }
}
