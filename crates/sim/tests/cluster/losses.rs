//! Stories in which replicas lose data, and the right one must be elected. Random faults seldom
//! line up like this.

use anyhow::Result;
use millrace_wire::NodeId;

use crate::clients::subject::Kind;
use crate::cluster::{Cluster, SECOND};
use crate::faults::Fault;
use crate::trial::Trial;

/// Three replicas on five nodes, so that the quorum outlives two of them. The third has been down
/// for a while, and lacks acknowledged messages.
fn with_one_behind(kind: Kind, seed: u64) -> Result<(Trial, [NodeId; 3])> {
    crate::observe::install();
    let mut trial = Trial::new(Cluster::new(5, 5, seed)?);
    trial.cluster.grow()?;
    trial.add_topic(kind, 1, 3)?;
    trial.cluster.run_for(SECOND)?;
    let image = trial.cluster.images().next().unwrap();
    let replicas: [NodeId; 3] =
        image.partition(trial.subjects[0].id).unwrap().replicas[..].try_into()?;
    trial.cluster.inflict(&Fault::Kill(replicas[2]));
    trial.cluster.run_for(3 * SECOND)?;
    Ok((trial, replicas))
}

fn await_acknowledgement(trial: &mut Trial) -> Result<()> {
    let count = || trial.subjects[0].history.lock().acknowledged_count();
    let before = count();
    trial.cluster.run_until("a write is acknowledged", |_| count() > before)
}

#[test]
fn rule_4_the_last_leader_is_not_elected_with_a_new_disk() -> Result<()> {
    let (mut trial, [leader, follower, behind]) = with_one_behind(Kind::Plain, 0)?;
    trial.cluster.inflict(&Fault::Kill(follower));
    trial.cluster.run_for(4 * SECOND)?;
    trial.cluster.inflict(&Fault::Wipe(leader));
    trial.return_in_turn([behind, leader, follower])
}

#[test]
fn rule_4_nor_after_a_power_cut_that_took_buffered_writes() -> Result<()> {
    (0..3).try_for_each(|seed| {
        let (mut trial, [leader, follower, behind]) = with_one_behind(Kind::Buffered, seed)?;
        await_acknowledgement(&mut trial)?;
        trial.cluster.inflict(&Fault::PowerCut(leader));
        trial.cluster.inflict(&Fault::Kill(follower));
        trial.return_in_turn([behind, leader, follower])
    })
}

#[test]
fn rule_4_when_nobody_is_electable_the_longest_log_wins() -> Result<()> {
    let (mut trial, [leader, follower, behind]) = with_one_behind(Kind::Buffered, 0)?;
    // The follower has time to sync all that was acknowledged, but cannot know that it did.
    let cut = Fault::Cut(vec![(leader, follower)]);
    trial.cluster.inflict(&cut);
    trial.cluster.run_for(SECOND / 2)?;
    trial.cluster.inflict(&Fault::PowerCut(leader));
    trial.cluster.inflict(&Fault::PowerCut(follower));
    trial.cluster.lift(&cut);
    trial.return_in_turn([behind, leader, follower])
}

#[test]
fn storage_rule_1_a_power_cut_on_all_nodes_during_slow_syncs_loses_nothing() -> Result<()> {
    (0..3).try_for_each(|seed| {
        let (mut trial, replicas) = with_one_behind(Kind::Plain, seed)?;
        for node in replicas {
            trial.cluster.inflict(&Fault::SlowDisk(node, "journal", SECOND));
        }
        trial.cluster.run_for(3 * SECOND)?;
        await_acknowledgement(&mut trial)?;
        // The producer must have its answer, or its retry would make up for a loss.
        trial.cluster.run_for(SECOND / 30)?;
        replicas.into_iter().for_each(|node| trial.cluster.inflict(&Fault::PowerCut(node)));
        trial.return_in_turn(replicas)
    })
}
