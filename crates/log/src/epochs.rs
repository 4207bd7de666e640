//! Where each leader epoch starts in a partition.

use std::ops::Range;

use millrace_wire::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

/// Rises in both epoch and offset. An epoch without records has no entry.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn note(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.0.last().is_none_or(|&(last, _)| epoch > last) {
            self.0.push((epoch, offset));
        }
    }

    /// The newest epoch, and where it starts.
    pub fn last(&self) -> Option<(LeaderEpoch, Offset)> {
        self.0.last().copied()
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.iter().rev().find(|&&(_, start)| start <= offset).map(|&(epoch, _)| epoch)
    }

    /// The newest epoch up to `epoch` and where it ends. With none so old, `epoch` and the first start.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> (LeaderEpoch, Offset) {
        let (up_to, later) = self.0.split_at(self.0.partition_point(|&(known, _)| known <= epoch));
        (
            up_to.last().map_or(epoch, |&(known, _)| known),
            later.first().map_or(log_end, |&(_, start)| start),
        )
    }

    /// Takes note that `offsets` were given in `epoch`, where a later one was only presumed.
    pub fn correct(&mut self, epoch: LeaderEpoch, offsets: Range<Offset>) {
        let later = self.0.split_off(self.0.partition_point(|&(known, _)| known <= epoch));
        self.note(epoch, offsets.start);
        self.0.extend(later.into_iter().map(|(known, start)| (known, start.max(offsets.end))));
    }

    /// The first start of an epoch above `offset`.
    pub fn next_start(&self, offset: Offset) -> Option<Offset> {
        self.0.iter().map(|&(_, start)| start).find(|&start| start > offset)
    }

    pub fn forget_below(&mut self, start: Offset) {
        let ended = self.0.iter().skip(1).take_while(|&&(_, next)| next <= start).count();
        self.0.drain(..ended);
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0.retain(|&(_, start)| start < end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_one_with_records_starts() {
        let epochs = Epochs(vec![(LeaderEpoch(2), Offset(0)), (LeaderEpoch(5), Offset(10))]);
        let end_of = |epoch| epochs.end_of(LeaderEpoch(epoch), Offset(25));
        assert_eq!(end_of(1), (LeaderEpoch(1), Offset(0)));
        assert_eq!(end_of(2), (LeaderEpoch(2), Offset(10)));
        assert_eq!(end_of(4), (LeaderEpoch(2), Offset(10)));
        assert_eq!(end_of(7), (LeaderEpoch(5), Offset(25)));
    }
}
