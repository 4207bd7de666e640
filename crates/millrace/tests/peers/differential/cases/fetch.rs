//! Fetch: offsets, limits, waiting, leader epochs and sessions.

use kafka_protocol::messages::ApiKey::Fetch;
use kafka_protocol::messages::FetchRequest;
use millrace_harness::requests::TIMEOUT_MS;
use millrace_harness::{Topic, text};
use uuid::Uuid;

use crate::differential::batches::plain;
use crate::differential::build::{changed, delete_records, delete_topics, fetch, forgotten};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("fetch offsets", &[Fetch], offsets),
    Case::written("fetch limits", &[Fetch], limits),
    Case::written("fetch waiting", &[Fetch], waiting),
    Case::written("fetch sessions", &[Fetch], sessions),
    Case::written("fetch session errors", &[Fetch], session_errors),
];

/// Partitions 0 and 1 hold three batches of three records each, and partition 2 is empty.
fn filled(p: &mut Probe) -> Topic {
    let topic = p.topic("t", 3, &[]);
    for partition in [0, 0, 0, 1, 1, 1] {
        p.client.offer(&topic, partition, plain(3));
    }
    topic
}

fn offsets(p: &mut Probe) {
    let (topic, missing) = (filled(p), p.missing_topic());
    for offset in [0, 4, 8, 9, 10, -1, -2, i64::MAX] {
        p.fetch(&format!("from {offset}"), &fetch(&[(&topic, 0, offset)]));
    }
    p.fetch("empty partition", &fetch(&[(&topic, 2, 0)]));
    for (what, offset) in [("data", 6), ("the end", 9), ("past the end", 10)] {
        p.fetch(
            &format!("read committed, {what}"),
            &fetch(&[(&topic, 0, offset)]).with_isolation_level(1),
        );
    }
    p.fetch("unknown isolation level", &fetch(&[(&topic, 0, 6)]).with_isolation_level(2));
    p.fetch("as a debugging tool", &fetch(&[(&topic, 0, 6)]).with_replica_id((-2).into()));
    p.fetch("from a rack", &fetch(&[(&topic, 0, 6)]).with_rack_id(text("rack")));
    p.fetch("missing topic", &fetch(&[(&missing, 0, 0)]));
    p.fetch("no name or id", &fetch(&[(&Topic { name: String::new(), id: Uuid::nil() }, 0, 0)]));
    p.fetch("missing partitions", &fetch(&[(&topic, 3, 0), (&topic, -1, 0)]));
    p.fetch("no topics", &fetch(&[]));
    p.fetch(
        "no partitions",
        &changed(fetch(&[(&topic, 0, 0)]), |it| it.topics[0].partitions.clear()),
    );
    p.fetch(
        "good and bad together",
        &fetch(&[(&topic, 0, 6), (&topic, 1, 99), (&topic, 2, 0), (&missing, 0, 0)]),
    );
    p.fetch("a partition twice", &fetch(&[(&topic, 0, 3), (&topic, 0, 6)]));
    p.fetch(
        "a topic twice",
        &changed(fetch(&[(&topic, 0, 6)]), |it| it.topics.extend(fetch(&[(&topic, 1, 6)]).topics)),
    );

    for epoch in [-2, 0, 1] {
        let request = changed(fetch(&[(&topic, 0, 6)]), |it| {
            it.topics[0].partitions[0].current_leader_epoch = epoch
        });
        p.fetch(&format!("current leader epoch {epoch}"), &request);
    }
    for (epoch, offset) in [(0, 6), (0, 10), (1, 6)] {
        let request = changed(fetch(&[(&topic, 0, offset)]), |it| {
            it.topics[0].partitions[0].last_fetched_epoch = epoch
        });
        p.fetch(&format!("last fetched epoch {epoch} at {offset}"), &request);
    }

    p.call(&delete_records(&[(&topic, 0, 4)]));
    for offset in [3, 4] {
        p.fetch(&format!("from {offset} when the log starts at 4"), &fetch(&[(&topic, 0, offset)]));
    }
}

fn limits(p: &mut Probe) {
    let topic = filled(p);
    let batch = plain(3).len() as i32;
    let all = || fetch(&[(&topic, 2, 0), (&topic, 1, 0), (&topic, 0, 0)]);
    let sizes = [
        ("negative", -1),
        ("zero", 0),
        ("one byte", 1),
        ("one batch", batch),
        ("just under two batches", 2 * batch - 1),
        ("two batches", 2 * batch),
        ("four batches", 4 * batch),
    ];
    p.fetch("read committed, no room", &all().with_isolation_level(1).with_max_bytes(batch + 1));
    for (what, bytes) in sizes {
        p.fetch(&format!("response limit: {what}"), &all().with_max_bytes(bytes));
        let each = changed(all(), |it| {
            it.topics[0].partitions.iter_mut().for_each(|it| it.partition_max_bytes = bytes)
        });
        p.fetch(&format!("partition limit: {what}"), &each);
    }
}

fn waiting(p: &mut Probe) {
    let topic = filled(p);
    let patient =
        |request: FetchRequest| request.with_min_bytes(1).with_max_wait_ms(2 * TIMEOUT_MS);
    p.fetch("data is there", &patient(fetch(&[(&topic, 2, 0), (&topic, 0, 6)])));
    p.fetch("no minimum", &patient(fetch(&[(&topic, 2, 0)])).with_min_bytes(0));
    p.fetch("an error ends the wait", &patient(fetch(&[(&topic, 2, 0), (&topic, 0, 99)])));
    p.fetch("nothing to wait for", &patient(fetch(&[])));
    p.fetch("only a missing topic", &patient(fetch(&[(&p.missing_topic(), 0, 0)])));
    p.fetch("a negative wait", &patient(fetch(&[(&topic, 2, 0)])).with_max_wait_ms(-1));
    p.fetch("nothing comes", &patient(fetch(&[(&topic, 2, 0)])).with_max_wait_ms(10));
    p.fetch(
        "too little comes",
        &fetch(&[(&topic, 0, 6)]).with_min_bytes(1 << 16).with_max_wait_ms(10),
    );

    let pending =
        p.start(&patient(fetch(&[(&topic, 2, 0)])).with_min_bytes(plain(1).len() as i32 + 1));
    for _ in 0..2 {
        p.client.offer(&topic, 2, plain(1));
    }
    p.finish_with("enough comes", pending, Probe::summarize_records);
}

fn in_session(id: i32, epoch: i32, request: FetchRequest) -> FetchRequest {
    request.with_session_id(id).with_session_epoch(epoch)
}

fn sessions(p: &mut Probe) {
    if p.version::<FetchRequest>() < 7 {
        return;
    }
    let (topic, missing) = (filled(p), p.missing_topic());
    let id =
        p.fetch("open", &in_session(0, 0, fetch(&[(&topic, 0, 6), (&topic, 2, 0)]))).session_id;
    let mut epochs = 1..;
    let mut next = |request| in_session(id, epochs.next().unwrap(), request);
    p.fetch("unread data comes again", &next(fetch(&[])));
    p.fetch("move to the end", &next(fetch(&[(&topic, 0, 9)])));
    p.fetch("nothing changed", &next(fetch(&[])));
    p.client.offer(&topic, 2, plain(1));
    p.fetch("new data", &next(fetch(&[])));
    p.fetch("add a partition at its end", &next(fetch(&[(&topic, 1, 9), (&topic, 2, 1)])));
    p.call(&delete_records(&[(&topic, 1, 2)]));
    p.fetch("the log start moved", &next(fetch(&[])));
    p.client.offer(&topic, 2, plain(1));
    p.fetch(
        "forget a partition",
        &next(fetch(&[]).with_forgotten_topics_data(forgotten(&topic, 2))),
    );
    p.fetch(
        "forget a stranger",
        &next(fetch(&[]).with_forgotten_topics_data(forgotten(&missing, 0))),
    );
    p.fetch("go out of range", &next(fetch(&[(&topic, 0, 99)])));
    p.fetch("the error comes again", &next(fetch(&[])));
    p.fetch("come back in range", &next(fetch(&[(&topic, 0, 9)])));
    p.fetch("add a missing topic", &next(fetch(&[(&missing, 0, 0)])));
    p.fetch("it is still missing", &next(fetch(&[])));
    p.fetch(
        "forget the missing topic",
        &next(fetch(&[]).with_forgotten_topics_data(forgotten(&missing, 0))),
    );

    p.fetch(
        "room for one partition",
        &next(fetch(&[(&topic, 0, 3), (&topic, 1, 3)]).with_max_bytes(1)),
    );
    p.fetch("the other has its turn", &next(fetch(&[]).with_max_bytes(1)));
    p.fetch("both at the end", &next(fetch(&[(&topic, 0, 9), (&topic, 1, 9)])));
    let pending = p.start(&next(fetch(&[]).with_min_bytes(1).with_max_wait_ms(TIMEOUT_MS)));
    p.client.offer(&topic, 1, plain(1));
    p.finish_with("woken by new data", pending, Probe::summarize_records);

    p.call(&delete_topics(6, &[&topic.name]));
    p.fetch("the topic is deleted", &next(fetch(&[])));
    p.fetch("close", &in_session(id, -1, fetch(&[])));
}

fn session_errors(p: &mut Probe) {
    let version = p.version::<FetchRequest>();
    if version < 7 {
        return;
    }
    let topic = p.topic("t", 1, &[]);
    let whole = || fetch(&[(&topic, 0, 0)]);
    p.fetch("unknown session", &in_session(12_345, 1, whole()));
    p.fetch("an epoch without a session", &in_session(0, 1, whole()));
    p.fetch("close an unknown session", &in_session(12_345, -1, whole()));
    p.fetch("open with no partitions", &in_session(0, 0, fetch(&[])));

    let first = p.fetch("open", &in_session(0, 0, whole())).session_id;
    p.fetch("skip an epoch", &in_session(first, 2, fetch(&[])));
    p.fetch("a negative epoch", &in_session(first, -2, fetch(&[])));
    p.fetch("the right epoch", &in_session(first, 1, fetch(&[])));
    p.fetch("repeat an epoch", &in_session(first, 1, fetch(&[])));
    let answer =
        p.client.try_call(if version < 13 { 13 } else { 12 }, &in_session(first, 2, fetch(&[])));
    p.note_answer("switch between names and ids", answer);

    let second = p.fetch("reopen", &in_session(first, 0, whole())).session_id;
    p.fetch("the replaced session", &in_session(first, 2, fetch(&[])));
    p.fetch(
        "forget everything",
        &in_session(second, 1, fetch(&[]).with_forgotten_topics_data(forgotten(&topic, 0))),
    );
    p.fetch("the emptied session", &in_session(second, 2, whole()));

    let third = p.fetch("open again", &in_session(0, 0, whole())).session_id;
    p.fetch("close", &in_session(third, -1, whole()));
    p.fetch("the closed session", &in_session(third, 1, fetch(&[])));
}
