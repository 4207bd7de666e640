//! What a type of sink provides. The runtime reads, decodes, filters, retries and keeps positions.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use millrace_broker::Broker;
use millrace_wire::{Offset, PartitionId};
use tokio::time::Instant;

use crate::{Context, Failure, Message};

/// A checked configuration. Making one does no I/O. A node shares one among a connector's partitions.
pub trait Sink: Send + Sync {
    /// Refuses a configuration that does not suit this cluster, when it is given.
    fn admit(&self, _broker: &Broker) -> Result<(), String> {
        Ok(())
    }

    /// Takes a partition over, and says from which offset to read.
    ///
    /// `cursor` is the group's, which may lag what was delivered. A sink that keeps positions of its
    /// own answers with those, and must fence the partition's earlier writers: one may still run.
    fn open<'a>(
        &'a self,
        context: &'a Context,
        partition: &'a Partition,
        cursor: Offset,
    ) -> BoxFuture<'a, Result<Opened, Failure>>;
}

/// A partition's writer, and the offset to read from.
type Opened = (Box<dyn Writer>, Offset);

/// Delivers one partition, in order. It may be dropped at any point, and is after [`Failure::Retry`]:
/// the runtime then opens the partition again.
pub trait Writer: Send {
    /// Takes `messages`, which are all that is to be delivered below `end`, and may be none. Gives
    /// the offset below which everything is safe at the target.
    ///
    /// After [`WriteError::Bad`] or [`WriteError::Refused`] it is called again with fewer messages.
    fn write<'a>(
        &'a mut self,
        messages: &'a [Message],
        end: Offset,
    ) -> BoxFuture<'a, Result<Offset, WriteError>>;

    /// When [`Self::flush`] is due, if it holds messages back.
    fn flush_at(&self) -> Option<Instant> {
        None
    }

    /// Makes all that it has taken safe at the target.
    fn flush(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async { Ok(()) })
    }
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub id: PartitionId,
    pub topic: Arc<str>,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.id.index)
    }
}

#[derive(Debug)]
pub enum WriteError {
    /// The target will never take the messages at these offsets, for these reasons. Nothing was
    /// taken, or taking it again does no harm.
    Bad(Vec<(Offset, String)>),
    /// The same for some message that the target does not name. The runtime finds it by halving.
    Refused(String),
    Failed(Failure),
}

impl From<Failure> for WriteError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
