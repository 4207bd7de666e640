//! Stories of single transactions whose markers are cut, lost or never sent.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use millrace_broker::{Acks, Broker, Isolation, OffsetToCommit, Transaction};
use millrace_coordinator::transactions::{End, Init, Producer};
use millrace_coordinator::{Claim, Commit, GroupError};
use millrace_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicRef};
use millrace_wire::{LeaderEpoch, Marker, NodeId, Offset, Outcome, ProducerStamp};

use crate::clients::subject::Kind;
use crate::clients::{caller, committer};
use crate::cluster::SECOND;
use crate::faults::Fault;
use crate::stage::{A, B, C, VOTER, apart};
use crate::trial::Trial;

const ID: &str = "writer";
const GROUP: &str = "readers";
const COORDINATOR: NodeId = C;
const GROUP_COORDINATOR: NodeId = VOTER;
/// Long enough for no story's transaction to time out by chance.
const TIMEOUT_MS: i32 = 15_000;

/// One partition, and coordinators that each have a single replica.
struct Story(Trial);

impl Story {
    fn new(kind: Kind, replicas: &[NodeId]) -> Result<Self> {
        let mut trial = Trial::unstarted(&[
            ("transaction.max.timeout.ms", "15000"),
            ("transaction.state.log.replication.factor", "1"),
            ("offsets.topic.replication.factor", "1"),
        ])?;
        trial.place(kind, &[replicas])?;
        let mut story = Self(trial);
        for (name, node) in [(TRANSACTIONS_TOPIC, COORDINATOR), (OFFSETS_TOPIC, GROUP_COORDINATOR)]
        {
            story.ask(VOTER, async move |broker| {
                broker.find_transaction_coordinators(&caller(), &[ID]).await;
                broker.find_group_coordinators(&caller(), &[GROUP]).await;
                let topic = Arc::clone(broker.image().topic(name).unwrap());
                let moves = topic.partitions_with_ids().map(|(id, _)| (id, Some(vec![node])));
                let moves = Vec::from_iter(moves);
                assert!(broker.reassign(&caller(), moves, true).await.iter().all(Result::is_ok));
            })?;
        }
        story.0.cluster.run_for(3 * SECOND)?;
        Ok(story)
    }

    fn ask<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        node: NodeId,
        request: impl FnOnce(Arc<Broker>) -> F + Send + 'static,
    ) -> Result<T> {
        self.0.call(node, request)?.context("no answer came")
    }

    /// A new producer writes one message to `A`.
    fn begin(&mut self) -> Result<Producer> {
        let producer = self.ask(COORDINATOR, async |broker| {
            let init = Init { id: ID, timeout_ms: TIMEOUT_MS, current: None };
            broker.init_transactions(&caller(), init).await
        })??;
        let (Producer { id, epoch }, subject) = (producer, self.0.subject());
        let stamp = ProducerStamp { id, epoch, first_sequence: 0, last_sequence: 0 };
        let messages = [subject.first_message()];
        let batch = subject.transactional_batch(&messages, stamp, &mut self.0.cluster.random);
        self.ask(A, async move |broker| {
            let (caller, topic, index) = (&caller(), subject.topic(), subject.id.index);
            let writes = vec![(topic, index, &batch[..])];
            let enlistment = broker.enlist_writes(caller, ID, writes, true).await;
            let topic = broker.writable(caller, topic)?;
            let append = broker.append_enlisted(Some(&enlistment), &topic, index, batch, Acks::All);
            broker.committed(&append.await?).await
        })??;
        Ok(producer)
    }

    fn commit(&mut self, producer: Producer) -> Result<()> {
        let end = End { id: ID, producer, outcome: Outcome::Commit, bump: true };
        self.ask(COORDINATOR, async move |broker| broker.end_transaction(&caller(), end).await)??;
        Ok(())
    }

    /// Hands `A` a marker as a coordinator would, and says whether that was acknowledged.
    fn mark(&mut self, Producer { id, epoch }: Producer) -> Result<bool> {
        let subject = self.0.subject();
        let write = async move |broker: Arc<Broker>| {
            let known = broker.producers(&caller(), subject.topic(), subject.id.index).unwrap();
            let coordinator_epoch = known[0].coordinator_epoch.unwrap_or(0);
            let marker = Marker { producer: id, epoch, coordinator_epoch, outcome: Outcome::Abort };
            broker.write_markers(&caller(), marker, false, &[subject.id]).await[0].is_ok()
        };
        Ok(self.0.call(A, write)? == Some(true))
    }

    fn is_open_at(&mut self, node: NodeId) -> Result<bool> {
        let subject = self.0.subject();
        let producers = self.ask(node, async move |broker| {
            broker.producers(&caller(), subject.topic(), subject.id.index)
        })??;
        Ok(producers.iter().any(|producer| producer.transaction_start.is_some()))
    }

    fn committed_at(&mut self, node: NodeId) -> Result<usize> {
        let (subject, isolation) = (self.0.subject(), Isolation::Committed);
        let records = self.ask(node, async move |broker| {
            let (topic, index) = (subject.topic(), subject.id.index);
            broker.read_isolated(&caller(), topic, index, Offset(0), 1 << 20, isolation).await
        })??;
        Ok(records.batches.iter().filter(|batch| !records.hides(batch)).count())
    }

    fn commit_offset(&mut self, producer: Producer) -> Result<()> {
        let partition = self.0.subject().id;
        Ok(self.ask(GROUP_COORDINATOR, async move |broker| {
            let transaction = Transaction { id: ID, producer, adds: true };
            let commit = Commit { group: GROUP, claim: Claim::OUTSIDER, retention_ms: None };
            let offsets = [OffsetToCommit {
                topic: &TopicRef::Id(partition.topic),
                index: partition.index,
                offset: Offset(7),
                leader_epoch: LeaderEpoch(-1),
                metadata: "",
            }];
            broker.commit_offsets_in_transaction(&caller(), transaction, commit, &offsets).await[0]
        })??)
    }

    fn stable_offset(&mut self) -> Result<Result<Offset, GroupError>> {
        let id = self.0.subject().id;
        self.ask(GROUP_COORDINATOR, async move |broker| committer::fetch(&broker, GROUP, id).await)
    }

    fn suffer(&mut self, fault: &Fault) -> Result<()> {
        self.0.cluster.inflict(fault);
        self.0.cluster.lift(fault);
        self.0.heal()?;
        self.0.cluster.run_for(SECOND)
    }

    /// Until the nodes have twice looked for transactions that nobody will end.
    fn wait_out(&mut self) -> Result<()> {
        self.0.cluster.run_for(45 * SECOND)
    }
}

#[test]
fn messages_and_offsets_that_their_coordinator_has_forgotten_are_aborted() -> Result<()> {
    let mut story = Story::new(Kind::Plain, &[A])?;
    let producer = story.begin()?;
    story.commit_offset(producer)?;
    story.suffer(&Fault::Wipe(COORDINATOR))?;
    ensure!(story.is_open_at(A)? && story.stable_offset()?.is_err());
    story.wait_out()?;
    ensure!(!story.is_open_at(A)? && story.committed_at(A)? == 0);
    ensure!(story.stable_offset()? == Ok(Offset(-1)));
    Ok(())
}

#[test]
fn a_commit_is_not_aborted_however_long_its_coordinator_is_away() -> Result<()> {
    let mut story = Story::new(Kind::Plain, &[A])?;
    let (producer, cut) = (story.begin()?, apart(A, &[COORDINATOR]));
    story.0.cluster.inflict(&cut);
    story.commit(producer)?;
    story.wait_out()?;
    story.0.cluster.inflict(&Fault::Kill(COORDINATOR));
    story.wait_out()?;
    ensure!(story.is_open_at(A)?);
    story.0.cluster.lift(&cut);
    story.0.cluster.lift(&Fault::Kill(COORDINATOR));
    story.0.cluster.run_for(15 * SECOND)?;
    ensure!(story.committed_at(A)? == 1);
    Ok(())
}

#[test]
fn a_commit_marker_that_was_lost_with_its_only_replica_is_written_again() -> Result<()> {
    let mut story = Story::new(Kind::Plain, &[A, B])?;
    let producer = story.begin()?;
    story.0.oust(B, &Fault::Stop(B))?;
    story.commit(producer)?;
    story.0.cluster.run_for(SECOND)?;
    ensure!(!story.is_open_at(A)?);
    story.0.cluster.inflict(&Fault::Wipe(A));
    story.0.cluster.lift(&Fault::Stop(B));
    story.0.cluster.lift(&Fault::Wipe(A));
    story.0.heal()?;
    story.0.cluster.run_for(8 * SECOND)?;
    ensure!(story.is_open_at(A)?);
    story.wait_out()?;
    ensure!(story.committed_at(A)? == 1);
    Ok(())
}

#[test]
fn a_transaction_is_open_again_on_a_leader_whose_marker_was_cut() -> Result<()> {
    let mut story = Story::new(Kind::Plain, &[A, B, C])?;
    let (producer, cut) = (story.begin()?, apart(A, &[VOTER, B, C]));
    story.0.cluster.inflict(&cut);
    ensure!(!story.mark(producer)?);
    story.0.oust(A, &cut)?;
    story.0.cluster.lift(&cut);
    story.0.run_until("it leads again", |it| it.leader == Some(A))?;
    story.0.cluster.run_for(SECOND / 2)?;
    ensure!(story.is_open_at(A)? && story.committed_at(A)? == 0);
    story.commit(producer)?;
    story.0.cluster.run_for(SECOND)?;
    ensure!(story.committed_at(A)? == 1);
    Ok(())
}

#[test]
fn an_acknowledged_marker_outlasts_a_power_cut_on_a_buffered_topic() -> Result<()> {
    let mut story = Story::new(Kind::Buffered, &[A])?;
    // A power cut spares some of what was not synced.
    for _ in 0..8 {
        let producer = story.begin()?;
        story.0.cluster.run_for(2 * SECOND)?;
        ensure!(story.mark(producer)?);
        story.suffer(&Fault::PowerCut(A))?;
        ensure!(!story.is_open_at(A)?, "its marker is gone");
    }
    Ok(())
}
