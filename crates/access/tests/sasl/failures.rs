use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use millrace_access::sasl::Failures;

const DELAY: Duration = Duration::from_millis(100);

fn host(address: &str) -> IpAddr {
    address.parse().unwrap()
}

#[test]
fn a_network_that_keeps_failing_waits_longer_and_is_forgiven_in_time() {
    let now = Instant::now();
    let mut failures = Failures::new(DELAY, now);
    let mut wait = |address: &str, user: u32, at: Instant| {
        (failures.fail(host(address), &user.to_string(), at) - at).as_millis()
    };
    let waits: Vec<_> = (0..12).map(|n| wait(&format!("2001:db8::{n}"), n, now)).collect();
    assert_eq!(waits, [100, 100, 100, 100, 100, 200, 400, 800, 1600, 3200, 5000, 5000]);
    assert_eq!(wait("2001:db8:0:1::", 0, now), 100);
    assert_eq!(wait("2001:db8::", 0, now + Duration::from_secs(600)), 100);
}

#[test]
fn a_right_guess_waits_behind_the_wrong_ones_and_nobody_else_does() {
    let (now, guesser) = (Instant::now(), host("192.0.2.1"));
    let mut failures = Failures::new(DELAY, now);
    (0..200).for_each(|_| _ = failures.fail(guesser, "alice", now));
    assert_eq!(failures.turn(guesser, "alice"), Some(now + 200 * DELAY));
    assert_eq!(failures.turn(guesser, "bob"), None);
    assert_eq!(failures.turn(host("192.0.2.2"), "alice"), None);
}

#[test]
fn only_the_latest_addresses_are_remembered() {
    let now = Instant::now();
    let mut failures = Failures::new(DELAY, now);
    let address = |number: u32| IpAddr::from(Ipv4Addr::from_bits(number));
    (0..25_000).for_each(|number| _ = failures.fail(address(number), "", now));
    let remembered = (0..25_000).filter(|number| failures.turn(address(*number), "").is_some());
    assert!(remembered.eq(10_000..25_000));
}
