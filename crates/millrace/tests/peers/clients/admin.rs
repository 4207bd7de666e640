//! Each library's own admin client. Kafka applies a change some time after it answers, and some
//! libraries cache metadata, so the scenarios wait for each change to show.

use millrace_harness::{wait_for, wait_for_some};
use millrace_wire::Codec;
use serde_json::{Value, json};

use super::broker::any_broker;
use super::program::Library;
use super::record::{Record, records};
use super::stage::{Driver, Stage};

pub fn manages_a_topic(library: &Library) {
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    let mut admin = stage.start("admin", json!({}));

    let config = json!({"retention.ms": "86400000"});
    admin.call(json!({"call": "create_topic", "partitions": 2, "config": config}));
    wait_for_some(|| stage.client().find_topic(&stage.name));
    wait_for(|| lists(&mut admin, "list_topics", &stage.name));
    assert_eq!(ask(&mut admin, "count_partitions"), 2);
    assert_eq!(ask(&mut admin, "list_overrides"), config);

    admin.call(json!({"call": "grow_topic", "partitions": 5}));
    wait_for(|| ask(&mut admin, "count_partitions") == 5);

    let config = json!({"retention.ms": "172800000", "cleanup.policy": "compact"});
    admin.call(json!({"call": "set_config", "config": config}));
    wait_for(|| ask(&mut admin, "list_overrides") == config);

    ask(&mut admin, "delete_topic");
    wait_for(|| !lists(&mut admin, "list_topics", &stage.name));
    admin.finish();
}

pub fn manages_a_group(library: &Library) {
    let broker = any_broker();
    let stage = Stage::new(&broker, library);
    stage.create_topic(2, &[]);
    let sent = [records(Record::plain, [0], 0..3), records(Record::plain, [1], 0..7)].concat();
    stage.append(Codec::None, &sent);
    let mut member = stage.start("consume", json!({}));
    member.expect(&sent);
    stage.wait_for_commit(&sent);

    let mut admin = stage.start("admin", json!({}));
    assert!(lists(&mut admin, "list_groups", &stage.name));
    wait_for(|| is(&mut admin, "Stable", 1));
    assert_eq!(ask(&mut admin, "list_offsets"), json!({"0": 3, "1": 7}));

    member.finish();
    wait_for(|| is(&mut admin, "Empty", 0));
    ask(&mut admin, "delete_group");
    wait_for(|| !lists(&mut admin, "list_groups", &stage.name));
    assert!(stage.committed().is_empty());
    admin.finish();
}

#[track_caller]
fn ask(admin: &mut Driver, call: &str) -> Value {
    admin.call(json!({"call": call}))
}

/// Go writes an empty list as null.
#[track_caller]
fn lists(admin: &mut Driver, call: &str, name: &str) -> bool {
    ask(admin, call).as_array().is_some_and(|names| names.contains(&json!(name)))
}

#[track_caller]
fn is(admin: &mut Driver, state: &str, members: u32) -> bool {
    let group = ask(admin, "describe_group");
    group["state"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(state))
        && group["members"] == members
}
