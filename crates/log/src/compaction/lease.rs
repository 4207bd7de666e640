//! The sole right to replace a partition's sealed segments.
//!
//! Compaction and mending give a segment's next version the same name, so they must take turns.

use millrace_wire::PartitionId;

use super::Halt;
use crate::Log;
use crate::log::State;
use crate::partition::Partition;

pub(crate) struct Lease<'a> {
    pub log: &'a Log,
    pub id: PartitionId,
    generation: u32,
    /// What must stay true of the partition.
    condition: fn(&Partition) -> bool,
}

impl<'a> Lease<'a> {
    pub fn take(
        log: &'a Log,
        id: PartitionId,
        condition: fn(&Partition) -> bool,
    ) -> Result<Self, Halt> {
        let mut state = log.state.lock();
        let partition = state.partitions.get_mut(&id).filter(|partition| !partition.leased);
        let partition = partition.ok_or(Halt::Overtaken)?;
        partition.leased = true;
        Ok(Self { log, id, generation: partition.stored.generation, condition })
    }

    /// The partition, unless it was cut, removed or closed meanwhile.
    pub fn partition<'s>(&self, state: &'s mut State) -> Result<&'s mut Partition, Halt> {
        let open = state.ended.is_none();
        let partition = state.partitions.get_mut(&self.id).ok_or(Halt::Overtaken)?;
        let holds = open
            && !partition.frozen
            && partition.stored.generation == self.generation
            && (self.condition)(partition);
        if holds { Ok(partition) } else { Err(Halt::Overtaken) }
    }

    /// Only segments that a checkpoint has passed may be read whole, or replaced.
    pub async fn checkpoint_sealed(&self) -> Result<(), Halt> {
        let Self { log, id, .. } = *self;
        if log.inspect(id, |it| it.tail.checkpointed < it.active().origin) == Some(true) {
            log.record(&mut *log.catalog.lock().await, &[id]).await?;
        }
        Ok(())
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let Some(partition) = self.log.state.lock().partitions.get_mut(&self.id) {
            partition.leased = false;
        }
    }
}
