//! What the coordinator stores for a share group, and whom it refuses.

use millrace_coordinator::GroupError;
use millrace_coordinator::share::{
    Account, Declined, Lineage, Posting, Progress, Span, Stamp, Update,
};
use millrace_wire::{LeaderEpoch, Offset, PartitionId, PartitionIndex};

use crate::scenario::{GROUP, Scenario, TOPIC_ID};

const PARTITION: PartitionId = PartitionId { topic: TOPIC_ID, index: PartitionIndex(3) };

impl Scenario {
    fn sharing_from(&mut self, start: Option<i64>) -> Result<(), GroupError> {
        let starts = [(PARTITION, start.map(Offset))];
        let outcome = self.coordinator.set_share_starts(self.now, GROUP, &starts);
        self.settle();
        outcome
    }

    fn post(&mut self, stamp: (i32, u64), update: Update) -> Result<Option<Account>, Declined> {
        let stamp = Stamp { epoch: LeaderEpoch(stamp.0), sequence: stamp.1 };
        let posting = Posting { partition: PARTITION, stamp, update };
        let outcome = self.coordinator.post(self.now, GROUP, posting);
        self.settle();
        outcome
    }

    fn open(&mut self, stamp: (i32, u64)) -> Result<Account, Declined> {
        self.post(stamp, Update::Open { start: Offset(100) }).map(Option::unwrap)
    }

    fn save(&mut self, stamp: (i32, u64), lineage: Lineage, start: i64) -> Result<(), Declined> {
        self.post(stamp, Update::Save { lineage, progress: Progress::at(Offset(start)) }).map(drop)
    }
}

fn share_group() -> Scenario {
    let mut scenario = Scenario::new();
    scenario.sharing_from(None).unwrap();
    scenario
}

#[test]
fn a_later_leader_fences_an_earlier_one_over_a_restart() {
    let mut scenario = share_group();
    let Account { lineage, progress, .. } = scenario.open((1, 50)).unwrap();
    assert_eq!(progress.start, Offset(100));
    scenario.save((1, 51), lineage, 110).unwrap();
    assert_eq!(scenario.open((2, 0)).unwrap().progress.start, Offset(110));
    scenario.restart();
    assert_eq!(scenario.save((1, 52), lineage, 105), Err(Declined::Deposed));
    assert_eq!(scenario.open((1, 53)), Err(Declined::Deposed));
}

#[test]
fn a_posting_may_be_repeated_but_not_overtaken() {
    let mut scenario = share_group();
    let lineage = scenario.open((1, 0)).unwrap().lineage;
    assert_eq!([2, 2].map(|sequence| scenario.save((1, sequence), lineage, 120)), [Ok(()); 2]);
    assert_eq!(scenario.save((1, 1), lineage, 110), Err(Declined::Deposed));
}

#[test]
fn altering_or_deleting_voids_the_leaders_copy() {
    let mut scenario = share_group();
    let lineage = scenario.open((1, 0)).unwrap().lineage;
    scenario.sharing_from(Some(7)).unwrap();
    assert_eq!(scenario.save((1, 1), lineage, 110), Err(Declined::Reset));
    let Account { lineage, progress, .. } = scenario.open((1, 2)).unwrap();
    assert_eq!(progress.start, Offset(7));

    scenario.coordinator.delete(scenario.now, GROUP).unwrap();
    assert_eq!(scenario.save((1, 3), lineage, 110), Err(Declined::NoGroup));
    scenario.sharing_from(None).unwrap();
    scenario.restart();
    assert_eq!(scenario.save((1, 4), lineage, 110), Err(Declined::Reset));
}

#[test]
fn an_account_goes_with_its_topic() {
    let mut scenario = share_group();
    let empty = scenario.coordinator.held_bytes();
    scenario.open((1, 0)).unwrap();
    scenario.coordinator.forget_deleted_topics(scenario.now, |_| false);
    scenario.settle();
    scenario.restart();
    assert_eq!(scenario.coordinator.accounted(GROUP), []);
    assert_eq!(scenario.coordinator.held_bytes(), empty);
}

#[test]
fn progress_cannot_outgrow_the_memory_of_groups() {
    let mut scenario = Scenario::with_memory(64 << 10);
    scenario.sharing_from(None).unwrap();
    let lineage = scenario.open((1, 0)).unwrap().lineage;
    let spans = vec![Span { count: 1, deliveries: Some(1) }; 8000];
    let progress = Progress { start: Offset(0), spans };
    assert_eq!(scenario.post((1, 1), Update::Save { lineage, progress }), Err(Declined::Full));
    assert_eq!(scenario.save((1, 2), lineage, 8000), Ok(()));
}

#[test]
fn a_group_of_consumers_has_no_accounts() {
    let mut scenario = Scenario::stable(&["a"]);
    assert_eq!(scenario.sharing_from(Some(0)), Err(GroupError::OtherKind));
    assert_eq!(scenario.open((1, 0)), Err(Declined::NoGroup));
}
