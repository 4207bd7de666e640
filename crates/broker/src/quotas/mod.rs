//! Quotas on a running node. The arithmetic and the rules are in `millrace_access::quota`.
//!
//! Each node counts by itself, as in Kafka. This file has the node's state and the operations;
//! `pacer` is one connection's view of that state, and `paced` the same for an HTTP request.

mod paced;
mod pacer;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use millrace_access::quota::{Bucket, Ledger, QuotaFilter, Rule, address_rule, client_rule};
use millrace_access::{Operation, Principal, Resource};
use millrace_metadata::{QuotaChange, QuotaEntity, QuotaKey, QuotaLimits, Quotas, Request};
use millrace_settings::{NodeRates, Settings};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::Instant;

pub use self::paced::{Flow, Paced};
pub(crate) use self::pacer::Pacer;
use crate::topics::on_accepted;
use crate::{Broker, Caller, Error};

/// The longest wait for bytes. It bounds how long a connection whose client has left is kept.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// As in Kafka, so that heartbeats get through.
const LONGEST_WAIT_FOR_TIME: Duration = Duration::from_secs(1);
/// The version of a node that has no limits.
const UNLIMITED: u64 = 0;

pub(crate) struct Limits {
    /// Differs whenever the limits do, so a connection checks its own with one load.
    version: AtomicU64,
    started: Instant,
    state: Mutex<State>,
    /// Milliseconds that clients were told to wait, and connections refused, by [`QuotaKey`].
    imposed: [AtomicU64; QuotaKey::ALL.len()],
}

#[derive(Default)]
struct State {
    changes: u64,
    quotas: Quotas,
    rates: NodeRates,
    ledger: Ledger,
    node_produce: Arc<Mutex<Bucket>>,
    node_fetch: Arc<Mutex<Bucket>>,
}

/// A bucket, with its key and its rate.
type Account = (QuotaKey, f64, Arc<Mutex<Bucket>>);

/// What one client draws on.
#[derive(Default)]
struct Accounts(SmallVec<[Account; 2]>);

impl Limits {
    pub fn new() -> Self {
        Self {
            version: AtomicU64::new(UNLIMITED),
            started: Instant::now(),
            state: Mutex::default(),
            imposed: Default::default(),
        }
    }

    pub fn follow(&self, quotas: &Quotas, settings: &Settings) {
        let (state, rates) = (&mut *self.state.lock(), settings.node_rates);
        if state.quotas != *quotas || state.rates != rates {
            (state.quotas, state.rates) = (quotas.clone(), rates);
            state.changes += 1;
            let is_unlimited = quotas.is_empty() && rates == NodeRates::default();
            let version = if is_unlimited { UNLIMITED } else { state.changes };
            self.version.store(version, Ordering::Relaxed);
        }
    }

    /// Counts a new connection, unless its address is past its rate.
    pub fn admits_connection(&self, address: IpAddr) -> bool {
        if self.version() == UNLIMITED {
            return true;
        }
        let (state, now) = (&mut *self.state.lock(), self.now());
        let is_admitted = address_rule(&state.quotas, address).is_none_or(|rule| {
            let rate = rule.per_second;
            state.ledger.bucket(rule, now).lock().take_one(now, rate)
        });
        self.note(QuotaKey::Connections, u64::from(!is_admitted));
        is_admitted
    }

    pub fn imposed(&self) -> [(QuotaKey, u64); QuotaKey::ALL.len()] {
        QuotaKey::ALL.map(|key| (key, self.imposed[key as usize].load(Ordering::Relaxed)))
    }

    #[inline]
    fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn note(&self, key: QuotaKey, imposed: u64) {
        if imposed > 0 {
            self.imposed[key as usize].fetch_add(imposed, Ordering::Relaxed);
        }
    }

    fn accounts(&self, principal: &Principal, client_id: &str) -> Accounts {
        let user = match principal {
            Principal::Node => return Accounts::default(),
            Principal::Kafka(name) | Principal::Http(name) => Some(name),
            Principal::Administrator => None,
        };
        let (state, now, mut accounts) = (&mut *self.state.lock(), self.now(), Accounts::default());
        for key in [QuotaKey::ProduceBytes, QuotaKey::FetchBytes, QuotaKey::RequestTime] {
            if let Some(rule @ Rule { per_second, .. }) =
                client_rule(&state.quotas, key, user, client_id)
            {
                accounts.0.push((key, per_second, state.ledger.bucket(rule, now)));
            }
        }
        for (key, rate, bucket) in [
            (QuotaKey::ProduceBytes, state.rates.produce_bytes_per_second, &state.node_produce),
            (QuotaKey::FetchBytes, state.rates.fetch_bytes_per_second, &state.node_fetch),
        ] {
            accounts.0.extend(rate.map(|rate| (key, rate as f64, Arc::clone(bucket))));
        }
        accounts
    }
}

impl Accounts {
    fn of(&self, key: QuotaKey) -> impl Iterator<Item = (f64, &Mutex<Bucket>)> {
        self.0.iter().filter(move |it| it.0 == key).map(|(_, rate, bucket)| (*rate, &**bucket))
    }

    /// Gives the longest of the waits that follow.
    fn charge(&self, limits: &Limits, key: QuotaKey, amount: f64) -> Duration {
        let longest =
            if key == QuotaKey::RequestTime { LONGEST_WAIT_FOR_TIME } else { LONGEST_WAIT };
        let waits = self
            .of(key)
            .map(|(rate, bucket)| bucket.lock().charge(limits.now(), amount, rate, longest));
        waits.max().unwrap_or_default()
    }

    /// [`Self::charge`], for a client that is then made to wait.
    fn throttle(&self, limits: &Limits, key: QuotaKey, amount: f64) -> Duration {
        let wait = self.charge(limits, key, amount);
        limits.note(key, wait.as_millis() as u64);
        wait
    }

    /// The most bytes that a read should take now.
    fn read_allowance(&self, limits: &Limits) -> usize {
        let each = self.of(QuotaKey::FetchBytes);
        let allowances = each.map(|(rate, bucket)| bucket.lock().allowance(limits.now(), rate));
        allowances.min().unwrap_or(usize::MAX)
    }
}

impl Broker {
    pub fn describe_quotas(
        &self,
        caller: &Caller,
        filter: &QuotaFilter,
    ) -> Result<Vec<(QuotaEntity, QuotaLimits)>, Error> {
        self.authorize(caller, Operation::DescribeConfigs, Resource::Cluster)?;
        let image = self.image();
        let admitted = image.quotas().iter().filter(|(entity, _)| filter.admits(entity));
        Ok(admitted.map(|(entity, limits)| (entity.clone(), limits.clone())).collect())
    }

    /// Gives an outcome for each change, of which those that are errors already are only authorized.
    /// The others are in force on this node when this returns, and on the rest a moment later.
    pub async fn alter_quotas(
        &self,
        caller: &Caller,
        changes: Vec<Result<QuotaChange, Error>>,
        validate_only: bool,
    ) -> Vec<Result<(), Error>> {
        if let Err(denial) = self.authorize(caller, Operation::AlterConfigs, Resource::Cluster) {
            return vec![Err(denial); changes.len()];
        }
        let request = |changes| Request::AlterQuotas { changes, validate_only };
        on_accepted(changes, |changes| self.decide_each(caller, changes, request)).await
    }
}
