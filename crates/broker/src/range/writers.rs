//! Which Kafka clients write to which topic, so that a conversion can name those that must move.
//!
//! Every Produce request comes by here, so it costs one hash and one load. Only a client that has not
//! been noted for some seconds takes the lock.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::fast::FixedState;
use millrace_wire::{Timestamp, TopicId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Past this many pairs of a topic and a client, the half that has been silent for longest is forgotten.
const MAX_WRITERS: usize = 16_384;
const MAX_CLIENT_ID_BYTES: usize = 128;
const NOTE_EVERY_MS: i64 = 8192;
const SLOTS: usize = 8192;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Writer {
    pub host: IpAddr,
    pub client_id: String,
    /// Up to 8 s before its last write.
    pub last_write: Timestamp,
}

pub(crate) struct Writers {
    /// Fingerprints of who was noted in which period. One that is overwritten is just noted again.
    noted: Box<[AtomicU64]>,
    last_writes: Mutex<BTreeMap<(TopicId, IpAddr, String), Timestamp>>,
}

impl Default for Writers {
    fn default() -> Self {
        let noted = (0..SLOTS).map(|_| AtomicU64::new(0)).collect();
        Self { noted, last_writes: Mutex::default() }
    }
}

impl Writers {
    #[inline]
    pub fn note(&self, topic: TopicId, host: IpAddr, client_id: &[u8], now: Timestamp) {
        let client_id = &client_id[..client_id.len().min(MAX_CLIENT_ID_BYTES)];
        let who = FixedState::default().hash_one((topic, host, client_id));
        let slot = &self.noted[who as usize % SLOTS];
        let fingerprint = who ^ (now.0 / NOTE_EVERY_MS).cast_unsigned();
        if slot.load(Ordering::Relaxed) != fingerprint {
            slot.store(fingerprint, Ordering::Relaxed);
            self.insert((topic, host, String::from_utf8_lossy(client_id).into_owned()), now);
        }
    }

    pub fn of(&self, topic: TopicId) -> Vec<Writer> {
        let last_writes = self.last_writes.lock();
        let own = last_writes.iter().filter(|((of, ..), _)| *of == topic);
        let writer = |((_, host, client_id), last_write): (&(_, IpAddr, String), &Timestamp)| {
            Writer { host: *host, client_id: client_id.clone(), last_write: *last_write }
        };
        own.map(writer).collect()
    }

    #[cold]
    fn insert(&self, writer: (TopicId, IpAddr, String), now: Timestamp) {
        let mut last_writes = self.last_writes.lock();
        if last_writes.len() >= MAX_WRITERS {
            let mut times: Vec<_> = last_writes.values().copied().collect();
            let (_, &mut median, _) = times.select_nth_unstable(MAX_WRITERS / 2);
            last_writes.retain(|_, last_write| *last_write > median);
        }
        last_writes.insert(writer, now);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_flood_of_client_ids_is_bounded_and_pushes_out_the_oldest() {
        let (writers, topic) = (Writers::default(), TopicId::default());
        for number in 0..3 * MAX_WRITERS as i64 {
            let name = number.to_string();
            writers.note(topic, Ipv4Addr::LOCALHOST.into(), name.as_bytes(), Timestamp(number));
        }
        let kept = writers.of(topic);
        assert!((MAX_WRITERS / 4..=MAX_WRITERS).contains(&kept.len()));
        assert!(kept.iter().all(|writer| writer.last_write.0 >= 2 * MAX_WRITERS as i64));
    }
}
