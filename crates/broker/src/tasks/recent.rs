//! The rates of partitions that have just moved.
//!
//! A replica's counters go with it, so such a partition looks quieter than it is until its new leader
//! has measured for a whole period. A drain that follows another would take it for cold.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_metadata::Step;
use millrace_wire::PartitionId;
use tokio::time::Instant;

use crate::{Overview, Rates};

/// The longest time that [`Rates`] look back.
const PERIOD: Duration = Duration::from_secs(20);

/// What each partition's move was planned with, and when it was planned or last seen under way.
#[derive(Default)]
pub(super) struct Recent(BTreeMap<PartitionId, (Rates, Instant)>);

impl Recent {
    pub fn note_planned(&mut self, steps: &[Step], overview: &Overview) {
        for step in steps.iter().filter(|step| step.from.iter().any(|it| !step.to.contains(it))) {
            if let Some(stats) = overview.partitions.get(&step.partition) {
                self.0.insert(step.partition, (stats.rates, Instant::now()));
            }
        }
    }

    pub fn note_moving(&mut self, steps: &[Step]) {
        for step in steps {
            self.0.entry(step.partition).and_modify(|(_, seen)| *seen = Instant::now());
        }
    }

    pub fn correct(&mut self, overview: &mut Overview) {
        self.0.retain(|_, (_, seen)| seen.elapsed() < PERIOD);
        for (id, (before, _)) in &self.0 {
            if let Some(stats) = overview.partitions.get_mut(id) {
                stats.rates.bytes_in = stats.rates.bytes_in.max(before.bytes_in);
                stats.rates.bytes_out = stats.rates.bytes_out.max(before.bytes_out);
            }
        }
    }
}
