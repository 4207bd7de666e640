//! Ending a partition for good, without writing anything to it.

use millrace_wire::Offset;

use crate::Replica;
use crate::lane::Phase;

impl Replica {
    /// The end of a partition that takes no more writes, once every future leader has exactly this log.
    ///
    /// The watermark does not tell that: a follower may still have more, from an earlier leader, and
    /// would commit it if it were elected before it has compared logs with this one.
    pub fn final_end(&self) -> Option<Offset> {
        let leadership = self.serving().ok()?;
        let all_agree =
            leadership.counted().all(|lane| matches!(lane.phase, Phase::Flowing { .. }));
        let is_final =
            all_agree && leadership.has_minimum() && self.own.high_watermark == self.own.end;
        is_final.then_some(self.own.end)
    }
}
