//! The stored format. The bytes and partitions here were produced by Kafka 4.4's own classes.

use bytes::Bytes;
use millrace_coordinator::{
    Cursor, FormatError, GroupPolicy, MemberRecord, Membership, Profile, Record, TopicPartition,
    partition_for,
};
use millrace_wire::{LeaderEpoch, Offset, PartitionIndex, Timestamp};

use crate::flock::Flock;
use crate::scenario::{GROUP, TOPIC_ID};

const CURSOR_KEY: &str = "0001 000167 00066f7264657273 00000002";
const CURSOR: &str = "0004 000000000000002a 00000003 056e6f7465 00000000000003e8 \
    01 0010 00000000000000000000000000000007";
const EXPIRING_CURSOR: &str = "0004 000000000000002a 00000003 056e6f7465 00000000000003e8 \
    02 0010 00000000000000000000000000000007 904e08 00000000000007d0";
const MEMBERSHIP_KEY: &str = "0002 000167";
const MEMBERSHIP: &str = "0003 0008636f6e73756d6572 00000005 000572616e6765 00016d 00000000000003e8 \
    00000001 00016d ffff 000163 00022f68 00000002 00000001 0000000101 000000020203";

fn bytes(hex: &str) -> Vec<u8> {
    let hex = hex.replace(' ', "");
    (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).expect("hex"))
        .collect()
}

fn assert_stored_as(record: Record, key: &str, value: Option<&str>) {
    let (key, value) = (bytes(key), value.map(bytes));
    assert_eq!(Record::decode(&key, value.as_deref()), Ok(Some(record.clone())));
    assert_eq!(record.encode(), (key, value));
}

#[test]
fn cursors_are_stored_as_kafka_stores_them() {
    let record = |cursor| Record::Cursor {
        group: "g".into(),
        partition: TopicPartition { topic: "orders".into(), index: PartitionIndex(2) },
        cursor,
    };
    let cursor = |expires_at| Cursor {
        topic_id: TOPIC_ID,
        offset: Offset(42),
        leader_epoch: LeaderEpoch(3),
        metadata: "note".into(),
        committed_at: Timestamp(1000),
        expires_at,
    };
    assert_stored_as(record(Some(cursor(None))), CURSOR_KEY, Some(CURSOR));
    assert_stored_as(
        record(Some(cursor(Some(Timestamp(2000))))),
        CURSOR_KEY,
        Some(EXPIRING_CURSOR),
    );
    assert_stored_as(record(None), CURSOR_KEY, None);
}

#[test]
fn members_are_stored_as_kafka_stores_them() {
    let record = |membership| Record::Membership { group: "g".into(), membership };
    let member = MemberRecord {
        id: "m".into(),
        profile: Profile {
            instance_id: None,
            client_id: "c".into(),
            client_host: "/h".into(),
            session_timeout_ms: 1,
            rebalance_timeout_ms: 2,
        },
        subscription: Bytes::from_static(&[1]),
        assignment: Bytes::from_static(&[2, 3]),
    };
    let membership = Membership {
        protocol_type: "consumer".into(),
        generation: 5,
        protocol: Some("range".into()),
        leader: Some("m".into()),
        since: Timestamp(1000),
        members: vec![member],
    };
    assert_stored_as(record(Some(membership)), MEMBERSHIP_KEY, Some(MEMBERSHIP));
    assert_stored_as(record(None), MEMBERSHIP_KEY, None);
}

#[test]
fn a_value_cut_anywhere_is_an_error() {
    for (key, value) in [(CURSOR_KEY, EXPIRING_CURSOR), (MEMBERSHIP_KEY, MEMBERSHIP)] {
        let (key, value) = (bytes(key), bytes(value));
        for end in 0..value.len() {
            assert_eq!(Record::decode(&key, Some(&value[..end])), Err(FormatError::Malformed));
        }
    }
}

#[test]
fn an_unknown_type_is_skipped_but_an_unknown_version_is_an_error() {
    assert_eq!(Record::decode(&bytes("0005 000167"), Some(&[0, 0])), Ok(None));
    assert_eq!(
        Record::decode(&bytes(CURSOR_KEY), Some(&[0, 5])),
        Err(FormatError::UnknownVersion(5))
    );
}

#[test]
fn groups_map_to_the_partitions_that_kafka_gives_them() {
    let groups = ["my-group", "orders-service", "grüße😀", "polygenelubricants", ""];
    assert_eq!(groups.map(|group| partition_for(group, 50).0), [12, 17, 40, 0, 0]);
}

/// These are records of our own, which every later release must read.
#[test]
fn a_consumer_group_and_its_policy_keep_their_bytes() {
    let mut flock = Flock::new(1);
    flock.add("a", |it| {
        (it.pattern, it.assignor, it.rack_id) = (Some("p"), Some("range"), Some("r"))
    });
    flock.step("a");
    flock.group.call(|it, now| it.set_policy(now, GROUP, GroupPolicy::default())).unwrap();
    let stored = [
        ("03e8 000167", "0000 00 02 80897a"),
        (
            "03e9 000167 000161",
            "0000 00 0161 00 a09c01 c0a907 00 01 066f7264657273 01 0170 01 01 01 0172 00",
        ),
        ("03e8 000167", "0000 00 04 80897a"),
        ("03ea 000167 000161", "0000 04 00 01 10 00000000000000000000000000000001 00 04 00"),
        ("03eb 000167", "0000 01 e0d403 00 00"),
    ];
    assert_eq!(flock.group.log, stored.map(|(key, value)| (bytes(key), Some(bytes(value)))));
}
