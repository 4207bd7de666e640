//! The table as the tasks see it that wait for the disk or the controller.

use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use millrace_log::Log;
use millrace_metadata::{IsrChange, LogEnd, LogEndReport, PartitionEpoch};
use millrace_wire::{Offset, PartitionId};
use tokio::sync::{Notify, oneshot};

use super::agenda::{Agenda, Queue};
use super::{Partitions, Slot, Table};

/// Something that a follower must do to its log.
pub(crate) struct Chore {
    pub partition: PartitionId,
    pub log: Arc<Log>,
    pub kind: ChoreKind,
}

pub(crate) enum ChoreKind {
    Trim(Offset),
    Truncate(Offset),
    Install(Bytes),
    /// Is dropped once the chores before it are done.
    Signal(oneshot::Sender<()>),
}

impl Partitions {
    /// Waits for chores, and takes them all.
    pub async fn chores(&self) -> Vec<Chore> {
        self.take_all(|agenda| &mut agenda.chores).await
    }

    /// Waits for the chores that were queued for `log` so far.
    pub async fn chores_done(&self, log: &Arc<Log>, partition: PartitionId) {
        let (signal, done) = oneshot::channel();
        let chore = Chore { partition, log: Arc::clone(log), kind: ChoreKind::Signal(signal) };
        self.table.lock().agenda.chores.push(chore);
        let _dropped = done.await;
    }

    /// Waits until damage is found, and says where.
    pub async fn mends(&self) -> Vec<PartitionId> {
        self.take_all(|agenda| &mut agenda.mends).await
    }

    pub fn log_of(&self, id: PartitionId) -> Option<Arc<Log>> {
        self.table.lock().topics.hosted(id).ok().map(|hosted| Arc::clone(&hosted.log))
    }

    /// The replica in `log` has got all that mending can give it for now.
    pub fn mended(&self, id: PartitionId, log: &Arc<Log>) {
        self.table.lock().change(id, |hosted| {
            if Arc::ptr_eq(&hosted.log, log) {
                hosted.replica.set_mending(false);
            }
        });
    }

    /// A truncation or an installation in `log` has ended.
    pub fn reshaped(&self, id: PartitionId, log: &Arc<Log>) {
        let Table { topics, agenda } = &mut *self.table.lock();
        let hosted = topics.hosted(id).ok().filter(|hosted| Arc::ptr_eq(&hosted.log, log));
        let Some((hosted, extent)) = hosted.zip(log.extent(id)) else { return };
        hosted.replica.reshaped(extent.start, extent.end);
        if hosted.replica.is_damaged() || agenda.unsound.contains(&id) {
            agenda.note_unsound(id);
        }
        hosted.watchers.notify();
        hosted.settle(agenda);
    }

    /// Waits until an ISR must change, and says what each should be now.
    pub async fn isr_changes(&self) -> Vec<IsrChange> {
        let partitions = self.take_all(|agenda| &mut agenda.isr_changes).await;
        let Table { topics, agenda } = &mut *self.table.lock();
        let change = |partition| {
            let replica = &mut topics.hosted(partition).ok()?.replica;
            let proposal = replica.poll_isr(|node| agenda.welcome(node).is_some())?;
            // Only those that enter are judged by their incarnation, and they are welcome.
            let member = |node| (node, agenda.welcome(node).unwrap_or_default());
            let isr = proposal.isr.into_iter().map(member).collect();
            Some(IsrChange { partition, partition_epoch: PartitionEpoch(proposal.version), isr })
        };
        partitions.into_iter().filter_map(change).collect()
    }

    /// Is notified when [`Self::reports`] may have more to say.
    pub fn has_reports(&self) -> Arc<Notify> {
        Arc::clone(&self.table.lock().agenda.has_reports)
    }

    /// The replicas that the controller must stop counting on, and the log ends that it waits for.
    pub fn reports(&self) -> (Vec<PartitionId>, Vec<LogEndReport>) {
        let Table { topics, agenda } = &mut *self.table.lock();
        let (mut losses, mut ends) = (Vec::new(), Vec::new());
        agenda.unsound.retain(|&id| {
            let Some(entry) = topics.entries.get(&id.topic) else { return false };
            let Some(placement) = entry.topic.metadata.partition(id.index) else { return false };
            let report =
                |end| LogEndReport { partition: id, leader_epoch: placement.leader_epoch, end };
            let hosted = match &entry.partitions[id.index.0 as usize] {
                Slot::Elsewhere => return false,
                Slot::Offline if placement.replicas.len() == 1 => return false,
                Slot::Offline if placement.is_electable(self.node) => {
                    losses.push(id);
                    return true;
                }
                Slot::Offline => {
                    let is_due =
                        placement.leader.is_none() && placement.log_end(self.node).is_none();
                    ends.extend(is_due.then(|| report(LogEnd::UNKNOWN)));
                    return is_due;
                }
                Slot::Hosted(hosted) => hosted,
            };
            if hosted.replica.must_report_loss() {
                losses.push(id);
                return true;
            }
            if placement.wants_log_end(self.node)
                && let Some(offset) = hosted.replica.resting_end()
                && let Some(extent) = hosted.log.extent(id)
            {
                ends.push(report(LogEnd { epoch: extent.last_epoch, offset }));
            }
            hosted.replica.is_damaged() || placement.wants_log_end(self.node)
        });
        (losses, ends)
    }

    async fn take_all<T>(&self, queue: impl Fn(&mut Agenda) -> &mut Queue<T>) -> Vec<T> {
        let filled = Arc::clone(&queue(&mut self.table.lock().agenda).filled);
        filled.notified().await;
        take(&mut queue(&mut self.table.lock().agenda).items)
    }
}
