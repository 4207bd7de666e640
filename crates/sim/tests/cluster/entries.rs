//! Stories in which a follower enters the ISR at an awkward moment. It must have all that is
//! acknowledged from the instant that it can be elected.

use anyhow::{Result, ensure};

use crate::clients::admin;
use crate::clients::subject::Kind;
use crate::cluster::SECOND;
use crate::faults::Fault;
use crate::stage::{A, B, VOTER, apart};
use crate::trial::Trial;

/// `A` leads under load. Its link to `B` is cut, and `B` has fallen out of the ISR.
fn with_one_outside() -> Result<(Trial, Fault)> {
    let (mut trial, cut) = (Trial::staged(Kind::Plain)?, apart(A, &[B]));
    trial.add_load(&trial.subject());
    trial.cluster.run_for(SECOND / 2)?;
    trial.oust(B, &cut)?;
    Ok((trial, cut))
}

/// `B` has caught up, and `A`'s request to let it in is held up on its way.
fn with_an_entry_delayed() -> Result<(Trial, Fault, Fault)> {
    let ((mut trial, cut), delay) = (with_one_outside()?, Fault::CutIdle(A, VOTER));
    trial.cluster.inflict(&delay);
    trial.cluster.lift(&cut);
    trial.cluster.run_for(2 * SECOND)?;
    ensure!(trial.partition().leader == Some(A) && !trial.partition().isr.contains(&B));
    Ok((trial, cut, delay))
}

fn conclude(mut trial: Trial, faults: &[Fault]) -> Result<()> {
    trial.check_electable()?;
    faults.iter().for_each(|fault| trial.cluster.lift(fault));
    trial.judge().map(drop)
}

#[test]
fn rule_1_a_follower_enters_only_when_it_has_caught_up() -> Result<()> {
    let ((mut trial, cut), hang) = (with_one_outside()?, Fault::HungDisk(B, "journal", 3 * SECOND));
    trial.cluster.inflict(&hang);
    trial.cluster.lift(&cut);
    trial.await_entry(B, 2 * SECOND)?;
    conclude(trial, &[hang])
}

#[test]
fn rule_1_the_watermark_waits_for_a_follower_whose_entry_the_leader_has_not_heard_of() -> Result<()>
{
    let ((mut trial, cut), hang) =
        (with_one_outside()?, Fault::HungDisk(A, "metadata", 5 * SECOND));
    trial.cluster.inflict(&hang);
    trial.cluster.lift(&cut);
    trial.run_until("it has entered", |partition| partition.isr.contains(&B))?;
    trial.cluster.inflict(&cut);
    trial.cluster.run_for(SECOND)?;
    conclude(trial, &[cut, hang])
}

#[test]
fn rule_2_a_delayed_entry_is_refused_once_the_partition_has_changed() -> Result<()> {
    let (mut trial, cut, delay) = with_an_entry_delayed()?;
    // The leader gives up on it, and stops waiting for it once the partition has changed.
    trial.cluster.inflict(&cut);
    trial.cluster.run_for(3 * SECOND)?;
    let subject = trial.subject();
    let change = trial
        .cluster
        .spawn(async move |client| admin::set_minimum(&client, VOTER, &subject, 1).await);
    trial.cluster.join("the minimum has changed", change)?;
    trial.cluster.run_for(SECOND)?;
    trial.cluster.lift(&delay);
    trial.await_entry(B, 3 * SECOND)?;
    conclude(trial, &[cut])
}

#[test]
fn rule_2_or_once_the_process_that_caught_up_is_gone() -> Result<()> {
    let (mut trial, _, delay) = with_an_entry_delayed()?;
    trial.cluster.inflict(&Fault::Wipe(B));
    trial.cluster.run_for(2 * SECOND)?;
    trial.cluster.lift(&delay);
    trial.await_entry(B, 3 * SECOND)?;
    conclude(trial, &[Fault::Wipe(B)])
}
