use std::path::Path;
use std::time::Duration;

use millrace_disk::{BLOCK, Op, path};
use millrace_metadata::Request;
use millrace_quorum::ProposeError;
use millrace_sim::{Fault, SimDisk, run};
use tokio::time::{Instant, sleep};

use crate::{create, delete, names, refusal, start};

const FIRST_FILE: &str = "metadata/raft.0";

fn position_of(disk: &SimDisk, text: &[u8]) -> Option<usize> {
    disk.content(Path::new(FIRST_FILE))?.windows(text.len()).position(|window| window == text)
}

#[test]
fn a_restart_keeps_the_metadata_and_renews_leader_epochs() {
    run(async {
        let disk = SimDisk::new(0);
        let quorum = start(&[&disk]).await;
        create(&quorum, "orders", 2).await.unwrap();
        let (before, after) = (quorum.image(), start(&[&disk.now().power_cut(1)]).await.image());
        assert_eq!(after.cluster_id(), before.cluster_id());
        let [old, new] = [&before, &after].map(|image| image.topic("orders").unwrap());
        assert_eq!((new.id, new.partitions[1].leader_epoch.0), (old.id, 1));
    });
}

#[test]
fn a_start_waits_for_no_timer_and_an_idle_quorum_writes_nothing() {
    run(async {
        let disk = SimDisk::new(0);
        for _ in 0..2 {
            // The clock is simulated: it moves only for timers and the disk's latency.
            let began = Instant::now();
            let quorum = start(&[&disk]).await;
            assert!(began.elapsed() < Duration::from_millis(150), "{:?}", began.elapsed());
            let steps = disk.step();
            sleep(Duration::from_secs(3600)).await;
            assert_eq!(disk.step(), steps);
            quorum.stop().await;
            assert!(matches!(create(&quorum, "late", 1).await, Err(ProposeError::Stopped)));
        }
    });
}

#[test]
fn snapshots_keep_the_files_from_growing() {
    run(async {
        let disk = SimDisk::new(0);
        let quorum = start(&[&disk]).await;
        let files = disk.files();
        for _ in 0..400 {
            create(&quorum, "passing", 200).await.unwrap();
            delete(&quorum, "passing").await.unwrap();
        }
        create(&quorum, "kept", 1).await.unwrap();
        assert_eq!(disk.files(), files);
        let restarted = start(&[&disk.now().power_cut(0)]).await;
        assert_eq!(names(&restarted), ["kept"]);
        assert_eq!(restarted.image().removed_topics().len(), 400);
    });
}

#[test]
fn a_full_disk_refuses_growth_but_allows_starts_and_deletes_without_end() {
    run(async {
        let disk = SimDisk::new(0);
        let quorum = start(&[&disk]).await;
        create(&quorum, "old", 1).await.unwrap();
        disk.crowd_to(0);
        assert!(matches!(create(&quorum, "big", 100_000).await, Err(ProposeError::DiskFull)));
        for _ in 0..600 {
            quorum.propose(Request::AllocateProducerIds).await.unwrap();
        }
        let disk = disk.now().power_cut(0);
        let quorum = start(&[&disk]).await;
        delete(&quorum, "old").await.unwrap();
        disk.evict_tenant();
        create(&quorum, "big", 100_000).await.unwrap();
        assert_eq!(names(&start(&[&disk.now().power_cut(0)]).await), ["big"]);
    });
}

#[test]
fn the_quorum_recovers_from_a_failed_sync_and_its_image_never_goes_back() {
    for seed in 0..8 {
        run(async {
            let disk = SimDisk::new(seed);
            let quorum = start(&[&disk]).await;
            create(&quorum, "before", 1).await.unwrap();
            disk.inject(|op| matches!(op, Op::Sync(_)).then_some(Fault::Fail));
            for _ in 0..1 + seed % 2 {
                assert!(matches!(
                    create(&quorum, "doubtful", 1).await,
                    Err(ProposeError::Storage(_))
                ));
                assert_eq!(names(&quorum), ["before"]);
            }
            disk.inject(|_| None);
            create(&quorum, "after", 1).await.unwrap();
            assert_eq!(names(&start(&[&disk.now().power_cut(seed)]).await), names(&quorum));
        });
    }
}

#[test]
fn a_bad_last_write_is_cut_only_if_it_was_never_known_to_be_synced() {
    run(async {
        let disk = SimDisk::new(0);
        let quorum = start(&[&disk]).await;
        create(&quorum, "first", 1).await.unwrap();
        create(&quorum, "second", 1).await.unwrap();
        quorum.stop().await;
        let position = position_of(&disk, b"second").unwrap();
        disk.flip_bit(Path::new(FIRST_FILE), position as u64, 0);
        let frame = position / BLOCK * BLOCK;
        assert!(refusal(1, &[&disk]).await.contains(&format!("raft.0 is damaged at byte {frame}")));

        let unseal = Op::write(path(FIRST_FILE), (frame + BLOCK) as u64, [0; BLOCK]);
        disk.handle().run(vec![unseal]).await.unwrap();
        assert_eq!(names(&start(&[&disk]).await), ["first"]);
    });
}

#[test]
fn a_lost_file_is_reported_and_not_replaced_by_the_older_one() {
    run(async {
        let disk = SimDisk::new(0);
        start(&[&disk]).await.stop().await;
        disk.handle().run(vec![Op::Remove(path("metadata/raft.1"))]).await.unwrap();
        assert!(refusal(1, &[&disk]).await.contains("missing or cut short"));
    });
}
