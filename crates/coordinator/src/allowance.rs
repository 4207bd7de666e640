//! The bound on the memory that clients can make a node's coordinators hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// The memory that all coordinators of a node may hold between them.
///
/// Only requests are refused by it. What the log holds is always loaded.
#[derive(Clone, Debug)]
pub struct Allowance {
    limit: usize,
    used: Arc<AtomicUsize>,
    has_warned: Arc<AtomicBool>,
}

impl Allowance {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit: limit_bytes, used: Arc::default(), has_warned: Arc::default() }
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit
    }

    pub fn used_bytes(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// True once each time that use climbs from under a half to over three quarters. Clients get a
    /// bare error code at the limit, so the log should say why, ahead of time.
    pub fn take_warning(&self) -> bool {
        let used = self.used_bytes();
        if used < self.limit / 2 {
            self.has_warned.store(false, Relaxed);
        }
        used > self.limit / 4 * 3 && !self.has_warned.swap(true, Relaxed)
    }

    /// Whether a new group or member fits. These stop an eighth short of the limit, so that a flood
    /// of them leaves the established ones room to rebalance and commit.
    pub(crate) fn admits_newcomer(&self, bytes: usize) -> bool {
        self.used_bytes() + bytes <= self.limit - self.limit / 8
    }

    /// Whether something may go from one weight to another. It may always stay or shrink.
    pub(crate) fn admits_change(&self, from: usize, to: usize) -> bool {
        to <= from || self.used_bytes() + (to - from) <= self.limit
    }
}

/// One coordinator's part of an [`Allowance`], given back on drop.
#[derive(Debug)]
pub(crate) struct Share {
    pub allowance: Allowance,
    bytes: usize,
}

impl Share {
    pub fn new(allowance: Allowance) -> Self {
        Self { allowance, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn change(&mut self, from: usize, to: usize) {
        if from != to {
            self.bytes = self.bytes + to - from;
            // Atomic addition wraps, so this subtracts when `to` is the smaller.
            self.allowance.used.fetch_add(to.wrapping_sub(from), Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.change(self.bytes, 0);
    }
}
