//! Keeps the connections of all listeners within their limits.
//!
//! As in Kafka, one that finds the node or its listener full waits, and one from an address that has
//! too many is closed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use millrace_settings::Settings;
use parking_lot::Mutex;
use tokio::net::lookup_host;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::Caller;

/// So long's worth of new connections may come at once.
const BURST: Duration = Duration::from_secs(1);

pub(crate) struct Doorway {
    /// The most that the process has descriptors for.
    ceiling: usize,
    counts: Mutex<Counts>,
    freed: Notify,
}

#[derive(Default)]
struct Counts {
    node: Count,
    listeners: BTreeMap<Arc<str>, Count>,
    addresses: BTreeMap<IpAddr, usize>,
}

#[derive(Default)]
struct Count {
    open: usize,
    /// When the connections so far would all have come, at the highest rate allowed.
    paced_until: Option<Instant>,
}

/// One listener's way through the doorway.
pub(crate) struct Usher {
    doorway: Arc<Doorway>,
    settings: watch::Receiver<Arc<Settings>>,
    by_address: BTreeMap<IpAddr, usize>,
}

/// Counts a connection until it drops.
pub(crate) struct Place {
    doorway: Arc<Doorway>,
    caller: Caller,
}

impl Doorway {
    pub fn new(ceiling: usize) -> Arc<Self> {
        Arc::new(Self { ceiling, counts: Mutex::default(), freed: Notify::new() })
    }

    pub fn usher(self: &Arc<Self>, mut settings: watch::Receiver<Arc<Settings>>) -> Usher {
        settings.mark_changed();
        Usher { doorway: Arc::clone(self), settings, by_address: BTreeMap::new() }
    }
}

impl Usher {
    /// Waits for a place. `None` if the caller's address has too many.
    pub async fn admit(&mut self, caller: &Caller) -> Option<Place> {
        let doorway = Arc::clone(&self.doorway);
        let pause = loop {
            let freed = doorway.freed.notified();
            let limits = &self.current_settings().await.connections;
            let own = limits.of_listener(&caller.listener);
            {
                let Counts { node, listeners, addresses } = &mut *doorway.counts.lock();
                let allowed = self.by_address.get(&caller.host).unwrap_or(&limits.per_address);
                if addresses.get(&caller.host).unwrap_or(&0) >= allowed {
                    return None;
                }
                let listener = listeners.entry(Arc::clone(&caller.listener)).or_default();
                if node.open < limits.node.open.min(doorway.ceiling) && listener.open < own.open {
                    *addresses.entry(caller.host).or_default() += 1;
                    break node
                        .add(limits.node.new_per_second)
                        .max(listener.add(own.new_per_second));
                }
            }
            tokio::select! {
                biased;
                () = freed => {}
                Ok(()) = self.settings.changed() => self.settings.mark_changed(),
            }
        };
        let place = Place { doorway, caller: caller.clone() };
        if !pause.is_zero() {
            sleep(pause).await;
        }
        Some(place)
    }

    /// Host names are looked up once for each change of the settings.
    async fn current_settings(&mut self) -> Arc<Settings> {
        let has_changed = self.settings.has_changed().unwrap_or_default();
        let settings = Arc::clone(&self.settings.borrow_and_update());
        if has_changed {
            self.by_address.clear();
            for (host, limit) in &settings.connections.by_host {
                match lookup_host((host.as_str(), 0)).await {
                    Ok(found) => {
                        self.by_address.extend(found.map(|at| (at.ip().to_canonical(), *limit)))
                    }
                    Err(error) => {
                        tracing::warn!("max.connections.per.ip.overrides names {host}: {error}")
                    }
                }
            }
        }
        settings
    }
}

impl Count {
    /// Returns how long the new connection must wait to keep to the rate.
    fn add(&mut self, per_second: u32) -> Duration {
        let now = Instant::now();
        let until =
            self.paced_until.map_or(now, |until| until.max(now)) + BURST / per_second.max(1);
        (self.open, self.paced_until) = (self.open + 1, Some(until));
        (until - now).saturating_sub(BURST)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Counts { node, listeners, addresses } = &mut *self.doorway.counts.lock();
        node.open -= 1;
        listeners.entry(Arc::clone(&self.caller.listener)).and_modify(|count| count.open -= 1);
        if let Some(open @ 2..) = addresses.remove(&self.caller.host) {
            addresses.insert(self.caller.host, open - 1);
        }
        self.doorway.freed.notify_waiters();
    }
}
