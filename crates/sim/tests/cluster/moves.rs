//! Stories in which replicas move. Their times are simulated, so no machine's speed matters.

use std::sync::Arc;

use anyhow::{Result, ensure};
use millrace_broker::{Acks, Broker, TopicKey};
use millrace_metadata::{ConfigChange, NewTopic, Partition, Scope};
use millrace_wire::{BatchBuilder, Codec, NodeId, PartitionId, PartitionIndex, Timestamp};

use crate::clients::caller;
use crate::clients::subject::Kind;
use crate::cluster::{Cluster, SECOND};
use crate::faults::Fault;
use crate::stage::{A, B, C, apart};
use crate::trial::Trial;

/// The name that a trial gives to a topic of this kind.
const TOPIC: &str = "Plain";

/// Five nodes and one topic.
struct Story(Trial);

impl Story {
    fn new() -> Result<Self> {
        crate::observe::install();
        let mut trial = Trial::new(Cluster::new(5, 5, 0)?);
        trial.cluster.grow()?;
        Ok(Self(trial))
    }

    /// Partition 0 is on node 1 and partition 1 on node 2. Each has 200 batches of about 1 kB.
    fn with_two_filled_partitions() -> Result<Self> {
        let mut story = Self::new()?;
        let assignments = [0, 1].map(|index| (PartitionIndex(index), vec![NodeId(index + 1)]));
        let topic = NewTopic { assignments: assignments.to_vec(), ..NewTopic::named(TOPIC) };
        story.ask(NodeId(1), async |it| {
            it.create_topics(&caller(), vec![topic], false).await[0].is_ok()
        })?;
        story.0.cluster.run_for(SECOND)?;
        for (index, nodes) in assignments {
            story.ask(nodes[0], async move |broker| {
                let topic = broker.writable(&caller(), TopicKey::Name(TOPIC)).unwrap();
                for _ in 0..200 {
                    let mut batch = BatchBuilder::new(Codec::None);
                    batch.push(Timestamp(1 << 40), None, Some(&[7; 930]), &[]);
                    broker.append(&topic, index, batch.finish(), Acks::All).await.unwrap();
                }
                true
            })?;
        }
        Ok(story)
    }

    /// The newest that any node knows.
    fn partition(&self, index: usize) -> (PartitionId, Partition) {
        let known = self.0.cluster.images().filter_map(|image| {
            let (id, partition) = image.topic(TOPIC)?.partitions_with_ids().nth(index)?;
            Some((id, partition.clone()))
        });
        known.max_by_key(|(_, partition)| partition.partition_epoch).unwrap()
    }

    /// Has `node` do something that must succeed.
    fn ask<F: Future<Output = bool> + Send + 'static>(
        &mut self,
        node: NodeId,
        request: impl FnOnce(Arc<Broker>) -> F + Send + 'static,
    ) -> Result<()> {
        ensure!(self.0.call(node, request)? == Some(true));
        Ok(())
    }

    fn reassign(&mut self, index: usize, target: &[NodeId]) -> Result<()> {
        let (id, partition) = self.partition(index);
        let targets = vec![(id, Some(target.to_vec()))];
        self.ask(partition.leader.unwrap(), async |it| {
            it.reassign(&caller(), targets, true).await[0].is_ok()
        })
    }

    /// `None` lifts the throttle.
    fn throttle(&mut self, side: &str, bytes_per_second: Option<u64>) -> Result<()> {
        let key = |last| format!("{side}.replication.throttled.{last}");
        let replicas = [(key("replicas"), "*".to_owned())];
        let rate = bytes_per_second.map(|rate| (key("rate"), rate.to_string()));
        let topic = vec![(TOPIC.to_owned(), ConfigChange::Replace(replicas.into()))];
        let cluster = vec![(Scope::Cluster, ConfigChange::Replace(rate.into_iter().collect()))];
        self.ask(self.partition(0).1.leader.unwrap(), async |broker| {
            broker.configure_topics(&caller(), topic, false).await[0].is_ok()
                && broker.configure(&caller(), cluster, false).await[0].is_ok()
        })
    }

    fn bytes_on(&self, nodes: &[NodeId]) -> u64 {
        let brokers = nodes.iter().filter_map(|node| self.0.cluster.machines[node].broker());
        let directories =
            brokers.flat_map(|broker| broker.describe_directories(&caller()).unwrap());
        directories.flat_map(|it| it.contents.unwrap().replicas).map(|(_, bytes)| bytes).sum()
    }
}

#[test]
fn a_move_outlasts_power_cuts_and_needs_nothing_from_a_dead_node() -> Result<()> {
    let mut story = Story::new()?;
    story.0.add_topic(Kind::Plain, 1, 3)?;
    story.0.cluster.run_for(2 * SECOND)?;
    let (old, mut new) = (story.partition(0).1.replicas, story.0.cluster.nodes());
    new.retain(|node| !old.contains(node));
    let target = [new[0], new[1], old[1]];
    story.throttle("leader", Some(0))?;
    story.reassign(0, &target)?;
    story.0.cluster.run_for(2 * SECOND)?;

    let cluster = &mut story.0.cluster;
    cluster.nodes().into_iter().for_each(|node| cluster.inflict(&Fault::PowerCut(node)));
    cluster.nodes().into_iter().filter(|node| *node != old[0]).for_each(|it| cluster.keep_up(it));
    cluster.run_for(8 * SECOND)?;
    ensure!(story.partition(0).1.replicas.len() == 5 && story.bytes_on(&new) == 0);
    story.throttle("leader", None)?;
    story.0.cluster.run_for(3 * SECOND)?;
    ensure!(story.partition(0).1.replicas[..] == target);
    story.0.cluster.keep_up(old[0]);
    story.0.judge().map(drop)
}

#[test]
fn a_throttle_holds_for_all_that_a_node_sends_or_receives() -> Result<()> {
    // One leader feeds two followers from memory. Two leaders, long idle, feed one from their disks.
    let plans: [(_, _, &[&[i32]]); 2] =
        [("leader", 0, &[&[1, 3, 4]]), ("follower", 15, &[&[1, 5], &[2, 5]])];
    for (side, idle_seconds, targets) in plans {
        let mut story = Story::with_two_filled_partitions()?;
        story.0.cluster.run_for(idle_seconds * SECOND)?;
        story.throttle(side, Some(10_000))?;
        for (index, target) in targets.iter().enumerate() {
            story.reassign(index, &Vec::from_iter(target.iter().copied().map(NodeId)))?;
        }
        story.0.cluster.run_for(10 * SECOND)?;
        let copied = story.bytes_on(&[3, 4, 5].map(NodeId));
        ensure!((85_000..115_000).contains(&copied), "{side}: {copied} bytes in 10 s");
        story.0.judge()?;
    }
    Ok(())
}

#[test]
fn a_write_that_waits_while_its_replica_moves_away_is_left_in_doubt() -> Result<()> {
    let mut trial = Trial::staged(Kind::Plain)?;
    let subject = trial.subject();
    let (_, batch) = trial.batch(&subject, 1);
    trial.cluster.inflict(&apart(A, &[B, C]));
    let answer = trial.call(A, async move |broker| {
        let topic = broker.writable(&caller(), subject.topic())?;
        let receipt = broker.append(&topic, subject.id.index, batch, Acks::All).await?;
        broker.reassign(&caller(), vec![(subject.id, Some(vec![B, C]))], true).await.remove(0)?;
        broker.committed(&receipt).await
    })?;
    let error = answer.and_then(Result::err).map(|error| error.to_string()).unwrap_or_default();
    ensure!(error.contains("may still take effect"), "{error}");
    Ok(())
}
