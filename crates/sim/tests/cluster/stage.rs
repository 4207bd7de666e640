//! A cluster for stories that direct each step.
//!
//! The one voter holds no replica, so whatever befalls the other three leaves the quorum alone.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_broker::{Acks, Broker, Error};
use millrace_history::Message;
use millrace_metadata::{NewTopic, Partition};
use millrace_wire::{NodeId, Offset, PartitionIndex, ProducerStamp};

use crate::clients::producer::{self, Pending};
use crate::clients::subject::{Kind, Subject};
use crate::clients::{admin, caller};
use crate::cluster::{Cluster, SECOND};
use crate::faults::Fault;
use crate::replicas;
use crate::trial::Trial;

pub const VOTER: NodeId = NodeId(1);
pub const A: NodeId = NodeId(2);
pub const B: NodeId = NodeId(3);
pub const C: NodeId = NodeId(4);

/// Nothing gets between `node` and the `others`.
pub fn apart(node: NodeId, others: &[NodeId]) -> Fault {
    Fault::Cut(others.iter().flat_map(|&other| [(node, other), (other, node)]).collect())
}

/// What these methods say of a partition, they say of the first subject.
impl Trial {
    /// One partition on `A`, `B` and `C`, which are preferred in that order, and no clients.
    pub fn staged(kind: Kind) -> Result<Self> {
        let mut trial = Self::unstarted(&[])?;
        trial.place(kind, &[&[A, B, C]])?;
        Ok(trial)
    }

    /// Only the voter runs yet.
    pub fn unstarted(settings: &[(&'static str, &'static str)]) -> Result<Self> {
        crate::observe::install();
        let role = |node| (node != VOTER).then_some(("process.roles", "broker"));
        let more = |node| settings.iter().copied().chain(role(node)).collect();
        Ok(Self::new(Cluster::with_settings(4, 1, 0, more)?))
    }

    /// Creates a topic with these replicas for each partition.
    pub fn place(&mut self, kind: Kind, replicas: &[&[NodeId]]) -> Result<()> {
        self.cluster.grow()?;
        let assignments = (0..).map(PartitionIndex).zip(replicas.iter().map(|it| it.to_vec()));
        let topic =
            NewTopic { assignments: assignments.collect(), ..NewTopic::named(format!("{kind:?}")) };
        let creation = self
            .cluster
            .spawn(async move |mut client| admin::create_as(&mut client, topic, kind, &[]).await);
        self.subjects.extend(self.cluster.join("a topic is created", creation)?);
        self.cluster.run_for(SECOND / 2)
    }

    pub fn subject(&self) -> Arc<Subject> {
        Arc::clone(&self.subjects[0])
    }

    /// As the voter has it.
    pub fn partition(&self) -> Partition {
        placement(&self.cluster, &self.subjects[0])
    }

    pub fn run_until(&mut self, what: &str, holds: impl Fn(&Partition) -> bool) -> Result<()> {
        self.cluster.run_until(what, |cluster| holds(&placement(cluster, &self.subjects[0])))
    }

    /// Runs for `time`, unless `node` enters the ISR before.
    pub fn await_entry(&mut self, node: NodeId, time: Duration) -> Result<()> {
        let (end, subject) = (self.cluster.now + time, &self.subjects[0]);
        self.cluster.run_until("time has passed", |cluster| {
            cluster.now >= end || placement(cluster, subject).isr.contains(&node)
        })
    }

    /// Inflicts `fault`, and waits until `node` has left the ISR.
    pub fn oust(&mut self, node: NodeId, fault: &Fault) -> Result<()> {
        self.cluster.inflict(fault);
        self.run_until("it has left the ISR", |partition| !partition.isr.contains(&node))?;
        self.cluster.run_for(SECOND)
    }

    /// Starts each node in turn, with time to be elected before the next.
    pub fn return_in_turn(mut self, nodes: [NodeId; 3]) -> Result<()> {
        for node in nodes {
            self.cluster.keep_up(node);
            self.cluster.run_for(3 * SECOND)?;
        }
        self.judge().map(drop)
    }

    /// Whoever may be elected must have all that is acknowledged.
    pub fn check_electable(&self) -> Result<()> {
        let Partition { isr, eligible, .. } = self.partition();
        let check = |&node| replicas::check_complete(&self.cluster, &self.subjects[0], node);
        isr.iter().chain(&eligible).try_for_each(check)
    }

    /// A batch of so many messages, from a producer of its own that is not idempotent.
    pub fn batch(&mut self, subject: &Arc<Subject>, count: u64) -> Pending {
        let first = subject.first_message();
        let messages: Vec<_> = (0..count).map(|number| Message { number, ..first }).collect();
        let batch = subject.batch(&messages, None, &mut self.cluster.random);
        (messages, batch)
    }

    /// The first batches of an idempotent producer, with one message in each.
    pub fn sequence(&mut self, count: i32) -> Result<Vec<Pending>> {
        let id = self.cluster.spawn(async |mut client| producer::producer_id(&mut client).await);
        let (id, subject) = (self.cluster.join("a producer has its id", id)?, self.subject());
        let first = subject.first_message();
        let batch = |sequence: i32| {
            let stamp =
                ProducerStamp { id, epoch: 0, first_sequence: sequence, last_sequence: sequence };
            let messages = vec![Message { number: sequence as u64, ..first }];
            let batch = subject.batch(&messages, Some(stamp), &mut self.cluster.random);
            (messages, batch)
        };
        Ok((0..count).map(batch).collect())
    }

    /// What `node` answers to one batch, if it answers in time.
    pub fn offer(
        &mut self,
        subject: Arc<Subject>,
        node: NodeId,
        batch: &Pending,
        acks: Acks,
    ) -> Result<Option<Result<(), Error>>> {
        let batches = [batch.clone()].into();
        let send = move |broker| producer::send(broker, subject, batches, acks, Duration::ZERO);
        Ok(self.call(node, send)?.and_then(|mut answers| answers.pop()))
    }

    /// Each batch must be acknowledged.
    pub fn send(&mut self, node: NodeId, batches: &[Pending], acks: Acks) -> Result<()> {
        batches.iter().try_for_each(|batch| {
            Ok(self.offer(self.subject(), node, batch, acks)?.context("no answer came")??)
        })
    }

    /// Has `node` acknowledge one batch, and returns its first message.
    pub fn write(&mut self, node: NodeId, count: u64, acks: Acks) -> Result<Message> {
        let batch = self.batch(&self.subject(), count);
        self.send(node, std::slice::from_ref(&batch), acks).map(|()| batch.0[0])
    }

    /// The messages that `node` gives for one read at `from`.
    pub fn read(&mut self, node: NodeId, from: i64) -> Result<Result<Vec<Message>, Error>> {
        let (subject, from) = (self.subject(), Offset(from));
        let read = async move |broker: Arc<Broker>| {
            let read =
                broker.read(&caller(), subject.topic(), subject.id.index, from, 1 << 20).await;
            Ok(subject.messages(read?.batches.iter(), from).into_iter().map(|(_, it)| it).collect())
        };
        self.call(node, read)?.context("no answer came")
    }

    pub fn call<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        node: NodeId,
        request: impl FnOnce(Arc<Broker>) -> F + Send + 'static,
    ) -> Result<Option<T>> {
        let call = self.cluster.spawn(async move |client| client.call(node, request).await);
        self.cluster.join("a request has ended", call)
    }

    /// Flips a bit in each file of `node` that holds `message`, at the byte that `aim` derives from
    /// the message's position.
    pub fn damage(
        &mut self,
        node: NodeId,
        message: Message,
        aim: fn(usize) -> usize,
    ) -> Result<()> {
        let (label, disk) = (self.subject().label(message), &self.cluster.machine(node).disk);
        let mut hits = 0;
        for file in disk.files().into_keys() {
            let content = disk.content(&file).unwrap_or_default();
            if let Some(at) = content.windows(label.len()).position(|bytes| bytes == label) {
                disk.flip_bit(&file, aim(at) as u64, 0);
                hits += 1;
            }
        }
        ensure!(hits > 0, "node {node} does not have {message}");
        Ok(())
    }
}

pub fn placement(cluster: &Cluster, subject: &Subject) -> Partition {
    let image = cluster.machines[&VOTER].broker().unwrap().image();
    image.partition(subject.id).unwrap().clone()
}
