//! One machine bound to its log: appending what it decides, and holding back its answers.

use std::collections::BTreeMap;

use bytes::Bytes;
use millrace_budget::Charge;
use millrace_coordinator::Ticket;
use millrace_replica::Refusal;
use millrace_wire::{BatchBuilder, Codec, LeaderEpoch, PartitionId, Timestamp};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Machine, Output, Unserved};
use crate::{Broker, Error, Receipt};

/// A batch is closed at this size, so that tools can read the topic with their default limits.
/// Each record stands alone, so a crash between two batches leaves a valid log.
const BATCH_BYTES: usize = 1 << 20;
/// A difference between the two clocks beyond this means that the calendar was set.
const CLOCK_JUMP_MS: u64 = 1000;

/// The machine of one partition, while this node has it loaded.
pub(crate) struct Shard<M: Machine> {
    pub partition: PartitionId,
    state: Mutex<State<M>>,
    /// Signals that the next deadline is sooner than the alarm, or that the machine is gone.
    pub(super) stirred: Notify,
    /// Signals that an errand is done, or that the machine is gone.
    pub progressed: Notify,
}

struct State<M: Machine> {
    /// Counts the loads, so that the outcome of an old write or errand leaves a newer machine alone.
    loads: u64,
    active: Option<Box<Active<M>>>,
}

struct Active<M: Machine> {
    machine: M,
    epoch: LeaderEpoch,
    /// The latest append. The machine's state is committed when this is.
    latest: Option<Receipt>,
    tickets: u64,
    parked: BTreeMap<Ticket, oneshot::Sender<(M::Reply, Backing)>>,
    /// Ends the machine's errands when it is dropped.
    errands: DropGuard,
    /// The deadline that the shard's timer is set for.
    alarm: Option<Timestamp>,
    charge: (usize, Charge),
    /// The time of the latest input, by the calendar and by the steady clock.
    last_input: (Timestamp, Instant),
}

impl<M: Machine> Active<M> {
    /// Records need the calendar's time, so timeouts run on it too, and start again if it jumps.
    fn read_clock(&mut self, broker: &Broker) -> Timestamp {
        let (now, instant) = (broker.now(), Instant::now());
        let (before, instant_before) = std::mem::replace(&mut self.last_input, (now, instant));
        let elapsed_ms = (instant - instant_before).as_millis() as i64;
        if now.ms_since(before).abs_diff(elapsed_ms) > CLOCK_JUMP_MS {
            self.machine.restart_timeouts(now);
            self.alarm = None;
        }
        now
    }
}

/// The write that an answer rests on.
#[derive(Clone)]
struct Backing {
    load: u64,
    latest: Option<Receipt>,
}

/// An answer that may rest on records that are not yet committed.
pub(crate) struct Held<'a, M: Machine, T> {
    shard: &'a Shard<M>,
    answer: T,
    backing: Backing,
}

impl<M: Machine, T> Held<'_, M, T> {
    /// The answer, which nobody outside the node may be told yet.
    pub fn peek(&self) -> &T {
        &self.answer
    }

    pub async fn release(self, broker: &Broker, deadline: Instant) -> Result<T, M::Error> {
        let committed = timeout_at(deadline, self.shard.committed(broker, &self.backing)).await;
        committed.unwrap_or(Err(Unserved::Unavailable))?;
        Ok(self.answer)
    }
}

impl<M: Machine> Shard<M> {
    pub(super) fn new(partition: PartitionId) -> Self {
        let state = Mutex::new(State { loads: 0, active: None });
        Self { partition, state, stirred: Notify::new(), progressed: Notify::new() }
    }

    pub(super) fn serves(&self, epoch: LeaderEpoch) -> bool {
        self.state.lock().active.as_ref().is_some_and(|active| active.epoch == epoch)
    }

    /// Starts to serve with a machine that has replayed the whole log.
    pub(super) fn open(&self, broker: &Broker, epoch: LeaderEpoch, machine: M) {
        let charge = (0, broker.budget().charge(0));
        let active = Active {
            machine,
            epoch,
            latest: None,
            tickets: 0,
            parked: BTreeMap::new(),
            errands: CancellationToken::new().drop_guard(),
            alarm: None,
            charge,
            last_input: (broker.now(), Instant::now()),
        };
        let mut state = self.state.lock();
        *state = State { loads: state.loads + 1, active: Some(Box::new(active)) };
    }

    /// Drops the machine. Requests that are parked in it are told to look for another.
    pub(super) fn close(&self) {
        self.state.lock().active = None;
        self.progressed.notify_waiters();
    }

    pub fn ask<T>(
        &self,
        broker: &Broker,
        request: impl FnOnce(&mut M, Timestamp) -> T,
    ) -> Result<Held<'_, M, T>, M::Error> {
        let input = |active: &mut Active<M>, now| request(&mut active.machine, now);
        Ok(self.step(broker, &mut self.state.lock(), input)?)
    }

    /// Hands in a request that may have to wait for others, and waits for its reply.
    pub async fn park(
        &self,
        broker: &Broker,
        request: impl FnOnce(&mut M, Timestamp, Ticket),
    ) -> Result<Held<'_, M, M::Reply>, M::Error> {
        let (sender, receiver) = oneshot::channel();
        self.step(broker, &mut self.state.lock(), |active, now| {
            active.tickets += 1;
            active.parked.insert(Ticket(active.tickets), sender);
            request(&mut active.machine, now, Ticket(active.tickets));
        })?;
        let (answer, backing) = receiver.await.map_err(|_| Unserved::NotCoordinator)?;
        Ok(Held { shard: self, answer, backing })
    }

    /// Acts on the deadlines that have passed, and returns the next.
    pub(super) fn tick(&self, broker: &Broker) -> Result<Option<Timestamp>, Unserved> {
        let held = self.step(broker, &mut self.state.lock(), |active, now| {
            active.machine.tick(broker, now);
            active.alarm = active.machine.next_deadline();
            active.alarm
        });
        held.map(|held| held.answer)
    }

    /// Gives the machine one input and carries out its output, all under the lock, so that the log
    /// has the records in the order in which the machine applied them.
    fn step<T>(
        &self,
        broker: &Broker,
        state: &mut State<M>,
        input: impl FnOnce(&mut Active<M>, Timestamp) -> T,
    ) -> Result<Held<'_, M, T>, Unserved> {
        let active = state.active.as_mut().ok_or(Unserved::NotCoordinator)?;
        active.machine.prepare(broker);
        let now = active.read_clock(broker);
        let answer = input(active, now);
        let Output { records, replies, errands } = active.machine.take_output();
        for batch in batches::<M>(&records, now) {
            match broker.append_internal(self.partition, active.epoch, batch) {
                Ok(receipt) => active.latest = Some(receipt),
                Err(error) => return Err(self.fail(state, &error)),
            }
        }
        let backing = Backing { load: state.loads, latest: active.latest.clone() };
        for (ticket, reply) in replies {
            if let Some(sender) = active.parked.remove(&ticket) {
                // Its client may have hung up. A member then times out like any other.
                let _ = sender.send((reply, backing.clone()));
            }
        }
        for errand in errands {
            self.start(broker, errand, backing.clone(), active.errands.token().clone());
        }
        let held_bytes = active.machine.held_bytes();
        if held_bytes != active.charge.0 {
            active.charge = (held_bytes, broker.budget().charge(held_bytes));
            M::held_changed(broker);
        }
        let next = active.machine.next_deadline();
        if next.is_some_and(|next| active.alarm.is_none_or(|alarm| next < alarm)) {
            self.stirred.notify_one();
        }
        Ok(Held { shard: self, answer, backing })
    }

    /// Runs an errand on the present thread, where a request is likely to wait for it.
    fn start(&self, broker: &Broker, errand: M::Errand, backing: Backing, end: CancellationToken) {
        let partition = self.partition;
        broker.spawn_on(&Handle::current(), |broker| async move {
            if let Some(shard) = M::shards(&broker).get(partition) {
                tokio::select! {
                    biased;
                    () = end.cancelled() => {}
                    () = shard.run(&broker, errand, backing) => {}
                }
            }
        });
    }

    async fn run(&self, broker: &Broker, errand: M::Errand, backing: Backing) {
        if self.committed(broker, &backing).await.is_err() {
            return;
        }
        M::run_errand(broker, &errand).await;
        let mut state = self.state.lock();
        if state.loads == backing.load {
            // A machine that is dropped for a failed write leaves the errand to the next.
            _ = self.step(broker, &mut state, |it, now| it.machine.errand_done(now, errand));
            self.progressed.notify_waiters();
        }
    }

    async fn committed(&self, broker: &Broker, backing: &Backing) -> Result<(), Unserved> {
        let Some(latest) = &backing.latest else { return Ok(()) };
        broker.committed(latest).await.map_err(|error| {
            let mut state = self.state.lock();
            if state.loads == backing.load {
                self.fail(&mut state, &error)
            } else {
                refusal(&error)
            }
        })
    }

    fn fail(&self, state: &mut State<M>, error: &Error) -> Unserved {
        if state.active.take().is_some() {
            tracing::warn!(partition = %self.partition.index, %error, "a write to {} failed; reloading", M::TOPIC);
            self.stirred.notify_one();
            self.progressed.notify_waiters();
        }
        refusal(error)
    }
}

/// What a client is told when the write behind its answer failed.
fn refusal(error: &Error) -> Unserved {
    match error {
        Error::Replica(Refusal::NotEnoughReplicas | Refusal::NotEnoughReplicasAfterAppend) => {
            Unserved::Unavailable
        }
        _ => Unserved::NotCoordinator,
    }
}

fn batches<M: Machine>(mut records: &[M::Record], now: Timestamp) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        records.first()?;
        let mut batch = BatchBuilder::new(Codec::None);
        while batch.size() < BATCH_BYTES
            && let Some(record) = records.split_off_first()
        {
            let (key, value) = M::encode(record);
            batch.push(now, Some(&key), value.as_deref(), &[]);
        }
        Some(batch.finish())
    })
}
