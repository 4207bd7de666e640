//! The table as the link from a leader sees it.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use millrace_log::{Age, AppendError, Log};
use millrace_replica::{Push, Reply, Stream, Work};
use millrace_wire::{Batch, NodeId, Offset, PartitionId, Timestamp};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::agenda::Agenda;
use super::hosted::{Hosted, Records};
use super::{Chore, ChoreKind, Partitions, Pushed, Table, Topics};

/// The replies in one frame, which bounds how long either node holds its table.
const MAX_REPLIES: usize = 4096;

/// A follower's message about one partition.
#[derive(Serialize, Deserialize)]
pub(crate) struct Replied {
    pub partition: PartitionId,
    pub stream: Stream,
    pub reply: Reply,
}

/// A link from a leader. Only the newest from each is listened to.
pub(crate) struct Inbound {
    pub leader: NodeId,
    pub has_replies: Notify,
    pub ended: CancellationToken,
}

/// A frame that may not be stored yet.
pub(crate) struct Absorbing {
    /// The link's bytes up to its end.
    pub position: u64,
    pub arrived: Instant,
    pub last: LastBatches,
}

/// A frame's last batch in each log. A commit round takes all that is pending, so it stands for the others.
type LastBatches = SmallVec<[Landed; 1]>;

pub(crate) struct Landed {
    /// Tells logs apart, and keeps none alive.
    log: usize,
    partition: PartitionId,
    stream: Stream,
    end: Offset,
}

fn address(log: &Arc<Log>) -> usize {
    Arc::as_ptr(log).addr()
}

impl Partitions {
    pub fn accept_link(&self, leader: NodeId) -> Arc<Inbound> {
        let link = Arc::new(Inbound {
            leader,
            has_replies: Notify::new(),
            ended: CancellationToken::new(),
        });
        let mut table = self.table.lock();
        let peer = table.agenda.peer(leader);
        peer.hang_up();
        (peer.inbound, peer.is_leading) = (Some(Arc::clone(&link)), true);
        link
    }

    pub fn close_link(&self, link: &Inbound) {
        if let Some(mut table) = self.table_for(link) {
            table.agenda.peer(link.leader).hang_up();
            table.dismiss_readers(link.leader);
        }
    }

    pub fn set_leader_heard(&self, link: &Inbound, is_heard: bool) {
        if let Some(mut table) = self.table_for(link) {
            let is_leading = &mut table.agenda.peer(link.leader).is_leading;
            if std::mem::replace(is_leading, is_heard) && !is_heard {
                table.dismiss_readers(link.leader);
            }
        }
    }

    /// Takes a frame's entries, and the batches of each that passed their checks. Returns the last
    /// ones that it appended.
    pub fn handle_pushes(
        &self,
        link: &Inbound,
        entries: Vec<Pushed>,
        batches: Vec<(usize, Batch)>,
        now: Timestamp,
    ) -> LastBatches {
        let (mut batches, mut last) = (batches.into_iter().peekable(), LastBatches::new());
        let Some(mut table) = self.table_for(link) else { return last };
        let Table { topics, agenda } = &mut *table;
        for (number, Pushed { partition, stream, push, bytes, age, snapshot }) in
            entries.into_iter().enumerate()
        {
            let own = std::iter::from_fn(|| batches.next_if(|(entry, _)| *entry == number));
            let mut own = own.map(|(_, batch)| batch);
            match topics.hosted(partition) {
                Ok(hosted) if hosted.replica.epoch() >= stream.epoch => {
                    if hosted.handle_push(link.leader, stream, push, snapshot, agenda)
                        && let Some(end) =
                            hosted.append_replicated(&mut own, bytes, now, age, agenda)
                    {
                        let landed = Landed { log: address(&hosted.log), partition, stream, end };
                        match last.iter_mut().find(|other| other.log == landed.log) {
                            Some(earlier) => *earlier = landed,
                            None => last.push(landed),
                        }
                    } else if push == Push::Open && hosted.replica.epoch() > stream.epoch {
                        agenda.peer(link.leader).reply(partition);
                    }
                    hosted.settle(agenda);
                }
                _ if push == Push::Open => {
                    _ = agenda.peer(link.leader).early.insert(partition, stream)
                }
                _ => {}
            }
            own.for_each(drop);
        }
        last
    }

    /// Fills `replies`, and takes from `absorbing` the frames that are stored. Returns the position
    /// after the last of those.
    pub fn load_replies(
        &self,
        link: &Inbound,
        replies: &mut Vec<Replied>,
        absorbing: &mut VecDeque<Absorbing>,
    ) -> Option<u64> {
        let Table { topics, agenda } = &mut *self.table_for(link)?;
        let queue = &mut agenda.peer(link.leader).replies;
        for partition in queue.drain(..queue.len().min(MAX_REPLIES)) {
            let Ok(hosted) = topics.hosted(partition) else { continue };
            let polled = hosted.replica.poll_reply(link.leader, &Records(&hosted.log, partition));
            let polled = polled.or_else(|| hosted.replica.dismissal(link.leader));
            replies.extend(polled.map(|(stream, reply)| Replied { partition, stream, reply }));
        }
        if !queue.is_empty() {
            link.has_replies.notify_one();
        }
        let mut is_stored =
            |frame: &mut Absorbing| frame.last.iter().all(|it| it.is_absorbed(topics));
        std::iter::from_fn(|| absorbing.pop_front_if(&mut is_stored)).last().map(|it| it.position)
    }

    /// Gives up what waits for the logs that have not stored `frame`, so that the link can go on
    /// with the others.
    pub fn shed(&self, link: &Inbound, frame: &Absorbing) {
        let Some(mut table) = self.table_for(link) else { return };
        let Table { topics, agenda } = &mut *table;
        for landed in &frame.last {
            if landed.is_absorbed(topics) {
                continue;
            }
            for hosted in topics.all_hosted() {
                if address(&hosted.log) == landed.log
                    && hosted.replica.leader() == Some(link.leader)
                {
                    hosted.replica.store_stalled();
                    hosted.settle(agenda);
                }
            }
        }
    }

    /// Links are ended under the lock, so one that was replaced changes nothing afterwards.
    fn table_for(&self, link: &Inbound) -> Option<parking_lot::MutexGuard<'_, Table>> {
        Some(self.table.lock()).filter(|_| !link.ended.is_cancelled())
    }
}

impl Landed {
    fn is_absorbed(&self, topics: &mut Topics) -> bool {
        let hosted = topics.hosted(self.partition);
        hosted.map_or(true, |hosted| hosted.replica.has_absorbed(self.stream, self.end))
    }
}

impl Table {
    /// Has those who read from this node's replicas of `leader` find out that nothing more will come.
    fn dismiss_readers(&mut self, leader: NodeId) {
        let followers = self.topics.all_hosted().filter(|it| it.replica.leader() == Some(leader));
        followers.for_each(|hosted| hosted.watchers.notify());
    }
}

impl Hosted {
    /// Says whether the batches that came with `push` are to be appended.
    pub(super) fn handle_push(
        &mut self,
        leader: NodeId,
        stream: Stream,
        push: Push,
        snapshot: Option<Bytes>,
        agenda: &mut Agenda,
    ) -> bool {
        // A leader has no snapshot of a topic that it has just removed.
        if push == Push::Install && snapshot.is_none() {
            return false;
        }
        let work = self.replica.handle_push(leader, stream, push, &Records(&self.log, self.id));
        let kind = match (work, snapshot) {
            (Some(Work::Truncate(offset)), _) => ChoreKind::Truncate(offset),
            (Some(Work::Install), Some(snapshot)) => ChoreKind::Install(snapshot),
            (work, _) => return work == Some(Work::Append),
        };
        agenda.chores.push(Chore { partition: self.id, log: Arc::clone(&self.log), kind });
        false
    }

    /// `bytes` is how much the leader sent. Returns the new end, if there is one.
    fn append_replicated(
        &mut self,
        batches: impl Iterator<Item = Batch>,
        mut bytes: usize,
        now: Timestamp,
        age: Age,
        agenda: &mut Agenda,
    ) -> Option<Offset> {
        let mut last = None;
        for batch in batches {
            let size = batch.size();
            match self.log.append_replicated(self.id, batch, now, age) {
                Ok(end) => (bytes, last) = (bytes - size, Some(end)),
                Err(AppendError::Misplaced { .. }) => {
                    // Its batches do not line up with the leader's, so none can be trusted.
                    self.replica.damaged(Offset(0));
                    agenda.note_unsound(self.id);
                    break;
                }
                Err(_) => break,
            }
        }
        last.inspect(|&end| self.replica.appended(end));
        if bytes > 0 {
            self.replica.append_failed();
        }
        last
    }
}
