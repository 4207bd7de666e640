//! Rule 6: writes and syncs that fail or stall.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use millrace_disk::Op;
use millrace_log::{AppendError, LogConfig, LogError, ReadError};
use millrace_sim::{Fault, seeds};
use millrace_wire::{Offset, PartitionId};
use rand::RngExt;
use tokio::time::sleep;

use super::node::{Node, partition, plain};
use super::workload::{varied_world, work};
use super::world::{Scene, World};
use crate::timeline::{each, fail_nth};

const A: PartitionId = partition(9, 0);

fn is_out_of_service(error: &anyhow::Error) -> bool {
    error.is::<LogError>()
        || matches!(error.downcast_ref(), Some(AppendError::Log(_)))
        || matches!(error.downcast_ref(), Some(ReadError::Log(_)))
}

/// Lives until the work is done or the log gives up, with a failure of the `nth` operation that
/// `is_target`. `None` if there are not so many.
fn life_with_failure(
    world: &World,
    nth: usize,
    is_target: fn(&Op) -> bool,
    work: impl AsyncFnOnce(&Node) -> Result<()>,
) -> Result<Option<Scene>> {
    let has_failed = fail_nth(&world.disk, nth, is_target);
    let mut scenes = world.scenes_of(async |owner| {
        let life = async {
            let node = Node::open(world, owner).await?.checked().await?;
            let outcome = work(&node).await;
            outcome.and(node.close().await)
        };
        life.await.or_else(|error| if is_out_of_service(&error) { Ok(()) } else { Err(error) })
    })?;
    Ok(scenes.pop().filter(|_| has_failed()))
}

/// The owner opens the log anew, over a page cache that shows more than the disk holds.
fn check_aftermath(end: &Scene, seed: u64, cuts_one_in: u32) -> Result<()> {
    end.power_cut(seed).check()?;
    let reopened = end.kill(seed).scenes(async |node| work(node, seed, 4).await)?;
    reopened.last().unwrap().power_cut(seed).check().context("after the next life")?;
    each(&reopened, seed, |scene, random| match random.random_ratio(1, cuts_one_in) {
        true => scene.power_cut(random.random()).check().context("in the next life"),
        false => Ok(()),
    })
}

#[test]
fn a_failure_of_any_operation_costs_nothing_acknowledged() -> Result<()> {
    for seed in seeds(1) {
        for nth in 0.. {
            let is_target = |op: &Op| !matches!(op, Op::FreeSpace);
            let end = life_with_failure(&varied_world(seed), nth, is_target, async |node| {
                work(node, seed, 50).await
            });
            let place = || format!("seed {seed}, failure of operation {nth}");
            let Some(end) = end.with_context(place)? else { break };
            check_aftermath(&end, seed + nth as u64, 25).with_context(place)?;
        }
    }
    Ok(())
}

/// The second record shares a block with the first, which only the failed round protects.
#[test]
fn what_a_failed_sync_left_in_the_cache_is_never_relied_on() -> Result<()> {
    let at_rest = World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[100]).await?;
        node.close().await
    });
    for seed in seeds(6) {
        for nth in 0.. {
            let is_target = |op: &Op| matches!(op, Op::Sync(_));
            let world = at_rest.power_cut(seed);
            let end = life_with_failure(&world, nth, is_target, async |node| {
                node.produce(A, &[100]).await
            })?;
            let Some(end) = end else { break };
            check_aftermath(&end, seed, 1).with_context(|| format!("failure of sync {nth}"))?;
        }
    }
    Ok(())
}

/// Only one of two syncs of a file is told of an error, though both cover the same bytes.
#[test]
fn a_sync_that_overlaps_a_failed_one_is_not_relied_on() -> Result<()> {
    for seed in seeds(4) {
        for nth in 0.. {
            let is_target = |op: &Op| matches!(op, Op::Sync(file) if file.starts_with("segments"));
            let end = life_with_failure(&World::new(seed), nth, is_target, async |node| {
                node.create(&[A], LogConfig { segment_bytes: 1 << 20, ..plain() }).await?;
                node.produce(A, &[3000, 3000, 3000, 13_000].repeat(12)).await
            })?;
            let Some(end) = end else { break };
            end.power_cut(seed).check().with_context(|| format!("seed {seed}, sync {nth}"))?;
        }
    }
    Ok(())
}

/// Has `fault` hit the round of a second record, and returns why the log ended.
fn end_after(fault: Fault, is_target: fn(&Op) -> bool) -> LogError {
    let mut reason = None;
    let end = World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        node.produce(A, &[100]).await?;
        let mut once = Some(fault);
        node.disk.inject(move |op| once.take_if(|_| is_target(op)));
        ensure!(node.produce(A, &[100]).await.is_err());
        reason = Some(node.log.ended().await);
        ensure!(matches!(node.offer(A, 1, node.clock.now()), Err(AppendError::Log(_))));
        ensure!(node.log.close().await.is_err());
        let steps = node.disk.step();
        sleep(Duration::from_secs(600)).await;
        ensure!(node.disk.step() == steps, "it wrote after it had closed");
        ensure!(node.ledger(A).synced == Offset(1), "it acknowledged what the fault covered");
        Ok(())
    });
    end.kill(0).live(async |node| node.produce(A, &[100]).await).power_cut(0).check().unwrap();
    reason.unwrap()
}

#[test]
fn rule_6_a_failed_write_is_not_acknowledged_and_ends_the_log() {
    let reason = end_after(Fault::Fail, |op| matches!(op, Op::Write { .. }));
    assert!(reason.to_string().starts_with("cannot write /sim/journal/"), "{reason}");
}

#[test]
fn rule_6_a_failed_sync_is_not_retried_as_if_it_were_clean() {
    let reason = end_after(Fault::Fail, |op| matches!(op, Op::Sync(_)));
    assert!(reason.to_string().starts_with("cannot sync /sim/journal/"), "{reason}");
}

#[test]
fn rule_6_a_stalled_disk_ends_the_log_and_its_late_write_does_no_harm() {
    let stall = Fault::Stall(Duration::from_secs(100));
    let reason = end_after(stall, |op| matches!(op, Op::Write { .. }));
    assert!(matches!(reason, LogError::Stalled { .. }), "{reason}");
}

#[test]
fn a_slow_disk_is_not_taken_for_a_stalled_one() {
    World::new(0).live(async |node| {
        node.disk.inject(|_| Some(Fault::Stall(Duration::from_millis(300))));
        work(node, 0, 100).await?;
        node.close().await
    });
}
