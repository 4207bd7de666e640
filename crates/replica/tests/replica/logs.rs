//! How a follower's log is made to agree with its leader's.

use millrace_replica::Refusal;
use millrace_wire::Offset;

use crate::scenario::{A, B, C, Scenario};

#[test]
fn a_former_leader_loses_only_what_it_never_committed() {
    let mut cluster = Scenario::new();
    cluster.write(2);
    cluster[A].is_frozen = true;
    cluster.write(3);
    cluster.elect(B, &[B, C]);
    cluster.write(1);
    cluster.restart(A, 5);
    assert_eq!(cluster[A].log.epochs, [0, 0, 1]);
    assert_eq!((cluster.isr.len(), cluster[A].installs), (3, 0));
}

#[test]
fn a_restarted_follower_does_not_cut_back_to_its_own_watermark() {
    let mut cluster = Scenario::new();
    cluster.write(5);
    cluster[A].is_busy = true;
    cluster.restart(B, 5);
    assert_eq!(cluster[B].replica.high_watermark(), Offset(0));
    cluster[A].is_frozen = true;
    cluster.elect(B, &[B, C]);
    assert_eq!((cluster.watermark(), cluster[C].log.epochs.len()), (5, 5));
}

#[test]
fn followers_drop_what_a_leader_sent_but_lost_before_its_own_sync() {
    let mut cluster = Scenario::new();
    cluster.write(2);
    cluster[A].is_slow_to_sync = true;
    cluster.write(3);
    cluster[A].is_frozen = true;
    cluster.elect(C, &[B, C]);
    cluster[C].is_frozen = true;
    cluster.restart(A, 2);
    cluster.elect(A, &[A]);
    cluster.write(3);
    assert_eq!(cluster[B].log.epochs, [0, 0, 2, 2, 2]);
}

#[test]
fn logs_whose_epochs_alternate_are_cut_back_in_steps() {
    let mut cluster = Scenario::new();
    cluster.write(1);
    for leader in [A, B, A, B] {
        [A, B, C].into_iter().for_each(|node| cluster[node].is_frozen = node != leader);
        cluster.elect(leader, &[leader]);
        cluster.write(2);
    }
    assert_eq!(cluster[A].log.epochs, [0, 1, 1, 3, 3]);
    cluster.thaw(A);
    assert_eq!(cluster[A].log.epochs, [0, 2, 2, 4, 4]);
}

#[test]
fn a_wiped_follower_installs_a_snapshot_when_the_leader_starts_above_zero() {
    let mut cluster = Scenario::new();
    cluster.write(9);
    cluster.delete_before(6);
    cluster.restart(C, 0);
    cluster.wait_ms(100);
    assert_eq!((&cluster[C].log, cluster[C].installs), (&cluster[A].log, 1));
    assert_eq!(cluster.isr, [A, B, C]);
}

#[test]
fn a_follower_that_parted_below_the_leaders_start_keeps_nothing() {
    let mut cluster = Scenario::new();
    cluster[A].is_frozen = true;
    cluster.write(8);
    cluster.elect(B, &[B, C]);
    cluster.write(9);
    cluster.delete_before(6);
    cluster.restart(A, 8);
    assert_eq!((&cluster[A].log, cluster[A].installs), (&cluster[B].log, 1));
}

#[test]
fn a_follower_whose_records_have_all_expired_goes_on_from_its_end() {
    let mut cluster = Scenario::new();
    cluster.write(5);
    cluster[C].log.start = 5;
    cluster.restart(C, 5);
    cluster.write(1);
    assert_eq!((cluster[C].log.start, cluster[C].installs, cluster.watermark()), (5, 0, 6));
}

#[test]
fn a_replica_that_is_elected_while_its_log_is_being_cut_leads_only_afterwards() {
    let mut cluster = Scenario::new();
    cluster.write(2);
    cluster[B].is_frozen = true;
    cluster.write(3);
    (cluster[A].is_frozen, cluster[C].is_slow_to_cut) = (true, true);
    cluster.elect(B, &[B, C]);
    cluster.thaw(B);
    cluster.elect(C, &[B, C]);
    assert_eq!(cluster.leader().leads(None), Err(Refusal::NotLeader));
    cluster[C].is_slow_to_cut = false;
    cluster.run();
    assert!(cluster.leader().is_settled());
    cluster.write(1);
    assert_eq!((&cluster[B].log.epochs[..], cluster.watermark()), (&[0, 0, 2][..], 3));
}

#[test]
fn a_damaged_follower_cuts_nothing_until_the_controller_has_stopped_counting_on_it() {
    for (damage, installs) in [(3, 0), (0, 1)] {
        let mut cluster = Scenario::new();
        cluster.write(5);
        cluster[C].replica.damaged(Offset(damage));
        cluster.wait_ms(5000);
        assert_eq!(cluster.isr, [A, B]);
        assert!(cluster[C].replica.must_report_loss());
        assert_eq!(cluster[C].replica.high_watermark(), Offset(5));
        cluster.elect(A, &[A, B]);
        assert!(!cluster[C].replica.is_damaged());
        assert_eq!((&cluster[C].log, cluster[C].installs), (&cluster[A].log, installs));
        assert_eq!(cluster.isr, [A, B, C]);
    }
}

#[test]
fn a_damaged_leader_goes_on_until_it_has_someone_to_hand_over_to_and_is_then_repaired() {
    let mut cluster = Scenario::new();
    cluster.write(5);
    (cluster[B].is_frozen, cluster[C].is_frozen) = (true, true);
    cluster.elect(A, &[A]);
    cluster.leader().damaged(Offset(3));
    assert!(!cluster.leader().must_report_loss());
    cluster.thaw(B);
    assert!(cluster.leader().must_report_loss());
    cluster.elect(B, &[B]);
    assert!(!cluster[A].replica.is_damaged());
    assert_eq!((&cluster.isr[..], cluster[A].log.epochs.len()), (&[A, B][..], 5));
}
