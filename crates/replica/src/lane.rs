//! What a leader knows of one follower: where their logs agree, and what to send it next.

use std::mem::replace;
use std::time::Duration;

use millrace_wire::{LeaderEpoch, NodeId, Offset};

use crate::isr::Timer;
use crate::replica::Own;
use crate::{Effect, History, Marks, Push, Reply, Stored, Stream};

#[derive(Debug)]
pub(crate) struct Lane {
    pub node: NodeId,
    pub standing: Standing,
    pub phase: Phase,
    /// What it has confirmed in this epoch, of a log that is a prefix of ours.
    pub stored: Stored,
    /// After it failed us, the end that it must confirm before it may be in the ISR. The watermark
    /// would not do: that stands still below the minimum.
    pub owed: Option<Offset>,
    pub timer: Timer,
    /// How often it has refused since it last stored a batch. Meanwhile it gets one at a time.
    pub refusals: u8,
    generation: u32,
    /// What it knows. `None` when it must be told at once.
    told: Option<Marks>,
    is_push_queued: bool,
    is_reminder_queued: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Outside,
    /// The controller may have let it in, and has not yet said.
    Entering,
    Member,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    ToOpen,
    ToCut {
        epoch: LeaderEpoch,
        end: Offset,
    },
    ToInstall,
    /// Its position is awaited.
    Asked,
    /// All below `next` was sent.
    Flowing {
        next: Offset,
    },
    Paused {
        since: Option<Duration>,
    },
}

impl Lane {
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            standing: Standing::Outside,
            phase: Phase::ToOpen,
            stored: Stored::default(),
            owed: None,
            timer: Timer::default(),
            refusals: 0,
            generation: 0,
            told: None,
            is_push_queued: false,
            is_reminder_queued: false,
        }
    }

    pub fn stream(&self, own: &Own) -> Stream {
        Stream { epoch: own.epoch, generation: self.generation }
    }

    pub fn is_fit(&self) -> bool {
        self.owed.is_none() && matches!(self.phase, Phase::Flowing { .. })
    }

    /// Whether the next step is the follower's.
    pub fn is_awaited(&self, own: &Own) -> bool {
        match self.phase {
            Phase::Asked => true,
            Phase::Flowing { next } => {
                next > self.stored.confirmed(own.needs_sync)
                    || self.told.is_some_and(|told| told.start > self.stored.start)
            }
            _ => false,
        }
    }

    pub fn reopen(&mut self) {
        (self.phase, self.generation) = (Phase::ToOpen, self.generation.wrapping_add(1));
    }

    pub fn reconnect(&mut self) {
        self.reopen();
        (self.is_push_queued, self.is_reminder_queued) = (false, false);
    }

    pub fn pause(&mut self) {
        (self.phase, self.is_push_queued) = (Phase::Paused { since: None }, false);
    }

    pub fn remind(&mut self, own: &Own) {
        self.is_reminder_queued = false;
        self.told.take_if(|told| *told != own.marks());
    }

    pub fn effects(&mut self, own: &Own, act: &mut impl FnMut(Effect)) {
        if self.is_push_queued {
            return;
        }
        if self.next_push(own).is_some() {
            self.is_push_queued = true;
            act(Effect::Push(self.node));
        } else if matches!(self.phase, Phase::Flowing { .. })
            && self.told != Some(own.marks())
            && !replace(&mut self.is_reminder_queued, true)
        {
            act(Effect::Remind(self.node));
        }
    }

    pub fn poll_push(&mut self, own: &Own) -> Option<Push> {
        let push = self.next_push(own);
        self.is_push_queued &= push.is_some();
        push
    }

    fn next_push(&self, own: &Own) -> Option<Push> {
        match self.phase {
            Phase::ToOpen => Some(Push::Open),
            Phase::ToCut { epoch, end } => Some(Push::Cut { epoch, end }),
            Phase::ToInstall => Some(Push::Install),
            Phase::Flowing { next } => {
                let has_news = self.told.is_none_or(|told| told.start < own.stored.start);
                let may_send = self.refusals == 0 || next <= self.stored.written;
                ((next < own.end && may_send) || has_news)
                    .then(|| Push::Append { from: next, marks: own.marks() })
            }
            Phase::Asked | Phase::Paused { .. } => None,
        }
    }

    pub fn pushed(&mut self, own: &Own, end: Option<Offset>) {
        self.is_push_queued = false;
        match &mut self.phase {
            Phase::Flowing { next } => {
                (*next, self.told) = (end.unwrap_or(*next), Some(own.marks()))
            }
            phase => *phase = Phase::Asked,
        }
    }

    pub fn handle_reply(&mut self, own: &Own, reply: Reply, log: &impl History) {
        match (self.phase, reply) {
            (Phase::Asked, Reply::Position { end, last_epoch, stored }) => {
                self.phase = compare(own, log, stored.start, end, last_epoch);
                if end < own.high_watermark {
                    self.owed.get_or_insert(own.high_watermark);
                }
                if let Phase::Flowing { .. } = self.phase {
                    self.told = None;
                    self.confirm(own, stored);
                }
            }
            (Phase::Asked, Reply::Blank) => {
                (self.phase, self.owed) = (Phase::ToInstall, Some(own.end));
            }
            (Phase::Flowing { next }, Reply::Confirm(stored)) if stored.written <= next => {
                if stored.written > self.stored.written {
                    self.refusals = 0;
                }
                self.confirm(own, stored);
            }
            (Phase::Asked | Phase::Flowing { .. }, Reply::Refused) => {
                (self.owed, self.refusals) = (Some(own.end), self.refusals.saturating_add(1));
                self.pause();
            }
            _ => return,
        }
        self.timer.saw_progress();
    }

    fn confirm(&mut self, own: &Own, stored: Stored) {
        self.stored = stored;
        self.owed.take_if(|owed| stored.confirmed(own.needs_sync) >= *owed);
    }
}

/// What to do about a follower that holds `start..end`.
///
/// An epoch has one leader, which gives an offset once. So two logs that have the same epoch at
/// one offset agree up to there.
fn compare(
    own: &Own,
    log: &impl History,
    start: Offset,
    end: Offset,
    last_epoch: Option<LeaderEpoch>,
) -> Phase {
    // One that has just installed a snapshot goes on from there, or it might chase the uploads for ever.
    let has_installed = start == end && end > Offset(0);
    if end < log.start() || (end < log.uploaded() && !has_installed) {
        return Phase::ToInstall;
    }
    match last_epoch {
        None if start == end && end <= own.end => Phase::Flowing { next: end },
        None => Phase::ToInstall,
        Some(last) if log.epoch_at(end + -1) == Some(last) => Phase::Flowing { next: end },
        Some(last) => match log.end_of_epoch(last) {
            (epoch, parting)
                if start < end && start <= parting && (epoch < last || parting < end) =>
            {
                Phase::ToCut { epoch, end: parting }
            }
            // They part below what one of them still has, so no cut can make them agree.
            _ => Phase::ToInstall,
        },
    }
}
