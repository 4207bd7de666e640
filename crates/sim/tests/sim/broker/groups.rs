//! Committed offsets on a whole broker, whose disk stalls, fails and loses its power.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use millrace_broker::{Broker, Caller, OffsetQuery, OffsetToCommit};
use millrace_coordinator::{Claim, Commit, GroupError};
use millrace_disk::Op;
use millrace_metadata::TopicRef;
use millrace_sim::{Fault, SimDisk, run, seeds};
use millrace_wire::{LeaderEpoch, Offset, PartitionIndex};
use tokio::time::sleep;

use super::clients::caller;
use super::start;

const TOPIC: &str = "orders";

struct Node {
    broker: Arc<Broker>,
    caller: Caller,
}

impl Node {
    /// Starts on `disk`, and creates the topic unless it is there. `life` must differ between starts.
    async fn start(disk: &SimDisk, life: u64) -> Self {
        let (broker, caller) = (start(disk, life).await.expect("it starts"), caller());
        broker.auto_create_topics(&caller, &[TOPIC]).await.remove(0).expect("the topic");
        Self { broker, caller }
    }

    async fn commit(&self, group: &str, offset: i64) -> Result<(), GroupError> {
        self.commit_with(group, offset, "").await
    }

    async fn commit_with(
        &self,
        group: &str,
        offset: i64,
        metadata: &str,
    ) -> Result<(), GroupError> {
        let commit = Commit { group, claim: Claim::OUTSIDER, retention_ms: None };
        let offset = OffsetToCommit {
            topic: &TopicRef::Name(TOPIC.into()),
            index: PartitionIndex(0),
            offset: Offset(offset),
            leader_epoch: LeaderEpoch(-1),
            metadata,
        };
        self.broker.commit_offsets(&self.caller, commit, &[offset]).await.remove(0)
    }

    async fn committed(&self, group: &str) -> Result<i64, GroupError> {
        let topics = self
            .broker
            .fetch_offsets(
                &self.caller,
                &[OffsetQuery { group, stable: false, claim: Claim::OUTSIDER, topics: None }],
            )
            .await
            .remove(0)?;
        let cursor = topics.first().and_then(|topic| topic.partitions[0].1.clone().transpose());
        Ok(cursor.transpose()?.map_or(-1, |cursor| cursor.offset.0))
    }
}

#[test]
fn a_power_cut_at_any_moment_loses_no_offset_that_was_acknowledged_or_read() {
    for seed in seeds(2) {
        let disk = SimDisk::new(seed);
        let mut promised = Vec::new();
        run(async {
            let node = Node::start(&disk, 0).await;
            disk.record();
            for offset in 0..8 {
                // The fetch comes while the commit waits for the disk.
                let read = async { (node.committed("g").await.unwrap(), disk.step()) };
                let write = async {
                    (node.commit("g", offset).await.map(|()| offset).unwrap(), disk.step())
                };
                promised.extend(<[_; 2]>::from(futures_util::future::join(write, read).await));
            }
        });
        for moment in disk.moments() {
            let due = promised
                .iter()
                .filter(|(_, step)| *step <= moment.step)
                .map(|(offset, _)| *offset)
                .max();
            let wreck = moment.power_cut(seed);
            let found = run(async { Node::start(&wreck, 1).await.committed("g").await }).unwrap();
            assert!(
                found >= due.unwrap_or(-1),
                "seed {seed}, step {}: {found} after {due:?}",
                moment.step
            );
        }
    }
}

#[test]
fn the_commits_of_many_groups_share_their_syncs() {
    let disk = SimDisk::new(0);
    run(async {
        let node = Node::start(&disk, 0).await;
        node.commit("first", 0).await.unwrap();
        let (groups, before): (Vec<_>, _) =
            ((0..500).map(|n| n.to_string()).collect(), disk.step());
        assert!(
            join_all(groups.iter().map(|group| node.commit(group, 1)))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert!(disk.step() - before < 50, "{} disk operations", disk.step() - before);
    });
}

#[test]
fn a_failed_sync_is_not_acknowledged_and_the_groups_come_back_as_the_log_has_them() {
    for seed in seeds(4) {
        let disk = SimDisk::new(seed);
        let found = run(async {
            let node = Node::start(&disk, 0).await;
            node.commit("g", 1).await.unwrap();
            let failed = AtomicBool::new(false);
            disk.inject(move |op| {
                (matches!(op, Op::Sync(_)) && !failed.swap(true, SeqCst)).then_some(Fault::Fail)
            });
            assert_eq!(node.commit("g", 2).await, Err(GroupError::NotCoordinator));
            assert_eq!(node.commit("other", 3).await.or(node.commit("other", 3).await), Ok(()));
            node.committed("g").await.unwrap()
        });
        let wreck = disk.now().power_cut(seed);
        assert!(found >= 1);
        assert_eq!(run(async { Node::start(&wreck, 1).await.committed("g").await }), Ok(found));
    }
}

#[test]
fn a_commit_that_the_disk_holds_up_times_out_and_is_shown_to_nobody_meanwhile() {
    let disk = SimDisk::new(0);
    run(async {
        let node = Node::start(&disk, 0).await;
        node.commit("g", 1).await.unwrap();
        disk.inject(|op| {
            matches!(op, Op::Sync(_)).then_some(Fault::Stall(Duration::from_secs(12)))
        });
        assert_eq!(node.commit("g", 2).await, Err(GroupError::Unavailable));
        assert!(node.committed("g").await.is_err());
    });
}

#[test]
fn a_load_reads_what_is_live_and_not_all_that_was_committed() {
    let (disk, note) = (SimDisk::new(0), "x".repeat(4000));
    run(async {
        let node = Node::start(&disk, 0).await;
        node.commit("early", 1).await.unwrap();
        for round in 0..30 {
            let commits = (0..100).map(|n| node.commit_with("g", round * 100 + n, &note));
            assert!(join_all(commits).await.iter().all(Result::is_ok));
        }
        sleep(Duration::from_secs(600)).await;
        assert!(node.broker.stop().await);
    });
    run(async {
        let node = Node::start(&disk, 1).await;
        let before = disk.traffic().read_bytes;
        assert_eq!((node.committed("early").await, node.committed("g").await), (Ok(1), Ok(2999)));
        let read_bytes = disk.traffic().read_bytes - before;
        assert!(read_bytes < 4 << 20, "{read_bytes} bytes read of 12 MB written");
    });
}
