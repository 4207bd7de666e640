//! Storing another cluster's batches at the offsets that they have there.

use std::ops::Range;

use millrace_log::{Append, Appended};
use millrace_replica::Acks;
use millrace_wire::{Batch, Offset, PartitionId, Timestamp};

use super::hosted::Hosted;
use super::{Partitions, Receipt, Table, TopicKey};
use crate::Error;

impl Partitions {
    /// Stores `batches`, which ascend within `offsets`, and fills the rest of those. It does so only
    /// if they come next, so nothing is stored twice whoever sends it. `None` if `offsets` is empty.
    pub fn append_mirrored(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        batches: Vec<Batch>,
        now: Timestamp,
    ) -> Result<Option<Receipt>, Error> {
        let Table { topics, agenda } = &mut *self.table.lock();
        if !topics.entry(TopicKey::Id(id.topic))?.topic.config.mirrored {
            return Err(Error::NotNextInMirror);
        }
        let hosted = topics.hosted(id)?;
        hosted.replica.leads(None)?;
        let epoch = hosted.replica.admit(Acks::All)?;
        if hosted.log.extent(id).ok_or(Error::UnknownPartition)?.end != offsets.start {
            return Err(Error::NotNextInMirror);
        }
        let mut last = None;
        let append = Append { epoch, now, notice_when_written: false };
        let outcome = hosted.fill(offsets, batches, append, &mut last);
        // The replica must hear of what was stored before a failure too.
        let receipt = last.map(|appended| hosted.receipt(appended, Acks::All, agenda));
        outcome.map(|()| receipt)
    }
}

impl Hosted {
    fn fill(
        &mut self,
        offsets: Range<Offset>,
        batches: Vec<Batch>,
        append: Append,
        last: &mut Option<Appended>,
    ) -> Result<(), Error> {
        let (mut batches, mut end) = (batches.into_iter().peekable(), offsets.start);
        while end < offsets.end {
            let next = batches.peek().map_or(offsets.end, Batch::base_offset);
            let batch = batches.next_if(|_| next == end);
            if batch.is_none() && next <= end {
                return Err(Error::invalid("the batches overlap"));
            }
            let batch = batch.unwrap_or_else(|| Batch::filler(end..next, append.epoch));
            let counts = [batch.size() as u64, 0, batch.header().record_count.max(0) as u64];
            let appended = self.log.append(self.id, batch, append)?;
            self.traffic.add(append.now, counts);
            (end, *last) = (appended.end, Some(appended));
        }
        Ok(())
    }
}
