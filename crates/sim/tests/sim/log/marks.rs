//! The marks of a range topic's partition outlast all that happens to its log.

use anyhow::{Result, ensure};
use millrace_range::{Lineage, Router};
use millrace_wire::{Batch, BatchBuilder, Codec, Offset, PartitionId, Timestamp};

use super::node::{Node, partition, plain};
use super::world::World;

const A: PartitionId = partition(0, 0);
const B: PartitionId = partition(0, 1);

/// One record, which takes `lane` up to `mark`.
fn routed(lane: u8, mark: i64) -> Batch {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(Timestamp(1), Some(b"key"), Some(b"value"), &[]);
    let mut batch = Batch::stored(builder.finish()).unwrap();
    batch.assign(Offset(mark - 1), Default::default());
    let mut router = Router::new(lane, Offset(0), &Lineage::even(1));
    router.sort(&[batch]).unwrap().parcels.remove(0).batch
}

async fn fill(node: &Node) -> Result<()> {
    node.create(&[A, B], plain()).await?;
    for (lane, mark) in [(0, 10), (2, 5), (0, 20), (2, 7)] {
        node.replicate(A, routed(lane, mark), 0)?;
    }
    node.acknowledged(A).await
}

fn expect(node: &Node, id: PartitionId, expected: &[i64]) -> Result<()> {
    let marks = node.log.lane_marks(id).unwrap().into_iter().map(|mark| mark.offset.0);
    let marks: Vec<_> = marks.collect();
    ensure!(marks == expected, "the marks are {marks:?}");
    Ok(())
}

#[test]
fn marks_come_back_from_the_journal() -> Result<()> {
    let scene = World::new(0).live(async |node| fill(node).await);
    scene.power_cut(0).inspect(async |node| expect(node, A, &[20, 0, 7]))
}

#[test]
fn a_cut_takes_the_marks_of_its_batches_along() -> Result<()> {
    let scene = World::new(0).live(async |node| {
        fill(node).await?;
        node.truncate_all(vec![(A, Offset(3))]).await?;
        expect(node, A, &[20, 0, 5])?;
        node.truncate_all(vec![(A, Offset(2))]).await
    });
    scene.power_cut(0).inspect(async |node| expect(node, A, &[10, 0, 5]))
}

#[test]
fn marks_outlive_their_batches_and_reach_a_new_replica() -> Result<()> {
    let scene = World::new(0).live(async |node| {
        fill(node).await?;
        node.delete_before(A, Offset(3)).await?;
        node.install(B, A).await
    });
    scene.power_cut(0).inspect(async |node| {
        expect(node, A, &[20, 0, 7])?;
        expect(node, B, &[20, 0, 5])
    })
}
