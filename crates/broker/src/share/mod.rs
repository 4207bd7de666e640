//! Serves share groups at the leaders of the partitions that they read.
//!
//! A group's share-partitions and sessions on this node are its [`Pool`]. Requests change the pool at
//! once, and their answers wait until the group's coordinator has stored the change. That goes for
//! acquisitions too, so a deposed leader delivers nothing, and a delivery always counts.
//!
//! `table` has a pool's share-partitions and `session` its members. `keeper` stores their progress and
//! ends their locks. `fetch`, `acknowledge` and `offsets` are the operations.

mod acknowledge;
mod fetch;
mod keeper;
mod offsets;
mod session;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use millrace_budget::Budget;
use millrace_coordinator::share::{Acknowledgements, Acquired, Rules, ShareError};
use millrace_settings::{Settings, ShareConfig};
use millrace_wire::{Batch, PartitionId};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

pub use self::fetch::ShareFetch;
pub use self::offsets::{ShareOffset, ShareQuery, ShareTopic};
use self::session::Member;
pub use self::session::Tether;
use self::table::Table;
use crate::Error;

/// What a ShareFetch and a ShareAcknowledge have in common.
pub struct ShareRequest<'a> {
    pub group: &'a str,
    pub member: &'a str,
    /// Counts the requests of a session: 0 opens it, and -1 closes it.
    pub epoch: i32,
    /// For each partition what the member says, or why that could not be understood.
    pub acknowledgements: BTreeMap<PartitionId, Result<Acknowledgements, ShareError>>,
}

#[derive(Debug)]
pub struct ShareAnswer {
    /// How long the member may hold what it acquired or renewed.
    pub lock_ms: i32,
    pub acknowledged: BTreeMap<PartitionId, Result<(), Error>>,
    pub fetched: BTreeMap<PartitionId, Result<Delivery, Error>>,
}

#[derive(Debug, Default)]
pub struct Delivery {
    pub acquired: Vec<Acquired>,
    /// Whole batches, which may have other records too.
    pub batches: Vec<Batch>,
}

/// A node's share sessions.
pub(crate) struct Shares {
    pools: Mutex<BTreeMap<Arc<str>, Arc<Pool>>>,
    sessions: Arc<Semaphore>,
    /// The memory of all pools. Sessions may fill half of it, and records in flight the rest.
    room: Budget,
    /// Numbers this node's sessions and its postings.
    serials: AtomicU64,
}

/// One group on this node, for as long as it has sessions here or progress to store.
struct Pool {
    group: Arc<str>,
    state: Mutex<State>,
    /// Signals that there is progress to store, or that the pool may be done with.
    stirred: Notify,
}

struct State {
    table: Table,
    members: BTreeMap<Arc<str>, Member>,
}

impl Shares {
    pub fn new(settings: &Settings) -> Self {
        Self {
            pools: Mutex::default(),
            sessions: Arc::new(Semaphore::new(settings.group_share_max_sessions)),
            room: Budget::new(settings.memory_max_bytes / 8),
            serials: AtomicU64::new(0),
        }
    }

    fn next_serial(&self) -> u64 {
        self.serials.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
    }

    fn is_short_of_room(&self) -> bool {
        self.room.used() >= self.room.limit()
    }

    /// Short of room, a group still works off what it has in flight, and then one record at a time.
    fn rules(&self, config: &ShareConfig) -> Rules {
        Rules {
            lock_ms: config.record_lock_duration_ms,
            delivery_limit: config.delivery_count_limit,
            max_in_flight: if self.is_short_of_room() { 1 } else { config.max_record_locks },
            may_renew: config.renew_acknowledge_enable,
        }
    }
}
