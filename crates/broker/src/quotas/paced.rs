//! Quotas for an HTTP request, which draws on the same buckets as its user's Kafka clients.
//!
//! It has no connection of its own to mute. So it first waits until what was used before it is paid
//! for, while it still holds no memory, and is charged when it is done.

use std::sync::Arc;
use std::time::Duration;

use millrace_metadata::QuotaKey;

use super::{Accounts, UNLIMITED};
use crate::{Broker, Caller};

/// The client id of every HTTP request.
const CLIENT_ID: &str = "http";
/// Clients and proxies give up on a request that is held for much longer.
const LONGEST_HOLD: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Produce,
    Fetch,
}

/// A request whose turn has come.
pub struct Paced {
    broker: Arc<Broker>,
    key: QuotaKey,
    accounts: Accounts,
}

impl Paced {
    /// Waits for the caller's turn. If that is too far off, the error says how far.
    pub async fn wait(broker: &Arc<Broker>, caller: &Caller, flow: Flow) -> Result<Self, Duration> {
        let key = if flow == Flow::Produce { QuotaKey::ProduceBytes } else { QuotaKey::FetchBytes };
        let accounts = match broker.limits.version() {
            UNLIMITED => Accounts::default(),
            _ => broker.limits.accounts(&caller.principal, CLIENT_ID),
        };
        match accounts.throttle(&broker.limits, key, 0.0) {
            wait if wait.is_zero() => {}
            wait if wait > LONGEST_HOLD => return Err(wait),
            wait => tokio::time::sleep(wait).await,
        }
        Ok(Self { broker: Arc::clone(broker), key, accounts })
    }

    /// The most bytes that a read should take, beside its first message.
    pub fn read_allowance(&self) -> usize {
        self.accounts.read_allowance(&self.broker.limits)
    }

    pub fn charge(&self, bytes: usize) {
        self.accounts.charge(&self.broker.limits, self.key, bytes as f64);
    }
}
