//! Crashes while the store moves from one of its files to the other.

use std::path::Path;

use millrace_metadata::Request;
use millrace_sim::{Moment, SimDisk, run, seeds};

use crate::{create, names, start};

/// Every moment of a few creations around a checkpoint that overwrites a used file, each with the
/// topics that had been acknowledged by then.
fn moments_of_a_turn() -> Vec<(Moment, Vec<String>)> {
    run(async {
        let disk = SimDisk::new(0);
        let quorum = start(&[&disk]).await;
        let generation =
            || disk.content(Path::new("metadata/raft.0")).map(|file| file[..12].to_vec());
        let first = generation();
        // These leave the second file with less room than a creation asks for.
        for _ in 0..430 {
            quorum.propose(Request::AllocateProducerIds).await.expect("room");
        }
        assert_eq!(generation(), first);
        disk.record();
        let mut acknowledged = Vec::new();
        for name in ["a", "b", "c"] {
            create(&quorum, name, 2000).await.expect("room");
            acknowledged.push((disk.step(), name.to_owned()));
        }
        assert_ne!(generation(), first);
        let with_names = |moment: Moment| {
            let earlier = acknowledged.iter().filter(|(step, _)| *step <= moment.step);
            let names = earlier.map(|(_, name)| name.clone()).collect();
            (moment, names)
        };
        disk.moments().into_iter().map(with_names).collect()
    })
}

fn assert_recovers(disk: &SimDisk, acknowledged: &[String]) {
    run(async {
        let quorum = start(&[disk]).await;
        assert!(names(&quorum).starts_with(acknowledged), "{:?}", names(&quorum));
        assert_eq!(quorum.image().next_producer_id().0, 430_000);
    });
}

#[test]
fn a_power_cut_at_any_moment_loses_nothing_that_was_acknowledged() {
    for (moment, acknowledged) in moments_of_a_turn() {
        seeds(3).for_each(|seed| assert_recovers(&moment.power_cut(seed), &acknowledged));
    }
}

#[test]
fn nor_does_a_power_cut_during_the_recovery_from_a_kill() {
    for (moment, acknowledged) in moments_of_a_turn() {
        let disk = moment.kill(0);
        disk.record();
        assert_recovers(&disk, &acknowledged);
        // The first few writes are those that repair the files.
        for (second, seed) in disk.moments().iter().zip(seeds(8)) {
            assert_recovers(&second.power_cut(seed + moment.step as u64), &acknowledged);
        }
    }
}
