//! Chooses what a commit round takes of each partition, and by which way it goes to the disk.

use std::ops::Range;

use bytes::Bytes;
use millrace_disk::{BLOCK, FilePath, Op};
use millrace_wire::{Offset, PartitionId};

use crate::journal::{Draft, Entry, Payload};
use crate::partition::Partition;
use crate::segment::{Segment, topic_directory};

/// How far a round takes a partition.
pub(crate) struct Claim {
    pub partition: PartitionId,
    pub round: u64,
    pub stream_end: u64,
    pub end: Offset,
    /// How far the round wrote the segment itself, if it did.
    pub swept: Option<u64>,
}

pub(crate) struct Plan {
    pub draft: Draft,
    pub claims: Vec<Claim>,
    /// Bytes of shared blocks to read back: the entry that needs them, the file and the range.
    pub read_backs: Vec<(usize, FilePath, Range<u64>)>,
    /// For each direct run, its writes, and its syncs. All writes come first, so that the file system
    /// can store the files' new lengths together.
    pub direct_writes: Vec<Vec<Op>>,
    pub direct_syncs: Vec<Vec<Op>>,
    pub journal_room: u64,
    pub direct_room: u64,
    pub sync: bool,
    pub written_notice: bool,
}

impl Plan {
    /// Takes as much of the partition's pending run as this round has room for.
    pub fn claim(&mut self, partition: &mut Partition, replay_from: u64, direct_run_bytes: u64) {
        let Range { start: mut from, end: mut to } = partition.tail.claimed..partition.tail.end;
        let origin = partition.active().origin;
        let block_start = |position: u64| position - (position - origin) % BLOCK as u64;
        let mut swept = None;
        self.sync |= partition.config.sync;
        // A direct run holds up its round, and a lane's round carries what was routed from it too.
        let direct_run_bytes = direct_run_bytes * if partition.config.is_lane { 4 } else { 1 };

        if to - from >= direct_run_bytes
            && from >= origin
            && !partition.writing
            && !partition.syncing
        {
            self.sync = true;
            // The run's first block is shared with older bytes, which the journal must hold first.
            if partition.last_synced_round >= replay_from && partition.tail.synced > origin {
                to = to.min(from + self.direct_room.max(direct_run_bytes));
                self.direct_room = self.direct_room.saturating_sub(to - from);
                from = block_start(to);
                self.add_direct_run(partition, from);
                swept = Some(from);
            } else {
                to = from + 1;
            }
        } else {
            to = to.min(from + self.journal_room);
        }

        let boundary = if to < partition.tail.end { partition.tail.boundary(to) } else { None };
        let (whole_to, mut end) = boundary.unwrap_or((to, partition.end()));
        if swept.is_some() {
            self.add_entry(partition, partition.active(), from..to, whole_to, true);
        } else {
            for span in partition.spans(from..to) {
                let mut stream = span.stream.clone();
                if partition.last_round < replay_from {
                    // Its first entry since a checkpoint starts with the whole of the block that it
                    // shares, since writing the segment may tear that block.
                    stream.start -= span.position() % BLOCK as u64;
                }
                self.add_entry(partition, span.segment, stream, whole_to, false);
                if self.journal_room == 0 && span.stream.end < to {
                    to = span.stream.end;
                    end = span.segment.end;
                    break;
                }
            }
        }
        (partition.tail.claimed, partition.last_round) = (to, self.draft.header.number);
        self.claims.push(Claim {
            partition: partition.id,
            round: partition.last_round,
            stream_end: to,
            end,
            swept,
        });
    }

    fn add_entry(
        &mut self,
        partition: &Partition,
        segment: &Segment,
        stream: Range<u64>,
        whole_to: u64,
        follows_synced: bool,
    ) {
        let in_file = |position: u64| position.saturating_sub(segment.origin);
        let in_memory = partition.tail.swept.max(stream.start);
        if stream.start < in_memory {
            let range = in_file(stream.start)..in_file(in_memory);
            self.read_backs.push((self.draft.entries.len(), partition.path(segment), range));
        }
        let len = stream.end - stream.start;
        self.journal_room = self.journal_room.saturating_sub(len + 2 * Entry::BYTES as u64);
        self.draft.entries.push(Entry {
            generation: partition.stored.generation,
            segment: segment.name.base,
            position: in_file(stream.start) as u32,
            len: len as u32,
            whole_to: in_file(whole_to.min(stream.end)) as u32,
            follows_synced,
            crc: 0,
        });
        self.draft.payloads.push(Payload {
            read_back: Bytes::new(),
            run: partition.tail.run(in_memory..stream.end),
        });
    }

    /// Writes the partition's stream up to `to` straight to its segments, journalled predecessors first.
    fn add_direct_run(&mut self, partition: &mut Partition, to: u64) {
        self.direct_writes.push(partition.start_writing(to));
        let mut syncs = vec![Op::Sync(partition.path(partition.active()))];
        if !std::mem::replace(&mut partition.active_mut().name_synced, true) {
            syncs.push(Op::SyncDir(topic_directory(partition.id.topic)));
        }
        self.direct_syncs.push(syncs);
    }
}
