//! Showing the owner which transactions are open, so that it can find those that nobody will end.

use millrace_wire::{Offset, PartitionId, ProducerId};

use crate::Log;
use crate::partition::Partition;

/// An open transaction at one moment. If two are equal, its producer wrote nothing in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenTransaction {
    pub partition: PartitionId,
    pub producer: ProducerId,
    /// That of its last batch.
    pub epoch: i16,
    pub first: Offset,
    last_batch: Option<Offset>,
    /// The lowest producer and coordinator epochs of a marker that lowers neither.
    pub marker_epochs: (i16, i32),
}

impl Partition {
    fn open_transaction(&self, producer: ProducerId) -> Option<OpenTransaction> {
        let (open, producers) = (self.stored.open_of(producer)?, &self.stored.producers);
        Some(OpenTransaction {
            partition: self.id,
            producer,
            epoch: open.epoch,
            first: open.first,
            last_batch: producers.last_batch_of(producer),
            marker_epochs: (
                producers.epoch_of(producer).unwrap_or(0).max(open.epoch),
                producers.coordinator_epoch_of(producer).unwrap_or(0).max(0),
            ),
        })
    }
}

impl Log {
    /// Those of all partitions, in order. It costs nothing while there are none.
    pub fn open_transactions(&self) -> Vec<OpenTransaction> {
        let (state, mut all) = (self.state.lock(), Vec::new());
        if state.producers.open > 0 {
            for partition in state.partitions.values() {
                let open = partition.stored.transactions.iter().flat_map(|it| it.open());
                all.extend(open.filter_map(|(producer, _)| partition.open_transaction(producer)));
            }
        }
        drop(state);
        all.sort_unstable();
        all
    }

    /// Whether the transaction is still open, and its producer has added nothing to it.
    pub fn is_unchanged(&self, was: &OpenTransaction) -> bool {
        self.inspect(was.partition, |it| it.open_transaction(was.producer)).flatten() == Some(*was)
    }
}
