//! When journalled bytes reach their segments.

use std::time::Duration;

use anyhow::ensure;
use millrace_log::LogConfig;
use tokio::time::sleep;

use super::node::{partition, plain};
use super::world::{KIB, World};

#[test]
fn under_a_light_load_partitions_are_swept_before_a_sweep_of_all_is_due() {
    let mut world = World::new(0);
    let limits = &mut world.setup.limits;
    (limits.sweep_bytes_per_partition, limits.sweep_bytes) = (16 * KIB, (128 * KIB, 128 * KIB));
    limits.checkpoint_bytes = (8 << 20, 8 << 20);
    world.live(async |node| {
        let ids: Vec<_> = (0..8).map(|index| partition(0, index)).collect();
        node.create(&ids, LogConfig { segment_bytes: 1 << 20, ..plain() }).await?;
        let before = node.disk.trace().len();
        for id in ids.iter().cycle().take(200) {
            node.produce(*id, &[1000]).await?;
            sleep(Duration::from_millis(5)).await;
        }
        let trace = node.disk.trace().split_off(before);
        let to_segments = trace.iter().filter(|it| it.path.starts_with("segments"));
        let lens: Vec<_> = to_segments.filter_map(|it| Some(it.written?.1 as u64)).collect();
        // A sweep of all would come once, with 16 KiB for each.
        ensure!(lens.len() > 16 && lens.iter().all(|len| *len < 12 * KIB), "{lens:?}");
        Ok(())
    });
}
