//! One coordinator bound to its log: appending what it decides, and holding back its answers.

use std::collections::BTreeMap;

use bytes::Bytes;
use millrace_budget::Charge;
use millrace_coordinator::{Coordinator, GroupError, Output, Record, Reply, Ticket};
use millrace_replica::Refusal;
use millrace_wire::{BatchBuilder, Codec, LeaderEpoch, PartitionId, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::{Broker, Error, Receipt};

/// A batch is closed at this size, so that tools can read the topic with their default limits.
/// Each record stands alone, so a crash between two batches leaves a valid log.
const BATCH_BYTES: usize = 1 << 20;
/// A difference between the two clocks beyond this means that the calendar was set.
const CLOCK_JUMP_MS: u64 = 1000;

/// The coordinator of one partition of the offsets topic, while this node has it loaded.
pub(super) struct Shard {
    pub partition: PartitionId,
    state: Mutex<State>,
    /// Signals that the next deadline is sooner than the alarm, or that the coordinator is gone.
    pub stirred: Notify,
}

#[derive(Default)]
struct State {
    /// Counts the loads, so that the failure of an old write does not drop a newer coordinator.
    loads: u64,
    active: Option<Box<Active>>,
}

struct Active {
    coordinator: Coordinator,
    epoch: LeaderEpoch,
    /// The latest append. The coordinator's state is committed when this is.
    latest: Option<Receipt>,
    tickets: u64,
    parked: BTreeMap<Ticket, oneshot::Sender<(Reply, Backing)>>,
    /// The deadline that the shard's timer is set for.
    alarm: Option<Timestamp>,
    charge: (usize, Charge),
    /// The time of the latest input, by the calendar and by the steady clock.
    last_input: (Timestamp, Instant),
}

impl Active {
    /// Records need the calendar's time, so timeouts run on it too, and start again if it jumps.
    fn read_clock(&mut self, broker: &Broker) -> Timestamp {
        let (now, instant) = (broker.now(), Instant::now());
        let (before, instant_before) = std::mem::replace(&mut self.last_input, (now, instant));
        let elapsed_ms = (instant - instant_before).as_millis() as i64;
        if now.ms_since(before).abs_diff(elapsed_ms) > CLOCK_JUMP_MS {
            self.coordinator.restart_timeouts(now);
            self.alarm = None;
        }
        now
    }
}

/// The write that an answer rests on.
struct Backing {
    load: u64,
    latest: Option<Receipt>,
}

/// An answer that may rest on records that are not yet committed.
pub(super) struct Held<'a, T> {
    shard: &'a Shard,
    answer: T,
    backing: Backing,
}

impl<T> Held<'_, T> {
    pub async fn release(self, broker: &Broker, deadline: Instant) -> Result<T, GroupError> {
        let Some(latest) = &self.backing.latest else { return Ok(self.answer) };
        let committed = timeout_at(deadline, broker.committed(latest)).await;
        if let Err(error) = committed.map_err(|_| GroupError::Unavailable)? {
            let mut state = self.shard.state.lock();
            if state.loads == self.backing.load {
                self.shard.fail(&mut state, &error);
            }
            return Err(refusal(&error));
        }
        Ok(self.answer)
    }
}

impl Shard {
    pub fn new(partition: PartitionId) -> Self {
        Self { partition, state: Mutex::default(), stirred: Notify::new() }
    }

    pub fn serves(&self, epoch: LeaderEpoch) -> bool {
        self.state.lock().active.as_ref().is_some_and(|active| active.epoch == epoch)
    }

    /// Starts to serve with a coordinator that has replayed the whole log.
    pub fn open(&self, broker: &Broker, epoch: LeaderEpoch, coordinator: Coordinator) {
        let charge = (0, broker.budget().charge(0));
        let active = Active {
            coordinator,
            epoch,
            latest: None,
            tickets: 0,
            parked: BTreeMap::new(),
            alarm: None,
            charge,
            last_input: (broker.now(), Instant::now()),
        };
        let mut state = self.state.lock();
        *state = State { loads: state.loads + 1, active: Some(Box::new(active)) };
    }

    /// Drops the coordinator. Requests that are parked in it are told to look for another.
    pub fn close(&self) {
        self.state.lock().active = None;
    }

    pub fn ask<T>(
        &self,
        broker: &Broker,
        request: impl FnOnce(&mut Coordinator, Timestamp) -> T,
    ) -> Result<Held<'_, T>, GroupError> {
        self.step(broker, |active, now| request(&mut active.coordinator, now))
    }

    /// Hands in a request that may have to wait for other members, and waits for its reply.
    pub async fn park(
        &self,
        broker: &Broker,
        request: impl FnOnce(&mut Coordinator, Timestamp, Ticket),
    ) -> Result<Held<'_, Reply>, GroupError> {
        let (sender, receiver) = oneshot::channel();
        self.step(broker, |active, now| {
            active.tickets += 1;
            active.parked.insert(Ticket(active.tickets), sender);
            request(&mut active.coordinator, now, Ticket(active.tickets));
        })?;
        let (answer, backing) = receiver.await.map_err(|_| GroupError::NotCoordinator)?;
        Ok(Held { shard: self, answer, backing })
    }

    /// Acts on the deadlines that have passed, and returns the next.
    pub fn tick(&self, broker: &Broker) -> Result<Option<Timestamp>, GroupError> {
        let held = self.step(broker, |active, now| {
            active.coordinator.tick(now);
            active.alarm = active.coordinator.next_deadline();
            active.alarm
        });
        held.map(|held| held.answer)
    }

    /// Gives the coordinator one input and carries out its output, all under the lock, so that the
    /// log has the records in the order in which the coordinator applied them.
    fn step<T>(
        &self,
        broker: &Broker,
        input: impl FnOnce(&mut Active, Timestamp) -> T,
    ) -> Result<Held<'_, T>, GroupError> {
        let mut state = self.state.lock();
        let load = state.loads;
        let active = state.active.as_mut().ok_or(GroupError::NotCoordinator)?;
        let now = active.read_clock(broker);
        let answer = input(active, now);
        let Output { records, replies } = active.coordinator.take_output();
        for batch in batches(&records, now) {
            match broker.append_internal(self.partition, active.epoch, batch) {
                Ok(receipt) => active.latest = Some(receipt),
                Err(error) => {
                    self.fail(&mut state, &error);
                    return Err(refusal(&error));
                }
            }
        }
        for (ticket, reply) in replies {
            if let Some(sender) = active.parked.remove(&ticket) {
                // Its client may have hung up. The member then times out like any other.
                let _ = sender.send((reply, Backing { load, latest: active.latest.clone() }));
            }
        }
        let held_bytes = active.coordinator.held_bytes();
        if held_bytes != active.charge.0 {
            active.charge = (held_bytes, broker.budget().charge(held_bytes));
            broker.groups.watch_memory();
        }
        if active
            .coordinator
            .next_deadline()
            .is_some_and(|next| active.alarm.is_none_or(|alarm| next < alarm))
        {
            self.stirred.notify_one();
        }
        Ok(Held { shard: self, answer, backing: Backing { load, latest: active.latest.clone() } })
    }

    fn fail(&self, state: &mut State, error: &Error) {
        if state.active.take().is_some() {
            tracing::warn!(partition = %self.partition.index, %error, "a write of group state failed; reloading");
            self.stirred.notify_one();
        }
    }
}

/// What a client is told when the write behind its answer failed.
fn refusal(error: &Error) -> GroupError {
    match error {
        Error::Replica(Refusal::NotEnoughReplicas | Refusal::NotEnoughReplicasAfterAppend) => {
            GroupError::Unavailable
        }
        _ => GroupError::NotCoordinator,
    }
}

fn batches(mut records: &[Record], now: Timestamp) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        records.first()?;
        let mut batch = BatchBuilder::new(Codec::None);
        while batch.size() < BATCH_BYTES
            && let Some(record) = records.split_off_first()
        {
            let (key, value) = record.encode();
            batch.push(now, Some(&key), value.as_deref(), &[]);
        }
        Some(batch.finish())
    })
}
