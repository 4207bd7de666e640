//! One hosted partition: where its replica's effects turn into wake-ups.

use std::sync::Arc;
use std::task::Waker;

use millrace_log::Log;
use millrace_replica::{Acks, Assignment, Effect, History, Push, Refusal, Replica};
use millrace_wire::{LeaderEpoch, NodeId, Offset, PartitionId};

use super::agenda::Agenda;
use super::watch::Watchers;
use super::{Chore, ChoreKind};
use crate::observe::TrafficMeter;

pub(super) struct Hosted {
    pub id: PartitionId,
    pub log: Arc<Log>,
    pub replica: Replica,
    pub watchers: Watchers,
    pub traffic: TrafficMeter,
    /// The name of its topic, if only routers may write to that.
    pub range_topic: Option<Arc<str>>,
    waiters: Vec<(Goal, Waker)>,
}

/// What a request waits for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    Write { epoch: LeaderEpoch, end: Offset, acks: Acks },
    Sync { epoch: LeaderEpoch, end: Offset },
    Deletion { epoch: LeaderEpoch, start: Offset },
}

/// A partition's log, as its replica sees it.
pub(super) struct Records<'a>(pub &'a Log, pub PartitionId);

impl Hosted {
    pub fn new(
        node: NodeId,
        id: PartitionId,
        log: Arc<Log>,
        agenda: &mut Agenda,
    ) -> Option<Box<Self>> {
        let extent = log.extent(id)?;
        let mut replica = Replica::recovered(node, extent.start, extent.end);
        replica.remember_committed(extent.committed);
        replica.compacted(extent.compacted);
        if extent.damage.is_some() {
            replica.damaged(extent.end);
            replica.set_mending(extent.needs_mending);
            agenda.note_unsound(id);
        }
        if extent.needs_mending {
            agenda.mends.push(id);
        }
        Some(Box::new(Self {
            id,
            log,
            replica,
            watchers: Watchers::default(),
            traffic: TrafficMeter::default(),
            range_topic: None,
            waiters: Vec::new(),
        }))
    }

    pub fn assign(&mut self, assignment: Assignment<'_>, agenda: &mut Agenda) {
        let former = self.replica.leader();
        self.replica.assign(assignment);
        if let Some(former) = former.filter(|&former| self.replica.dismissal(former).is_some()) {
            agenda.peer(former).reply(self.id);
        }
        agenda.tell_of_contact(&mut self.replica);
        if let Some(leader) = self.replica.leader()
            && let Some(stream) = agenda.peer(leader).take_early(self.id, self.replica.epoch())
        {
            self.handle_push(leader, stream, Push::Open, None, agenda);
        }
        self.watchers.notify();
        self.wake_waiters();
        self.settle(agenda);
    }

    pub fn settle(&mut self, agenda: &mut Agenda) {
        let id = self.id;
        self.replica.effects(|effect| match effect {
            Effect::Committed => self.watchers.notify(),
            Effect::Push(follower) => agenda.peer(follower).push(id),
            Effect::Remind(follower) => agenda.peer(follower).remind(id),
            Effect::Watch(follower) => agenda.peer(follower).watched.push(id),
            Effect::Reply(leader) => agenda.peer(leader).reply(id),
            Effect::ChangeIsr => agenda.isr_changes.push(id),
            Effect::Trim(start) => {
                let log = Arc::clone(&self.log);
                agenda.chores.push(Chore { partition: id, log, kind: ChoreKind::Trim(start) });
            }
        });
    }

    /// Whether `goal` is reached. If not, `waker` hears when that is decided.
    pub fn poll(&mut self, goal: Goal, waker: &Waker) -> Result<bool, Refusal> {
        let is_reached = goal.is_reached(&self.replica)?;
        let is_repeat = |last: &(Goal, Waker)| last.0 == goal && last.1.will_wake(waker);
        if !is_reached && !self.waiters.last().is_some_and(is_repeat) {
            self.waiters.push((goal, waker.clone()));
        }
        Ok(is_reached)
    }

    pub fn wake_waiters(&mut self) {
        let is_decided =
            |(goal, _): &mut (Goal, Waker)| goal.is_reached(&self.replica) != Ok(false);
        self.waiters.extract_if(.., is_decided).for_each(|(_, waker)| waker.wake());
    }
}

impl Drop for Hosted {
    /// Whoever waits finds out that the partition is gone.
    fn drop(&mut self) {
        self.waiters.drain(..).for_each(|(_, waker)| waker.wake());
        self.watchers.notify();
    }
}

impl Goal {
    pub fn is_reached(self, replica: &Replica) -> Result<bool, Refusal> {
        match self {
            Self::Write { epoch, end, acks } => replica.acknowledges(epoch, end, acks),
            Self::Sync { epoch, end } => replica.has_synced(epoch, end),
            Self::Deletion { epoch, start } => replica.has_deleted(epoch, start),
        }
    }
}

/// A partition that the log has just removed reads as empty.
impl History for Records<'_> {
    fn start(&self) -> Offset {
        self.0.extent(self.1).map_or(Offset(0), |extent| extent.start)
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.epoch_at(self.1, offset)
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        self.0.end_of_epoch(self.1, epoch).unwrap_or((epoch, Offset(0)))
    }
}
