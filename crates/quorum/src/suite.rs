//! The store and the state machine against openraft's expectations.

use millrace_metadata::{ClusterId, DirectoryId, Image, Record};
use millrace_sim::SimDisk;
use millrace_wire::ProducerId;
use openraft::entry::RaftEntry;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::LogIdOf;
use openraft::{Entry, LogId, Membership, RaftLogReader, SnapshotMeta, StorageError, Vote};

use crate::identity::Home;
use crate::machine::{Machine, Publisher};
use crate::raft::Types;
use crate::store::{self, Store};

async fn open(disk: &SimDisk, new: bool) -> (Store, Machine) {
    let (cluster, directory) = (ClusterId::default(), DirectoryId::default());
    let home = Home { disk: disk.handle(), cluster, node: millrace_wire::NodeId(1), directory };
    if new {
        store::create(&home, Some(Default::default())).await.unwrap();
    }
    let store = Store::open(&home).await.unwrap();
    (store.clone(), Machine::new(store, Publisher::default()).await)
}

struct OnNewDisk;

impl StoreBuilder<Types, Store, Machine> for OnNewDisk {
    async fn build(&self) -> Result<((), Store, Machine), StorageError<Types>> {
        let (store, machine) = open(&SimDisk::new(0), true).await;
        Ok(((), store, machine))
    }
}

#[test]
fn openrafts_storage_suite_passes() {
    millrace_sim::run(Suite::test_all(OnNewDisk)).unwrap();
}

#[test]
fn a_followers_vote_truncation_and_installed_snapshot_survive_a_power_cut() {
    let id = |index| -> LogIdOf<Types> { LogId::new(LeaderId { term: 1, node_id: 2 }, index) };
    let image = Image::from_iter(&[Record::ProducerIdsAllocated { next: ProducerId(5) }]);
    millrace_sim::run(async {
        let disk = SimDisk::new(0);
        let (mut store, mut machine) = open(&disk, true).await;
        store.save_vote(&Vote::new(3, 4)).await.unwrap();
        store.blocking_append([0, 1].map(id).map(Entry::new_blank)).await.unwrap();
        let meta = SnapshotMeta { last_log_id: Some(id(9)), ..Default::default() };
        machine.install_snapshot(&meta, image.clone()).await.unwrap();
        store.blocking_append([10, 11, 12].map(id).map(Entry::new_blank)).await.unwrap();
        store.truncate_after(Some(id(10))).await.unwrap();
        store.blocking_append([Entry::new_blank(id(11))]).await.unwrap();

        let (mut store, _) = open(&disk.now().power_cut(0), false).await;
        assert_eq!(store.read_vote().await.unwrap(), Some(Vote::new(3, 4)));
        assert_eq!(store.snapshot().await.unwrap().snapshot, image);
        let entries = store.try_get_log_entries(..).await.unwrap();
        assert_eq!(Vec::from_iter(entries.iter().map(|entry| entry.log_id)), [id(10), id(11)]);
    });
}

#[test]
fn a_founder_that_crashes_before_it_installs_a_snapshot_is_not_alone_again() {
    let id = |index| -> LogIdOf<Types> { LogId::new(LeaderId { term: 1, node_id: 1 }, index) };
    let voters = |count| Membership::new_with_defaults(vec![(1..=count).collect()], []);
    millrace_sim::run(async {
        let disk = SimDisk::new(0);
        let (mut store, _) = open(&disk, true).await;
        let change = |(index, count)| Entry::new_membership(id(index), voters(count));
        store.blocking_append([(0, 1), (1, 2), (2, 3)].map(change)).await.unwrap();
        store.truncate_after(Some(id(0))).await.unwrap();
        store.save_vote(&Vote::new(3, 2)).await.unwrap();
        assert_eq!(store.get_log_state().await.unwrap().last_log_id, Some(id(0)));

        let (mut store, _) = open(&disk.now().power_cut(0), false).await;
        assert!(!store.outline().await.is_alone());
        assert_eq!(store.read_committed().await.unwrap(), Some(id(1)));
    });
}
