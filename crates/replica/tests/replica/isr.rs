//! Who leaves the ISR, who enters it, and what counts meanwhile.

use millrace_replica::{Reply, Stored, Stream};
use millrace_wire::{LeaderEpoch, Offset};

use crate::scenario::{A, B, C, Log, Scenario};

#[test]
fn an_idle_partition_has_no_timer_and_sends_nothing() {
    let mut cluster = Scenario::new();
    cluster.write(5);
    let messages = cluster.messages;
    cluster[C].is_frozen = true;
    cluster.wait_ms(60_000);
    assert_eq!((cluster.messages, cluster.watched.len(), cluster.isr.len()), (messages, 0, 3));
}

#[test]
fn a_follower_without_progress_leaves_after_two_seconds_and_returns_when_it_has_caught_up() {
    let mut cluster = Scenario::new();
    cluster[C].is_slow_to_sync = true;
    cluster.write(5);
    cluster.wait_ms(1900);
    assert_eq!((cluster.isr.len(), cluster.watermark()), (3, 0));
    cluster.wait_ms(300);
    assert_eq!((&cluster.isr[..], cluster.watermark()), (&[A, B][..], 5));
    cluster[C].is_slow_to_sync = false;
    cluster.run();
    assert_eq!(cluster.isr, [A, B, C]);
}

#[test]
fn a_follower_that_makes_progress_but_never_catches_up_leaves_later() {
    let mut cluster = Scenario::new();
    cluster[C].is_frozen = true;
    (0..100).for_each(|_| _ = cluster.write(1));
    for second in 0..32 {
        assert!(cluster.isr.contains(&C) || second == 31);
        cluster[C].is_frozen = false;
        cluster.step(C);
        cluster[C].is_frozen = true;
        cluster.wait_ms(1000);
    }
    assert_eq!(cluster.isr, [A, B]);
}

#[test]
fn a_leaders_own_stall_is_not_blamed_on_its_followers() {
    let mut cluster = Scenario::new();
    (cluster[A].is_busy, cluster[A].is_slow_to_sync) = (true, true);
    cluster.write(5);
    cluster.wait_ms(10_000);
    cluster[A].is_busy = false;
    cluster.wait_ms(60_000);
    assert_eq!(cluster.isr, [A, B, C]);
}

#[test]
fn a_member_counts_until_the_controller_confirms_its_exit() {
    let mut cluster = Scenario::new();
    (cluster.is_controller_down, cluster[C].is_frozen) = (true, true);
    cluster.write(5);
    cluster.wait_ms(5000);
    assert_eq!((&cluster.proposals[0].isr[..], cluster.watermark()), (&[A, B][..], 0));
    cluster.proposals.clear();
    cluster.is_controller_down = false;
    cluster.wait_ms(100);
    assert_eq!(cluster.watermark(), 5, "the lost proposal is made again");
}

#[test]
fn a_follower_counts_from_when_its_entry_is_asked_for_until_that_can_no_longer_pass() {
    let mut cluster = Scenario::new();
    cluster.is_controller_down = true;
    cluster.set_isr(&[A, B]);
    cluster.wait_ms(100);
    assert_eq!(cluster.proposals[0].isr[..], [A, B, C]);
    cluster[C].is_frozen = true;
    cluster.write(5);
    cluster.wait_ms(5000);
    assert_eq!(cluster.watermark(), 0);
    cluster.proposals.clear();
    cluster.is_controller_down = false;
    cluster.wait_ms(100);
    assert_eq!((&cluster.isr[..], cluster.watermark()), (&[A, B][..], 5));
}

#[test]
fn an_entry_that_is_not_confirmed_does_not_make_up_the_minimum() {
    let mut cluster = Scenario::new();
    cluster.is_controller_down = true;
    cluster.set_isr(&[A]);
    cluster.write(5);
    assert_eq!((cluster.proposals.is_empty(), cluster.watermark()), (false, 0));
}

#[test]
fn a_follower_at_the_watermark_does_not_enter_before_it_reaches_the_start_of_the_epoch() {
    let mut cluster = Scenario::new();
    (cluster[A].is_slow_to_sync, cluster[C].is_slow_to_sync) = (true, true);
    cluster.write(5);
    cluster[A].is_frozen = true;
    cluster.elect(B, &[B]);
    cluster.wait_ms(1000);
    assert_eq!((&cluster.isr[..], cluster.watermark()), (&[B][..], 0));
    cluster[C].is_slow_to_sync = false;
    cluster.run();
    assert_eq!((&cluster.isr[..], cluster.watermark()), (&[B, C][..], 5));
}

#[test]
fn a_follower_does_not_enter_below_the_watermark_nor_while_it_is_fenced() {
    let mut cluster = Scenario::new();
    (cluster[C].is_slow_to_sync, cluster[C].is_fenced) = (true, true);
    cluster.set_isr(&[A, B]);
    cluster.write(5);
    cluster[C].is_fenced = false;
    cluster.wait_ms(1000);
    assert_eq!(cluster.isr, [A, B]);
    (cluster[C].is_slow_to_sync, cluster[C].is_fenced) = (false, true);
    cluster.wait_ms(1000);
    assert_eq!(cluster.isr, [A, B]);
    cluster[C].is_fenced = false;
    cluster.wait_ms(100);
    assert_eq!(cluster.isr, [A, B, C]);
}

#[test]
fn a_full_follower_leaves_at_once_and_returns_when_it_has_room() {
    let mut cluster = Scenario::new();
    cluster[C].is_full = true;
    cluster.write(5);
    assert_eq!((&cluster.isr[..], cluster.watermark()), (&[A, B][..], 5));
    cluster[C].is_full = false;
    cluster.wait_ms(700);
    assert_eq!(cluster.isr, [A, B, C]);
}

#[test]
fn a_full_follower_does_not_come_and_go_while_the_watermark_stands_still() {
    let mut cluster = Scenario::new();
    (cluster[B].is_full, cluster[C].is_full) = (true, true);
    cluster.write(5);
    cluster.is_controller_down = true;
    cluster.wait_ms(5000);
    assert_eq!((&cluster.isr[..], cluster.proposals.len()), (&[A][..], 0));
}

#[test]
fn a_full_follower_is_tried_less_and_less_and_still_hears_of_deletions() {
    let mut cluster = Scenario::new();
    cluster.write(5);
    cluster[C].is_full = true;
    cluster.write(5);
    cluster.wait_ms(10_000);
    let messages = cluster.messages;
    cluster.wait_ms(4100);
    assert_eq!(cluster.messages - messages, 4, "open, position, append, refused");
    cluster.delete_before(4);
    cluster.wait_ms(4100);
    assert_eq!(cluster[C].log.start, 4);
}

#[test]
fn a_confirmation_of_another_epoch_or_generation_does_not_count() {
    let mut cluster = Scenario::new();
    cluster.elect(A, &[A, B, C]);
    cluster.restart(C, 0);
    cluster[C].is_frozen = true;
    cluster.write(5);
    let all = Reply::Confirm(Stored { written: Offset(5), synced: Offset(5), ..Stored::default() });
    for (epoch, generation, watermark) in [(0, 1, 0), (1, 0, 0), (1, 1, 5)] {
        let stream = Stream { epoch: LeaderEpoch(epoch), generation };
        cluster.leader().handle_reply(C, stream, all, true, &Log::default());
        assert_eq!(cluster.watermark(), watermark);
    }
}

#[test]
fn a_member_that_turns_out_to_lack_committed_records_leaves_at_once() {
    let mut cluster = Scenario::new();
    cluster.write(5);
    cluster.is_controller_down = true;
    cluster.restart(C, 2);
    assert_eq!(cluster.proposals[0].isr[..], [A, B]);
}
