//! Beginning and ending transactions in hosted partitions.

use millrace_log::{Append, Guard, OpenTransaction};
use millrace_replica::{Acks, Refusal};
use millrace_wire::{
    Batch, LeaderEpoch, Marker, PartitionId, PartitionIndex, ProducerId, Timestamp,
};

use super::{Partitions, Receipt, Table, TopicKey};
use crate::{Enlistment, Error};

/// How a producer stood in a partition before its coordinator was asked.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    /// It is good for this leadership only.
    epoch: LeaderEpoch,
    /// `None` if its transaction was open, so that there is nothing to ask.
    pub guard: Option<Guard>,
}

impl Partitions {
    /// `None` unless this node leads the partition.
    pub fn ticket(
        &self,
        key: TopicKey<'_>,
        index: PartitionIndex,
        producer: ProducerId,
        epoch: i16,
    ) -> Option<(PartitionId, Ticket)> {
        let mut table = self.table.lock();
        let hosted = table.topics.entry(key).and_then(|entry| entry.hosted(index)).ok()?;
        let guard = hosted.log.guard(hosted.id, producer, epoch);
        Some((hosted.id, Ticket { epoch: hosted.replica.leads(None).ok()?, guard }))
    }

    pub fn append_transactional(
        &self,
        id: PartitionId,
        enlistment: &Enlistment,
        batch: Batch,
        acks: Acks,
        now: Timestamp,
    ) -> Result<Receipt, Error> {
        let stamp = batch.header().producer;
        self.table.lock().offer(id, stamp, acks, now, |hosted| {
            let guard = enlistment.ticket(id, stamp).and_then(|ticket| {
                let current = ticket.filter(|ticket| ticket.epoch == hosted.replica.epoch());
                Ok(current.ok_or(Refusal::NotLeader)?.guard)
            });
            if let Err(Error::NoCoordinator(_) | Error::Replica(_)) = guard {
                hosted.log.refused(id, stamp, now);
            }
            hosted.append(None, guard?, batch, acks, now)
        })
    }

    pub fn append_marker(
        &self,
        id: PartitionId,
        expected: Option<LeaderEpoch>,
        marker: Marker,
        bumped: bool,
        now: Timestamp,
    ) -> Result<Receipt, Error> {
        self.table.lock().append_marker(id, expected, marker, bumped, now)
    }

    /// Whether this node leads the transaction's partition, and that has it just as it was.
    pub fn leads_unchanged(&self, open: &OpenTransaction) -> bool {
        self.table.lock().leads_unchanged(open)
    }

    /// Appends the marker only if [`Self::leads_unchanged`] holds, and says whether it has.
    pub fn end_unchanged(&self, open: &OpenTransaction, marker: Marker, now: Timestamp) -> bool {
        let mut table = self.table.lock();
        table.leads_unchanged(open)
            && table.append_marker(open.partition, None, marker, false, now).is_ok()
    }
}

impl Table {
    fn leads_unchanged(&mut self, open: &OpenTransaction) -> bool {
        let hosted = self.topics.hosted(open.partition);
        hosted.is_ok_and(|it| it.replica.leads(None).is_ok() && it.log.is_unchanged(open))
    }

    fn append_marker(
        &mut self,
        id: PartitionId,
        expected: Option<LeaderEpoch>,
        marker: Marker,
        bumped: bool,
        now: Timestamp,
    ) -> Result<Receipt, Error> {
        let Self { topics, agenda } = self;
        let hosted = topics.hosted(id)?;
        hosted.replica.leads(expected)?;
        let append =
            Append { epoch: hosted.replica.admit(Acks::All)?, now, notice_when_written: false };
        let appended = hosted.log.append_marker(id, marker, bumped, append)?;
        let mut receipt = hosted.receipt(appended, Acks::All, agenda);
        // Its coordinator never sends it again, so a transaction would hang if a power cut took it.
        receipt.needs_sync = true;
        Ok(receipt)
    }
}
