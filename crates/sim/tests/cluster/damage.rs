//! Stories of storage rule 5: no message is lost of which any replica has a good copy.

use std::convert::identity;

use anyhow::{Result, ensure};
use millrace_broker::Acks;
use millrace_disk::BLOCK;
use millrace_history::Message;

use crate::clients::producer::Pending;
use crate::clients::subject::Kind;
use crate::cluster::SECOND;
use crate::faults::Fault;
use crate::stage::{A, B, C};
use crate::trial::Trial;

/// Five acknowledged batches of one producer, each with one message.
fn with_five_batches() -> Result<(Trial, Vec<Pending>, Vec<Message>)> {
    let mut trial = Trial::staged(Kind::Plain)?;
    let batches = trial.sequence(5)?;
    trial.send(A, &batches, Acks::All)?;
    trial.cluster.run_for(SECOND / 2)?;
    let messages = batches.iter().map(|(messages, _)| messages[0]).collect();
    Ok((trial, batches, messages))
}

/// `A` and `B` acknowledge a message, and both may be elected after they fail. Then `A`'s copy is
/// damaged, and `A` is the first to return.
fn damage_the_last_message(lull_ms: u32, aim: fn(usize) -> usize) -> Result<()> {
    let mut trial = Trial::staged(Kind::Plain)?;
    trial.oust(C, &Fault::Kill(C))?;
    // The follower's disk is the quicker, so the leader's round is fresh when the answer comes.
    trial.cluster.inflict(&Fault::HungDisk(A, "journal", SECOND / 4));
    let message = trial.write(A, 1, Acks::All)?;
    trial.cluster.run_for(SECOND / 1000 * lull_ms)?;
    trial.cluster.inflict(&Fault::PowerCut(A));
    trial.cluster.inflict(&Fault::Kill(B));
    trial.damage(A, message, aim)?;
    trial.cluster.run_for(2 * SECOND)?;
    trial.return_in_turn([A, C, B])
}

#[test]
fn a_replica_that_recovers_with_damage_is_not_elected() -> Result<()> {
    damage_the_last_message(1000, identity)
}

#[test]
fn nor_is_one_whose_last_round_is_damaged() -> Result<()> {
    damage_the_last_message(0, identity)
}

#[test]
fn nor_one_whose_last_round_has_lost_its_header() -> Result<()> {
    damage_the_last_message(0, |position| position / BLOCK * BLOCK)
}

#[test]
fn replicas_whose_journals_are_damaged_in_different_places_mend_each_other() -> Result<()> {
    let (mut trial, batches, messages) = with_five_batches()?;
    for (node, message) in [A, B, C].into_iter().zip(&messages[1..]) {
        trial.cluster.inflict(&Fault::PowerCut(node));
        trial.damage(node, *message, identity)?;
    }
    [A, B, C].into_iter().for_each(|node| trial.cluster.keep_up(node));
    trial.cluster.run_until("it has healed", |cluster| cluster.is_whole())?;
    trial.cluster.run_for(10 * SECOND)?;
    // It knows the batch that it had lost, too.
    ensure!(trial.partition().leader == Some(A));
    trial.write(A, 1, Acks::All)?;
    trial.send(A, &batches, Acks::All)?;
    trial.judge().map(drop)
}

#[test]
fn so_do_replicas_whose_segments_are() -> Result<()> {
    let (mut trial, _, messages) = with_five_batches()?;
    for (node, message) in [A, B, C].into_iter().zip(&messages[1..]) {
        trial.oust(node, &Fault::Stop(node))?;
        trial.damage(node, *message, identity)?;
    }
    [A, B, C].into_iter().for_each(|node| trial.cluster.keep_up(node));
    trial.run_until("all is as it was", |it| it.leader == Some(A) && it.isr.len() == 3)?;
    for (node, offset) in [A, B, C].into_iter().zip(1..) {
        trial.cluster.run_for(SECOND / 2)?;
        _ = trial.read(node, offset)?;
        trial.cluster.run_for(SECOND / 2)?;
        if node != C {
            trial.oust(node, &Fault::Stop(node))?;
        }
    }
    [A, B].into_iter().for_each(|node| trial.cluster.keep_up(node));
    trial.cluster.run_for(5 * SECOND)?;
    trial.judge().map(drop)
}

#[test]
fn a_message_that_no_replica_can_read_keeps_no_other_from_being_copied() -> Result<()> {
    let (mut trial, _, mut messages) = with_five_batches()?;
    for fault in [Fault::Wipe(C), Fault::Wipe(B)] {
        trial.cluster.inflict(&fault);
    }
    trial.run_until("it is alone", |partition| partition.isr.len() == 1)?;
    trial.oust(A, &Fault::Stop(A))?;
    trial.damage(A, messages.remove(1), identity)?;
    [A, B, C].into_iter().for_each(|node| trial.cluster.keep_up(node));
    trial.run_until("all is as it was", |it| it.leader == Some(A) && it.isr.len() == 3)?;
    trial.oust(A, &Fault::Stop(A))?;
    ensure!(trial.read(B, 0)?? == messages);
    trial.cluster.keep_up(A);
    trial.subject().allow_losses();
    trial.judge().map(drop)
}
