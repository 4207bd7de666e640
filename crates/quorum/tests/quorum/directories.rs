use std::path::Path;

use millrace_disk::{Op, path};
use millrace_sim::{SimDisk, run};

use crate::{create, names, refusal, start};

async fn used<const N: usize>() -> [SimDisk; N] {
    let disks = std::array::from_fn(|seed| SimDisk::new(seed as u64));
    let quorum = start(&disks.each_ref()).await;
    assert!(create(&quorum, "orders", 1).await.is_ok());
    quorum.stop().await;
    disks
}

#[test]
fn the_quorum_is_found_whatever_the_order_and_new_directories_are_adopted() {
    run(async {
        let ([first, second], new) = (used().await, SimDisk::new(9));
        let quorum = start(&[&new, &second, &first]).await;
        assert_eq!(names(&quorum), ["orders"]);
        quorum.stop().await;
        assert_eq!(Vec::from_iter(new.files().into_keys()), [Path::new("identity")]);
        assert!(refusal(1, &[&first, &second]).await.contains("missing from log.dirs"));
    });
}

#[test]
fn an_unmounted_directory_stops_the_start() {
    run(async {
        let ([first, second], empty) = (used().await, SimDisk::new(9));
        assert!(refusal(1, &[&first, &empty]).await.contains("missing from log.dirs"));
        assert!(refusal(1, &[&empty, &second]).await.contains("missing from log.dirs"));
    });
}

#[test]
fn directories_of_others_are_refused() {
    run(async {
        let ([ours], [theirs]) = (used().await, used().await);
        assert!(refusal(2, &[&ours]).await.contains("belongs to node 1, but node.id is 2"));
        assert!(refusal(1, &[&ours, &theirs]).await.contains("belongs to cluster"));
        assert!(refusal(1, &[&ours, &ours.now().kill(0)]).await.contains("is a copy"));
    });
}

#[test]
fn kafkas_directory_is_left_alone() {
    run(async {
        let (empty, kafka) = (SimDisk::new(0), SimDisk::new(1));
        kafka.handle().run(vec![Op::write(path("meta.properties"), 0, "version=1")]).await.unwrap();
        assert!(refusal(1, &[&empty, &kafka]).await.contains("does not import those topics"));
    });
}

#[test]
fn a_newer_damaged_or_lost_identity_is_refused() {
    run(async {
        let file = || path("identity");
        for (change, complaint) in [
            (Op::write(file(), 0, "format=2\n"), "needs a newer release"),
            (Op::Truncate { file: file(), len: 80 }, "is damaged"),
            (Op::Remove(file()), "no identity file"),
        ] {
            let [disk] = used().await;
            disk.handle().run(vec![change]).await.unwrap();
            assert!(refusal(1, &[&disk]).await.contains(complaint), "{complaint}");
        }
    });
}

#[test]
fn a_power_cut_during_founding_leaves_a_directory_that_starts() {
    let disk = SimDisk::new(0);
    disk.record();
    run(async { start(&[&disk]).await.stop().await });
    for (seed, moment) in (0..).zip(disk.moments()) {
        run(async { assert!(start(&[&moment.power_cut(seed)]).await.image().is_founded()) });
    }
}
