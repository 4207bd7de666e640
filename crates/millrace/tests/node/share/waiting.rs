//! What wakes a fetch that would otherwise wait for ever, and what makes its member wait.

use kafka_protocol::messages::ShareFetchRequest;
use millrace_harness::requests::alter_quota;
use millrace_harness::{Got, Sharer, wait_for_some};

use super::{ACCEPT, RELEASE, configure, member, start};

/// What `waiter` gets from a fetch that finds nothing before `event`.
#[track_caller]
pub fn woken_by(waiter: &mut Sharer, event: impl FnOnce()) -> Vec<Got> {
    let request = waiter.fetch_request(&[]).with_max_wait_ms(i32::MAX);
    waiter.client.send(2, &request);
    event();
    Sharer::acquired(&waiter.client.receive::<ShareFetchRequest>(2))
}

#[test]
fn a_write_a_release_a_closed_session_and_a_lost_connection_each_wake_a_fetch() {
    let (node, topic) = start(&[]);
    let (mut a, mut b) = (member(&node, &topic, "a"), member(&node, &topic, "b"));
    assert_eq!((a.fetch(), b.fetch()), (vec![], vec![]));
    assert_eq!(woken_by(&mut a, || _ = node.client().produce(&topic, 0, &["job"])), [(0, 0, 1)]);
    assert_eq!(woken_by(&mut b, || _ = a.acknowledge(&[(0, 0, RELEASE)])), [(0, 0, 2)]);
    b.session_epoch = -1;
    assert_eq!(woken_by(&mut a, || _ = b.acknowledge(&[])), [(0, 0, 3)]);
    // It is itself in a fetch when it goes.
    let request = a.fetch_request(&[]).with_max_wait_ms(i32::MAX);
    a.client.send(2, &request);
    assert_eq!(woken_by(&mut b, || drop(a)), [(0, 0, 4)]);
}

#[test]
fn a_lock_that_runs_out_wakes_a_fetch() {
    let (node, topic) = start(&[]);
    configure(&mut node.client(), &[("share.record.lock.duration.ms", "1000")]);
    let (mut a, mut b) = (member(&node, &topic, "a"), member(&node, &topic, "b"));
    node.client().produce(&topic, 0, &["job"]);
    assert_eq!(a.poll(), [(0, 0, 1)]);
    assert_eq!(woken_by(&mut b, || {}), [(0, 0, 2)]);
}

#[test]
fn finishing_the_oldest_record_wakes_a_fetch_that_the_cap_held_back() {
    let (node, topic) = start(&[]);
    configure(&mut node.client(), &[("share.partition.max.record.locks", "100")]);
    let (mut a, mut b) = (member(&node, &topic, "a"), member(&node, &topic, "b"));
    node.client().produce(&topic, 0, &["job"; 100]);
    node.client().produce(&topic, 0, &["job"]);
    assert_eq!(a.poll(), [(0, 99, 1)]);
    assert_eq!((a.acknowledge(&[(1, 99, ACCEPT)]), b.fetch()), (0, vec![]));
    assert_eq!(woken_by(&mut b, || _ = a.acknowledge(&[(0, 0, ACCEPT)])), [(100, 100, 1)]);
}

#[test]
fn a_fetch_gathers_until_it_has_its_minimum() {
    let (node, topic) = start(&[]);
    let mut worker = member(&node, &topic, "a");
    node.client().produce(&topic, 0, &["small"]);
    let request = worker.fetch_request(&[]).with_max_wait_ms(i32::MAX).with_min_bytes(1000);
    worker.client.send(2, &request);
    node.client().produce(&topic, 0, &["x".repeat(1000)]);
    assert_eq!(Sharer::acquired(&worker.client.receive::<ShareFetchRequest>(2)), [(0, 1, 1)]);
}

#[test]
fn a_share_fetch_counts_against_the_quota_of_its_user() {
    let (node, topic) = start(&[]);
    node.client().produce(&topic, 0, &[[b'x'; 250_000]]);
    let quota = alter_quota(&[("user", None)], &[("consumer_byte_rate", Some(1000.0))]);
    assert_eq!(node.client().call(1, &quota).entries[0].error_code, 0);
    let mut greedy = member(&node, &topic, "a");
    let answer = wait_for_some(|| {
        let request = greedy.fetch_request(&[]).with_max_wait_ms(500);
        Some(greedy.client.call(2, &request)).filter(|it| !Sharer::acquired(it).is_empty())
    });
    assert!(answer.throttle_time_ms > 240_000, "{}", answer.throttle_time_ms);
}
