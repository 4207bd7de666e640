//! How far to believe what a KIP-848 member says that it reads.
//!
//! Its heartbeats run beside its work on an assignment, so a report can be older than a grant that it
//! is about to act on. And it may repeat a heartbeat whose answer it missed, without saying so.

use std::collections::BTreeSet;

use millrace_wire::{PartitionId, Timestamp};

use super::holding::Holding;

/// The time in which a member that took a partition after all would have said so.
const DOUBT_MS: i64 = 5000;

/// It is not stored: a member reports everything to a new coordinator.
#[derive(Debug, Default)]
pub(super) struct Hearsay {
    has_confirmed: bool,
    /// Set while the member is asked for partitions that it last said it does not read. If it never
    /// took them, it has no change to report.
    believed_from: Option<Timestamp>,
}

impl Hearsay {
    /// What the member may be reading. A report frees only partitions that it was asked for before.
    pub fn readable(
        &self,
        now: Timestamp,
        holding: &Holding,
        report: Option<&BTreeSet<PartitionId>>,
    ) -> Option<BTreeSet<PartitionId>> {
        let is_believed = report.is_some() || self.believed_from.is_some_and(|at| at <= now);
        let reported = report.into_iter().flatten().copied();
        is_believed.then(|| holding.assigned().chain(reported).collect())
    }

    /// Follows a heartbeat, and the member's step in it. Returns whether to send it its assignment,
    /// which goes on until it has reported exactly that.
    pub fn note(
        &mut self,
        now: Timestamp,
        (holding, has_changed): (&Holding, bool),
        report: Option<&BTreeSet<PartitionId>>,
    ) -> bool {
        if let Some(report) = report {
            self.has_confirmed = holding.assigned().eq(report.iter().copied());
            let is_disowned =
                holding.is_revoking() && !holding.revoking().any(|it| report.contains(&it));
            self.believed_from = is_disowned.then(|| now.plus_ms(DOUBT_MS));
        } else if has_changed || self.believed_from.is_some() && !holding.is_revoking() {
            *self = Self::default();
        }
        has_changed || !self.has_confirmed
    }
}
