//! Tells the controller where this node's sealing partitions end, and when their data has expired.
//!
//! So the metadata has all that routers and gates need to know of a sealed partition, and nobody asks
//! its leader. One that has nothing to report is not looked at until its log or its leader changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use millrace_metadata::{Image, Request, SealReport};
use millrace_range::{Seal, State};
use millrace_wire::{Batch, Offset, PartitionId};
use slab::Slab;
use tokio::time::sleep;

use crate::partitions::{Ending, Watch};
use crate::{Broker, Isolation, TopicKey};

/// The first and the longest pause before a partition whose end is not final yet is looked at again.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(200));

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

    /// A converted partition may end in markers and aborted messages. A consumer is never given those,
    /// and so may never commit a cursor beyond them.
    async fn end_of_messages(&self, id: PartitionId, ending: &Ending) -> Result<Offset, NotYet> {
        let (topic, Range { start, mut end }) = (TopicKey::Id(id.topic), ending.offsets.clone());
        if !ending.is_final || ending.log.stable(id, end) != Some(end) {
            return Err(NotYet);
        }
        while start < end {
            let caller = &self.ranges.caller;
            let read =
                self.read_isolated(caller, topic, id.index, end + -1, 0, Isolation::Committed);
            let records = read.await.map_err(|_| NotYet)?;
            let is_hollow =
                |batch: &&Batch| records.hides(batch) || batch.header().record_count == 0;
            match records.batches.first().filter(is_hollow) {
                Some(batch) => end = batch.base_offset().min(end + -1),
                None => break,
            }
        }
        Ok(end)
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
