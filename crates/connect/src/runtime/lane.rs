//! One partition on its way to a sink.
//!
//! There is one way to recover from anything: drop the writer, wait, and open the partition again
//! at the last position that was safe.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use millrace_broker::Table;
use millrace_wire::Offset;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::bell::Bell;
use super::chunk::Chunk;
use super::delivery::Delivery;
use crate::retry::Backoff;
use crate::{Context, Failure, Partition, Sink, WriteError, Writer};

/// How many of a connector's partitions a node reads or writes at once.
const TURNS: usize = 4;
/// How long a delivery under way gets to finish when its partition is to move.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// What the lanes of one membership share.
pub(super) struct Shift {
    context: Context,
    sink: Arc<dyn Sink>,
    turns: Semaphore,
    /// Until when no other node can have been given their partitions.
    lease: watch::Sender<Instant>,
}

impl Shift {
    pub fn new(context: Context, sink: Arc<dyn Sink>) -> Self {
        Self {
            context,
            sink,
            turns: Semaphore::new(TURNS),
            lease: watch::Sender::new(Instant::now()),
        }
    }

    pub fn renew(&self, lease: Instant) {
        self.lease.send_replace(lease);
    }

    /// A node that wakes from a freeze waits here, until its member drops it.
    async fn hold_lease(&self) {
        _ = self.lease.subscribe().wait_for(|until| Instant::now() < *until).await;
    }

    async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let turn = self.turns.acquire().await.ok();
        self.hold_lease().await;
        turn
    }

    /// Asked after each read, so what is written after a pause or a change never goes the old way.
    async fn is_current(&self) -> Result<bool, Failure> {
        let rows = self.context.broker().read_table(Table::Connectors).await?;
        let own = &self.context.definition;
        Ok(own.latest(&rows).is_some_and(|it| it.revision == own.revision))
    }
}

/// A lane, as its member holds it. Dropping it ends the lane at once.
pub(super) struct Running {
    pub partition: Partition,
    pub committed: Offset,
    safe: Arc<AtomicI64>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Running {
    pub fn start(
        shift: &Arc<Shift>,
        bell: &Arc<Bell>,
        partition: Partition,
        cursor: Offset,
    ) -> Self {
        let (safe, stop) = (Arc::new(AtomicI64::new(cursor.0)), CancellationToken::new());
        let mut lane = Lane {
            shift: Arc::clone(shift),
            bell: Arc::clone(bell),
            partition: partition.clone(),
            safe: Arc::clone(&safe),
            stop: stop.clone(),
            lettered: BTreeSet::new(),
        };
        let stopped = stop.clone().cancelled_owned();
        let task = tokio::spawn(async move {
            tokio::select! {
                biased;
                () = lane.run() => {}
                () = async { stopped.await; sleep(STOP_GRACE).await } => {}
            }
        });
        Self { partition, committed: cursor, safe, stop, task: AbortOnDropHandle::new(task) }
    }

    pub fn uncommitted(&self) -> Option<Offset> {
        Some(Offset(self.safe.load(Relaxed))).filter(|safe| *safe != self.committed)
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    pub async fn ended(&mut self) {
        _ = (&mut self.task).await;
    }
}

struct Lane {
    shift: Arc<Shift>,
    bell: Arc<Bell>,
    partition: Partition,
    /// Everything below it is dealt with for good.
    safe: Arc<AtomicI64>,
    stop: CancellationToken,
    /// Dead letters that are stored but not yet passed, which a retry must not store again.
    lettered: BTreeSet<Offset>,
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.recovered();
    }
}

impl Lane {
    async fn run(&mut self) {
        let mut backoff = Backoff::new(Some(self.partition.id));
        while let Err(failure) = self.serve().await {
            let pause = backoff.after(&self.shift.context, failure);
            if self.stop.run_until_cancelled(pause).await.is_none() {
                return;
            }
        }
    }

    async fn serve(&mut self) -> Result<(), Failure> {
        let (shift, stop) = (Arc::clone(&self.shift), self.stop.clone());
        let Some(turn) = stop.run_until_cancelled(shift.turn()).await else { return Ok(()) };
        let cursor = Offset(self.safe.load(Relaxed));
        let (mut writer, mut next) =
            shift.sink.open(&shift.context, &self.partition, cursor).await?;
        drop(turn);
        self.reached(next);
        while let Some(turn) = stop.run_until_cancelled(shift.turn()).await {
            if writer.flush_at().is_some_and(|due| due <= Instant::now()) {
                writer.flush().await?;
                self.advanced(next);
            }
            let chunk = Chunk::read(&shift.context, &self.partition, next).await?;
            if chunk.end == next {
                drop((chunk, turn));
                self.idle(next, writer.flush_at()).await;
            } else if shift.is_current().await? {
                next = self.deliver(&mut *writer, chunk).await?;
                // Reads from memory never wait, and heartbeats share this thread.
                tokio::task::yield_now().await;
            } else {
                drop((chunk, turn));
                stop.cancelled().await;
            }
        }
        if writer.flush_at().is_some() {
            let _turn = shift.turn().await;
            writer.flush().await?;
            self.reached(next);
        }
        Ok(())
    }

    async fn idle(&self, next: Offset, flush_at: Option<Instant>) {
        if flush_at.is_none() {
            self.recovered();
        }
        tokio::select! {
            biased;
            () = self.stop.cancelled() => {}
            () = self.bell.wait(self.partition.id.index, next) => {}
            () = async { sleep_until(flush_at.unwrap_or_else(Instant::now)).await }, if flush_at.is_some() => {}
        }
    }

    /// Gives the chunk's end.
    async fn deliver(
        &mut self,
        writer: &mut dyn Writer,
        mut chunk: Chunk,
    ) -> Result<Offset, Failure> {
        let (shift, origin) = (Arc::clone(&self.shift), self.partition.to_string());
        let has_dead_letters = shift.context.checked.dead_letter_topic.is_some();
        let mut messages = std::mem::take(&mut chunk.messages);
        messages.retain(|message| !self.lettered.contains(&message.offset));
        let mut delivery = Delivery::new(messages, chunk.end, has_dead_letters);
        let mut letters = delivery.set_aside(std::mem::take(&mut chunk.bad)).unwrap_or_default();
        while let Some((messages, end)) = delivery.next() {
            shift.context.reject(&origin, &letters).await?;
            self.lettered.extend(letters.drain(..).map(|(message, _)| message.offset));
            shift.hold_lease().await;
            let first = messages.first().map_or(end, |message| message.offset);
            let written = writer.write(messages, end).await;
            let bad = match written {
                Ok(safe) => {
                    self.advanced(safe);
                    delivery.written();
                    continue;
                }
                Err(WriteError::Refused(_)) if delivery.halve() => continue,
                Err(WriteError::Refused(why)) => vec![(first, why)],
                Err(WriteError::Bad(bad)) => bad,
                Err(WriteError::Failed(failure)) => return Err(failure),
            };
            let why = bad.first().map(|(_, why)| why.clone()).unwrap_or_default();
            letters = delivery.set_aside(bad).ok_or(Failure::Fatal(why))?;
        }
        if let Some((obstacle, _)) = delivery.obstacle.first() {
            writer.flush().await?;
            self.reached(obstacle.offset);
            shift.context.reject(&origin, &delivery.obstacle).await?;
        }
        Ok(chunk.end)
    }

    /// Only what is safe at the target shows that the trouble is over.
    fn advanced(&mut self, safe: Offset) {
        if safe.0 > self.safe.load(Relaxed) {
            self.recovered();
        }
        self.reached(safe);
    }

    fn reached(&mut self, safe: Offset) {
        self.safe.store(safe.0, Relaxed);
        self.lettered = self.lettered.split_off(&safe);
    }

    fn recovered(&self) {
        self.shift.context.recovered(Some(self.partition.id));
    }
}
