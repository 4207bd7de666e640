//! Two members of a share group, and what they can tell about the promises made to them.
//!
//! Answers are noted on the node that gives them, so those that their member never hears count too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use millrace_broker::{Broker, Isolation, Position, ShareFetch, ShareQuery, ShareRequest, Tether};
use millrace_coordinator::share::{Acknowledgements, Acquired, Verdict};
use millrace_coordinator::{Beat, Dialect};
use millrace_wire::{LeaderEpoch, Offset};
use parking_lot::Mutex;
use rand::RngExt;
use tokio::time::Instant;

use super::subject::Subject;
use super::{Client, Route, caller, reader};

const GROUP: &str = "workers";
/// The cluster's settings.
const LOCK: Duration = Duration::from_millis(1000);
const DELIVERY_LIMIT: i16 = 10;

#[derive(Default)]
struct Book {
    records: BTreeMap<Offset, Fate>,
    /// Counts the accepts that were confirmed.
    accepts: u64,
    is_drained: bool,
}

#[derive(Default)]
struct Fate {
    deliveries: BTreeSet<i16>,
    /// The session that holds it, the epoch of its leader, and that leader's time when the lock ends.
    held: Option<(Arc<Session>, LeaderEpoch, Instant)>,
    is_offered_up: bool,
    /// Its place among the confirmed accepts.
    accepted: Option<u64>,
}

struct Session {
    member: String,
    route: Route,
    is_given_up: AtomicBool,
}

/// Ends when the subject has closed and the group has nothing left to do.
pub async fn share(mut client: Client, subject: Arc<Subject>) {
    while !found_group(&mut client).await {
        client.rest(200).await;
    }
    let book = Arc::new(Mutex::new(Book::default()));
    let mut member = || work(client.fork(), Arc::clone(&subject), Arc::clone(&book));
    let (first, second) = (member(), member());
    let drained = async {
        loop {
            client.rest(200).await;
            if subject.is_closing()
                && let Some(start) = start_if_drained(&mut client, &subject).await
            {
                book.lock().is_drained = true;
                return start;
            }
        }
    };
    let ((), (), start) = tokio::join!(biased; first, second, drained);
    let (_, remaining) = reader::read_through(&mut client, &subject).await;
    let book = book.lock();
    // The group began at the partition's end.
    let first = book.records.keys().next().map_or(start, |first| *first);
    for offset in remaining.iter().map(|(offset, _)| Offset(*offset)) {
        let is_finished = book.records.get(&offset).is_some_and(|fate| {
            fate.is_offered_up || fate.deliveries.last() >= Some(&DELIVERY_LIMIT)
        });
        // One leader passes over what it has deleted, and the next may never have heard of that.
        let is_owed =
            (first..start).contains(&offset) && !subject.history.lock().is_condemned(offset.0);
        assert!(is_finished || !is_owed, "the share group lost {offset}");
    }
}

async fn found_group(client: &mut Client) -> bool {
    let node = client.any_node();
    let join = async |broker: Arc<Broker>| {
        let (group, dialect, topics) = (GROUP, Dialect::Share, Some(vec!["any"]));
        let beat = Beat { group, dialect, member_id: Some("founder"), topics, ..Beat::default() };
        broker.beat(&caller(), beat).await.is_ok()
    };
    client.call(node, join).await == Some(true)
}

async fn start_if_drained(client: &mut Client, subject: &Subject) -> Option<Offset> {
    let node = client.any_node();
    let describe = async |broker: Arc<Broker>| {
        let query = ShareQuery { group: GROUP, topics: None };
        broker.share_offsets(&caller(), &[query]).await.remove(0).ok()
    };
    let topics = client.call(node, describe).await??;
    let offset = topics.iter().find(|it| it.id == Some(subject.id.topic))?.partitions[0].1?;
    (offset.lag == Some(0)).then_some(offset.start)
}

/// Goes from session to session. It keeps no order among leaders, so it also asks deposed ones.
async fn work(mut client: Client, subject: Arc<Subject>, book: Arc<Mutex<Book>>) {
    while !book.lock().is_drained {
        let (route, member) =
            (client.route(subject.id, None).await, client.random.random::<u64>().to_string());
        let session = Arc::new(Session { member, route, is_given_up: AtomicBool::new(false) });
        let (tether, mut held) = (Tether::default(), Vec::new());
        for epoch in 0.. {
            let verdicts = decide(&mut client, &held, &mut book.lock());
            let exchange = Exchange {
                subject: Arc::clone(&subject),
                book: Arc::clone(&book),
                session: Arc::clone(&session),
                tether: tether.clone(),
                max_records: client.random.random_range(1..200),
                is_exact: client.random.random(),
            };
            let request =
                async move |broker: Arc<Broker>| exchange.run(&broker, epoch, verdicts).await;
            let Some(acquired) = client.call(route.leader, request).await.flatten() else { break };
            held = acquired;
            let dawdles = !subject.is_closing() && client.random.random_ratio(1, 25);
            client.rest(if dawdles { 1500 } else { 40 }).await;
            if book.lock().is_drained || client.random.random_ratio(1, 40) {
                break;
            }
        }
        session.is_given_up.store(true, Relaxed);
    }
}

fn decide(client: &mut Client, held: &[Acquired], book: &mut Book) -> Vec<(Offset, Verdict)> {
    let offsets = held.iter().flat_map(|it| it.offsets.start.0..it.offsets.end.0).map(Offset);
    let decide = |offset| {
        let accepts = client.random.random_ratio(9, 10);
        let fate = book.records.entry(offset).or_default();
        (fate.held, fate.is_offered_up) = (None, fate.is_offered_up || accepts);
        (offset, if accepts { Verdict::Accept } else { Verdict::Release })
    };
    offsets.map(decide).collect()
}

struct Exchange {
    subject: Arc<Subject>,
    book: Arc<Mutex<Book>>,
    session: Arc<Session>,
    tether: Tether,
    max_records: i32,
    is_exact: bool,
}

impl Exchange {
    /// One ShareFetch. `None` ends the session.
    async fn run(
        self,
        broker: &Broker,
        epoch: i32,
        verdicts: Vec<(Offset, Verdict)>,
    ) -> Option<Vec<Acquired>> {
        let Self { max_records, is_exact, .. } = self;
        let (id, mut said) = (self.subject.id, Acknowledgements::default());
        verdicts.iter().for_each(|&(at, verdict)| said.push(at..at + 1, verdict).unwrap());
        let acknowledgements = verdicts.first().map(|_| (id, Ok(said))).into_iter().collect();
        let request =
            ShareRequest { group: GROUP, member: &self.session.member, epoch, acknowledgements };
        let (added, forgotten, max_wait) = (vec![id], Vec::new(), Duration::from_millis(200));
        let (min_bytes, max_bytes) = (1, 1 << 20);
        let fetch =
            ShareFetch { added, forgotten, min_bytes, max_bytes, max_records, is_exact, max_wait };

        let accepts_before = self.book.lock().accepts;
        let led_before = self.is_led(broker).await;
        let mut answer = broker.share_fetch(&caller(), &self.tether, request, fetch).await.ok()?;
        let (now, is_one_epoch) = (Instant::now(), led_before && self.is_led(broker).await);

        let book = &mut *self.book.lock();
        if answer.acknowledged.get(&id).is_some_and(Result::is_ok) {
            for (offset, _) in verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Accept) {
                book.records.get_mut(offset).unwrap().accepted.get_or_insert(book.accepts);
            }
            book.accepts += 1;
        }
        let acquired = answer.fetched.remove(&id).transpose().ok()?.unwrap_or_default().acquired;
        for Acquired { offsets, deliveries } in &acquired {
            for offset in (offsets.start.0..offsets.end.0).map(Offset) {
                let (fate, epoch) =
                    (book.records.entry(offset).or_default(), self.session.route.epoch);
                let was_accepted = fate.accepted.is_some_and(|place| place < accepts_before);
                assert!(!was_accepted, "{offset} was accepted, and is delivered again");
                assert!(
                    fate.deliveries.insert(*deliveries),
                    "{offset} has delivery {deliveries} twice"
                );
                if is_one_epoch {
                    let until = now + LOCK - Duration::from_millis(1);
                    let before = fate.held.replace((Arc::clone(&self.session), epoch, until));
                    let is_held = before.is_some_and(|(holder, held_in, until)| {
                        !holder.is_given_up.load(Relaxed) && held_in == epoch && now < until
                    });
                    assert!(!is_held, "{offset} is held by two members");
                }
            }
        }
        Some(acquired)
    }

    /// Whether the node leads in the epoch that the session was opened for.
    async fn is_led(&self, broker: &Broker) -> bool {
        let (topic, index) = (self.subject.topic(), self.subject.id.index);
        let (epoch, all) = (Some(self.session.route.epoch), Isolation::Uncommitted);
        broker.find_offset(&caller(), topic, index, epoch, Position::Earliest, all).await.is_ok()
    }
}
