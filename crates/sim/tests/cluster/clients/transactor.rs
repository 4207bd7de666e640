//! A transactional producer that commits offsets too. Some of its transactions it aborts, with or
//! without waiting for their writes, and some it walks away from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_broker::{Acks, Broker, Error, OffsetToCommit, Transaction};
use millrace_coordinator::transactions::{End, Init, Producer, TransactionError};
use millrace_coordinator::{Claim, Commit, GroupError};
use millrace_history::{Message, TransactionId, Transactions};
use millrace_metadata::TopicRef;
use millrace_wire::{LeaderEpoch, Offset, Outcome, PartitionId, ProducerId, ProducerStamp};
use parking_lot::Mutex;
use rand::RngExt;
use tokio::time::sleep;

use super::subject::Subject;
use super::{Client, Route, caller, committer};

/// Short enough for faults to make transactions time out.
const TIMEOUT_MS: i32 = 4000;

/// The partitions that transactions span, and what the writers did to them.
pub struct Scope {
    pub subjects: Vec<Arc<Subject>>,
    pub history: Mutex<Transactions>,
}

/// The transactional id, and how the producer is to be known under it.
#[derive(Clone)]
struct Identity {
    id: Arc<str>,
    producer: Producer,
    /// Whether it speaks the second protocol.
    bumps: bool,
}

struct Writer {
    client: Client,
    scope: Arc<Scope>,
    number: u32,
    own: Identity,
    /// The next of each subject, in the present epoch.
    sequences: BTreeMap<usize, i32>,
    /// The newest leader that it has met of each subject. An older one would miss its last batches.
    routes: BTreeMap<usize, Route>,
    /// Whether it needs a new epoch before it goes on. In the first protocol it does after any
    /// request that got no answer, which could yet become part of the next transaction.
    is_unsure: bool,
    /// The partition of its group, and the newest leader that it has met there.
    group: (PartitionId, Route),
}

/// Ends with a commit after the subjects have closed, and with a fetch of its offset.
pub async fn transact(mut client: Client, scope: Arc<Scope>, number: u32) {
    let home = committer::find_home(&mut client).await;
    let (group, bumps) = ((home, client.route(home, None).await), number.is_multiple_of(2));
    let producer = Producer { id: ProducerId(-1), epoch: -1 };
    let own = Identity { id: format!("writer-{number}").into(), producer, bumps };
    let (sequences, routes) = Default::default();
    let mut writer =
        Writer { client, scope, number, own, sequences, routes, is_unsure: true, group };
    loop {
        while writer.is_unsure {
            writer.init().await;
        }
        let is_last = writer.scope.subjects[0].is_closing();
        let outcome = writer.transaction(is_last).await;
        if is_last && outcome == Some(Outcome::Commit) {
            return writer.fetch_offset().await;
        }
        if outcome.is_some() && writer.client.random.random_ratio(1, 3) {
            writer.fetch_offset().await;
        }
        // Often the next one begins while the markers are under way.
        if writer.client.random.random() {
            writer.client.rest(500).await;
        }
    }
}

impl Writer {
    /// The outcome, if it was told one.
    async fn transaction(&mut self, must_commit: bool) -> Option<Outcome> {
        let id = self.scope.history.lock().begin(self.number);
        if !must_commit && self.client.random.random_ratio(1, 6) {
            return self.abort_during_a_write(id).await.map(|()| Outcome::Abort);
        }
        let mut is_whole = true;
        for _ in 0..self.client.random.random_range(1..=3) {
            is_whole = is_whole && self.write(id).await.is_some();
        }
        if self.client.random.random_ratio(2, 3) {
            is_whole = is_whole && self.commit_offset(id).await.is_some();
        }
        self.is_unsure |= !is_whole;
        match if must_commit { 0 } else { self.client.random.random_range(0..20) } {
            0..13 if is_whole => {
                self.scope.history.lock().committing(id);
                self.end(Outcome::Commit).await?;
                self.scope.history.lock().committed(id);
                return Some(Outcome::Commit);
            }
            0..17 => self.end(Outcome::Abort).await?,
            17 => self.abort_during_a_write(id).await?,
            // Its successor has the same id, or else only the timeout ends the transaction.
            gone => {
                if gone == 19 {
                    self.own.id = format!("writer-{}-after-{id}", self.number).into();
                }
                self.is_unsure = true;
                return None;
            }
        }
        Some(Outcome::Abort)
    }

    async fn init(&mut self) {
        let request = async |broker: Arc<Broker>, own: Identity| {
            let init = Init { id: &own.id, timeout_ms: TIMEOUT_MS, current: None };
            broker.init_transactions(&caller(), init).await
        };
        if let Some(producer) = self.ask(request).await {
            (self.own.producer, self.sequences, self.is_unsure) =
                (producer, BTreeMap::new(), false);
        }
    }

    async fn end(&mut self, outcome: Outcome) -> Option<()> {
        let request = move |broker: Arc<Broker>, Identity { id, producer, bumps }| async move {
            broker.end_transaction(&caller(), End { id: &id, producer, outcome, bump: bumps }).await
        };
        let next = self.ask(request).await?;
        if self.own.bumps {
            (self.own.producer, self.sequences) = (next, BTreeMap::new());
        }
        Some(())
    }

    async fn write(&mut self, id: TransactionId) -> Option<()> {
        let (place, messages, batch) = self.prepare(id).await?;
        let subject = Arc::clone(&self.scope.subjects[place]);
        loop {
            let route = self.client.route(subject.id, self.routes.get(&place).copied()).await;
            self.routes.insert(place, route);
            let (own, to, batch) = (self.own.clone(), Arc::clone(&subject), batch.clone());
            let request = |broker| send(broker, own, to, batch, Duration::ZERO);
            match self.client.call(route.leader, request).await {
                Some(Ok(base)) if self.client.random.random_ratio(15, 16) => {
                    let mut history = self.scope.history.lock();
                    (base.0..)
                        .zip(messages)
                        .for_each(|(at, it)| history.wrote(id, place, it, Some(at)));
                    return Some(());
                }
                Some(Err(error)) if !error.code().is_retriable() => {
                    let is_gap = matches!(error, Error::OutOfOrder { .. });
                    assert!(!is_gap || subject.may_lose(), "{}: {error}", subject.id);
                    return None;
                }
                answer => self.is_unsure |= answer.is_none() && !self.own.bumps,
            }
        }
    }

    /// The marker may overtake the write on its way, or between the coordinator's consent and the append.
    async fn abort_during_a_write(&mut self, id: TransactionId) -> Option<()> {
        self.is_unsure = true;
        let (place, _, batch) = self.prepare(id).await?;
        let (own, subject) = (self.own.clone(), Arc::clone(&self.scope.subjects[place]));
        let (mut client, route) = (self.client.fork(), self.client.route(subject.id, None).await);
        let delay = Duration::from_millis(self.client.random.random_range(0..600));
        let request = move |broker| send(broker, own, subject, batch, delay);
        let write = tokio::spawn(async move {
            client.rest(200).await;
            client.call(route.leader, request).await
        });
        self.client.rest(150).await;
        let ended = self.end(Outcome::Abort).await;
        write.await.unwrap();
        ended
    }

    /// The next batch for some subject, which is then in the transaction or will be by its write.
    async fn prepare(&mut self, id: TransactionId) -> Option<(usize, Vec<Message>, Bytes)> {
        let place = self.client.random.random_range(0..self.scope.subjects.len());
        let subject = Arc::clone(&self.scope.subjects[place]);
        let (kind, index) = (subject.kind, subject.id.index);
        if !self.own.bumps {
            let request = move |broker: Arc<Broker>, Identity { id, producer, .. }| async move {
                let (name, caller) = (format!("{kind:?}"), caller());
                let partitions = [(name.as_str(), index)];
                broker.add_partitions_to_transaction(&caller, &id, producer, &partitions).await[0]
            };
            self.ask(request).await?;
        }
        // The numbers decide the keys, which so are shared with a few other transactions.
        let (first, count) = (subject.first_message(), self.client.random.random_range(1..=3));
        let numbers = (3 * id as u64..).take(count as usize);
        let messages = Vec::from_iter(numbers.map(|number| Message { number, ..first }));
        messages.iter().for_each(|&it| self.scope.history.lock().wrote(id, place, it, None));
        let (Producer { id, epoch }, next) =
            (self.own.producer, self.sequences.entry(place).or_default());
        let stamp = ProducerStamp { id, epoch, first_sequence: *next, last_sequence: 0 };
        *next += count;
        let batch = subject.transactional_batch(&messages, stamp, &mut self.client.random);
        Some((place, messages, batch))
    }

    async fn commit_offset(&mut self, id: TransactionId) -> Option<()> {
        let (group, partition) = (self.group_name(), self.scope.subjects[0].id);
        if !self.own.bumps {
            let group = Arc::clone(&group);
            let request = move |broker: Arc<Broker>, own: Identity| {
                let group = Arc::clone(&group);
                async move {
                    broker.add_group_to_transaction(&caller(), &own.id, own.producer, &group).await
                }
            };
            self.ask(request).await?;
        }
        self.scope.history.lock().committed_offset(id);
        loop {
            let (own, group, (home, route)) = (self.own.clone(), Arc::clone(&group), self.group);
            let request = async move |broker: Arc<Broker>| {
                let transaction =
                    Transaction { id: &own.id, producer: own.producer, adds: own.bumps };
                let commit = Commit { group: &group, claim: Claim::OUTSIDER, retention_ms: None };
                let offsets = [OffsetToCommit {
                    topic: &TopicRef::Id(partition.topic),
                    index: partition.index,
                    offset: Offset(id),
                    leader_epoch: LeaderEpoch(-1),
                    metadata: "",
                }];
                let outcomes = broker
                    .commit_offsets_in_transaction(&caller(), transaction, commit, &offsets)
                    .await;
                (outcomes[0], broker.image().partition(home).map(|it| it.leader_epoch))
            };
            match self.client.call(route.leader, request).await {
                Some((Ok(()), epoch)) if epoch == Some(route.epoch) => return Some(()),
                Some((Err(GroupError::Transaction(_)), _)) => return None,
                answer => self.is_unsure |= answer.is_none() && !self.own.bumps,
            }
            self.group.1 = self.client.route(home, Some(route)).await;
        }
    }

    /// It waits for as long as an offset is pending.
    async fn fetch_offset(&mut self) {
        loop {
            let (group, partition) = (self.group_name(), self.scope.subjects[0].id);
            let (home, route) = self.group;
            let request = async move |broker: Arc<Broker>| {
                (broker.image().partition(home)?.leader_epoch == route.epoch).then_some(())?;
                committer::fetch(&broker, &group, partition).await.ok()
            };
            if let Some(Offset(offset)) = self.client.call(route.leader, request).await.flatten() {
                let mut history = self.scope.history.lock();
                return history.fetched_offset(self.number, (offset >= 0).then_some(offset));
            }
            self.group.1 = self.client.route(home, Some(route)).await;
        }
    }

    fn group_name(&self) -> Arc<str> {
        format!("group-{}", self.number).into()
    }

    /// Puts a request to the coordinator until it is granted, or refused for good.
    async fn ask<
        T: Send + 'static,
        F: Future<Output = Result<T, TransactionError>> + Send + 'static,
    >(
        &mut self,
        request: impl Fn(Arc<Broker>, Identity) -> F,
    ) -> Option<T> {
        loop {
            let (node, id) = (self.client.any_node(), Arc::clone(&self.own.id));
            let find = async move |broker: Arc<Broker>| {
                let found = broker.find_transaction_coordinators(&caller(), &[&id]).await;
                Some(found[0].as_ref().ok()?.id)
            };
            if let Some(node) = self.client.call(node, find).await.flatten() {
                let own = self.own.clone();
                match self.client.call(node, |broker| request(broker, own)).await {
                    // Some answers are lost on their way.
                    Some(Ok(answer)) if self.client.random.random_ratio(15, 16) => {
                        return Some(answer);
                    }
                    Some(Err(error)) if !error.is_passing() => {
                        self.is_unsure = true;
                        self.client.rest(100).await;
                        return None;
                    }
                    answer => self.is_unsure |= answer.is_none() && !self.own.bumps,
                }
            }
            self.client.rest(100).await;
        }
    }
}

/// Does what a connection does with a transactional Produce request, and gives the batch's offset.
async fn send(
    broker: Arc<Broker>,
    own: Identity,
    subject: Arc<Subject>,
    batch: Bytes,
    delay: Duration,
) -> Result<Offset, Error> {
    let (caller, topic, index) = (&caller(), subject.topic(), subject.id.index);
    let writes = vec![(topic, index, &batch[..])];
    let enlistment = broker.enlist_writes(caller, &own.id, writes, own.bumps).await;
    sleep(delay).await;
    let topic = broker.writable(caller, topic)?;
    let receipt =
        broker.append_enlisted(Some(&enlistment), &topic, index, batch, Acks::All).await?;
    broker.committed(&receipt).await?;
    Ok(receipt.appended.base)
}
