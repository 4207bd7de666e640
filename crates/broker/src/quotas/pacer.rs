//! One connection's quotas.
//!
//! A request is served, and then charged. Its answer goes out at once and says how long the client
//! must wait, and the connection reads nothing for that long (KIP-219). On a node without limits all
//! of this costs a request one load and a few comparisons.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use millrace_access::Principal;
use millrace_metadata::QuotaKey;
use tokio::time::Instant;

use super::{Accounts, Limits, UNLIMITED};

#[derive(Default)]
pub(crate) struct Pacer {
    /// What `accounts` were looked up for.
    version: u64,
    principal: Principal,
    client_id: Vec<u8>,
    accounts: Accounts,
    /// The thread's time that the present request has taken.
    busy: Duration,
    muted_until: Option<Instant>,
}

impl Pacer {
    /// Call it before each request: limits change, and so may who asks.
    #[inline]
    pub fn begin(&mut self, limits: &Limits, principal: &Principal, client_id: &[u8]) {
        let version = limits.version();
        let is_same_client = || self.principal == *principal && self.client_id == client_id;
        if version != self.version || (version != UNLIMITED && !is_same_client()) {
            self.accounts = limits.accounts(principal, &String::from_utf8_lossy(client_id));
            (self.version, self.principal) = (version, principal.clone());
            self.client_id = client_id.to_vec();
        }
    }

    #[inline]
    pub fn is_limited(&self) -> bool {
        !self.accounts.0.is_empty()
    }

    /// The most bytes of records that a fetch should take, beside its first batch.
    #[inline]
    pub fn fetch_allowance(&self, limits: &Limits) -> usize {
        self.accounts.read_allowance(limits)
    }

    /// Does `work`, and counts the time that it runs for, but not the time that it waits.
    pub async fn timed<T>(&mut self, mut work: impl Future<Output = T> + Unpin) -> T {
        let is_timed = self.accounts.of(QuotaKey::RequestTime).next().is_some();
        poll_fn(|context| {
            let start = is_timed.then(Instant::now);
            let polled = Pin::new(&mut work).poll(context);
            self.busy += start.map_or(Duration::ZERO, |start| start.elapsed());
            polled
        })
        .await
    }

    /// Charges a request for its time, and for the bytes that it moved. Gives its `throttle_time_ms`.
    #[inline]
    pub fn end(&mut self, limits: &Limits, moved: Option<(QuotaKey, usize)>) -> i32 {
        if !self.is_limited() {
            return 0;
        }
        let busy = std::mem::take(&mut self.busy).as_secs_f64();
        let for_time = self.accounts.throttle(limits, QuotaKey::RequestTime, busy);
        let for_bytes = moved.map(|(key, bytes)| self.accounts.throttle(limits, key, bytes as f64));
        let wait = for_time.max(for_bytes.unwrap_or_default());
        self.muted_until = (wait.as_millis() > 0).then(|| Instant::now() + wait);
        wait.as_millis() as i32
    }

    /// When the next request may be read, if the last one was throttled.
    #[inline]
    pub fn take_mute(&mut self) -> Option<Instant> {
        self.muted_until.take()
    }
}
