//! The leader: its watermark, its answers to writers, and its side of the exchange with followers.

use millrace_wire::{LeaderEpoch, NodeId, Offset};

use crate::isr::Asking;
use crate::lane::{Lane, Standing};
use crate::replica::{Own, Role};
use crate::{Acks, Assignment, Effect, History, Push, Refusal, Replica, Reply, Stream};

#[derive(Debug)]
pub(crate) struct Leadership {
    /// Where the log ended when the epoch began. All that earlier leaders committed lies below.
    pub epoch_start: Offset,
    pub version: Option<i32>,
    pub lanes: Vec<Lane>,
    pub asking: Asking,
    min_in_sync: usize,
    /// Whether its own disk has stopped, while a follower's has not.
    pub is_stalled: bool,
    is_cut_off: bool,
    hears_quorum: bool,
    /// Whether a follower has told of a later epoch.
    is_replaced: bool,
}

impl Leadership {
    pub fn new(epoch_start: Offset) -> Self {
        Self {
            epoch_start,
            version: None,
            lanes: Vec::new(),
            asking: Asking::No,
            min_in_sync: 1,
            is_stalled: false,
            is_cut_off: false,
            hears_quorum: true,
            is_replaced: false,
        }
    }

    pub fn assign(&mut self, node: NodeId, assignment: &Assignment<'_>) {
        self.min_in_sync = assignment.min_in_sync.min(assignment.replicas.len());
        if self.version.replace(assignment.version) == Some(assignment.version) {
            return;
        }
        self.lanes.retain(|lane| assignment.replicas.contains(&lane.node));
        self.lanes.reserve_exact(assignment.replicas.len().saturating_sub(1 + self.lanes.len()));
        for &follower in assignment.replicas {
            if follower != node && self.lanes.iter().all(|lane| lane.node != follower) {
                self.lanes.push(Lane::new(follower));
            }
        }
        // A proposal names the version that it changes, so none of those made so far can still pass.
        for lane in &mut self.lanes {
            let is_member = assignment.isr.contains(&lane.node);
            lane.standing = if is_member { Standing::Member } else { Standing::Outside };
        }
        self.asking.allow_again();
    }

    /// The size of the ISR, as the controller has confirmed it.
    pub fn members(&self) -> usize {
        1 + self.lanes.iter().filter(|lane| lane.standing == Standing::Member).count()
    }

    pub(crate) fn has_minimum(&self) -> bool {
        self.members() >= self.min_in_sync
    }

    /// The followers that the controller has, or may have, in the ISR.
    pub(crate) fn counted(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().filter(|lane| lane.standing != Standing::Outside)
    }

    /// The watermark stands still below the minimum ISR, which keeps replicas that left meanwhile
    /// electable.
    pub fn advance(&self, own: &mut Own) {
        if self.has_minimum() {
            let ends = self.counted().map(|lane| lane.stored.confirmed(own.needs_sync));
            let confirmed = ends.fold(own.stored.confirmed(own.needs_sync), Offset::min);
            own.high_watermark = own.high_watermark.max(confirmed);
        }
        let compacted = self.lanes.iter().map(|lane| lane.stored.compacted);
        own.compacted_everywhere = compacted.fold(own.stored.compacted, Offset::min);
    }

    pub fn effects(&mut self, own: &Own, act: &mut impl FnMut(Effect)) {
        for lane in &mut self.lanes {
            lane.effects(own, act);
            if lane.needs_watching(own, self.epoch_start) && lane.timer.start() {
                act(Effect::Watch(lane.node));
            }
        }
        if self.asking == Asking::No && self.lanes.iter().any(Lane::needs_controller) {
            self.asking = Asking::Queued;
            act(Effect::ChangeIsr);
        }
    }
}

impl Replica {
    /// The present epoch, if this node leads and the caller, who may name the epoch it expects, is current.
    pub fn leads(&self, expected: Option<LeaderEpoch>) -> Result<LeaderEpoch, Refusal> {
        self.check_epoch(expected)?;
        self.serving().map(|_| self.own.epoch)
    }

    /// Whether the watermark may be given as the partition's end. A new leader's can be lower than
    /// what its predecessor gave.
    pub fn is_settled(&self) -> bool {
        match &self.role {
            Role::Leader(leadership) => self.own.high_watermark >= leadership.epoch_start,
            _ => true,
        }
    }

    /// The epoch in which a batch may be appended now.
    pub fn admit(&self, acks: Acks) -> Result<LeaderEpoch, Refusal> {
        let is_safe = self.serving()?.has_minimum() || acks != Acks::All;
        if is_safe { Ok(self.own.epoch) } else { Err(Refusal::NotEnoughReplicas) }
    }

    /// Whether a batch that was admitted in `epoch` and ends at `end` may be acknowledged yet.
    pub fn acknowledges(
        &self,
        epoch: LeaderEpoch,
        end: Offset,
        acks: Acks,
    ) -> Result<bool, Refusal> {
        let leadership = self.still_serving(epoch)?;
        match acks {
            Acks::None => Ok(true),
            Acks::Leader => Ok(end <= self.own.stored.written),
            Acks::All if end <= self.own.high_watermark => Ok(true),
            Acks::All if leadership.has_minimum() => Ok(false),
            Acks::All => Err(Refusal::NotEnoughReplicasAfterAppend),
        }
    }

    /// Like [`Self::acknowledges`] with `acks=all`, but also waits for the syncs of a buffered topic.
    pub fn has_synced(&self, epoch: LeaderEpoch, end: Offset) -> Result<bool, Refusal> {
        let followers = self.still_serving(epoch)?.counted().map(|lane| lane.stored.synced);
        let synced = followers.fold(self.own.stored.synced, Offset::min);
        Ok(self.acknowledges(epoch, end, Acks::All)? && (self.own.needs_sync || end <= synced))
    }

    /// From now on, a follower that is slow to delete the records below `start` leaves the ISR.
    pub fn await_deletion(&mut self, start: Offset) {
        self.own.awaited_start = self.own.awaited_start.max(start.min(self.own.stored.start));
    }

    /// Whether every in-sync replica has deleted the records below `start`, as was asked in `epoch`.
    /// Below the minimum ISR the others must have too: one may be elected, and bring them back.
    pub fn has_deleted(&self, epoch: LeaderEpoch, start: Offset) -> Result<bool, Refusal> {
        let leadership = self.still_serving(epoch)?;
        let is_done = |lane: &Lane| lane.stored.start >= start;
        Ok(if leadership.has_minimum() {
            leadership.counted().all(is_done)
        } else {
            leadership.lanes.iter().all(is_done)
        })
    }

    /// The followers that are in sync, and that this leader has no complaint about.
    pub fn in_sync_followers(&self, from: Offset) -> impl Iterator<Item = NodeId> {
        let lanes = self.serving().into_iter().flat_map(|leadership| &leadership.lanes);
        let sound = lanes.filter(|lane| lane.standing == Standing::Member && lane.is_fit());
        sound.filter(move |lane| lane.stored.start <= from).map(|lane| lane.node)
    }

    /// Says whom this node hears from. A leader that hears nobody has probably been replaced, and
    /// stops serving until it does.
    pub fn hears(&mut self, quorum: bool, follower: impl Fn(NodeId) -> bool) {
        if let Role::Leader(leadership) = &mut self.role {
            let lanes = &leadership.lanes;
            let is_followed = lanes.is_empty() || lanes.iter().any(|lane| follower(lane.node));
            leadership.is_cut_off = !quorum && (leadership.is_replaced || !is_followed);
            leadership.hears_quorum = quorum;
        }
    }

    /// There is a new link to `follower`. What was on its way over the old one may be lost.
    pub fn connected(&mut self, follower: NodeId) {
        if let Some((lane, _)) = self.lane(follower) {
            lane.reconnect();
        }
    }

    /// What to send to `follower`. It stays the same until [`Self::pushed`] or [`Self::push_failed`].
    pub fn poll_push(&mut self, follower: NodeId) -> Option<(Stream, Push)> {
        let (lane, own) = self.lane(follower)?;
        Some((lane.stream(own), lane.poll_push(own)?))
    }

    /// Whether the watermark waits for `follower`.
    pub fn counts_on(&self, follower: NodeId) -> bool {
        matches!(&self.role, Role::Leader(it) if it.counted().any(|lane| lane.node == follower))
    }

    /// Whether `follower` is to get a single batch, because it will probably refuse it.
    pub fn is_wary_of(&mut self, follower: NodeId) -> bool {
        self.lane(follower).is_some_and(|(lane, _)| lane.refusals > 0)
    }

    /// What [`Self::poll_push`] just gave was sent, with the batches below `end` if it had any.
    pub fn pushed(&mut self, follower: NodeId, end: Option<Offset>) {
        if let Some((lane, own)) = self.lane(follower) {
            lane.pushed(own, end);
        }
    }

    /// The batches for `follower` could not be read. Its stream starts again after a pause.
    pub fn push_failed(&mut self, follower: NodeId) {
        if let Some((lane, _)) = self.lane(follower) {
            lane.pause();
        }
    }

    /// Has `follower` told of the marks, unless a batch has taken them along.
    pub fn remind(&mut self, follower: NodeId) {
        if let Some((lane, own)) = self.lane(follower) {
            lane.remind(own);
        }
    }

    /// `is_welcome` says whether the controller would let the follower into the ISR.
    pub fn handle_reply(
        &mut self,
        follower: NodeId,
        stream: Stream,
        reply: Reply,
        is_welcome: bool,
        log: &impl History,
    ) {
        let (own, Role::Leader(leadership)) = (&mut self.own, &mut self.role) else { return };
        if stream.epoch > own.epoch {
            // If it hears the quorum, it is about to learn its successor too, and can name that.
            leadership.is_replaced = true;
            leadership.is_cut_off |= !leadership.hears_quorum;
        }
        let is_sender = |lane: &&mut Lane| lane.node == follower && lane.stream(own) == stream;
        let Some(lane) = leadership.lanes.iter_mut().find(is_sender) else { return };
        lane.handle_reply(own, reply, log);
        if is_welcome && lane.may_enter(own, leadership.epoch_start) {
            lane.standing = Standing::Entering;
        }
        leadership.advance(own);
    }

    fn lane(&mut self, follower: NodeId) -> Option<(&mut Lane, &Own)> {
        match &mut self.role {
            Role::Leader(leadership) if !self.own.is_reshaping => {
                Some((leadership.lanes.iter_mut().find(|lane| lane.node == follower)?, &self.own))
            }
            _ => None,
        }
    }

    pub(crate) fn serving(&self) -> Result<&Leadership, Refusal> {
        match &self.role {
            Role::Leader(leadership) if !leadership.is_cut_off && !self.own.is_reshaping => {
                Ok(leadership)
            }
            _ => Err(Refusal::NotLeader),
        }
    }

    fn still_serving(&self, epoch: LeaderEpoch) -> Result<&Leadership, Refusal> {
        self.serving().ok().filter(|_| epoch == self.own.epoch).ok_or(Refusal::Deposed)
    }
}
