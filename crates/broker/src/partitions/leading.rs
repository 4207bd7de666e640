//! The table as the link to a follower sees it.

use std::mem::{replace, take};
use std::sync::Arc;

use bytes::Bytes;
use millrace_log::{Age, Log, Read};
use millrace_metadata::Incarnation;
use millrace_replica::{Push, Stream, Tick};
use millrace_wire::{Batch, NodeId, Offset, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::hosted::{Hosted, Records};
use super::tiers::BothTiers;
use super::{Partitions, Replied, Table, Throttle};

/// A frame is closed at this size, which bounds how long the table is held and the follower waits.
const CARGO_BYTES: usize = 1 << 20;
/// What an entry counts for beside its batches.
const ENTRY_BYTES: usize = 256;

/// A leader's message about one partition.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pushed {
    pub partition: PartitionId,
    pub stream: Stream,
    pub push: Push,
    /// The size of its batches, which come after the frame's last entry.
    pub bytes: usize,
    /// For how long the leader has had them, so that a late copy does not outlive the original.
    pub age: Age,
    pub snapshot: Option<Bytes>,
}

/// What goes into one frame.
#[derive(Default)]
pub(crate) struct Cargo {
    pub entries: Vec<Pushed>,
    pub batches: Vec<Batch>,
    weight: usize,
}

/// A follower needs batches that are no longer in memory.
pub(crate) struct Behind {
    pub partition: PartitionId,
    pub log: Arc<Log>,
    pub read: Read,
    stream: Stream,
}

/// What is left for a link to do.
pub(crate) struct Left {
    pub pushes: bool,
    pub reminders: bool,
}

impl Cargo {
    pub fn clear(&mut self) {
        self.entries.clear();
        self.batches.clear();
        self.weight = 0;
    }

    /// Adds `entry` for the batches from number `first` on, and returns their end.
    fn add(&mut self, mut entry: Pushed, first: usize) -> Option<Offset> {
        entry.bytes = self.batches[first..].iter().map(Batch::size).sum();
        self.weight += ENTRY_BYTES + entry.bytes + entry.snapshot.as_ref().map_or(0, Bytes::len);
        self.entries.push(entry);
        self.batches[first..].last().map(Batch::end_offset)
    }
}

impl Pushed {
    fn new(partition: PartitionId, stream: Stream, push: Push) -> Self {
        Self { partition, stream, push, bytes: 0, age: Age::default(), snapshot: None }
    }
}

impl Partitions {
    /// There is a new link to `follower`, which `wake` wakes. Every stream starts again.
    pub fn link_up(&self, follower: NodeId, incarnation: Incarnation, wake: Arc<Notify>) {
        let mut table = self.table.lock();
        let peer = table.agenda.peer(follower);
        (peer.outbound, peer.linked) = (Some(wake), Some(incarnation));
        table.change_all(|replica, _| replica.connected(follower));
    }

    pub fn link_down(&self, follower: NodeId) {
        let mut table = self.table.lock();
        let peer = table.agenda.peer(follower);
        (peer.outbound, peer.linked, peer.pushes, peer.reminders) = Default::default();
    }

    /// Fills `cargo` from memory, and names in `behind` what must come from segments.
    pub fn load(
        &self,
        follower: NodeId,
        cargo: &mut Cargo,
        behind: &mut impl Extend<Behind>,
        throttle: &mut Throttle,
    ) -> Left {
        let Table { topics, agenda } = &mut *self.table.lock();
        while cargo.weight < CARGO_BYTES
            && let Some(id) = agenda.peer(follower).pushes.pop_front()
        {
            if let Ok(hosted) = topics.hosted(id) {
                behind.extend(hosted.load(follower, cargo, throttle, agenda.uploaded(id)));
                hosted.settle(agenda);
            }
        }
        let peer = agenda.peer(follower);
        Left { pushes: !peer.pushes.is_empty(), reminders: !peer.reminders.is_empty() }
    }

    /// Adds what was read for `behind`, unless its stream has moved on. No batches mean a failure.
    pub fn load_stored(
        &self,
        follower: NodeId,
        behind: &Behind,
        batches: Vec<Batch>,
        cargo: &mut Cargo,
    ) {
        self.change(behind.partition, |replica| match replica.poll_push(follower) {
            Some((stream, push @ Push::Append { from, .. }))
                if (stream, from) == (behind.stream, behind.read.from) =>
            {
                let Some(last) = batches.last() else { return replica.push_failed(follower) };
                let (age, _) =
                    behind.log.age(behind.partition, last.base_offset()).unwrap_or_default();
                let entry = Pushed { age, ..Pushed::new(behind.partition, stream, push) };
                let first = cargo.batches.len();
                cargo.batches.extend(batches);
                replica.pushed(follower, cargo.add(entry, first));
            }
            _ => {}
        });
    }

    /// Queues again the pushes that a throttle held back.
    pub fn resume(&self, follower: NodeId, held: Vec<PartitionId>) {
        held.into_iter().for_each(|id| self.table.lock().agenda.peer(follower).push(id));
    }

    /// Queues the marks that no batch has taken along since they moved.
    pub fn remind(&self, follower: NodeId) {
        let Table { topics, agenda } = &mut *self.table.lock();
        for id in take(&mut agenda.peer(follower).reminders) {
            if let Ok(hosted) = topics.hosted(id) {
                hosted.replica.remind(follower);
                hosted.settle(agenda);
            }
        }
    }

    pub fn handle_replies(&self, follower: NodeId, replies: &[Replied]) {
        let mut table = self.table.lock();
        let is_welcome = table.agenda.welcome(follower).is_some();
        for &Replied { partition, stream, reply } in replies {
            let uploaded = table.agenda.uploaded(partition);
            table.change(partition, |hosted| {
                let log = BothTiers { local: Records(&hosted.log, partition), uploaded };
                hosted.replica.handle_reply(follower, stream, reply, is_welcome, &log);
                if stream.epoch > hosted.replica.epoch() {
                    hosted.watchers.notify();
                }
            });
        }
    }

    pub fn set_follower_heard(&self, follower: NodeId, is_heard: bool) {
        let mut table = self.table.lock();
        let has_changed =
            replace(&mut table.agenda.peer(follower).is_silent, !is_heard) == is_heard;
        if has_changed && table.agenda.is_quorum_silent {
            table.change_all(|replica, agenda| agenda.tell_of_contact(replica));
        }
    }

    /// Says whether a leader of the quorum answers this node.
    pub fn set_quorum_heard(&self, is_heard: bool) {
        let mut table = self.table.lock();
        if replace(&mut table.agenda.is_quorum_silent, !is_heard) == is_heard {
            table.change_all(|replica, agenda| agenda.tell_of_contact(replica));
        }
    }

    /// Lets time pass for the partitions that expect something of `follower`.
    pub fn tick(&self, follower: NodeId, tick: Tick) {
        let mut table = self.table.lock();
        let is_welcome = table.agenda.welcome(follower).is_some();
        let mut watched = take(&mut table.agenda.peer(follower).watched);
        watched.retain(|&id| {
            let ticked = table.change(id, |Hosted { replica, .. }| {
                (replica.tick(follower, tick, is_welcome), replica.must_report_loss())
            });
            let (is_watched, must_hand_over) = ticked.unwrap_or_default();
            if must_hand_over {
                table.agenda.note_unsound(id);
            }
            is_watched
        });
        table.agenda.peer(follower).watched.append(&mut watched);
    }
}

impl Hosted {
    fn load(
        &mut self,
        follower: NodeId,
        cargo: &mut Cargo,
        throttle: &mut Throttle,
        uploaded: Offset,
    ) -> Option<Behind> {
        let (id, first) = (self.id, cargo.batches.len());
        let (stream, push) = self.replica.poll_push(follower)?;
        let mut entry = Pushed::new(id, stream, push);
        if let Push::Append { from, .. } = push
            && self.replica.resting_end() != Some(from)
        {
            let mut most = if self.replica.is_wary_of(follower) { 0 } else { CARGO_BYTES };
            if throttle.covers(id) && !self.replica.counts_on(follower) {
                most = most.min(throttle.admit(id)?);
            }
            let max_bytes = most.saturating_sub(cargo.weight);
            let mut read = Read { from, up_to: Offset(i64::MAX), max_bytes, at_least_one: true };
            // On a quiet node, memory may hold batches that are days old.
            if from < self.replica.high_watermark()
                && let Some(dated) = self.log.age(id, from)
            {
                (entry.age, read.up_to) = dated;
            }
            match self.log.read_cached(id, read, &mut cargo.batches) {
                Ok((_, true)) => throttle.charge(id, &cargo.batches[first..]),
                Ok((_, false)) => {
                    let (log, read) = (Arc::clone(&self.log), Read { max_bytes: most, ..read });
                    return Some(Behind { partition: id, log, read, stream });
                }
                Err(_) => {
                    self.replica.push_failed(follower);
                    return None;
                }
            }
        }
        if push == Push::Install {
            entry.snapshot = self.log.snapshot_at(id, uploaded).map(|snapshot| snapshot.encode());
        }
        self.replica.pushed(follower, cargo.add(entry, first));
        None
    }
}
