//! What is committed, and what writers and readers are told.

use millrace_replica::{Acks, Assignment, Refusal, Replica};
use millrace_wire::{LeaderEpoch, Offset};

use crate::scenario::{A, B, C, Scenario};

const FIRST: LeaderEpoch = LeaderEpoch(0);
const ALONE: Assignment = Assignment {
    leader: Some(A),
    epoch: FIRST,
    version: 0,
    replicas: &[A],
    isr: &[A],
    eligible: &[],
    min_in_sync: 2,
    needs_sync: true,
};

#[test]
fn a_sole_replica_commits_what_it_recovered_whatever_the_minimum_and_needs_no_quorum() {
    let mut leader = Replica::recovered(A, Offset(3), Offset(9));
    leader.assign(ALONE);
    leader.hears(false, |_| false);
    assert_eq!((leader.high_watermark(), leader.is_settled()), (Offset(9), true));
    assert_eq!(leader.admit(Acks::All), Ok(FIRST));
}

#[test]
fn acks_one_waits_for_the_leaders_write_and_no_sync() {
    let mut leader = Replica::recovered(A, Offset(0), Offset(0));
    leader.assign(ALONE);
    leader.appended(Offset(5));
    assert_eq!(leader.acknowledges(FIRST, Offset(5), Acks::Leader), Ok(false));
    leader.stored(Offset(5), false);
    assert_eq!(leader.acknowledges(FIRST, Offset(5), Acks::Leader), Ok(true));
    assert_eq!(leader.acknowledges(FIRST, Offset(5), Acks::All), Ok(false));
}

#[test]
fn a_write_is_committed_only_once_every_member_has_synced_it() {
    for slow in [A, B, C] {
        let mut cluster = Scenario::new();
        cluster[slow].is_slow_to_sync = true;
        let write = cluster.write(5);
        assert_eq!(cluster[C].log.epochs.len(), 5, "it leaves before the leader's own sync");
        assert_eq!((cluster.answer(write, Acks::All), cluster.watermark()), (Ok(false), 0));
        cluster[slow].is_slow_to_sync = false;
        cluster.run();
        assert_eq!((cluster.answer(write, Acks::All), cluster.watermark()), (Ok(true), 5));
    }
}

#[test]
fn a_buffered_topic_commits_without_the_syncs_and_keeps_that_when_it_is_made_durable() {
    let mut cluster = Scenario::new();
    cluster.needs_sync = false;
    cluster.announce();
    [A, B, C].into_iter().for_each(|node| cluster[node].is_slow_to_sync = true);
    cluster.write(5);
    cluster.needs_sync = true;
    cluster.announce();
    cluster.write(5);
    assert_eq!(cluster.watermark(), 5);
}

#[test]
fn a_follower_that_has_not_heard_that_the_topic_is_buffered_confirms_nothing_unsynced() {
    let mut cluster = Scenario::new();
    (cluster.needs_sync, cluster[C].is_frozen) = (false, true);
    cluster.announce();
    (cluster[C].is_frozen, cluster[C].is_slow_to_sync) = (false, true);
    cluster.write(5);
    cluster.leader().connected(C);
    cluster.run();
    assert_eq!(cluster.watermark(), 0);
}

#[test]
fn below_the_minimum_the_watermark_stands_still_and_no_error_denies_a_write_that_may_appear() {
    let mut cluster = Scenario::new();
    let committed = cluster.write(2);
    (cluster[B].is_frozen, cluster[C].is_frozen) = (true, true);
    let appended = cluster.write(3);
    cluster.wait_ms(2200);
    assert_eq!((&cluster.isr[..], cluster.watermark()), (&[A][..], 2));
    assert_eq!(cluster.leader().admit(Acks::All), Err(Refusal::NotEnoughReplicas));
    assert_eq!(cluster.leader().admit(Acks::Leader), Ok(FIRST));
    assert_eq!(cluster.answer(appended, Acks::All), Err(Refusal::NotEnoughReplicasAfterAppend));
    assert_eq!(cluster.answer(committed, Acks::All), Ok(true));
    cluster.thaw(B);
    assert_eq!(cluster.watermark(), 5);
}

#[test]
fn a_write_of_an_ended_epoch_is_never_acknowledged_but_its_retry_is_once_committed() {
    let mut cluster = Scenario::new();
    cluster[C].is_slow_to_sync = true;
    let write = cluster.write(5);
    cluster.elect(A, &[A, B, C]);
    let retry = cluster.write(0);
    assert_eq!(cluster.answer(retry, Acks::All), Ok(false));
    cluster[C].is_slow_to_sync = false;
    cluster.run();
    assert_eq!(cluster.answer(write, Acks::All), Err(Refusal::Deposed));
    assert_eq!(cluster.answer(retry, Acks::All), Ok(true));
    assert_eq!(cluster.leader().leads(Some(FIRST)), Err(Refusal::FencedEpoch));
    assert_eq!(cluster.leader().leads(Some(LeaderEpoch(2))), Err(Refusal::UnknownEpoch));
}

#[test]
fn a_new_leader_gives_no_end_until_its_watermark_reaches_the_start_of_its_epoch() {
    let mut cluster = Scenario::new();
    cluster[C].is_slow_to_sync = true;
    cluster.write(5);
    (cluster[A].is_frozen, cluster[C].is_frozen) = (true, true);
    cluster.elect(B, &[B, C]);
    assert!(!cluster.leader().is_settled());
    cluster[C].is_slow_to_sync = false;
    cluster.thaw(C);
    assert_eq!((cluster.leader().is_settled(), cluster.watermark()), (true, 5));
}

#[test]
fn a_deposed_leader_that_has_not_heard_of_it_commits_nothing() {
    let mut cluster = Scenario::new();
    cluster[A].is_frozen = true;
    let stale = cluster.write(5);
    cluster.elect(B, &[B, C]);
    cluster[A].is_frozen = false;
    cluster.run();
    assert_eq!(cluster.answer(stale, Acks::All), Ok(false));
    assert!(cluster[C].log.epochs.is_empty());
}

#[test]
fn a_leader_serves_without_the_quorum_but_stops_when_it_hears_nobody() {
    let mut cluster = Scenario::new();
    cluster.is_controller_down = true;
    cluster.leader().hears(false, |_| true);
    cluster.write(5);
    assert_eq!(cluster.watermark(), 5);
    (cluster[B].is_frozen, cluster[C].is_frozen) = (true, true);
    let write = cluster.write(1);
    cluster.leader().hears(false, |_| false);
    assert_eq!(cluster.leader().admit(Acks::Leader), Err(Refusal::NotLeader));
    assert_eq!(cluster.answer(write, Acks::All), Err(Refusal::Deposed));
    cluster.leader().hears(true, |_| false);
    assert_eq!(cluster.leader().admit(Acks::Leader), Ok(FIRST));
}

#[test]
fn a_follower_takes_a_reader_up_to_its_end_and_only_while_it_matches_its_leader() {
    let mut cluster = Scenario::new();
    cluster.write(5);
    cluster[C].is_frozen = true;
    cluster.write(3);
    assert_eq!(cluster[B].replica.high_watermark(), Offset(5));
    assert_eq!(cluster[B].replica.serves(None, Offset(8)), Ok(()));
    assert_eq!(cluster[B].replica.serves(None, Offset(9)), Err(Refusal::OffsetNotAvailable));
    cluster[A].is_busy = true;
    cluster.elect(A, &[A, B]);
    assert_eq!(cluster[B].replica.serves(None, Offset(0)), Err(Refusal::NotLeader));
}

#[test]
fn a_deletion_is_done_when_every_member_has_it() {
    let mut cluster = Scenario::new();
    cluster.write(5);
    cluster[C].is_frozen = true;
    cluster.delete_before(3);
    assert_eq!(
        (cluster[B].log.start, cluster.leader().has_deleted(FIRST, Offset(3))),
        (3, Ok(false))
    );
    cluster.wait_ms(5000);
    assert_eq!(cluster.isr, [A, B, C], "what merely expires holds nobody up");
    cluster.leader().await_deletion(Offset(3));
    cluster.wait_ms(2300);
    assert_eq!(cluster.isr, [A, B]);
    assert_eq!(cluster.leader().has_deleted(FIRST, Offset(3)), Ok(true));
    cluster.thaw(C);
    assert_eq!((cluster[C].log.start, cluster.isr.len()), (3, 3));
}

#[test]
fn below_the_minimum_a_deletion_waits_for_those_that_may_be_elected() {
    let mut cluster = Scenario::new();
    cluster.write(5);
    cluster[B].is_frozen = true;
    cluster[C].is_frozen = true;
    cluster.set_isr(&[A]);
    cluster.delete_before(3);
    assert_eq!(cluster.leader().has_deleted(FIRST, Offset(3)), Ok(false));
    cluster.thaw(B);
    assert_eq!(cluster.isr, [A, B]);
    assert_eq!(cluster.leader().has_deleted(FIRST, Offset(3)), Ok(true));
}

#[test]
fn tombstones_wait_for_the_compaction_of_a_replica_outside_the_isr_too() {
    let mut cluster = Scenario::new();
    cluster.write(9);
    cluster[C].is_fenced = true;
    cluster.set_isr(&[A, B]);
    for (node, end) in [(A, 9), (B, 7), (C, 4)] {
        assert_eq!(cluster[B].replica.compacted_everywhere(), Offset(0));
        cluster[node].replica.compacted(Offset(end));
        cluster.run();
    }
    assert_eq!([A, B].map(|node| cluster[node].replica.compacted_everywhere()), [Offset(4); 2]);
}

#[test]
fn a_marker_on_a_buffered_topic_waits_for_the_sync_of_every_member() {
    for slow in [A, C] {
        let mut cluster = Scenario::new();
        cluster.needs_sync = false;
        cluster.announce();
        let synced = cluster.write(1);
        cluster[slow].is_slow_to_sync = true;
        let written = cluster.write(1);
        assert_eq!(cluster.answer(written, Acks::All), Ok(true));
        assert_eq!([synced, written].map(|it| cluster.has_synced(it)), [Ok(true), Ok(false)]);
    }
}
