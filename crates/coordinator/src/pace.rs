//! When a cursor last moved, and how fast it has been moving.
//!
//! A consumer that is stuck may go on committing the same offset, so the time of a commit tells neither.

use millrace_wire::{Offset, Timestamp};

/// A rate is taken over one to two of these, if commits come that often.
const WINDOW_MS: i64 = 30_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub moved_at: Timestamp,
    /// Two earlier commits, the older first.
    marks: [(Offset, Timestamp); 2],
}

impl Pace {
    pub fn starting(offset: Offset, at: Timestamp) -> Self {
        Self { moved_at: at, marks: [(offset, at); 2] }
    }

    /// After a commit that takes the cursor from `old` to `new`.
    pub fn after(mut self, old: Offset, new: Offset, at: Timestamp) -> Self {
        if new < old {
            return Self::starting(new, at);
        }
        if new > old {
            self.moved_at = at;
        }
        if at.ms_since(self.marks[1].1) >= WINDOW_MS {
            self.marks = [self.marks[1], (new, at)];
        }
        self
    }

    /// Offsets a second, up to the latest commit. `None` until there have been two.
    pub fn rate(&self, offset: Offset, committed_at: Timestamp) -> Option<f64> {
        let (from, since) = self.marks[0];
        let elapsed_ms = committed_at.ms_since(since);
        (elapsed_ms > 0).then(|| offset.0.saturating_sub(from.0) as f64 * 1e3 / elapsed_ms as f64)
    }
}
