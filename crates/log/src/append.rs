//! Giving a batch its offsets. This touches only memory; the next commit round stores it.

use std::mem::replace;
use std::ops::Range;

use millrace_wire::{
    Batch, BatchHeader, LeaderEpoch, Marker, Offset, PartitionId, ProducerStamp, Timestamp,
};

use crate::log::State;
use crate::partition::Partition;
use crate::{AppendError, Guard, Log};

/// What a batch costs in memory beside its bytes: its entry in the tail, and its share of a request.
const BATCH_OVERHEAD: u64 = 128;
/// What a marker counts for towards a checkpoint, until which its transaction may stay in memory.
const MARKER_WEIGHT: u64 = 1 << 10;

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
        batch: Batch,
        append: Append,
    ) -> Result<Appended, AppendError> {
        self.append_guarded(id, batch, append, None)
    }

    /// With `guard`, the batch may begin a transaction.
    pub fn append_guarded(
        &self,
        id: PartitionId,
        batch: Batch,
        append: Append,
        guard: Option<Guard>,
    ) -> Result<Appended, AppendError> {
        let header = batch.header();
        let state = &mut *self.state.lock();
        let partition = state.appendable(id)?;
        if let Some(original) = partition.admit(&header, guard)? {
            return Ok(original.appended(partition.start));
        }
        let (offsets, most_open) =
            (partition.start..partition.end(), self.options.limits.max_producers);
        let mut room = self.check_room(state, partition, &header);
        if guard.is_some() && state.producers.open >= most_open {
            room = Err(AppendError::TooManyTransactions);
        }
        room.inspect_err(|_| _ = self.hold_place(state, id, header.producer, append.now))?;
        Ok(self.place(state, id, offsets, header, batch, append))
    }

    /// Ends the producer's transaction, if it has one open. `bumped` says that the marker's epoch
    /// is above that of its transaction, as in the second transaction protocol.
    pub fn append_marker(
        &self,
        id: PartitionId,
        marker: Marker,
        bumped: bool,
        append: Append,
    ) -> Result<Appended, AppendError> {
        let batch =
            marker.batch(append.now).kept_by(|it| self.options.budget.charge(it.len()).pin(it));
        let header = batch.header();
        let state = &mut *self.state.lock();
        let partition = state.appendable(id)?;
        partition.admit_marker(marker, bumped)?;
        self.check_room(state, partition, &header)?;
        let offsets = partition.start..partition.end();
        let appended = self.place(state, id, offsets, header, batch, append);
        if !bumped && let Some(partition) = state.partitions.get_mut(&id) {
            partition.stored.producers.note_unbumped(marker.producer);
        }
        Ok(appended)
    }

    /// A marker may use the reserve, or a full disk would hold up the readers of all that it has.
    /// So may a routed batch, in part: it is acknowledged already, and frees as much in its lane.
    pub(crate) fn check_room(
        &self,
        state: &State,
        partition: &Partition,
        header: &BatchHeader,
    ) -> Result<(), AppendError> {
        let to_leave = match header.routed {
            Some(_) => self.options.limits.reserve_bytes,
            None => self.room_to_leave(partition.config.may_use_reserve() || header.control),
        };
        if state.room(&self.options) < header.size as u64 + to_leave {
            self.wake.space.notify_one();
            return Err(AppendError::Full);
        }
        Ok(())
    }

    /// Stores `batch` after `offsets`, which are those of the partition.
    #[inline]
    fn place(
        &self,
        state: &mut State,
        id: PartitionId,
        offsets: Range<Offset>,
        mut header: BatchHeader,
        mut batch: Batch,
        append: Append,
    ) -> Appended {
        (header.base_offset, header.leader_epoch) = (offsets.end, append.epoch);
        batch.assign(header.base_offset, append.epoch);
        state.written_notice_wanted |= append.notice_when_written;
        self.store(state, id, &header, batch, append.now);
        Appended {
            log_start: offsets.start,
            base: header.base_offset,
            end: header.end_offset(),
            max_timestamp: header.max_timestamp,
        }
    }

    /// Puts `batch`, which starts at the partition's end, in its tail.
    pub(crate) fn store(
        &self,
        state: &mut State,
        id: PartitionId,
        header: &BatchHeader,
        batch: Batch,
        now: Timestamp,
    ) {
        let Some(partition) = state.partitions.get_mut(&id) else { return };
        let size = header.size as u64;
        let active = partition.active();
        let mut segment_bytes =
            u64::from(partition.config.segment_bytes).min(state.space.max_segment_bytes);
        if partition.config.is_tiered {
            segment_bytes = segment_bytes.min(state.space.max_tiered_segment_bytes);
        }
        let too_old = now.ms_since(active.first_stored) >= partition.config.segment_ms;
        if too_old || u64::from(active.size) + size > segment_bytes {
            partition.roll();
        }
        state.producers -= partition.stored.census();
        partition.note(header, &batch, now, self.options.limits.index_interval_bytes);
        state.producers += partition.stored.census();
        partition.timeline.note(header.base_offset, now);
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
        state.written_notice_wanted |= !partition.config.sync;
        state.sync_wanted |= header.control && !partition.config.sync;
        state.weight_appended += size + BATCH_OVERHEAD;
        state.unswept_bytes += size;
        state.bytes_since_checkpoint += if header.control { MARKER_WEIGHT } else { size };
        state.space.take(size);
        self.bound_producers(state);
    }

    /// Says that the owner refused a batch with an error on which its producer retries. Returns
    /// where its original is, if it is a retry itself.
    pub fn refused(
        &self,
        id: PartitionId,
        stamp: Option<ProducerStamp>,
        now: Timestamp,
    ) -> Option<Appended> {
        self.hold_place(&mut self.state.lock(), id, stamp, now)
    }

    fn hold_place(
        &self,
        state: &mut State,
        id: PartitionId,
        stamp: Option<ProducerStamp>,
        now: Timestamp,
    ) -> Option<Appended> {
        let (stamp, partition) = (stamp?, state.partitions.get_mut(&id)?);
        if let Some(original) = partition.stored.producers.check(stamp, partition.end()).ok()? {
            return Some(original.appended(partition.start));
        }
        state.producers -= partition.stored.census();
        partition.stored.producers.hold(stamp, now);
        state.producers += partition.stored.census();
        self.bound_producers(state);
        None
    }

    /// Past the limit, forgets the quarter of all producers that have been silent for longest.
    /// Those with an open transaction are neither counted nor forgotten.
    fn bound_producers(&self, state: &mut State) {
        if state.producers.remembered <= self.options.limits.max_producers + state.producers.open {
            return;
        }
        let mut uses = Vec::new();
        for stored in state.partitions.values().map(|partition| &partition.stored) {
            uses.extend(stored.producers.uses().filter(|&(_, id)| stored.open_of(id).is_none()));
        }
        let quarter = uses.len() / 4;
        let (_, &mut newest_stale, _) = uses.select_nth_unstable(quarter);
        for partition in state.partitions.values_mut() {
            state.producers.remembered -=
                partition.stored.forget_producers(|last_use| last_use <= newest_stale);
        }
    }
}

impl State {
    pub(crate) fn appendable(&self, id: PartitionId) -> Result<&Partition, AppendError> {
        if let Some(error) = &self.ended {
            return Err(error.clone().into());
        }
        let partition = self.partitions.get(&id).filter(|partition| !partition.frozen);
        let partition = partition.ok_or(AppendError::UnknownPartition)?;
        match &partition.stored.damage {
            Some(damage) => Err(AppendError::Damaged(damage.clone())),
            None => Ok(partition),
        }
    }
}
