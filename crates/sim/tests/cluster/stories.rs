//! The rules about who serves, and when. Their times are simulated, so no machine's speed matters.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use millrace_metadata::Partition;
use millrace_wire::NodeId;

use crate::clients::caller;
use crate::clients::subject::Kind;
use crate::cluster::{Cluster, SECOND};
use crate::faults::Fault;
use crate::trial::Trial;

/// One partition under load, on three nodes.
struct Story(Trial);

impl Story {
    fn new(seed: u64) -> Result<Self> {
        crate::observe::install();
        let mut trial = Trial::new(Cluster::new(3, 3, seed)?);
        trial.cluster.grow()?;
        trial.add_topic(Kind::Plain, 1, 3)?;
        trial.cluster.run_for(SECOND)?;
        Ok(Self(trial))
    }

    /// The newest that any node knows.
    fn partition(&self) -> Partition {
        let id = self.0.subjects[0].id;
        let known = self.0.cluster.images().filter_map(|image| image.partition(id).cloned());
        known.max_by_key(|partition| partition.partition_epoch).unwrap()
    }

    fn leader(&self) -> NodeId {
        self.partition().leader.unwrap()
    }

    fn followers(&self) -> Vec<NodeId> {
        self.partition().replicas.into_iter().filter(|node| *node != self.leader()).collect()
    }

    /// Lets `fault` last for `time`, and gives what `look` sees then. The cluster must heal afterwards.
    fn under<T>(
        mut self,
        fault: &Fault,
        time: Duration,
        look: impl FnOnce(&Self) -> T,
    ) -> Result<T> {
        self.0.cluster.inflict(fault);
        self.0.cluster.run_for(time)?;
        let seen = look(&self);
        self.0.cluster.lift(fault);
        self.0.judge()?;
        Ok(seen)
    }
}

#[test]
fn rule_6_a_dead_or_frozen_leader_is_replaced_within_two_seconds() -> Result<()> {
    for (fault, seed) in [Fault::Kill, Fault::PowerCut, Fault::Pause].into_iter().zip(0..) {
        let story = Story::new(seed)?;
        let leader = story.leader();
        ensure!(story.under(&fault(leader), 2 * SECOND, Story::leader)? != leader);
    }
    Ok(())
}

#[test]
fn rule_6_a_stopping_leader_hands_over_at_once() -> Result<()> {
    let story = Story::new(0)?;
    let leader = story.leader();
    ensure!(story.under(&Fault::Stop(leader), SECOND / 2, Story::leader)? != leader);
    Ok(())
}

#[test]
fn rule_6_a_follower_whose_disk_stalls_leaves_the_isr() -> Result<()> {
    let story = Story::new(0)?;
    let (leader, follower) = (story.leader(), story.followers()[0]);
    let fault = Fault::SlowDisk(follower, "journal", 25 * SECOND);
    let isr = story.under(&fault, 5 * SECOND, |story| story.partition().isr)?;
    ensure!(isr.contains(&leader) && !isr.contains(&follower));
    Ok(())
}

#[test]
fn rule_6_a_healthy_cluster_elects_nobody() -> Result<()> {
    let mut story = Story::new(0)?;
    let before = story.partition();
    story.0.cluster.run_for(20 * SECOND)?;
    ensure!(story.partition() == before);
    story.0.judge().map(drop)
}

#[test]
fn rule_7_without_a_quorum_a_leader_whose_isr_answers_keeps_serving() -> Result<()> {
    let mut trial = Trial::new(Cluster::new(5, 5, 0)?);
    trial.cluster.grow()?;
    trial.add_topic(Kind::Plain, 1, 2)?;
    let mut story = Story(trial);
    story.0.cluster.run_for(SECOND)?;
    let (subject, replicas) = (Arc::clone(&story.0.subjects[0]), story.partition().replicas);
    let cluster = &mut story.0.cluster;
    let others = cluster.nodes().into_iter().filter(|node| !replicas.contains(node));
    let faults: Vec<_> = others.map(Fault::Kill).collect();
    faults.iter().for_each(|fault| cluster.inflict(fault));
    cluster.run_for(8 * SECOND)?;
    let before = subject.history.lock().acknowledged_count();
    cluster.run_until("writes go on", |_| subject.history.lock().acknowledged_count() > before)?;
    faults.iter().for_each(|fault| cluster.lift(fault));
    story.0.judge().map(drop)
}

#[test]
fn rule_7_a_leader_that_hears_nobody_stops_serving() -> Result<()> {
    let story = Story::new(0)?;
    let leader = story.leader();
    let links = story.followers().into_iter().flat_map(|other| [(leader, other), (other, leader)]);
    let serves = |Story(trial): &Story| {
        let (broker, subject) = (trial.cluster.machines[&leader].broker(), &trial.subjects[0]);
        broker.unwrap().offsets(&caller(), subject.topic(), subject.id.index).is_ok()
    };
    ensure!(serves(&story));
    ensure!(!story.under(&Fault::Cut(links.collect()), 5 * SECOND, serves)?);
    Ok(())
}
