//! A pool's share-partitions: who waits on each, when its locks end, and whether it needs storing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use millrace_budget::{Budget, Charge};
use millrace_coordinator::share::{Account, Declined, Lineage, Rules, SharePartition, Update};
use millrace_wire::{LeaderEpoch, Offset, PartitionId, Timestamp};
use slab::Slab;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::Error;
use crate::partitions::{Watch, Watchers};

/// What an entry costs, apart from its share-partition's records.
pub(super) const ENTRY_BYTES: usize = 512;

/// The outcome of a posting that is yet to be confirmed.
pub(super) struct Promise(oneshot::Receiver<Result<(), Error>>);

impl Promise {
    pub async fn kept(self) -> Result<(), Error> {
        self.0.await.unwrap_or(Err(Declined::Unavailable.into()))
    }
}

/// A share-partition's turn with the coordinator.
pub(super) struct Due {
    pub id: PartitionId,
    pub epoch: LeaderEpoch,
    /// `None` if its account is to be opened.
    pub save: Option<Update>,
    waiters: Vec<oneshot::Sender<Result<(), Error>>>,
}

pub(super) struct Table {
    /// As of the group's latest request.
    pub rules: Rules,
    /// An entry's key is its token in the watches of sessions.
    entries: Slab<Entry>,
    tokens: BTreeMap<PartitionId, usize>,
    due: VecDeque<usize>,
    expiries: BTreeSet<(Timestamp, usize)>,
    /// The time that the keeper's timer is set for, and the signal that it is too late.
    alarm: (Option<Timestamp>, Arc<Notify>),
    /// Locks run on the steady clock, from here.
    origin: Instant,
    room: Budget,
}

struct Entry {
    id: PartitionId,
    /// The latest leader epoch in which it was read.
    epoch: LeaderEpoch,
    open: Option<(Lineage, SharePartition)>,
    /// The sessions that read it.
    readers: usize,
    /// Members read the log in turn, or all would read the batches that only one can have.
    turn: Arc<tokio::sync::Mutex<()>>,
    watchers: Watchers,
    /// What the watchers know of [`SharePartition::next`].
    next: Option<Offset>,
    expiry: Option<Timestamp>,
    is_due: bool,
    waiters: Vec<oneshot::Sender<Result<(), Error>>>,
    charge: Charge,
}

impl Table {
    pub fn new(rules: Rules, room: Budget, alarm: Arc<Notify>) -> Self {
        let (entries, tokens, due, expiries) = Default::default();
        let (alarm, origin) = ((None, alarm), Instant::now());
        Self { rules, entries, tokens, due, expiries, alarm, origin, room }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.origin.elapsed().as_millis() as i64)
    }

    pub fn token(&self, id: PartitionId) -> Option<usize> {
        self.tokens.get(&id).copied()
    }

    pub fn tokens(&self) -> Vec<usize> {
        self.tokens.values().copied().collect()
    }

    pub fn id_and_turn(&self, token: usize) -> (PartitionId, Arc<tokio::sync::Mutex<()>>) {
        (self.entries[token].id, Arc::clone(&self.entries[token].turn))
    }

    /// Adds a reader. The group's offsets may have been altered before it joined, which a save finds out.
    pub fn attach(&mut self, id: PartitionId) -> usize {
        let token = *self.tokens.entry(id).or_insert_with(|| {
            self.entries.insert(Entry {
                id,
                epoch: LeaderEpoch(-1),
                open: None,
                readers: 0,
                turn: Arc::default(),
                watchers: Watchers::default(),
                next: None,
                expiry: None,
                is_due: false,
                waiters: Vec::new(),
                charge: self.room.charge(ENTRY_BYTES),
            })
        });
        self.entries[token].readers += 1;
        if self.entries[token].open.is_some() {
            self.post_soon(token);
        }
        token
    }

    pub fn detach(&mut self, token: usize) {
        self.entries[token].readers -= 1;
        self.settle(token);
    }

    /// Says whether the share-partition is open. What it knew in an earlier epoch is forgotten, since
    /// another node may have led in between.
    pub fn is_open_in(&mut self, token: usize, epoch: LeaderEpoch) -> bool {
        let entry = &mut self.entries[token];
        if entry.epoch < epoch {
            entry.epoch = epoch;
            entry.close(Declined::Deposed);
        }
        entry.open.is_some()
    }

    /// The first offset from `from` on that may be acquired. `watch` hears when an earlier one may.
    pub fn next(&mut self, token: usize, from: Offset, watch: &Arc<Watch>) -> Option<Offset> {
        let entry = &mut self.entries[token];
        entry.tell_watchers(&self.rules);
        entry.watchers.add(watch, token);
        entry.open.as_ref()?.1.next(from, &self.rules)
    }

    /// Changes a share-partition, if it is open. `act` also says whether the change must be stored.
    pub fn change<T>(
        &mut self,
        token: usize,
        act: impl FnOnce(&mut SharePartition, Timestamp, &Rules) -> (T, bool),
    ) -> Option<T> {
        let now = self.now();
        let outcome = self.entries[token].open.as_mut().map(|(_, it)| act(it, now, &self.rules));
        if let Some((_, true)) = outcome {
            self.post_soon(token);
        }
        self.settle(token);
        outcome.map(|(answer, _)| answer)
    }

    /// Has the share-partition saved as it is now, or opened if it is not. The pool must be stirred.
    pub fn post(&mut self, token: usize) -> Promise {
        let (sender, receiver) = oneshot::channel();
        self.post_soon(token);
        self.entries[token].waiters.push(sender);
        Promise(receiver)
    }

    pub fn take_due(&mut self) -> Option<Due> {
        loop {
            let token = self.due.pop_front()?;
            let entry = &mut self.entries[token];
            let save = (entry.open.as_ref())
                .map(|(lineage, it)| Update::Save { lineage: *lineage, progress: it.progress() });
            let waiters = mem::take(&mut entry.waiters);
            entry.is_due = false;
            if save.is_some() || !waiters.is_empty() {
                return Some(Due { id: entry.id, epoch: entry.epoch, save, waiters });
            }
            // It was closed meanwhile, and nobody has asked for it since.
            self.settle(token);
        }
    }

    /// Takes in the coordinator's answer, and passes it on to those who wait for it.
    pub fn posted(&mut self, due: Due, outcome: Result<Option<Account>, Error>) {
        for waiter in due.waiters {
            // Its client may have hung up.
            let _ = waiter.send(outcome.as_ref().map(drop).map_err(Error::clone));
        }
        let Some(token) = self.token(due.id) else { return };
        let entry = &mut self.entries[token];
        match outcome.map_err(|error| error.declined()) {
            _ if entry.epoch != due.epoch => {}
            Ok(Some(Account { lineage, progress, .. })) => {
                entry.open = Some((lineage, SharePartition::resume(&progress)));
            }
            Err(Some(why @ (Declined::Deposed | Declined::Reset | Declined::NoGroup))) => {
                entry.close(why);
            }
            // No answer rests on what was not stored, so it can be dropped with the last reader.
            Err(_) if entry.open.is_some() && entry.readers > 0 => self.post_soon(token),
            Ok(None) | Err(_) => {}
        }
        self.settle(token);
    }

    /// Ends the locks that have run out, and says when the next one will.
    pub fn expire(&mut self) -> Option<Timestamp> {
        while let Some(&(_, token)) = self.expiries.first().filter(|(at, _)| *at <= self.now()) {
            self.change(token, |partition, now, rules| ((), partition.expire(now, rules)));
        }
        self.alarm.0 = self.expiries.first().map(|(at, _)| *at);
        self.alarm.0
    }

    fn post_soon(&mut self, token: usize) {
        if !mem::replace(&mut self.entries[token].is_due, true) {
            self.due.push_back(token);
        }
    }

    /// Brings all that follows from an entry's state up to date, and drops it if nothing needs it.
    fn settle(&mut self, token: usize) {
        let entry = &mut self.entries[token];
        entry.tell_watchers(&self.rules);
        let partition = entry.open.as_ref().map(|(_, partition)| partition);
        entry.charge = self.room.charge(ENTRY_BYTES + partition.map_or(0, SharePartition::weight));
        let expiry = partition.and_then(SharePartition::next_expiry);
        if let Some(before) = mem::replace(&mut entry.expiry, expiry) {
            self.expiries.remove(&(before, token));
        }
        if let Some(at) = expiry {
            self.expiries.insert((at, token));
            if self.alarm.0.is_none_or(|set| at < set) {
                self.alarm.1.notify_one();
            }
        } else if entry.readers == 0 && !entry.is_due {
            self.tokens.remove(&self.entries.remove(token).id);
        }
    }
}

impl Entry {
    fn tell_watchers(&mut self, rules: &Rules) {
        let next = self.open.as_ref().and_then(|(_, partition)| partition.next(Offset(0), rules));
        let known = mem::replace(&mut self.next, next);
        if next.is_some_and(|next| known.is_none_or(|known| next < known)) {
            self.watchers.notify();
        }
    }

    /// Forgets what may be out of date. The next member to look opens it again.
    fn close(&mut self, why: Declined) {
        if self.open.take().is_some() {
            self.watchers.notify();
            self.waiters.drain(..).for_each(|waiter| _ = waiter.send(Err(why.into())));
        }
    }
}
