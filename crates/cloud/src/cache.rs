//! Downloads, and what they brought. Readers of one thing share its download, which outlives them.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use millrace_budget::{Budget, Charge};
use millrace_wire::PartitionId;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use crate::shelf::Object;
use crate::{CloudError, Shelf};

/// For this long after its last use, an entry is kept for its reader. A failure is remembered as long.
const GRACE: Duration = Duration::from_secs(1);
/// How long a slow reader may keep a chunk while another waits for room.
const LEASE: Duration = Duration::from_secs(5);
const MAX_IDLE: Duration = Duration::from_secs(30);
const ROOM_PAUSE: Duration = Duration::from_millis(100);
const DOWNLOADS: usize = 32;

/// What an entry counts for at least, which bounds their number.
const MIN_WEIGHT: usize = 16 << 10;

/// How much larger a list is in memory than in the store.
const DECODED_FACTOR: usize = 4;

type Key = (PartitionId, Object, u64);
type Item = Arc<dyn Any + Send + Sync>;

pub struct Cache {
    entries: Mutex<BTreeMap<Key, Entry>>,
    capacity: usize,
    budget: Budget,
    runtime: Handle,
    downloads: Semaphore,
    /// Readers that wait for room pass it in the order in which they came.
    queue: tokio::sync::Mutex<()>,
    may_have_room: Notify,
}

/// A part of an object.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub object: Object,
    pub from: u64,
    /// The end and the weight of a chunk. Anything else is a list, which is small and waits for no room.
    pub chunk: Option<(u64, usize)>,
}

struct Entry {
    state: State,
    /// What it holds of the capacity.
    held: usize,
    /// That of a chunk, even before it has room.
    weight: usize,
    used: Instant,
    /// A reader has asked for it, so it is not only read ahead.
    is_asked_for: bool,
    /// A reader has reached its end.
    is_spent: bool,
}

enum State {
    Loading(Vec<Waker>),
    Ready { item: Item, since: Instant, _charged: Bytes },
    Failed(CloudError),
}

impl Entry {
    fn is_evictable(&self, now: Instant) -> bool {
        !matches!(self.state, State::Loading(_)) && (self.is_spent || now >= self.used + GRACE)
    }

    /// Whether it is a chunk that gives way to one that a reader waits for.
    fn gives_way(&self, now: Instant) -> bool {
        let State::Ready { since, .. } = self.state else { return false };
        self.weight > 0 && (!self.is_asked_for || now >= since + LEASE)
    }
}

impl Cache {
    /// It takes up to an eighth of `budget`. Downloads run on `runtime`.
    pub fn new(budget: Budget, runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            entries: Mutex::default(),
            capacity: budget.limit() / 8,
            budget,
            runtime,
            downloads: Semaphore::new(DOWNLOADS),
            queue: tokio::sync::Mutex::default(),
            may_have_room: Notify::new(),
        })
    }

    /// Gives memory back when the node is short of it, and when nobody reads. It never returns.
    pub async fn shed(&self) {
        loop {
            let is_pressed = timeout(MAX_IDLE / 2, self.budget.pressed()).await.is_ok();
            let now = Instant::now();
            self.entries.lock().retain(|_, entry| {
                !(entry.is_evictable(now) && (is_pressed || now >= entry.used + MAX_IDLE))
            });
            sleep(ROOM_PAUSE).await;
        }
    }

    /// Starts the download unless there is one. `waker` hears when it ends; without one, this reads
    /// ahead, which it does only while there is room to spare.
    pub(crate) fn poll<T: Any + Send + Sync>(
        self: &Arc<Self>,
        shelf: &Shelf,
        part: Part,
        waker: Option<&Waker>,
        decode: impl FnOnce(Bytes) -> Option<T> + Send + 'static,
    ) -> Poll<Result<Arc<T>, CloudError>> {
        let (key, mut entries) = ((shelf.id, part.object, part.from), self.entries.lock());
        let now = Instant::now();
        let is_stale = |it: &Entry| matches!(it.state, State::Failed(_)) && it.is_evictable(now);
        let Some(entry) = entries.get_mut(&key).filter(|it| !is_stale(it)) else {
            let weight = part.chunk.map_or(0, |(_, weight)| weight.max(MIN_WEIGHT));
            let wanted = entries.values().filter(|it| !it.is_evictable(now)).map(|it| it.weight);
            if waker.is_some()
                || (wanted.sum::<usize>() + weight <= self.capacity / 8 * 7
                    && !self.budget.is_pressed())
            {
                let state = State::Loading(waker.into_iter().cloned().collect());
                let is_asked_for = waker.is_some();
                let entry =
                    Entry { state, held: 0, weight, used: now, is_asked_for, is_spent: false };
                entries.insert(key, entry);
                drop(entries);
                self.runtime.spawn(Arc::clone(self).download(shelf.clone(), part, weight, decode));
            }
            return Poll::Pending;
        };
        if waker.is_some() && !replace(&mut entry.is_asked_for, true) {
            match &mut entry.state {
                State::Ready { since, .. } => *since = now,
                _ => self.may_have_room.notify_waiters(),
            }
        }
        match &mut entry.state {
            State::Loading(wakers) => {
                let new = waker.filter(|new| !wakers.iter().any(|it| it.will_wake(new)));
                wakers.extend(new.cloned());
                Poll::Pending
            }
            State::Ready { item, .. } => {
                (entry.used, entry.is_spent) = (now, false);
                let item = Arc::clone(item).downcast();
                Poll::Ready(item.map_err(|_| CloudError::Damaged(shelf.key(part.object))))
            }
            State::Failed(error) => Poll::Ready(Err(error.clone())),
        }
    }

    /// A reader is done with the part, so it is the first to go.
    pub(crate) fn spent(&self, shelf: &Shelf, part: Part) {
        if let Some(entry) = self.entries.lock().get_mut(&(shelf.id, part.object, part.from)) {
            entry.is_spent = true;
        }
        self.may_have_room.notify_waiters();
    }

    async fn download<T: Any + Send + Sync>(
        self: Arc<Self>,
        shelf: Shelf,
        part: Part,
        weight: usize,
        decode: impl FnOnce(Bytes) -> Option<T>,
    ) {
        let key = (shelf.id, part.object, part.from);
        let mut charge = self.budget.charge(0);
        if weight > 0 {
            self.wait_for_room(key, weight, &mut charge).await;
        }
        let turn = self.downloads.acquire().await;
        let to = part.chunk.map(|(to, _)| to);
        let got = shelf.store.get(shelf.key(part.object), part.from, to).await;
        drop(turn);
        let mut held = 0;
        let loaded = got.and_then(|bytes| {
            held = weight;
            if part.chunk.is_none() {
                held = (bytes.len() * DECODED_FACTOR).max(MIN_WEIGHT);
                charge.add(held);
            }
            let bytes = charge.pin(bytes);
            let item = decode(bytes.clone());
            let item = item.ok_or_else(|| CloudError::Damaged(shelf.key(part.object)))?;
            Ok(State::Ready { item: Arc::new(item), since: Instant::now(), _charged: bytes })
        });
        let state = loaded.unwrap_or_else(State::Failed);
        let mut entries = self.entries.lock();
        if part.chunk.is_none() {
            self.make_room(&mut entries, held, false);
        }
        let Some(entry) = entries.get_mut(&key) else { return };
        (entry.held, entry.used, entry.is_spent) = (held, Instant::now(), false);
        let before = replace(&mut entry.state, state);
        drop(entries);
        if let State::Loading(wakers) = before {
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    /// What is only read ahead takes no place in the queue, and gets no room while anybody is in it.
    async fn wait_for_room(&self, key: Key, weight: usize, charge: &mut Charge) {
        let mut place = None;
        loop {
            let news = self.may_have_room.notified();
            if place.is_none() && self.entries.lock().get(&key).is_some_and(|it| it.is_asked_for) {
                place = Some(self.queue.lock().await);
            }
            let is_next = place.is_some() || self.queue.try_lock().is_ok();
            if is_next && self.admit(key, weight, place.is_some(), charge) {
                return;
            }
            let _ = timeout(ROOM_PAUSE, news).await;
        }
    }

    /// Takes room for a chunk, if there is any. One alone always gets it, so that reading goes on.
    fn admit(&self, key: Key, weight: usize, is_awaited: bool, charge: &mut Charge) -> bool {
        let (mut entries, now) = (self.entries.lock(), Instant::now());
        if !(self.make_room(&mut entries, weight, is_awaited) && charge.try_grow(weight)) {
            if entries.values().any(|it| it.weight > 0 && it.held > 0 && !it.is_evictable(now)) {
                return false;
            }
            charge.add(weight);
        }
        entries.entry(key).and_modify(|entry| entry.held = weight);
        true
    }

    /// Says whether `bytes` fit now.
    fn make_room(
        &self,
        entries: &mut BTreeMap<Key, Entry>,
        bytes: usize,
        is_awaited: bool,
    ) -> bool {
        let mut held: usize = entries.values().map(|it| it.held).sum();
        let now = Instant::now();
        while held + bytes > self.capacity {
            let may_go = |it: &Entry| it.is_evictable(now) || (is_awaited && it.gives_way(now));
            let worth = |it: &Entry| {
                let is_in_use = !it.is_evictable(now);
                (!it.is_spent, is_in_use, is_in_use && it.is_asked_for, it.used)
            };
            let candidates = entries.iter().filter(|(_, it)| may_go(it));
            let next = candidates.min_by_key(|(_, it)| worth(it)).map(|(key, _)| *key);
            let Some(evicted) = next.and_then(|key| entries.remove(&key)) else { return false };
            held -= evicted.held;
        }
        true
    }
}
