//! A group on the range topic, whose members come and go, and commit after each read.
//!
//! This file speaks KIP-848, and `classic` and `http` the other protocols.

mod classic;
mod http;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use millrace_broker::{Broker, Isolation};
use millrace_coordinator::{Beat, Claim, GroupError};
use millrace_wire::{Offset, PartitionId, TopicId};
use parking_lot::Mutex;
use rand::RngExt;

use super::ledger::{Found, Ledger};
use super::users::TOPIC;
use crate::clients::committer::{fetch, find_home, store};
use crate::clients::{Client, Route, caller};

const GROUP: &str = "billing";

/// The session and rebalance timeouts, as in the cluster's settings.
const TIMEOUT_MS: i32 = 2500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Consumer,
    Http,
    Eager,
    Cooperative,
}

/// What the members have done between them.
#[derive(Default)]
pub struct Consumed {
    /// In the order of time. A member that loses its place before it commits makes repeats here.
    read: Vec<Found>,
    /// The offsets that each acknowledged commit has passed.
    committed: BTreeSet<(PartitionId, Offset)>,
}

struct Member {
    client: Client,
    topic: TopicId,
    home: PartitionId,
    route: Route,
    consumed: Arc<Mutex<Consumed>>,
    protocol: Protocol,
    id: String,
    /// Or its generation. It is 0 while the member has to join.
    epoch: i32,
    /// For each of its partitions, once it has the cursor, what it has read and not yet committed.
    owned: BTreeMap<PartitionId, Option<Range<Offset>>>,
}

impl Consumed {
    pub fn count(&self) -> usize {
        BTreeSet::from_iter(&self.read).len()
    }

    pub fn check(&self) -> Result<()> {
        let (mut seen, mut last) = (BTreeSet::new(), BTreeMap::new());
        for record in self.read.iter().filter(|record| seen.insert(*record)) {
            let before = last.insert(record.stream(), record.message.number);
            ensure!(
                before < Some(record.message.number),
                "the group read {record:?} after {before:?}"
            );
        }
        Ok(())
    }
}

/// One membership after another, for ever.
pub async fn consume(
    mut client: Client,
    topic: TopicId,
    consumed: Arc<Mutex<Consumed>>,
    protocol: Protocol,
) {
    let home = find_home(&mut client).await;
    let (route, (id, epoch, owned)) = (client.route(home, None).await, Default::default());
    let mut member = Member { client, topic, home, route, consumed, protocol, id, epoch, owned };
    loop {
        member.id = match protocol {
            Protocol::Consumer | Protocol::Http => member.client.random.random::<u64>().to_string(),
            Protocol::Eager | Protocol::Cooperative => String::new(),
        };
        (member.epoch, member.owned) = (0, BTreeMap::new());
        while member.client.random.random_ratio(14, 15) && member.stay().await.is_ok() {
            for id in Vec::from_iter(member.owned.keys().copied()) {
                member.advance(id).await;
            }
            member.client.rest(200).await;
        }
        // Some leave without a word.
        if member.client.random.random_ratio(3, 4) {
            member.leave().await;
        }
    }
}

impl Member {
    /// Joins or sends a heartbeat. It fails when the membership is over.
    async fn stay(&mut self) -> Result<(), GroupError> {
        match self.protocol {
            Protocol::Consumer => self.beat().await,
            Protocol::Http => self.stay_http().await,
            Protocol::Eager | Protocol::Cooperative => self.stay_classic().await,
        }
    }

    async fn leave(&mut self) {
        let id = self.id.clone();
        if self.protocol == Protocol::Consumer {
            self.epoch = -1;
            _ = self.beat().await;
        } else {
            let request = async move |broker: Arc<Broker>| {
                let leaver = Claim { member_id: &id, ..Claim::OUTSIDER };
                broker.leave_group(&caller(), GROUP, &[leaver], None).await
            };
            self.ask(request).await;
        }
    }

    /// Keeps its place in those of `assignment` that it had.
    fn adopt(&mut self, assignment: impl IntoIterator<Item = PartitionId>) {
        let kept = assignment.into_iter().map(|id| (id, self.owned.remove(&id).flatten()));
        self.owned = Vec::from_iter(kept).into_iter().collect();
    }

    async fn beat(&mut self) -> Result<(), GroupError> {
        let (id, epoch, owned) =
            (self.id.clone(), self.epoch, self.owned.keys().copied().collect());
        let answer = self.ask(async move |broker| {
            let beat = Beat {
                group: GROUP,
                member_id: Some(&id),
                epoch,
                rebalance_timeout_ms: Some(TIMEOUT_MS),
                topics: Some(vec![TOPIC]),
                owned: Some(owned),
                ..Beat::default()
            };
            broker.beat(&caller(), beat).await
        });
        if let Some(pulse) = answer.await.transpose()? {
            self.epoch = pulse.epoch;
            if let Some(assignment) = pulse.assignment {
                self.adopt(assignment);
            }
        }
        Ok(())
    }

    /// Reads on from the cursor, and commits. It stops at the first step that fails.
    async fn advance(&mut self, id: PartitionId) -> Option<()> {
        let mut stretch = match self.owned[&id].clone() {
            Some(stretch) => stretch,
            None => {
                let cursor = self.ask(async move |broker| fetch(&broker, GROUP, id).await).await?;
                let cursor = cursor.ok()?.max(Offset(0));
                cursor..cursor
            }
        };
        self.owned.insert(id, Some(stretch.clone()));
        if stretch.is_empty() {
            // Reads are small, so that the group is often still in a parent when its children fill.
            let (node, from) = (self.client.any_node(), (id.index, stretch.end));
            let request = async move |broker: Arc<Broker>| {
                broker.read_page(&caller(), id.topic, from, 1000, Isolation::Uncommitted).await
            };
            let batches = self.client.call(node, request).await?.ok()?.batches;
            self.consumed.lock().read.extend(Ledger::records(&batches, stretch.end));
            stretch.end = batches.last()?.end_offset();
            self.owned.insert(id, Some(stretch.clone()));
        }
        let end = stretch.end;
        self.commit(id, end).await?.ok()?;
        self.owned.insert(id, Some(end..end));
        for offset in (stretch.start.0..end.0).map(Offset) {
            let is_new = self.consumed.lock().committed.insert((id, offset));
            assert!(is_new, "offset {offset} of {id} was read and committed twice");
        }
        Some(())
    }

    async fn commit(&mut self, id: PartitionId, end: Offset) -> Option<Result<(), GroupError>> {
        if self.protocol == Protocol::Http {
            return self.commit_http(id, end).await;
        }
        let (member_id, generation) = (self.id.clone(), self.epoch);
        let answer = self.ask(async move |broker| {
            let claim = Claim { member_id: &member_id, instance_id: None, generation };
            store(&broker, (GROUP, claim), id, end).await.map(drop)
        });
        answer.await
    }

    /// `None` if no coordinator gave a verdict.
    async fn ask<T: Send + 'static, F: Future<Output = Result<T, GroupError>> + Send + 'static>(
        &mut self,
        request: impl FnOnce(Arc<Broker>) -> F + Send + 'static,
    ) -> Option<Result<T, GroupError>> {
        self.client.ask_coordinator(self.home, &mut self.route, request).await
    }
}
