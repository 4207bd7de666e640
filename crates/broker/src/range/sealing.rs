//! Tells the controller where this node's sealing partitions end, and when their data has expired.
//!
//! So the metadata has all that routers and gates need to know of a sealed partition, and nobody asks
//! its leader. One that has nothing to report is not looked at until its log or its leader changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use millrace_metadata::{Image, Request, SealReport};
use millrace_range::{Seal, State};
use millrace_wire::{Batch, Offset, PartitionId};
use slab::Slab;
use tokio::time::sleep;

use crate::partitions::{Ending, Watch};
use crate::{Broker, Error, Isolation, TopicKey};

/// The first and the longest pause before a partition whose end is not final yet is looked at again.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(200));
const READ_BYTES: usize = 256 << 10;
/// What going through one compressed batch may hold.
const DECODING_BYTES: usize = 12 << 20;

/// The partitions that are to be looked at, and those that will be when they change.
#[derive(Default)]
struct Agenda {
    due: BTreeSet<PartitionId>,
    watch: Arc<Watch>,
    watched: Slab<PartitionId>,
    /// The same as `watched`, to find a partition's token.
    tokens: BTreeMap<PartitionId, usize>,
}

/// The partition's end is not final yet.
struct NotYet;

impl Broker {
    pub(super) async fn report_seals(&self) {
        let (mut images, mut before) = (self.images(), Arc::<Image>::default());
        let (mut agenda, mut pause) = (Agenda::default(), PAUSES.0);
        loop {
            let image = Arc::clone(&images.borrow_and_update());
            agenda.note_changes(&image, &before);
            let mut reports = Vec::new();
            for id in std::mem::take(&mut agenda.due) {
                match self.seal_report(&image, id, &mut agenda).await {
                    Ok(None) => continue,
                    Ok(Some(report)) => reports.push(report),
                    Err(NotYet) => {}
                }
                agenda.due.insert(id);
            }
            before = image;
            if !reports.is_empty()
                && let Err(error) = self.propose(Request::ReportSeals(reports)).await
            {
                tracing::debug!("cannot record where sealed partitions end: {error}");
            }
            pause = if agenda.due.is_empty() { PAUSES.0 } else { (pause * 2).min(PAUSES.1) };
            tokio::select! {
                biased;
                Ok(()) = images.changed() => {}
                () = agenda.watch.changed() => {}
                () = sleep(pause), if !agenda.due.is_empty() => {}
            }
        }
    }

    /// What the controller does not know yet of a partition, if this node is the one to tell it.
    async fn seal_report(
        &self,
        image: &Image,
        id: PartitionId,
        agenda: &mut Agenda,
    ) -> Result<Option<SealReport>, NotYet> {
        let is_ours = image.partition(id).is_some_and(|it| it.leader == Some(self.id()));
        let lineage = image.topic_by_id(id.topic).and_then(|topic| topic.lineage());
        let Some(lineage) = lineage.filter(|_| is_ours) else {
            agenda.forget(id);
            return Ok(None);
        };
        let token = agenda.token(id);
        let ending = self.partitions.ending(id, &agenda.watch, token).ok_or(NotYet)?;
        let end = match lineage.end(id.index) {
            // If messages were lost since, no cursor would ever pass the old end.
            Some(known) => known.min(ending.offsets.end),
            None if lineage.is_fixed(id.index) => self.end_of_messages(id, &ending).await?,
            None => ending.offsets.end,
        };
        let marks = ending.log.lane_marks(id).ok_or(NotYet)?.into();
        let seal = Seal { end, marks, is_expired: ending.offsets.start >= end };
        if !lineage.awaits(id.index, &seal) {
            return Ok(None);
        }
        let report = SealReport { partition: id, leader_epoch: ending.epoch, seal };
        if ending.is_final { Ok(Some(report)) } else { Err(NotYet) }
    }

    /// A converted partition may end in markers, in aborted messages and in what compaction has removed.
    /// A consumer is never given those, and so may never commit a cursor beyond them.
    async fn end_of_messages(&self, id: PartitionId, ending: &Ending) -> Result<Offset, NotYet> {
        let (Range { start, mut end }, mut span) = (ending.offsets.clone(), 1_i64);
        if !ending.is_final || ending.log.stable(id, end) != Some(end) {
            return Err(NotYet);
        }
        // A log is read forwards, so this looks at ever longer stretches, from the last one back.
        while start < end {
            let from = start.max(end + -span);
            if let Some(last) = self.last_message(id, from..end).await.map_err(|_| NotYet)? {
                return Ok(last + 1);
            }
            (end, span) = (from, span.saturating_mul(2));
        }
        Ok(end)
    }

    /// The last one that a consumer gets of the batches that have any of `offsets`.
    async fn last_message(
        &self,
        id: PartitionId,
        mut offsets: Range<Offset>,
    ) -> Result<Option<Offset>, Error> {
        let (caller, topic, mut last) = (&self.ranges.caller, TopicKey::Id(id.topic), None);
        while !offsets.is_empty() {
            let (from, isolation) = (offsets.start, Isolation::Committed);
            let records =
                self.read_isolated(caller, topic, id.index, from, READ_BYTES, isolation).await?;
            let is_shown = |it: &&Batch| !records.hides(it) && it.header().record_count > 0;
            last = records.batches.iter().rfind(is_shown).cloned().or(last);
            offsets.start = records.batches.last().map_or(offsets.end, Batch::end_offset);
        }
        let Some(batch) = last else { return Ok(None) };
        if batch.end_offset() - batch.base_offset() == i64::from(batch.header().record_count) {
            return Ok(Some(batch.end_offset() + -1));
        }
        let find = move || {
            let mut last = None;
            batch.for_each_record(|record| {
                last = Some(record.offset);
                ControlFlow::Continue(())
            })?;
            Ok(last)
        };
        self.off_thread(DECODING_BYTES, find).await
    }
}

impl Agenda {
    /// Makes due whatever takes no records, and has changed its state, its leader or its log.
    fn note_changes(&mut self, image: &Image, before: &Image) {
        for topic in image.topics_changed_since(before) {
            let Some(lineage) = topic.lineage() else { continue };
            let earlier = before.topic_by_id(topic.id).and_then(|it| Some((it, it.lineage()?)));
            for (id, placement) in topic.partitions_with_ids() {
                let state = lineage.state(id.index);
                let is_same = earlier.is_some_and(|(topic, lineage)| {
                    lineage.state(id.index) == state && topic.partition(id.index) == Some(placement)
                });
                if !is_same && state != Some(&State::Open) {
                    self.due.insert(id);
                }
            }
        }
        self.watch.drain(|token| self.due.extend(self.watched.get(token)));
    }

    fn token(&mut self, id: PartitionId) -> usize {
        *self.tokens.entry(id).or_insert_with(|| self.watched.insert(id))
    }

    /// Its token may still be drained, which costs whoever has it next a look.
    fn forget(&mut self, id: PartitionId) {
        self.tokens.remove(&id).map(|token| self.watched.remove(token));
    }
}
