//! How long logins wait after others have failed.
//!
//! Delaying only failures would not slow a guesser who opens many connections and takes silence for a
//! no. So the verdicts on one user at one address also queue, the good ones too. Other users at that
//! address, and that user elsewhere, get in at once: nobody can be locked out from afar.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

/// An address may fail this often before its delay starts to double.
const FREE_FAILURES: u32 = 5;
const MAX_DELAY: Duration = Duration::from_secs(5);
const MAX_QUEUE: Duration = Duration::from_secs(60);
/// A generation ends after this long, or at this size. Two are kept.
const GENERATION: Duration = Duration::from_secs(300);
const GENERATION_ENTRIES: usize = 10_000;

pub struct Failures {
    delay: Duration,
    counts: Recent<IpAddr, u32>,
    /// When the last verdict on a user at an address is due.
    queues: Recent<(IpAddr, [u8; 32]), Instant>,
}

impl Failures {
    /// `delay` is that of a first failure. With zero nothing waits.
    pub fn new(delay: Duration, now: Instant) -> Self {
        Self { delay, counts: Recent::new(now), queues: Recent::new(now) }
    }

    /// Counts an attempt that began at `now` and failed, and says when it may be answered.
    pub fn fail(&mut self, host: IpAddr, user: &str, now: Instant) -> Instant {
        let count = self.counts.entry(network(host), 0, now);
        *count = count.saturating_add(1);
        let factor = 2u32.saturating_pow(count.saturating_sub(FREE_FAILURES));
        let due = now + self.delay.saturating_mul(factor).min(MAX_DELAY.max(self.delay));
        let last = self.queues.entry(queue(host, user), now, now);
        *last = (now.max(*last) + self.delay).min(now + MAX_QUEUE);
        due.max(*last)
    }

    /// When a login that succeeded may be answered, if there were failures before it.
    pub fn turn(&self, host: IpAddr, user: &str) -> Option<Instant> {
        self.queues.get(&queue(host, user)).copied()
    }
}

fn queue(host: IpAddr, user: &str) -> (IpAddr, [u8; 32]) {
    (network(host), Sha256::digest(user).into())
}

/// One IPv6 client usually has a whole /64.
fn network(host: IpAddr) -> IpAddr {
    match host.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

/// A map that forgets what has not been written for a whole generation.
struct Recent<K, V> {
    young: BTreeMap<K, V>,
    old: BTreeMap<K, V>,
    since: Instant,
}

impl<K: Ord, V> Recent<K, V> {
    fn new(since: Instant) -> Self {
        Self { young: BTreeMap::new(), old: BTreeMap::new(), since }
    }

    fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    fn entry(&mut self, key: K, initial: V, now: Instant) -> &mut V {
        let age = now.saturating_duration_since(self.since);
        if age >= 2 * GENERATION {
            *self = Self::new(now);
        } else if age >= GENERATION || self.young.len() >= GENERATION_ENTRIES {
            (self.old, self.since) = (std::mem::take(&mut self.young), now);
        }
        let earlier = self.old.remove(&key);
        self.young.entry(key).or_insert(earlier.unwrap_or(initial))
    }
}
