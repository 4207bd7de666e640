//! When journalled bytes reach their segments.

use std::time::Duration;

use anyhow::ensure;
use millrace_log::LogConfig;
use tokio::time::sleep;

use super::node::{partition, plain};
use super::world::{KIB, World};

#[test]
fn under_a_light_load_no_round_waits_behind_more_than_one_segment_write() {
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
        let writes: Vec<_> = trace.iter().filter(|it| it.written.is_some()).collect();
        let between_rounds = writes.split(|it| it.path.starts_with("journal")).map(<[_]>::len);
        ensure!(between_rounds.max() == Some(1));
        Ok(())
    });
}
