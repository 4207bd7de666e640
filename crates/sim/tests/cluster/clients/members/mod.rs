//! Members of one group that come and go, fall silent, and commit on what they are given.
//!
//! `classic` and `assigned` speak the two protocols, and `ledger` judges what the members see.

mod assigned;
mod classic;
mod ledger;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_broker::Broker;
use millrace_coordinator::{Claim, GroupError};
use millrace_wire::{Offset, PartitionId};
use parking_lot::Mutex;
use rand::RngExt;
use tokio::time::sleep;

use self::ledger::{Ledger, Life};
use super::committer::{fetch, find_home, store};
use super::subject::Subject;
use super::{Client, Route, caller};

const GROUP: &str = "members";
/// The session and rebalance timeouts, as in the cluster's settings.
const TIMEOUT_MS: i32 = 2500;

/// Which protocols a group's members speak.
#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Classic,
    Consumer,
    /// Each member draws anew when it joins, so the group migrates back and forth.
    Either,
}

/// Ends once each partition has had a commit after the subjects closed.
pub async fn consume(mut client: Client, subjects: Vec<Arc<Subject>>, protocol: Protocol) {
    let home = find_home(&mut client).await;
    let partitions = subjects.iter().map(|it| (it.id, format!("{:?}", it.kind))).collect();
    let group = Group { home, partitions, protocol, ledger: Mutex::default() };
    let mut member = || group.work(client.fork(), &subjects[0]);
    let (first, second, third) = (member(), member(), member());
    tokio::join!(biased; first, second, third);
}

struct Group {
    home: PartitionId,
    /// With their topics' names.
    partitions: BTreeMap<PartitionId, String>,
    protocol: Protocol,
    ledger: Mutex<Ledger>,
}

/// One membership, from its join until it leaves or is refused.
struct Member<'a> {
    group: &'a Group,
    client: &'a mut Client,
    route: Route,
    life: Life,
    id: String,
    /// Its epoch or generation.
    epoch: i32,
    /// What it reads, and the next offset that it will commit there once it has fetched the last.
    reads: BTreeMap<PartitionId, Option<Offset>>,
}

/// The coordinator no longer knows the member as it knows itself.
struct Fenced;

impl Group {
    async fn work(&self, mut client: Client, subject: &Subject) {
        let is_done = || self.ledger.lock().last_commits() == self.partitions.len();
        let mut route = client.route(self.home, None).await;
        while !is_done() {
            let is_classic = match self.protocol {
                Protocol::Either => client.random.random(),
                protocol => matches!(protocol, Protocol::Classic),
            };
            let life = self.ledger.lock().begin();
            let id = if is_classic { String::new() } else { format!("{life:?}") };
            let (client, reads) = (&mut client, BTreeMap::new());
            let mut member = Member { group: self, client, route, life, id, epoch: 0, reads };
            while !is_done() {
                let stepped = match is_classic {
                    true => member.step_classic().await,
                    false => member.step_assigned().await,
                };
                if stepped.is_err() || !member.carry_on(subject.is_closing()).await {
                    break;
                }
                member.commit(subject.is_closing()).await;
            }
            member.read([]);
            route = member.route;
        }
    }
}

impl Member<'_> {
    /// Rests, now and then for longer than its session. Returns false if it has left instead.
    async fn carry_on(&mut self, is_closing: bool) -> bool {
        match self.client.random.random_range(0..30).max(if is_closing { 3 } else { 0 }) {
            0 | 1 => {
                self.read([]);
                let id = self.id.clone();
                self.ask(async move |broker| {
                    let leaver = Claim { member_id: &id, ..Claim::OUTSIDER };
                    broker.leave_group(&caller(), GROUP, &[leaver], None).await
                })
                .await;
                return false;
            }
            2 => sleep(Duration::from_millis(2 * TIMEOUT_MS as u64)).await,
            _ => self.client.rest(300).await,
        }
        true
    }

    /// Puts a request to the coordinator of the route's epoch. `None` if it gave no verdict.
    async fn ask<T: Send + 'static, F: Future<Output = Result<T, GroupError>> + Send + 'static>(
        &mut self,
        request: impl FnOnce(Arc<Broker>) -> F + Send + 'static,
    ) -> Option<Result<T, GroupError>> {
        self.client.ask_coordinator(self.group.home, &mut self.route, request).await
    }

    /// Reads these partitions from now on, and no others.
    fn read(&mut self, partitions: impl IntoIterator<Item = PartitionId>) {
        let kept = partitions.into_iter().map(|id| (id, self.reads.get(&id).copied().flatten()));
        self.reads = kept.collect();
        self.group.ledger.lock().reads(self.life, self.reads.keys().copied(), self.route.epoch);
    }

    /// Moves on by one in each partition, or learns where the group stands there.
    async fn commit(&mut self, is_closing: bool) {
        for (id, next) in self.reads.clone() {
            let (member_id, generation) = (self.id.clone(), self.epoch);
            let floor = self.group.ledger.lock().committed(id, self.route.epoch);
            let answer = self.ask(async move |broker| match next {
                None => fetch(&broker, GROUP, id).await,
                Some(offset) => {
                    let claim = Claim { member_id: &member_id, instance_id: None, generation };
                    store(&broker, (GROUP, claim), id, offset).await
                }
            });
            let Some(Ok(offset)) = answer.await else { continue };
            let did =
                if next.is_some() { "a former owner committed" } else { "a new owner fetched" };
            assert!(offset >= floor, "a lost commit: {id} was at {floor}, and {did} {offset}");
            if next.is_some() {
                self.group.ledger.lock().commits(id, offset, self.route.epoch, is_closing);
            }
            self.reads.insert(id, Some(offset + 1));
        }
    }
}
