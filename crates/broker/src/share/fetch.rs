//! One share fetch: acquire what is open, wait if that is too little, and hand it over once it is stored.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use millrace_access::Operation;
use millrace_coordinator::share::{Declined, Offer, Quota, ShareError};
use millrace_wire::{Batch, Offset, PartitionId};
use tokio::time::{Instant, timeout_at};

use super::session::{CLOSING, Member, OPENING, Session};
use super::table::{Promise, Table};
use super::{Delivery, ShareAnswer, ShareRequest, Tether};
use crate::partitions::{Wanted, Watch};
use crate::{Broker, Caller, Error, Isolation, Records, TopicKey};

/// The log is read in steps of this size, since a fetch's records may run out long before its bytes.
const STEP_BYTES: usize = 256 << 10;

/// What a fetch asks for, beside its acknowledgements.
pub struct ShareFetch {
    /// Changes to the session's partitions.
    pub added: Vec<PartitionId>,
    pub forgotten: Vec<PartitionId>,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_records: i32,
    /// Whether to stop at `max_records` in the middle of a batch.
    pub is_exact: bool,
    pub max_wait: Duration,
}

/// The state of one fetch. Whatever it has reserved when it is dropped is open again.
struct Gathering<'a> {
    broker: &'a Broker,
    caller: &'a Caller,
    session: &'a Session,
    watch: Arc<Watch>,
    isolation: Isolation,
    deadline: Instant,
    quota: Quota,
    bytes: usize,
    max_bytes: usize,
    /// Whether there is no point in waiting for more.
    is_urgent: bool,
    reserved: BTreeMap<PartitionId, (Delivery, Vec<Promise>)>,
    failed: BTreeMap<PartitionId, Error>,
    /// Share-partitions that it has asked to have opened.
    opening: VecDeque<(usize, PartitionId, Promise)>,
}

impl Broker {
    /// Acknowledges as [`Self::share_acknowledge`] does, and acquires records for the member.
    pub async fn share_fetch(
        &self,
        caller: &Caller,
        tether: &Tether,
        request: ShareRequest<'_>,
        fetch: ShareFetch,
    ) -> Result<ShareAnswer, ShareError> {
        self.authorize_group(caller, Operation::Read, request.group)
            .map_err(|_| ShareError::Denied)?;
        let config = self.group_config(request.group).sharing;
        let (rules, epoch) = (self.shares.rules(&config), request.epoch);
        let session = match epoch {
            OPENING => self.open_share_session(caller, &request, rules, tether)?,
            _ => self.shares.resume(caller, &request, rules)?,
        };
        if epoch != CLOSING {
            session.update(&self.shares, &fetch.added, &fetch.forgotten)?;
        }
        let acknowledging = self.start_acknowledging(caller, &session, request);
        let is_short = self.shares.is_short_of_room();
        // The first batch may exceed any limit in bytes but 0, which asks for nothing.
        let max_records = if fetch.max_bytes == 0 { 0 } else { fetch.max_records };
        let mut gathering = Gathering {
            broker: self,
            caller,
            session: &session,
            watch: session.with(|_, member| Arc::clone(&member.watch)).unwrap_or_default(),
            isolation: if config.read_committed {
                Isolation::Committed
            } else {
                Isolation::Uncommitted
            },
            deadline: Instant::now() + fetch.max_wait,
            quota: Quota::new(max_records, fetch.is_exact || is_short),
            bytes: 0,
            max_bytes: fetch.max_bytes.min(self.settings().fetch_max_bytes).min(self.spare_bytes()),
            is_urgent: false,
            reserved: BTreeMap::new(),
            failed: BTreeMap::new(),
            opening: VecDeque::new(),
        };
        gathering.gather(fetch.min_bytes, Duration::from_millis(rules.lock_ms as u64)).await;
        let acknowledged = acknowledging.stored(&session).await;
        let fetched = gathering.hand_over().await;
        Ok(ShareAnswer { lock_ms: rules.lock_ms, acknowledged, fetched })
    }
}

impl Gathering<'_> {
    /// It keeps records from other members for at most `longest_hold` while it waits for `min_bytes`.
    async fn gather(&mut self, min_bytes: usize, longest_hold: Duration) {
        let Some(mut queue) = self.session.with(|_, member| {
            self.is_urgent = member.partitions.is_empty();
            let (later, earlier) = (member.served + 1.., ..=member.served);
            member.ready.range(later).chain(member.ready.range(earlier)).copied().collect()
        }) else {
            return;
        };
        while self.take_changes(&mut queue) {
            while let Some(token) = queue.pop_front().filter(|_| !self.is_full()) {
                self.visit(token).await;
            }
            self.session.pool.stirred.notify_one();
            if self.bytes > 0 {
                self.deadline = self.deadline.min(Instant::now() + longest_hold);
            }
            let is_enough = self.is_full() || self.bytes >= min_bytes.max(1);
            // As in Kafka, the first that opens with records does not wait for the others.
            if !is_enough && let Some((token, id, promise)) = self.opening.pop_front() {
                match promise.kept().await {
                    Ok(()) => queue.push_back(token),
                    Err(error) => self.fail(id, error),
                }
            } else if is_enough
                || self.is_urgent
                || min_bytes == 0
                || Instant::now() >= self.deadline
                || timeout_at(self.deadline, self.watch.changed()).await.is_err()
            {
                return;
            }
        }
    }

    fn is_full(&self) -> bool {
        self.quota.is_spent() || self.bytes >= self.max_bytes.max(1)
    }

    /// Queues the partitions that changed. Returns false if the session has ended.
    fn take_changes(&self, queue: &mut VecDeque<usize>) -> bool {
        let take = self.session.with(|_, member| {
            self.watch.drain(|token| {
                if member.partitions.contains(&token) {
                    member.ready.insert(token);
                    queue.push_back(token);
                }
            });
        });
        take.is_some()
    }

    async fn visit(&mut self, token: usize) {
        let found = self.session.with(|table, member| {
            member.partitions.contains(&token).then(|| table.id_and_turn(token))
        });
        let Some((id, turn)) = found.flatten().filter(|(id, _)| !self.failed.contains_key(id))
        else {
            return;
        };
        let _turn = turn.lock().await;
        loop {
            match self.step(token, id).await {
                Ok(true) => tokio::task::coop::consume_budget().await,
                Ok(false) => return,
                Err(error) => return self.fail(id, error),
            }
        }
    }

    /// A client can do nothing about its coordinator's trouble but ask again, so that waits its time.
    fn fail(&mut self, id: PartitionId, error: Error) {
        self.is_urgent |= matches!(error.declined(), None | Some(Declined::Deposed));
        self.failed.insert(id, error);
    }

    /// Acts on a partition's entry, if the session still reads it.
    fn with_entry<T>(
        &self,
        (token, id): (usize, PartitionId),
        act: impl FnOnce(&mut Table, &mut Member) -> T,
    ) -> Option<T> {
        self.session.with(|table, member| {
            let is_read = member.partitions.contains(&token) && table.token(id) == Some(token);
            is_read.then(|| act(table, member))
        })?
    }

    /// Reads once from a partition and acquires what it may. Says whether to go on.
    async fn step(&mut self, token: usize, id: PartitionId) -> Result<bool, Error> {
        self.broker.authorize_topic(self.caller, Operation::Read, TopicKey::Id(id.topic))?;
        let led = self.broker.partitions.led(TopicKey::Id(id.topic), id.index, None)?;
        // An answer's batches must rise.
        let last = self.reserved.get(&id).and_then(|(delivery, _)| delivery.batches.last());
        let floor = last.map(Batch::end_offset);
        let look = self.with_entry((token, id), |table, _| {
            if table.is_open_in(token, led.epoch) {
                Ok(table.next(token, floor.unwrap_or_default(), &self.watch))
            } else {
                Err(table.post(token))
            }
        });
        let next = match look {
            Some(Ok(next)) => next,
            Some(Err(promise)) => {
                self.opening.push_back((token, id, promise));
                return Ok(false);
            }
            None => return Ok(false),
        };
        // With nothing to read, the read only has the log tell of its next change.
        let from = next.map_or(led.high_watermark, |next| next.min(led.high_watermark));
        let wants = next == Some(from);
        let wanted = Wanted {
            index: id.index,
            epoch: Some(led.epoch),
            from,
            max_bytes: if wants { (self.max_bytes - self.bytes).min(STEP_BYTES) } else { 0 },
            at_least_one: wants && self.bytes == 0,
            from_follower: false,
            isolation: self.isolation,
        };
        let read =
            self.broker.read_watching(TopicKey::Id(id.topic), wanted, Some((&self.watch, token)));
        let (start, records) = match read.await {
            Ok(records) => (records.start, Some(records)),
            Err(Error::OutOfRange { start, .. }) => (start, None),
            Err(error) => return Err(error),
        };
        self.with_entry((token, id), |table, _| {
            table.change(token, |partition, _, _| ((), partition.trim(start)))
        });
        let Some(records) = records else { return Ok(wants && start > from) };
        if records.is_downloading {
            return Ok(false);
        }
        if !records.batches.is_empty() {
            let has_acquired = self.acquire((token, id), from, records);
            return Ok(!self.is_full() && (has_acquired || Instant::now() < self.deadline));
        }
        let end = self.isolation.end(records.high_watermark, records.stable);
        if next.is_some_and(|next| next < end) {
            // The log has grown meanwhile, or its next batch does not fit.
            self.is_urgent |= wants;
            return Ok(!wants);
        } else if floor.is_none() {
            self.with_entry((token, id), |_, member| member.ready.remove(&token));
        }
        Ok(false)
    }

    /// Reserves what it may of `records`, and says whether that was any.
    fn acquire(
        &mut self,
        (token, id): (usize, PartitionId),
        from: Offset,
        records: Records,
    ) -> bool {
        let offer = |batch: &Batch| Offer {
            offsets: batch.base_offset()..batch.end_offset(),
            is_deliverable: batch.header().record_count > 0 && !records.hides(batch),
        };
        let offers: Vec<_> = records.batches.iter().map(offer).collect();
        let (holder, mut quota) = (self.session.holder, self.quota);
        let taken = self.with_entry((token, id), |table, member| {
            let acquired = table.change(token, |partition, _, rules| {
                (partition.acquire(rules, (holder, &mut quota), (from, &offers)), true)
            });
            let acquired = acquired.filter(|acquired| !acquired.is_empty())?;
            member.served = token;
            Some((acquired, table.post(token)))
        });
        let Some((acquired, promise)) = taken.flatten() else { return false };
        self.quota = quota;
        let (delivery, promises) = self.reserved.entry(id).or_default();
        promises.push(promise);
        for batch in records.batches {
            let next = acquired.partition_point(|it| it.offsets.end <= batch.base_offset());
            if acquired.get(next).is_some_and(|it| it.offsets.start < batch.end_offset()) {
                self.bytes += batch.size();
                delivery.batches.push(batch);
            }
        }
        acquired.into_iter().for_each(|acquired| acquired.append_to(&mut delivery.acquired));
        true
    }

    /// Waits until its acquisitions are stored, and then starts their locks, all at the same moment.
    async fn hand_over(&mut self) -> BTreeMap<PartitionId, Result<Delivery, Error>> {
        for (id, (_, promises)) in &mut self.reserved {
            for promise in mem::take(promises) {
                if let Err(error) = promise.kept().await {
                    self.failed.insert(*id, error);
                }
            }
        }
        let (holder, mut fetched) = (self.session.holder, BTreeMap::new());
        self.session.with(|table, _| {
            let handed = self.reserved.extract_if(.., |id, (delivery, _)| {
                let token = table.token(*id).filter(|_| !self.failed.contains_key(id));
                let handed = token.and_then(|token| {
                    table.change(token, |partition, now, rules| {
                        (partition.hand_over(now, rules, holder, &delivery.acquired), false)
                    })
                });
                handed == Some(true)
            });
            fetched.extend(handed.map(|(id, (delivery, _))| (id, Ok(delivery))));
        });
        // After a reset the next fetch finds the new start, and the client need not know.
        let failed = mem::take(&mut self.failed).into_iter();
        let failed = failed.filter(|(_, error)| error.declined() != Some(Declined::Reset));
        fetched.extend(failed.map(|(id, error)| (id, Err(error))));
        fetched
    }
}

impl Drop for Gathering<'_> {
    fn drop(&mut self) {
        let Session { pool, holder, .. } = self.session;
        let table = &mut pool.state.lock().table;
        for (id, (Delivery { acquired, .. }, _)) in &self.reserved {
            if let Some(token) = table.token(*id) {
                table.change(token, |partition, _, _| (partition.retract(*holder, acquired), true));
            }
        }
        pool.stirred.notify_one();
    }
}
