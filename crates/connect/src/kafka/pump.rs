//! Copies the partitions that one broker of the source leads.
//!
//! No position is kept: a partition goes on from the end of its copy, after any failure too. One
//! fetch is stored while the next is read.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join;
use millrace_broker::{Broker, FaultKind, Stretch};
use millrace_wire::{Offset, PartitionId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::compare::{check_tail, unreadable};
use super::link::accepted;
use super::remote::{Pair, Remote};
use super::stretch::stretch_of;
use super::topics::extents;
use crate::Failure;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const MAX_WAIT_MS: i32 = 500;
const MAX_TROUBLES: usize = 100;

/// What the pumps tell, and what outlasts them.
#[derive(Default)]
pub struct Journal {
    /// What has held a partition up since somebody last looked.
    pub troubles: BTreeSet<String>,
    /// Where the source's retention was faster than the copy.
    pub overtaken: BTreeSet<String>,
    /// The pairs whose tails were found to agree.
    checked: BTreeSet<Pair>,
}

impl Journal {
    pub fn keep_only(&mut self, pairs: &[Pair]) {
        self.checked = pairs.iter().filter(|it| self.checked.contains(*it)).cloned().collect();
    }
}

type Stretches = Vec<(PartitionId, Stretch)>;

struct Seat {
    pair: Pair,
    /// The end of the copy, once all that is under way is stored.
    end: Offset,
    /// The source's start.
    earliest: Offset,
    /// Whether the copy has been told of that.
    is_trimmed: bool,
}

pub struct Pump<'a> {
    broker: &'a Broker,
    remote: Remote,
    journal: &'a Mutex<Journal>,
    fetch_bytes: i32,
    seats: Vec<Seat>,
    waiting: Vec<Pair>,
}

impl<'a> Pump<'a> {
    pub fn new(
        broker: &'a Broker,
        remote: Remote,
        journal: &'a Mutex<Journal>,
        pairs: Vec<Pair>,
        fetch_bytes: i32,
    ) -> Self {
        Self { broker, remote, journal, fetch_bytes, seats: Vec::new(), waiting: pairs }
    }

    /// Ends only with a failure that somebody must act on.
    pub async fn run(mut self) -> Result<(), Failure> {
        let (broker, mut fetched, mut next_try) = (self.broker, Stretches::new(), Instant::now());
        loop {
            if self.seats.is_empty() && fetched.is_empty() {
                sleep_until(next_try).await;
            }
            if !self.waiting.is_empty() && Instant::now() >= next_try {
                self.seat().await?;
                next_try = Instant::now() + RETRY_PAUSE;
            }
            let (written, read) = join(broker.write_mirrored(fetched), self.fetch()).await;
            fetched = read?;
            for (id, outcome) in written {
                let Err(fault) = outcome else { continue };
                fetched.retain(|(next, _)| *next != id);
                let Some(place) = self.seats.iter().position(|it| it.pair.here == id) else {
                    continue;
                };
                let Seat { pair, .. } = self.seats.remove(place);
                match fault.kind {
                    // An earlier write has taken effect after all.
                    FaultKind::Conflict => self.waiting.push(pair),
                    _ => self.put_off(pair, Failure::retry(fault))?,
                }
            }
        }
    }

    async fn seat(&mut self) -> Result<(), Failure> {
        let mut pairs = std::mem::take(&mut self.waiting);
        pairs.sort();
        // In this order, the copy cannot seem to be ahead.
        let ours = extents(self.broker, &pairs).await;
        let theirs = self.remote.spans(&pairs).await;
        for ((pair, here), there) in pairs.into_iter().zip(ours).zip(theirs) {
            let seated = async {
                let (here, there) = (here?, there?);
                let is_checked = self.journal.lock().checked.contains(&pair);
                if !is_checked || here.latest > there.latest {
                    check_tail(self.broker, &mut self.remote, &pair, there, &here).await?;
                }
                Ok::<_, Failure>((here.latest, there.earliest))
            };
            match seated.await {
                Ok((end, earliest)) => {
                    let mut journal = self.journal.lock();
                    if Offset(0) < end && end < earliest {
                        tracing::warn!("the source deleted {end} to {earliest} of {pair} uncopied");
                        journal.overtaken.insert(pair.to_string());
                    }
                    journal.checked.insert(pair.clone());
                    self.seats.push(Seat { pair, end, earliest, is_trimmed: false });
                }
                Err(why) => self.put_off(pair, why)?,
            }
        }
        Ok(())
    }

    async fn fetch(&mut self) -> Result<Stretches, Failure> {
        let wanted: Vec<_> =
            self.seats.iter().map(|it| (it.pair.clone(), it.end.max(it.earliest))).collect();
        let (mut stretches, mut failed) = (Vec::new(), Vec::new());
        let answers = match self.remote.fetch(&wanted, self.fetch_bytes, MAX_WAIT_MS).await {
            Ok(answers) => answers,
            Err(why) => {
                failed.extend((0..wanted.len()).map(|place| (place, why.clone())));
                Vec::new()
            }
        };
        let mut served = 0;
        for (place, data) in answers {
            let (seat, from) = (&mut self.seats[place], wanted[place].1);
            if let Err(why) = accepted(data.error_code, "to be read") {
                failed.push((place, why));
                continue;
            }
            let stretch = stretch_of(data, seat.end, from);
            let stretch = stretch.map_err(|why| unreadable(&seat.pair, from, why))?;
            if !stretch.offsets.is_empty() || stretch.earliest > seat.earliest || !seat.is_trimmed {
                (seat.end, seat.is_trimmed) = (stretch.offsets.end, true);
                seat.earliest = seat.earliest.max(stretch.earliest);
                stretches.push((seat.pair.here, stretch));
                served = place + 1;
            }
        }
        // The source fills an answer in order, so those that got nothing go first next time.
        if failed.is_empty() {
            self.seats.rotate_left(served);
        }
        for (place, why) in failed.into_iter().rev() {
            let Seat { pair, .. } = self.seats.remove(place);
            // A source of one broker can lose its tail without a new epoch.
            self.journal.lock().checked.remove(&pair);
            self.put_off(pair, why)?;
        }
        Ok(stretches)
    }

    fn put_off(&mut self, pair: Pair, why: Failure) -> Result<(), Failure> {
        let Failure::Retry(why) = why else { return Err(why) };
        let mut journal = self.journal.lock();
        if journal.troubles.len() < MAX_TROUBLES {
            journal.troubles.insert(format!("{pair}: {why}"));
        }
        self.waiting.push(pair);
        Ok(())
    }
}
