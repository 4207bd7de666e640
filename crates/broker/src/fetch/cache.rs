//! The fetch sessions that a node keeps between requests (KIP-227).

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use kafka_protocol::ResponseError;
use millrace_access::Principal;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Session;
use crate::Caller;

/// A session that has been idle for this long gives way to a new one.
const STALE: Duration = Duration::from_secs(120);
/// About what a session holds for each partition. All sessions together get an eighth of the budget.
const PARTITION_BYTES: usize = 256;

pub(crate) struct Sessions {
    max_sessions: usize,
    max_partitions: usize,
    kept: Mutex<Kept>,
}

struct Kept {
    entries: BTreeMap<i32, Entry>,
    partitions: usize,
    last_id: i32,
}

struct Entry {
    /// To anybody else the session does not exist. What it remembers was granted to this one.
    owner: (Principal, IpAddr),
    /// `None` while a fetch is using it.
    session: Option<Box<Session>>,
    partitions: usize,
    next_epoch: i32,
    by_topic_id: bool,
    last_used: Instant,
}

impl Sessions {
    /// `first_id` differs from run to run, so that a consumer's old id does not name another's session.
    pub fn new(max_sessions: usize, memory_bytes: usize, first_id: i32) -> Self {
        let kept = Kept { entries: BTreeMap::new(), partitions: 0, last_id: first_id };
        Self {
            max_sessions,
            max_partitions: memory_bytes / 8 / PARTITION_BYTES,
            kept: Mutex::new(kept),
        }
    }

    /// Keeps a new session and gives its id, if there is room.
    pub fn open(&self, caller: &Caller, session: Box<Session>, by_topic_id: bool) -> Option<i32> {
        let (mut kept, partitions) = (self.kept.lock(), session.len());
        while kept.entries.len() >= self.max_sessions
            || kept.partitions + partitions > self.max_partitions
        {
            let (&id, oldest) = kept.entries.iter().min_by_key(|(_, entry)| entry.last_used)?;
            if oldest.last_used.elapsed() < STALE {
                return None;
            }
            kept.remove(id);
        }
        loop {
            kept.last_id = successor(kept.last_id);
            if !kept.entries.contains_key(&kept.last_id) {
                break;
            }
        }
        let (id, last_used) = (kept.last_id, Instant::now());
        kept.entries.insert(
            id,
            Entry {
                owner: (caller.principal.clone(), caller.host),
                session: Some(session),
                partitions,
                next_epoch: 1,
                by_topic_id,
                last_used,
            },
        );
        kept.partitions += partitions;
        Some(id)
    }

    /// Lends a session to the request that has its next epoch.
    pub fn take(
        &self,
        caller: &Caller,
        id: i32,
        epoch: i32,
        by_topic_id: bool,
    ) -> Result<Box<Session>, ResponseError> {
        let mut kept = self.kept.lock();
        let entry = kept.entries.get_mut(&id).filter(|entry| entry.belongs_to(caller));
        let entry = entry.ok_or(ResponseError::FetchSessionIdNotFound)?;
        if epoch != entry.next_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        } else if by_topic_id != entry.by_topic_id {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        (entry.next_epoch, entry.last_used) = (successor(epoch), Instant::now());
        entry.session.take().ok_or(ResponseError::InvalidFetchSessionEpoch)
    }

    /// Takes a lent session back, unless it was closed meanwhile or has outgrown the limit.
    pub fn put_back(&self, id: i32, session: Box<Session>) {
        let kept = &mut *self.kept.lock();
        let Some(entry) = kept.entries.get_mut(&id) else { return };
        kept.partitions = kept.partitions - entry.partitions + session.len();
        (entry.partitions, entry.session) = (session.len(), Some(session));
        if kept.partitions > self.max_partitions {
            kept.remove(id);
        }
    }

    pub fn close(&self, caller: &Caller, id: i32) {
        let mut kept = self.kept.lock();
        if kept.entries.get(&id).is_some_and(|entry| entry.belongs_to(caller)) {
            kept.remove(id);
        }
    }
}

impl Entry {
    fn belongs_to(&self, caller: &Caller) -> bool {
        self.owner.0 == caller.principal && self.owner.1 == caller.host
    }
}

impl Kept {
    fn remove(&mut self, id: i32) {
        self.partitions -= self.entries.remove(&id).map_or(0, |entry| entry.partitions);
    }
}

/// Ids and epochs are positive, and wrap.
fn successor(number: i32) -> i32 {
    number.checked_add(1).unwrap_or(1).max(1)
}
