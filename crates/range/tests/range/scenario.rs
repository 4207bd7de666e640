//! Shorthand for the tests.

use millrace_range::{Lineage, Seal, State};
use millrace_wire::{Batch, BatchBuilder, Codec, LeaderEpoch, Offset, PartitionIndex, Timestamp};

pub const fn p(index: i32) -> PartitionIndex {
    PartitionIndex(index)
}

pub fn ids(partitions: impl IntoIterator<Item = PartitionIndex>) -> Vec<i32> {
    partitions.into_iter().map(|partition| partition.0).collect()
}

pub fn sealing(lineage: &Lineage) -> Vec<PartitionIndex> {
    let all = (0..lineage.count() as i32).map(p);
    all.filter(|index| lineage.state(*index) == Some(&State::Sealing)).collect()
}

/// Ends every partition that is sealing at `end`.
pub fn seal_at(lineage: &mut Lineage, end: i64) {
    for index in sealing(lineage) {
        lineage.seal(index, Seal { end: Offset(end), ..Seal::default() });
    }
}

/// A lane's batch, with a record for each key and value.
pub fn batch<'a>(
    (epoch, base): (i32, i64),
    codec: Codec,
    records: impl IntoIterator<Item = (Option<&'a [u8]>, &'a [u8])>,
) -> Batch {
    let mut builder = BatchBuilder::new(codec);
    for (key, value) in records {
        builder.push(Timestamp(1000), key, Some(value), &[]);
    }
    let mut batch = Batch::stored(builder.finish()).expect("a sound batch");
    batch.assign(Offset(base), LeaderEpoch(epoch));
    batch
}
