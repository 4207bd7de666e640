//! Reading a partition of an internal topic back into its machine.

use std::ops::ControlFlow;
use std::sync::Arc;

use millrace_coordinator::FormatError;
use millrace_wire::{Batch, BatchError, LeaderEpoch, Offset, PartitionId};

use super::Machine;
use crate::partitions::{Wanted, Watch};
use crate::{Broker, Error, TopicKey};

/// How much is replayed before other tasks get a turn.
const READ_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadError {
    #[error(transparent)]
    Partition(#[from] Error),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("at offset {0}: {1}")]
    Record(Offset, FormatError),
}

/// Replays the partition up to the end of its log. It waits until all of that is committed: an
/// earlier coordinator may have acknowledged it, or it would appear behind the new one's back.
pub(super) async fn load<M: Machine>(
    broker: &Broker,
    partition: PartitionId,
    epoch: LeaderEpoch,
) -> Result<M::Loader, LoadError> {
    let (topic, index, epoch) = (TopicKey::Id(partition.topic), partition.index, Some(epoch));
    let log = broker.partitions.led(topic, index, epoch)?.log;
    let extent = log.extent(partition).ok_or(Error::UnknownPartition)?;
    if let Some(damage) = extent.damage {
        // What can still be read would move the coordinator back to an old state.
        return Err(Error::Damaged(damage.into()).into());
    }
    let (mut loader, mut from, watch) =
        (M::Loader::default(), extent.start, Arc::new(Watch::default()));
    while from < extent.end {
        let wanted = Wanted {
            index,
            epoch,
            from,
            max_bytes: READ_BYTES,
            at_least_one: true,
            from_follower: false,
            isolation: crate::Isolation::Uncommitted,
        };
        let mut batches = Vec::new();
        let seen = broker.partitions.read(topic, wanted, Some((&watch, 0)), &mut batches)?;
        if let Some((log, id, read)) = seen.stored {
            batches = broker.read_stored(&log, id, read).await?.batches;
        }
        batches.iter().try_for_each(|batch| replay::<M>(&mut loader, batch))?;
        match batches.last() {
            Some(last) => from = last.end_offset(),
            None => watch.changed().await,
        }
        watch.drain(drop);
        tokio::task::yield_now().await;
    }
    Ok(loader)
}

fn replay<M: Machine>(loader: &mut M::Loader, batch: &Batch) -> Result<(), LoadError> {
    let mut outcome = Ok(());
    batch.for_each_record(|record| {
        outcome = M::replay(loader, record.key.unwrap_or_default(), record.value)
            .map_err(|error| LoadError::Record(record.offset, error));
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    outcome
}
