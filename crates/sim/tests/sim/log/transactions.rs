//! Transactions in one partition: who may begin and end them, and what readers are told.

use std::time::Duration;

use anyhow::{Result, ensure};
use millrace_log::{Age, Append, AppendError, Compaction, Guard, LogConfig};
use millrace_wire::Outcome::{Abort, Commit};
use millrace_wire::{
    Batch, BatchBuilder, Codec, Marker, Offset, Outcome, PartitionId, ProducerId, ProducerStamp,
    Timestamp,
};
use tokio::time::sleep;

use super::node::{Node, partition, plain, until};
use super::world::World;

const A: PartitionId = partition(0, 0);
const B: PartitionId = partition(0, 1);

/// A transactional producer that writes to `A`.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    node: &'a Node,
    id: ProducerId,
    epoch: i16,
    sequence: i32,
}

impl<'a> Writer<'a> {
    pub fn new(node: &'a Node, id: i64) -> Self {
        Self { node, id: ProducerId(100 + id), epoch: 0, sequence: 0 }
    }

    fn guard(&self) -> Option<Guard> {
        self.node.log.guard(A, self.id, self.epoch)
    }

    fn stamp(&self) -> ProducerStamp {
        let (id, epoch, first_sequence) = (self.id, self.epoch, self.sequence);
        ProducerStamp { id, epoch, first_sequence, last_sequence: 0 }
    }

    /// One batch, with a message for each byte of `keys`. A capital makes a tombstone.
    pub fn write(&mut self, keys: &str) -> Result<(), AppendError> {
        self.write_with(self.guard(), keys)
    }

    fn write_with(&mut self, guard: Option<Guard>, keys: &str) -> Result<(), AppendError> {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.transactional(self.stamp());
        for key in keys.bytes() {
            let value = key.is_ascii_lowercase().then_some(&b"v"[..]);
            builder.push(Timestamp(1), Some(&[key]), value, &[]);
        }
        let batch = Batch::stored(builder.finish()).unwrap();
        let appended = self.node.log.append_guarded(A, batch.clone(), self.terms(), guard)?;
        self.sequence += keys.len() as i32;
        self.node.note(A, batch, appended.base);
        Ok(())
    }

    /// As the first protocol does it.
    pub fn end(&self, outcome: Outcome) -> Result<(), AppendError> {
        self.mark(outcome, 5, false)
    }

    /// As the second does.
    fn end_and_bump(&mut self, outcome: Outcome) -> Result<(), AppendError> {
        (self.epoch, self.sequence) = (self.epoch + 1, 0);
        self.mark(outcome, 5, true)
    }

    fn mark(
        &self,
        outcome: Outcome,
        coordinator_epoch: i32,
        bumped: bool,
    ) -> Result<(), AppendError> {
        let marker = Marker { producer: self.id, epoch: self.epoch, coordinator_epoch, outcome };
        let terms = self.terms();
        let appended = self.node.log.append_marker(A, marker, bumped, terms)?;
        self.node.note(A, marker.batch(terms.now), appended.base);
        Ok(())
    }

    fn terms(&self) -> Append {
        self.node.terms(false)
    }
}

fn stable(node: &Node, committed: i64) -> i64 {
    node.log.stable(A, Offset(committed)).unwrap().0
}

/// The offsets of the batches that a consumer of what is committed gets.
pub async fn committed(node: &Node, id: PartitionId) -> Result<Vec<i64>> {
    let extent = node.log.extent(id).unwrap();
    let verdicts = node.consume_committed(id, extent.start..extent.end).await?.into_iter();
    Ok(verdicts.filter(|(_, is_skipped)| !is_skipped).map(|it| it.0.base_offset().0).collect())
}

/// The offsets of the batches that still have a record, markers included.
pub async fn stored(node: &Node) -> Result<Vec<i64>> {
    let batches = node.read_from(A, Offset(0)).await?.into_iter();
    Ok(batches.filter(|it| it.header().record_count > 0).map(|it| it.base_offset().0).collect())
}

#[test]
fn a_transaction_holds_the_stable_offset_until_its_marker_is_committed() {
    World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        let (mut first, mut second) = (Writer::new(node, 1), Writer::new(node, 2));
        node.produce(A, &[10]).await?;
        first.write("ab")?;
        second.write("c")?;
        first.end(Commit)?;
        second.end(Abort)?;
        let stables = [0, 1, 4, 5, 6].map(|committed| stable(node, committed));
        ensure!(stables == [0, 1, 1, 3, 6], "{stables:?}");
        ensure!(committed(node, A).await? == [0, 1]);
        Ok(())
    });
}

#[test]
fn a_cut_reopens_the_transactions_whose_markers_it_takes_even_committed_ones() {
    for known_committed in [0, 5] {
        World::new(0).live(async |node| {
            node.create(&[A], plain()).await?;
            let (mut first, mut second) = (Writer::new(node, 1), Writer::new(node, 2));
            node.produce(A, &[10]).await?;
            first.write("a")?;
            second.write("b")?;
            first.end(Commit)?;
            second.end(Abort)?;
            stable(node, known_committed);
            node.truncate(A, Offset(3)).await?;
            ensure!(stable(node, 3) == 1);
            first.end(Abort)?;
            second.end(Commit)?;
            ensure!(committed(node, A).await? == [0, 2]);
            Ok(())
        });
    }
}

#[test]
fn a_write_that_its_own_marker_has_overtaken_begins_no_transaction() {
    World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        let mut writer = Writer::new(node, 1);
        assert!(matches!(writer.write_with(None, "a"), Err(AppendError::NotInTransaction)));
        let guard = writer.guard();
        writer.end(Abort)?;
        assert!(matches!(writer.write_with(guard, "a"), Err(AppendError::NotInTransaction)));

        let (guard, mut late) = (writer.guard(), writer);
        writer.end_and_bump(Abort)?;
        assert!(matches!(late.write_with(guard, "a"), Err(AppendError::Fenced { .. })));
        ensure!(stable(node, 2) == 2);
        Ok(())
    });
}

#[test]
fn the_marker_of_the_last_transaction_neither_stops_nor_ends_the_next() {
    World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        let mut writer = Writer::new(node, 1);
        writer.write("a")?;
        let guard = Writer { epoch: 1, ..writer }.guard();
        writer.end_and_bump(Commit)?;
        writer.mark(Commit, 5, true)?;
        writer.write_with(guard, "b")?;
        assert!(matches!(writer.mark(Commit, 5, true), Err(AppendError::Fenced { .. })));
        ensure!(stable(node, 4) == 3);
        Ok(())
    });
}

#[test]
fn old_coordinators_and_producers_stay_fenced_after_a_restart() {
    let before = World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        let mut writer = Writer::new(node, 1);
        writer.write("a")?;
        writer.end_and_bump(Abort)?;
        node.close().await
    });
    before.power_cut(0).live(async |node| {
        let (old, mut new) = (Writer::new(node, 1), Writer { epoch: 1, ..Writer::new(node, 1) });
        assert!(matches!(old.end(Commit), Err(AppendError::Fenced { current: 1, got: 0 })));
        new.write("b")?;
        let deposed = new.mark(Commit, 4, false);
        assert!(matches!(deposed, Err(AppendError::FencedCoordinator { current: 5, got: 4 })));
        let mut plain = BatchBuilder::new(Codec::None);
        plain.producer(new.stamp());
        plain.push(Timestamp(1), None, None, &[]);
        let outside = node.append(A, Batch::stored(plain.finish())?, false);
        assert!(matches!(outside, Err(AppendError::TransactionOpen)));
        Ok(())
    });
}

#[test]
fn open_transactions_are_bounded_and_their_producers_are_never_forgotten() {
    let mut world = World::new(0);
    (world.setup.limits.max_producers, world.setup.producer_expiry_ms) = (4, 1000);
    world.live(async |node| {
        node.create(&[A], plain()).await?;
        (0..4).try_for_each(|id| Writer::new(node, id).write("a"))?;
        let fifth = Writer::new(node, 4).write("a");
        assert!(matches!(fifth, Err(AppendError::TooManyTransactions)));
        (5..50).try_for_each(|id| Writer::new(node, id).end(Abort))?;
        ensure!(node.log.producers(A).unwrap().len() <= 8);
        sleep(Duration::from_secs(2)).await;
        let left = node.log.producers(A).unwrap().into_iter();
        let left = Vec::from_iter(left.map(|it| (it.last_sequence, it.transaction_start)));
        ensure!(left == [0, 1, 2, 3].map(|first| (Some(0), Some(Offset(first)))), "{left:?}");
        Ok(())
    });
}

#[test]
fn a_marker_is_taken_on_a_full_disk_and_is_synced_at_once_on_a_buffered_topic() {
    let mut world = World::new(0);
    world.setup.capacity_bytes = Some(1500 << 10);
    world.live(async |node| {
        node.create(&[A], LogConfig { sync: false, ..plain() }).await?;
        let mut writer = Writer::new(node, 1);
        writer.write("a")?;
        for len in [20_000, 1] {
            while node.offer(A, len, Timestamp(1)).is_ok() {}
        }
        assert!(matches!(writer.write("b"), Err(AppendError::Full)));
        writer.end(Commit)?;
        sleep(Duration::from_secs(10)).await;
        writer.end(Commit)?;
        sleep(Duration::from_millis(100)).await;
        ensure!(node.ledger(A).synced == node.ledger(A).end());
        Ok(())
    });
}

#[test]
fn a_damaged_or_missing_list_of_aborted_transactions_is_rebuilt() {
    let before = World::new(0).live(async |node| {
        node.create(&[A], plain()).await?;
        let (mut long, mut short) = (Writer::new(node, 1), Writer::new(node, 2));
        long.write("a")?;
        for outcome in [Abort, Commit, Abort, Abort, Commit] {
            short.write("b")?;
            short.end(outcome)?;
        }
        long.end(Abort)?;
        node.close().await
    });
    let world = before.power_cut(0);
    let mut pages = world.disk.files();
    pages.retain(|file, _| file.extension().is_some_and(|it| it == "aborted"));
    let sound = Vec::from_iter(pages.keys().map(|page| world.disk.content(page)));
    let [flipped, removed] = Vec::from_iter(pages.keys())[..] else { panic!("{pages:?}") };
    world.disk.flip_bit(flipped, 2, 0);
    let removal = vec![millrace_disk::Op::Remove(millrace_disk::path(removed))];
    millrace_sim::run(async { world.disk.handle().run(removal).await }).unwrap();
    world.live(async |node| {
        ensure!(committed(node, A).await? == [3, 9]);
        node.close().await
    });
    assert_eq!(Vec::from_iter(pages.keys().map(|page| world.disk.content(page))), sound);
}

#[test]
fn a_new_replica_knows_the_transactions_that_began_before_its_start() {
    World::new(0).live(async |node| {
        node.create(&[A, B], plain()).await?;
        let (mut open, mut aborted) = (Writer::new(node, 1), Writer::new(node, 2));
        open.write("a")?;
        aborted.write("bcd")?;
        aborted.end(Abort)?;
        node.produce(A, &[10]).await?;
        stable(node, 6);
        node.delete_before(A, Offset(2)).await?;
        node.install(B, A).await?;
        node.owner.update(|model| model.ledger(B).floor = Offset(i64::MAX));
        let copy = async |from| {
            for batch in node.read_from(A, Offset(from)).await? {
                node.log.append_replicated(B, batch, node.clock.now(), Age::default())?;
            }
            anyhow::Ok(())
        };
        copy(2).await?;
        ensure!(node.log.stable(B, Offset(6)) == Some(Offset(2)));
        open.end(Commit)?;
        copy(6).await?;
        ensure!(committed(node, B).await? == [5]);
        Ok(())
    });
}

#[test]
fn compaction_waits_for_the_outcome_and_drops_a_marker_only_after_its_messages() {
    World::new(0).live(async |node| {
        let policy = Compaction {
            min_dirty_ratio: 0.0,
            min_lag_ms: 0,
            max_lag_ms: 1,
            tombstone_retention_ms: 5000,
        };
        node.create(&[A], LogConfig { compaction: Some(policy), ..plain() }).await?;
        let mut writer = Writer::new(node, 1);
        for (keys, outcome) in [("a", Commit), ("b", Commit), ("b", Commit)] {
            writer.write(keys)?;
            writer.end(outcome)?;
        }
        until(|| node.log.extent(A).unwrap().compacted == Offset(6)).await?;
        writer.write("a")?;
        sleep(Duration::from_secs(1)).await;
        ensure!(stored(node).await? == [0, 1, 3, 4, 5, 6]);

        writer.end(Abort)?;
        until(|| node.log.extent(A).unwrap().compacted == Offset(8)).await?;
        node.owner.update(|model| model.ledger(A).peer_compacted = Some(Offset(6)));
        sleep(Duration::from_secs(10)).await;
        ensure!(stored(node).await? == [0, 1, 3, 4, 5, 7]);
        node.owner.update(|model| model.ledger(A).peer_compacted = None);
        sleep(Duration::from_secs(1)).await;
        ensure!(stored(node).await? == [0, 1, 4, 5]);
        ensure!(committed(node, A).await? == [0, 4]);
        Ok(())
    });
}
