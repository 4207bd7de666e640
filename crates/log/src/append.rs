//! Giving a batch its offsets. This touches only memory; the next commit round stores it.

use std::mem::replace;

use millrace_wire::{Batch, LeaderEpoch, Offset, PartitionId, ProducerStamp, Timestamp};

use crate::log::State;
use crate::{AppendError, Log};

/// What a batch costs in memory beside its bytes: its entry in the tail, and its share of a request.
const BATCH_OVERHEAD: u64 = 128;

#[derive(Clone, Copy, Debug)]
pub struct Append {
    pub epoch: LeaderEpoch,
    pub now: Timestamp,
    /// Asks for a [`Progress`](crate::Progress) as soon as the batch is written, before it is synced.
    pub notice_when_written: bool,
}

/// Where a batch is. For a retry, where its original is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base: Offset,
    pub end: Offset,
    pub max_timestamp: Timestamp,
    /// The partition's start offset now.
    pub log_start: Offset,
}

impl Log {
    pub fn append(
        &self,
        id: PartitionId,
        mut batch: Batch,
        append: Append,
    ) -> Result<Appended, AppendError> {
        let mut header = batch.header();
        let size = header.size as u64;
        let limits = &self.options.limits;
        let state = &mut *self.state.lock();
        if let Some(error) = &state.ended {
            return Err(error.clone().into());
        }
        let room = state.room(&self.options);
        let partition = state.partitions.get_mut(&id).filter(|partition| !partition.frozen);
        let partition = partition.ok_or(AppendError::UnknownPartition)?;
        if let Some(damage) = &partition.stored.damage {
            return Err(AppendError::Damaged(damage.clone()));
        }
        if let Some(stamp) = header.producer
            && let Some(original) = partition.stored.producers.check(stamp, partition.end())?
        {
            return Ok(original.appended(partition.start));
        }
        if room < size + self.room_to_leave(partition.config.internal) {
            self.hold_place(state, id, header.producer, append.now);
            self.wake.space.notify_one();
            return Err(AppendError::Full);
        }

        let active = partition.active();
        let segment_bytes =
            u64::from(partition.config.segment_bytes).min(state.space.max_segment_bytes);
        let too_old = append.now.ms_since(active.first_stored) >= partition.config.segment_ms;
        if too_old || u64::from(active.size) + size > segment_bytes {
            partition.roll();
        }
        (header.base_offset, header.leader_epoch) = (partition.end(), append.epoch);
        batch.assign(header.base_offset, append.epoch);
        state.producers -= partition.stored.producers.len();
        partition.note(&header, append.now, limits.index_interval_bytes);
        state.producers += partition.stored.producers.len();
        partition.tail.push(batch, state.weight_appended);

        if !replace(&mut partition.listed.pending, true) {
            if state.pending.is_empty() {
                self.wake.commit.notify_one();
            }
            state.pending.push_back(id);
        }
        if !replace(&mut partition.listed.unswept, true) {
            state.unswept.push(id);
        }
        if !replace(&mut partition.listed.cached, true) {
            state.cached.push(id);
        }
        if !replace(&mut partition.listed.changed, true) {
            state.changed.push(id);
        }
        state.written_notice_wanted |= append.notice_when_written || !partition.config.sync;
        state.weight_appended += size + BATCH_OVERHEAD;
        state.unswept_bytes += size;
        state.bytes_since_checkpoint += size;
        state.space.take(size);
        let log_start = partition.start;
        self.bound_producers(state);
        Ok(Appended {
            log_start,
            base: header.base_offset,
            end: header.end_offset(),
            max_timestamp: header.max_timestamp,
        })
    }

    /// Says that the owner refused a batch with an error on which its producer retries.
    pub fn refused(&self, id: PartitionId, batch: &Batch, now: Timestamp) {
        self.hold_place(&mut self.state.lock(), id, batch.header().producer, now);
    }

    fn hold_place(
        &self,
        state: &mut State,
        id: PartitionId,
        stamp: Option<ProducerStamp>,
        now: Timestamp,
    ) {
        let (Some(stamp), Some(partition)) = (stamp, state.partitions.get_mut(&id)) else { return };
        if partition.stored.producers.check(stamp, partition.end()).is_ok() {
            state.producers -= partition.stored.producers.len();
            partition.stored.producers.hold(stamp, now);
            state.producers += partition.stored.producers.len();
            self.bound_producers(state);
        }
    }

    /// Past the limit, forgets the quarter of all producers that have been silent for longest.
    fn bound_producers(&self, state: &mut State) {
        if state.producers <= self.options.limits.max_producers {
            return;
        }
        let mut uses: Vec<_> =
            state.partitions.values().flat_map(|p| p.stored.producers.uses()).collect();
        let quarter = uses.len() / 4;
        let (_, &mut newest_stale, _) = uses.select_nth_unstable(quarter);
        for partition in state.partitions.values_mut() {
            state.producers -=
                partition.stored.producers.forget(|last_use| last_use <= newest_stale);
        }
    }
}
