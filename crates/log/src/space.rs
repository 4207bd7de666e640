//! Keeping the disk from filling.
//!
//! An append takes its room before it gets offsets. Clients are refused while twice the reserve is
//! left, and internal topics at half of it. A file of the reserve's size stands ready to be given
//! up, so that the node can still store what it acknowledged, start and delete when somebody else
//! fills the disk.

use std::time::Duration;

use millrace_disk::{Op, path};
use tokio::time::timeout;

use crate::journal::Place;
use crate::log::State;
use crate::{FullPolicy, Log, LogError, Options, Replicas};

pub(crate) const RESERVE: &str = "reserve";
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
/// Refused appends ask for a measurement; this keeps them from asking without pause.
const MEASURE_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Space {
    /// The bytes of all segments, those still in memory included.
    segment_bytes: u64,
    pub catalog_bytes: u64,
    /// What the file system had free for us at the last measurement, with the reserve file.
    free_bytes: u64,
    /// Counts every byte taken, and the count at that measurement.
    taken: u64,
    taken_when_measured: u64,
    /// Taking this much calls for a new measurement.
    measure_every_bytes: u64,
    holds_reserve: bool,
    /// Small enough that deleting the oldest segment deletes little that is new.
    pub max_segment_bytes: u64,
    pub max_tiered_segment_bytes: u64,
}

impl Default for Space {
    fn default() -> Self {
        Self {
            segment_bytes: 0,
            catalog_bytes: 0,
            free_bytes: 0,
            taken: 0,
            taken_when_measured: 0,
            measure_every_bytes: 0,
            holds_reserve: false,
            max_segment_bytes: u64::MAX,
            max_tiered_segment_bytes: u64::MAX,
        }
    }
}

impl Space {
    pub fn take(&mut self, segment_bytes: u64) {
        self.segment_bytes += segment_bytes;
        self.taken += segment_bytes;
    }

    pub fn release(&mut self, segment_bytes: u64) {
        self.segment_bytes -= segment_bytes;
    }

    pub fn is_stale(&self) -> bool {
        self.taken - self.taken_when_measured >= self.measure_every_bytes
    }

    fn free_now(&self) -> u64 {
        self.free_bytes.saturating_sub(self.taken - self.taken_when_measured)
    }
}

impl State {
    pub(crate) fn used_bytes(&self) -> u64 {
        self.space.segment_bytes + self.space.catalog_bytes + self.journal.bytes()
    }

    /// The bytes that the directory may still grow by, the reserve included.
    pub(crate) fn room(&self, options: &Options) -> u64 {
        let within_capacity = options
            .capacity_bytes
            .map_or(u64::MAX, |bytes| bytes.saturating_sub(self.used_bytes()));
        self.space.free_now().min(within_capacity)
    }

    pub(crate) fn place_round(&mut self, number: u64, len: u64) -> Place {
        let before = self.journal.bytes();
        let place = self.journal.place(number, len);
        self.space.taken += self.journal.bytes() - before;
        place
    }
}

impl Log {
    pub(crate) fn room_to_leave(&self, internal: bool) -> u64 {
        let reserve = self.options.limits.reserve_bytes;
        if internal { reserve / 2 } else { reserve * 2 }
    }

    pub(crate) async fn run_space(&self, replicas: &dyn Replicas) -> Result<(), LogError> {
        let mut was_full = false;
        loop {
            self.measure_space().await?;
            self.adjust_reserve().await?;
            self.delete_oldest(self.options.cache_watermark_percent.into(), true, replicas).await?;
            if let FullPolicy::DeleteOldest { high_watermark_percent } = self.options.full_policy {
                self.delete_oldest(high_watermark_percent.into(), false, replicas).await?;
            }
            let limits = &self.options.limits;
            let is_full = self.state.lock().room(&self.options)
                < self.room_to_leave(false) + limits.journal_file_bytes;
            if is_full {
                let spare = self.state.lock().journal.shrink(limits.journal_file_bytes);
                self.write(spare).await?;
            }
            if is_full && !was_full {
                tracing::warn!(
                    "{} is nearly full: a write that finds no room is refused",
                    self.root().display()
                );
            }
            was_full = is_full;
            self.until(tokio::time::sleep(MEASURE_PAUSE)).await?;
            let _ = self.until(timeout(MEASURE_INTERVAL, self.wake.space.notified())).await?;
        }
    }

    pub(crate) async fn measure_space(&self) -> Result<(), LogError> {
        let (taken, unswept_bytes, holds_reserve) = {
            let state = self.state.lock();
            (state.space.taken, state.unswept_bytes, state.space.holds_reserve)
        };
        let reserve = if holds_reserve { self.options.limits.reserve_bytes } else { 0 };
        let free = self.watch(self.disk.free_bytes()).await?;
        let state = &mut *self.state.lock();
        state.space.free_bytes = free.saturating_add(reserve).saturating_sub(unswept_bytes);
        state.space.taken_when_measured = taken;
        let usable = state.used_bytes().saturating_add(state.room(&self.options));
        state.space.measure_every_bytes = (usable / 128).min(self.options.limits.reserve_bytes / 2);
        if self.options.full_policy != FullPolicy::Reject {
            state.space.max_segment_bytes = usable / 128;
        }
        // Only sealed segments are uploaded, so the open ones must leave most of the disk free.
        state.space.max_tiered_segment_bytes = usable / 4 / state.partitions.len().max(32) as u64;
        Ok(())
    }

    /// At opening: gives the reserve file up, since recovery may need its space.
    pub(crate) async fn give_up_reserve(&self) -> Result<(), LogError> {
        self.write(vec![Op::Remove(path(RESERVE))]).await
    }

    async fn adjust_reserve(&self) -> Result<(), LogError> {
        let len = self.options.limits.reserve_bytes;
        let (held, room) = {
            let state = self.state.lock();
            (state.space.holds_reserve, state.room(&self.options))
        };
        let mut hold = room >= if held { len * 3 / 2 } else { len * 2 };
        if hold == held {
            return Ok(());
        }
        // While this changes, a measurement errs on the low side.
        self.state.lock().space.holds_reserve = false;
        if hold {
            let file = || path(RESERVE);
            let allocate = Op::Allocate { file: file(), len };
            let ops = vec![allocate, Op::Sync(file()), Op::Close(file()), Op::SyncDir(path(""))];
            hold = self.disk.run(ops).await.is_ok();
        }
        if !hold {
            self.write(vec![Op::Remove(path(RESERVE))]).await?;
        }
        self.state.lock().space.holds_reserve = hold;
        if held {
            // Whoever filled the disk may take this space too. Reads and recovery then need none.
            self.checkpoint().await?;
        }
        self.measure_space().await
    }

    /// Deletes the segments that were stored earliest, across topics, until use is below the watermark.
    /// With `only_copies`, just those that are uploaded.
    async fn delete_oldest(
        &self,
        percent: u64,
        only_copies: bool,
        replicas: &dyn Replicas,
    ) -> Result<(), LogError> {
        let mut excess = {
            let state = self.state.lock();
            let (used, room) = (state.used_bytes(), state.room(&self.options));
            let usable = used.saturating_add(room);
            // Deleting must begin before clients are refused, whatever the watermark.
            let refusing_at = usable.saturating_sub(self.room_to_leave(false) + usable / 64);
            used.saturating_sub((usable / 100 * percent).min(refusing_at))
        };
        if excess == 0 {
            return Ok(());
        }
        let mut candidates = Vec::new();
        let ids: Vec<_> = {
            let state = self.state.lock();
            let concerned =
                state.partitions.values().filter(|it| it.config.is_tiered || !only_copies);
            concerned.map(|it| it.id).collect()
        };
        if ids.is_empty() {
            return Ok(());
        }
        for id in ids {
            let committed = self.expendable(id, replicas);
            self.inspect(id, |partition| {
                let config = &partition.config;
                if config.internal || config.is_lane || config.compaction.is_some() {
                    return;
                }
                // A segment goes only with those before it, even if the clock was set back between them.
                let mut stored = millrace_wire::Timestamp::NONE;
                for segment in
                    partition.stored.segments.iter().filter(|s| s.size > 0 && s.end <= committed)
                {
                    stored = stored.max(segment.last_stored);
                    candidates.push((
                        stored,
                        partition.start_after(segment.end),
                        id,
                        u64::from(segment.size),
                    ));
                }
            });
        }
        candidates.sort_unstable();
        let (mut starts, mut deleted_bytes) = (std::collections::BTreeMap::new(), 0);
        for (_, start, id, bytes) in candidates {
            starts.insert(id, start);
            deleted_bytes += bytes;
            excess = excess.saturating_sub(bytes);
            if excess == 0 {
                break;
            }
        }
        if deleted_bytes > 0 && !only_copies {
            tracing::info!(
                "deleting the oldest {deleted_bytes} bytes of messages in {} for space",
                self.root().display()
            );
        }
        self.expire(starts.into_iter().collect(), replicas).await?;
        self.measure_space().await
    }
}
