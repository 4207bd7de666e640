//! Which clients write to and read from each topic, and how much.
//!
//! Every Produce and every Fetch with records comes by here, so it costs one hash, one load and one
//! addition. Only a client that has not been noted for some seconds takes the lock.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::fast::FixedState;
use millrace_access::Principal;
use millrace_wire::{Timestamp, TopicId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::meter::Meter;
use crate::{Caller, Flow};

/// Past this many pairs of a topic and a client, the half that has been silent for longest is forgotten.
const MAX_PAIRS: usize = 16_384;
const MAX_CLIENT_ID_BYTES: usize = 128;
const NOTE_EVERY_MS: i64 = 8192;
const SLOTS: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Client {
    pub host: IpAddr,
    /// `None` for the administrator.
    pub user: Option<Arc<str>>,
    /// `None` over HTTP.
    pub client_id: Option<String>,
}

/// Over the last one or two minutes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BusyClient {
    pub client: Client,
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
}

/// A Kafka client that has written to a topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Writer {
    pub host: IpAddr,
    pub client_id: String,
    /// Up to 8 s before its last write.
    pub last_write: Timestamp,
}

pub(crate) struct Clients {
    slots: Box<[Slot]>,
    noted: Mutex<Noted>,
}

/// Counts for whoever was last noted in it. Two that share one just take it from each other.
#[derive(Default)]
struct Slot {
    /// Of who that was, and of the period.
    fingerprint: AtomicU64,
    bytes: AtomicU64,
}

type Pair = (TopicId, Client);

#[derive(Default)]
struct Noted {
    pairs: BTreeMap<Pair, Usage>,
    /// By slot.
    owners: BTreeMap<usize, (Pair, Flow)>,
}

#[derive(Default)]
struct Usage {
    last_seen: Timestamp,
    last_write: Option<Timestamp>,
    /// Bytes in and out.
    meter: Meter<2, 60_000>,
}

impl Default for Clients {
    fn default() -> Self {
        Self { slots: (0..SLOTS).map(|_| Slot::default()).collect(), noted: Mutex::default() }
    }
}

impl Clients {
    /// An HTTP request has no `client_id`.
    #[inline]
    pub fn note(
        &self,
        (caller, client_id): (&Caller, Option<&[u8]>),
        topic: TopicId,
        (flow, bytes): (Flow, usize),
        now: Timestamp,
    ) {
        let user = match &caller.principal {
            Principal::Node => return,
            Principal::Kafka(name) | Principal::Http(name) => Some(name),
            Principal::Administrator => None,
        };
        let client_id = client_id.map(|id| &id[..id.len().min(MAX_CLIENT_ID_BYTES)]);
        let who = FixedState::default().hash_one((topic, caller.host, user, client_id, flow as u8));
        let place = who as usize % SLOTS;
        let fingerprint = who ^ (now.0 / NOTE_EVERY_MS).cast_unsigned();
        if self.slots[place].fingerprint.load(Relaxed) != fingerprint {
            let client_id = client_id.map(|id| String::from_utf8_lossy(id).into_owned());
            let client = Client { host: caller.host, user: user.cloned(), client_id };
            self.take_slot((place, fingerprint), (topic, client), flow, now);
        }
        self.slots[place].bytes.fetch_add(bytes as u64, Relaxed);
    }

    /// So that a conversion can name the producers that must move.
    pub fn writers(&self, topic: TopicId) -> Vec<Writer> {
        let noted = self.noted.lock();
        let own = noted.pairs.iter().filter(|((of, _), _)| *of == topic);
        let writers = own.filter_map(|((_, client), usage)| {
            let (client_id, last_write) = (client.client_id.clone()?, usage.last_write?);
            Some(Writer { host: client.host, client_id, last_write })
        });
        writers.collect()
    }

    /// Those that have moved anything lately, once for each of `topics`.
    pub fn busy(&self, topics: &[TopicId], now: Timestamp) -> Vec<BusyClient> {
        let Noted { pairs, owners } = &mut *self.noted.lock();
        for (place, owner) in owners.iter().filter(|(_, ((topic, _), _))| topics.contains(topic)) {
            self.slots[*place].settle(owner, pairs);
        }
        let own = pairs.iter().filter(|((topic, _), _)| topics.contains(topic));
        let busy = own.filter_map(|((_, client), usage)| {
            let [bytes_in_per_second, bytes_out_per_second] = usage.meter.rates(now);
            (bytes_in_per_second + bytes_out_per_second > 0.0).then(|| BusyClient {
                client: client.clone(),
                bytes_in_per_second,
                bytes_out_per_second,
            })
        });
        busy.collect()
    }

    #[cold]
    fn take_slot(
        &self,
        (place, fingerprint): (usize, u64),
        pair: Pair,
        flow: Flow,
        now: Timestamp,
    ) {
        let (Noted { pairs, owners }, slot) = (&mut *self.noted.lock(), &self.slots[place]);
        if let Some(former) = owners.insert(place, (pair.clone(), flow)) {
            slot.settle(&former, pairs);
        }
        slot.fingerprint.store(fingerprint, Relaxed);
        if pairs.len() >= MAX_PAIRS {
            let mut times: Vec<_> = pairs.values().map(|usage| usage.last_seen).collect();
            let (_, &mut median, _) = times.select_nth_unstable(MAX_PAIRS / 2);
            pairs.retain(|_, usage| usage.last_seen > median);
        }
        let usage = pairs.entry(pair).or_default();
        usage.last_seen = now;
        if flow == Flow::Produce {
            usage.last_write = Some(now);
        }
    }
}

impl Slot {
    /// Moves its bytes to their owner's meter, as of when they were moved.
    fn settle(&self, (pair, flow): &(Pair, Flow), pairs: &mut BTreeMap<Pair, Usage>) {
        let bytes = self.bytes.swap(0, Relaxed);
        if let Some(Usage { last_seen, meter, .. }) = pairs.get_mut(pair) {
            meter.add(*last_seen, if *flow == Flow::Produce { [bytes, 0] } else { [0, bytes] });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn note(clients: &Clients, name: &str, moved: (Flow, usize), now: i64) {
        let (host, principal) = (Ipv4Addr::LOCALHOST.into(), Principal::anonymous());
        let caller = Caller { host, listener: "".into(), principal };
        clients.note((&caller, Some(name.as_bytes())), TopicId::default(), moved, Timestamp(now));
    }

    #[test]
    fn a_flood_of_client_ids_is_bounded_and_pushes_out_the_oldest() {
        let clients = Clients::default();
        for number in 0..3 * MAX_PAIRS as i64 {
            note(&clients, &number.to_string(), (Flow::Produce, 1), number);
        }
        let kept = clients.writers(TopicId::default());
        assert!((MAX_PAIRS / 4..=MAX_PAIRS).contains(&kept.len()));
        assert!(kept.iter().all(|writer| writer.last_write.0 >= 2 * MAX_PAIRS as i64));
    }

    #[test]
    fn each_client_has_its_own_rates_until_it_falls_silent() {
        let (clients, topics) = (Clients::default(), [TopicId::default()]);
        for second in 0..100 {
            note(&clients, "in", (Flow::Produce, 1000), 1000 * second);
            note(&clients, "out", (Flow::Fetch, 30), 1000 * second);
        }
        let busy = clients.busy(&topics, Timestamp(100_000));
        let rates = busy.iter().map(|it| (it.bytes_in_per_second, it.bytes_out_per_second));
        assert_eq!(Vec::from_iter(rates), [(1000.0, 0.0), (0.0, 30.0)]);
        assert_eq!(clients.writers(topics[0]).len(), 1);
        assert!(clients.busy(&topics, Timestamp(300_000)).is_empty());
    }
}
