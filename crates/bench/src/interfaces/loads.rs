//! The load generator, in shapes that the suite does not have and with every codec.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use millrace_load::{Compression, Limits, Load, Plan, Shape, Workload};

use super::{Bed, Interface, Sheet};

const ROUND: Limits = Limits { bytes: 500_000_000, time: Duration::from_millis(300) };
/// Bytes of a record and of a batch, partitions, connections, and the codec.
const SHAPES: [(usize, usize, usize, usize, Compression); 8] = [
    (333, 11_000, 37, 7, Compression::None),
    (333, 11_000, 37, 7, Compression::Gzip),
    (333, 11_000, 37, 7, Compression::Snappy),
    (23, 700, 3, 29, Compression::Lz4),
    (4100, 190_000, 13, 3, Compression::Zstd),
    (17, 61_000, 1, 1, Compression::None),
    (777_000, 777_000, 3, 2, Compression::None),
    (2900, 2900, 311, 43, Compression::None),
];

pub(super) fn measure(bed: &Bed, sheet: &mut Sheet) -> Result<()> {
    for (record_bytes, batch_bytes, partitions, connections, compression) in SHAPES {
        let shape = Shape {
            record_bytes,
            batch_bytes,
            partitions,
            connections,
            compression,
            batches_per_request: partitions.min(3),
            ..Workload::Typical.shape()
        };
        let input = format!(
            "{record_bytes} B in batches of {batch_bytes}, {partitions} partitions, \
             {connections} connections, {compression:?}"
        );
        let mut load = Load::prepare(&Plan::new(&bed.bootstrap, shape))?;
        sheet.repeat(Interface::Protocol, &input, |round| {
            let report = load.round(ROUND, |_| ControlFlow::Continue(()))?;
            round.note(
                "stream 100 MB",
                Duration::from_secs_f64(100.0 / report.megabytes_per_second),
            );
            Ok(())
        })?;
        load.finish()?;
    }
    Ok(())
}
