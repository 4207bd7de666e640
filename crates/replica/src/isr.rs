//! Who enters and leaves the ISR. The leader only proposes, and learns the outcome as an assignment.

use std::mem::replace;
use std::time::Duration;

use millrace_wire::{LeaderEpoch, NodeId, Offset};
use smallvec::SmallVec;

use crate::Replica;
use crate::lane::{Lane, Phase, Standing};
use crate::replica::{Own, Role};

/// The pause before a follower is tried again. It doubles with each refusal, so many times at most.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const MAX_DOUBLINGS: u8 = 4;
/// How far a follower that does make progress may trail, unless the patience is longer.
const MAX_LAG: Duration = Duration::from_secs(30);
/// A leader's disk gets more patience than a follower's, since clients feel a change of leader.
const LEADER_PATIENCES: u32 = 2;

/// The passing of time, as seen from the link to one follower.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    /// For how long the leader has run. It leaves out the leader's own stalls.
    pub awake: Duration,
    /// For how long a follower may make no progress.
    pub patience: Duration,
    /// Whether the link is down, or the follower takes nothing from it.
    pub is_stuck: bool,
}

/// Holds only if the partition is still at `version`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrProposal {
    pub epoch: LeaderEpoch,
    pub version: i32,
    pub isr: SmallVec<[NodeId; 4]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asking {
    No,
    Queued,
    /// The proposal is made again at the next tick, until the partition's version changes.
    Asked,
}

impl Asking {
    pub fn allow_again(&mut self) {
        if *self == Self::Asked {
            *self = Self::No;
        }
    }
}

/// Runs only while something is expected of a follower.
#[derive(Debug, Default)]
pub(crate) struct Timer {
    is_running: bool,
    silent_since: Option<Duration>,
    /// An end that the leader had, and when.
    chasing: Option<(Offset, Duration)>,
    /// How far the leader had stored when the follower was ahead of it, and since when.
    ahead: Option<(Offset, Duration)>,
}

impl Timer {
    /// Says whether it stood still.
    pub fn start(&mut self) -> bool {
        !replace(&mut self.is_running, true)
    }

    pub fn saw_progress(&mut self) {
        self.silent_since = None;
    }
}

impl Lane {
    pub fn may_enter(&self, own: &Own, epoch_start: Offset) -> bool {
        self.standing == Standing::Outside
            && self.is_fit()
            && self.stored.confirmed(own.needs_sync) >= own.high_watermark.max(epoch_start)
            && self.stored.start >= own.stored.start
    }

    pub fn needs_controller(&self) -> bool {
        match self.standing {
            Standing::Outside => false,
            Standing::Entering => true,
            Standing::Member => self.owed.is_some(),
        }
    }

    pub fn needs_watching(&self, own: &Own, epoch_start: Offset) -> bool {
        self.holds_back(own)
            || self.is_ahead(own)
            || self.needs_controller()
            || matches!(self.phase, Phase::Paused { .. })
            || self.may_enter(own, epoch_start)
    }

    /// Whether a write or a deletion waits for it.
    fn holds_back(&self, own: &Own) -> bool {
        let lacks_records = own.end > self.stored.confirmed(own.needs_sync).max(own.high_watermark);
        self.standing != Standing::Outside
            && (lacks_records || self.stored.start < own.awaited_start)
    }

    fn is_ahead(&self, own: &Own) -> bool {
        self.standing == Standing::Member
            && self.stored.confirmed(own.needs_sync) > own.stored.confirmed(own.needs_sync)
    }

    /// Whether the leader has stored nothing for long, of what this follower has. When all disks are
    /// slow, a new leader would not help.
    fn shows_leader_stalled(&mut self, own: &Own, tick: Tick) -> bool {
        let (stored, is_ahead) = (own.stored.confirmed(own.needs_sync), self.is_ahead(own));
        self.timer.ahead.take_if(|(then, _)| !is_ahead || *then != stored);
        is_ahead
            && tick.awake - self.timer.ahead.get_or_insert((stored, tick.awake)).1
                >= tick.patience * LEADER_PATIENCES
    }

    fn has_failed(&mut self, own: &Own, tick: Tick) -> bool {
        if !self.holds_back(own) {
            (self.timer.silent_since, self.timer.chasing) = (None, None);
            return false;
        }
        // What the leader has not got round to sending is not the follower's fault.
        if !tick.is_stuck && !self.is_awaited(own) {
            self.timer.silent_since = None;
        }
        let confirmed = self.stored.confirmed(own.needs_sync);
        self.timer.chasing.take_if(|(end, _)| confirmed >= *end);
        let silent = tick.awake - *self.timer.silent_since.get_or_insert(tick.awake);
        let lag = tick.awake - self.timer.chasing.get_or_insert((own.end, tick.awake)).1;
        silent >= tick.patience || lag >= MAX_LAG.max(tick.patience)
    }
}

impl Replica {
    /// Lets time pass for `follower`, and says whether it must be called again. `is_welcome` is as
    /// in [`Self::handle_reply`].
    pub fn tick(&mut self, follower: NodeId, tick: Tick, is_welcome: bool) -> bool {
        let (own, Role::Leader(leadership)) = (&self.own, &mut self.role) else { return false };
        let is_watched = |lane: &&mut Lane| lane.node == follower && lane.timer.is_running;
        let Some(lane) = leadership.lanes.iter_mut().find(is_watched) else { return false };
        if let Phase::Paused { since } = &mut lane.phase
            && tick.awake - *since.get_or_insert(tick.awake)
                >= RETRY_PAUSE * (1 << lane.refusals.min(MAX_DOUBLINGS))
        {
            lane.reopen();
        }
        if lane.has_failed(own, tick) {
            lane.owed.get_or_insert(own.end);
        }
        leadership.is_stalled |= lane.shows_leader_stalled(own, tick);
        if is_welcome && lane.may_enter(own, leadership.epoch_start) {
            lane.standing = Standing::Entering;
        }
        if lane.needs_controller() {
            leadership.asking.allow_again();
        }
        if !lane.needs_watching(own, leadership.epoch_start) {
            lane.timer = Timer::default();
        }
        lane.timer.is_running
    }

    /// The ISR to ask the controller for.
    ///
    /// It may be the present one. An entry that was asked for may pass at any time until the version
    /// changes, so to be rid of a follower that failed while entering, the leader needs a new version.
    pub fn poll_isr(&mut self, is_welcome: impl Fn(NodeId) -> bool) -> Option<IsrProposal> {
        let Role::Leader(leadership) = &mut self.role else { return None };
        if leadership.asking != Asking::Queued {
            return None;
        }
        let is_needed = leadership.lanes.iter().any(Lane::needs_controller);
        leadership.asking = if is_needed { Asking::Asked } else { Asking::No };
        let followers = leadership.lanes.iter().filter(|lane| match lane.standing {
            Standing::Outside => false,
            Standing::Entering => lane.is_fit() && is_welcome(lane.node),
            Standing::Member => lane.owed.is_none(),
        });
        let isr = [self.own.node].into_iter().chain(followers.map(|lane| lane.node)).collect();
        is_needed.then_some(IsrProposal {
            epoch: self.own.epoch,
            version: leadership.version?,
            isr,
        })
    }
}
