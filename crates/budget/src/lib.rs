//! One count of the memory that a node holds for requests, cached batches and responses.
//!
//! Memory is taken as a [`Charge`] and given back when the charge drops. A buffer made by
//! [`Charge::pin`] stays charged, whole, until its last slice drops.
//!
//! The budget is divided by height. Caches shed above [`Budget::cache_limit`]; large takers wait
//! near the limit, which leaves small ones a reserve; and the taker that has waited longest may
//! overdraw, so that a full node always drains. What it overdraws is not taken from the reserve.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// Takers of up to this many bytes may use the reserve.
const SMALL_BYTES: usize = 16 << 10;

/// A handle to a node's memory budget.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limit: usize,
    used: AtomicUsize,
    /// The part of `used` that was taken with the overdraft.
    overdrawn: AtomicUsize,
    /// Takers that wait, and the one that has overdrawn.
    starved: AtomicUsize,
    released: Notify,
    pressed: Notify,
    overdraft: Arc<Semaphore>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Shared {
            limit,
            used: AtomicUsize::new(0),
            overdrawn: AtomicUsize::new(0),
            starved: AtomicUsize::new(0),
            released: Notify::new(),
            pressed: Notify::new(),
            overdraft: Arc::new(Semaphore::new(1)),
        }))
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub fn used(&self) -> usize {
        self.0.used.load(SeqCst)
    }

    /// Whether even the reserve is spent.
    pub fn is_exhausted(&self) -> bool {
        !self.has_in_reserve(0)
    }

    fn has_in_reserve(&self, bytes: usize) -> bool {
        self.used() + bytes <= self.limit() + self.0.overdrawn.load(SeqCst)
    }

    /// The use above which caches must shed what they can.
    pub fn cache_limit(&self) -> usize {
        self.0.limit / 4 * 3
    }

    /// Whether caches must shed what they can.
    pub fn is_pressed(&self) -> bool {
        self.used() > self.cache_limit() || self.0.starved.load(SeqCst) > 0
    }

    /// Returns once [`Self::is_pressed`] holds.
    pub async fn pressed(&self) {
        loop {
            let notified = self.0.pressed.notified();
            if self.is_pressed() {
                return;
            }
            notified.await;
        }
    }

    /// Counts memory that is already in use, whatever the limit says.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0, overdraft: None };
        charge.add(bytes);
        charge
    }

    /// Waits until `bytes` fit, and takes them.
    pub async fn reserve(&self, bytes: usize) -> Charge {
        let mut charge = self.charge(0);
        charge.grow(bytes).await;
        charge
    }
}

/// Memory that counts against a [`Budget`] until this drops.
#[derive(Debug)]
pub struct Charge {
    budget: Budget,
    bytes: usize,
    overdraft: Option<Box<(OwnedSemaphorePermit, Starved)>>,
}

impl Charge {
    /// Takes `bytes` more, if they fit now.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let limit = self.budget.limit();
        let fits = self.overdraft.is_some()
            || self.budget.used() + bytes <= limit - limit / 16
            || (self.bytes + bytes <= SMALL_BYTES && self.budget.has_in_reserve(bytes));
        if fits {
            self.add(bytes);
        }
        fits
    }

    /// Takes `bytes` more, waiting until they fit or until it is this charge's turn to overdraw.
    pub async fn grow(&mut self, bytes: usize) {
        if self.try_grow(bytes) {
            return;
        }
        let starved = Starved::new(&self.budget);
        let budget = self.budget.clone();
        let mut turn = pin!(Arc::clone(&budget.0.overdraft).acquire_owned());
        loop {
            let released = budget.0.released.notified();
            if self.try_grow(bytes) {
                return;
            }
            tokio::select! {
                biased;
                () = released => {}
                Ok(permit) = &mut turn => {
                    self.overdraft = Some(Box::new((permit, starved)));
                    return self.add(bytes);
                }
            }
        }
    }

    /// Ties this charge to `buffer`: it lasts until the last slice of the result drops.
    pub fn pin(self, buffer: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Pinned { buffer, _charge: self })
    }

    /// Counts `bytes` more that are already in use, whatever the limit says.
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.overdraft.is_some() {
            self.budget.0.overdrawn.fetch_add(bytes, SeqCst);
        }
        let before = self.budget.0.used.fetch_add(bytes, SeqCst);
        if (before..before + bytes).contains(&self.budget.cache_limit()) {
            self.budget.0.pressed.notify_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let shared = &self.budget.0;
        shared.used.fetch_sub(self.bytes, SeqCst);
        if self.overdraft.is_some() {
            shared.overdrawn.store(0, SeqCst);
        }
        if shared.starved.load(SeqCst) > 0 {
            shared.released.notify_waiters();
        }
    }
}

/// Keeps the budget pressed for as long as it lives.
#[derive(Debug)]
struct Starved(Budget);

impl Starved {
    fn new(budget: &Budget) -> Self {
        budget.0.starved.fetch_add(1, SeqCst);
        budget.0.pressed.notify_waiters();
        Self(budget.clone())
    }
}

impl Drop for Starved {
    fn drop(&mut self) {
        self.0.0.starved.fetch_sub(1, SeqCst);
    }
}

struct Pinned<T> {
    buffer: T,
    _charge: Charge,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Pinned<T> {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll, Waker};

    use super::*;

    const MIB: usize = 1 << 20;

    fn poll<T>(future: std::pin::Pin<&mut impl Future<Output = T>>) -> Option<T> {
        match future.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        }
    }

    #[test]
    fn a_slice_is_charged_for_the_whole_buffer_that_it_pins() {
        let budget = Budget::new(MIB);
        let slice = budget.charge(1000).pin(vec![0; 1000]).slice(..1);
        assert_eq!(budget.used(), 1000);
        drop(slice);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn small_takers_have_a_reserve() {
        let budget = Budget::new(16 * MIB);
        let _held = budget.charge(15 * MIB);
        assert!(!budget.charge(0).try_grow(SMALL_BYTES + 1));
        assert!(budget.charge(0).try_grow(SMALL_BYTES));
    }

    #[test]
    fn an_overdraft_leaves_the_reserve_to_small_takers() {
        let budget = Budget::new(16 * MIB);
        let _held = budget.charge(15 * MIB);
        let overdrawn = poll(pin!(budget.reserve(50 * MIB))).unwrap();
        assert!(budget.charge(0).try_grow(SMALL_BYTES));
        drop(overdrawn);
        let _rest = budget.charge(MIB);
        assert!(!budget.charge(0).try_grow(1));
    }

    #[test]
    fn only_the_oldest_waiter_overdraws() {
        let budget = Budget::new(MIB);
        let _held = budget.charge(MIB);
        let first = poll(pin!(budget.reserve(MIB))).expect("the first waiter overdraws");
        let mut second = pin!(budget.reserve(MIB));
        assert!(poll(second.as_mut()).is_none());
        drop(first);
        assert!(poll(second).is_some());
    }

    #[test]
    fn a_waiter_presses_the_caches_and_goes_on_when_they_shed() {
        let budget = Budget::new(16 * MIB);
        let cache = budget.charge(10 * MIB);
        assert!(!budget.is_pressed());
        let _overdrawn = poll(pin!(budget.reserve(6 * MIB))).unwrap();
        let mut waiter = pin!(budget.reserve(6 * MIB));
        assert!(poll(waiter.as_mut()).is_none());
        assert!(budget.is_pressed());
        drop(cache);
        assert!(poll(waiter).is_some());
    }
}
