//! Share groups: sessions, acquiring and acknowledging.

use kafka_protocol::messages::ApiKey::{ShareAcknowledge, ShareFetch};
use kafka_protocol::messages::{ShareFetchRequest, ShareFetchResponse};
use millrace_harness::{Said, Sharer, Topic, text, wait_for_some};

use crate::differential::batches::{plain, stamped};
use crate::differential::build::{changed, delete_records};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("share sessions", &[ShareFetch, ShareAcknowledge], sessions),
    Case::written("share verdicts", &[ShareFetch, ShareAcknowledge], verdicts),
    Case::written("share limits", &[], limits),
    Case::written("share starts", &[], starts),
];

pub const EARLIEST: (&str, &str) = ("share.auto.offset.reset", "earliest");
pub const ACCEPT: &[i8] = &[Sharer::ACCEPT];
const RELEASE: &[i8] = &[Sharer::RELEASE];

pub fn member(p: &mut Probe, group: &str, topic: &Topic, configs: &[(&str, &str)]) -> Sharer {
    let group = p.name(group);
    assert_eq!(p.call(&Sharer::configure(&group, configs)).responses[0].error_code, 0);
    Sharer::new(p.connect(), &group, "first", topic).joined()
}

pub fn produce(p: &mut Probe, topic: &Topic, batches: &[usize]) {
    for &records in batches {
        p.call(&millrace_harness::requests::produce(topic, 0, plain(records)));
    }
}

/// Clients take ranges that continue each other as one, and a partition with no news as one left out.
fn tidy(p: &Probe, answer: &mut ShareFetchResponse) {
    for topic in &mut answer.responses {
        for partition in &mut topic.partitions {
            partition.records = partition.records.take().map(|records| p.summary(records));
            partition.acquired_records.dedup_by(|next, last| {
                let continues = (last.last_offset + 1, last.delivery_count)
                    == (next.first_offset, next.delivery_count);
                last.last_offset = if continues { next.last_offset } else { last.last_offset };
                continues
            });
        }
        topic.partitions.retain(|it| {
            it.error_code != 0 || it.acknowledge_error_code != 0 || !it.acquired_records.is_empty()
        });
    }
    answer.responses.retain(|topic| !topic.partitions.is_empty());
}

fn ask(p: &mut Probe, label: &str, request: ShareFetchRequest) {
    p.ask_with(label, &request, tidy);
}

/// Repeats a fetch until it acquires something, since Kafka loads and releases in the background.
pub fn poll_with(
    p: &mut Probe,
    label: &str,
    member: &mut Sharer,
    change: impl Fn(ShareFetchRequest) -> ShareFetchRequest,
) {
    let mut answer = wait_for_some(|| {
        let answer = p.call(&change(member.fetch_request(&[]).with_max_wait_ms(500)));
        (!Sharer::acquired(&answer).is_empty()).then_some(answer)
    });
    tidy(p, &mut answer);
    p.note(label, &answer);
}

pub fn poll(p: &mut Probe, label: &str, member: &mut Sharer) {
    poll_with(p, label, member, |request| request);
}

pub fn say(p: &mut Probe, label: &str, member: &mut Sharer, said: &[Said]) {
    p.ask(label, &member.acknowledge_request(said));
}

fn sessions(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let mut a = member(p, "g", &topic, &[EARLIEST]);
    produce(p, &topic, &[2]);
    let mut at = |epoch, said: &[Said]| {
        a.session_epoch = epoch;
        let fetch = a.fetch_request(said);
        a.session_epoch = epoch;
        (fetch, a.acknowledge_request(said))
    };
    for (what, epoch) in [("continue", 1), ("close", -1), ("below -1", -2)] {
        ask(p, &format!("no session: {what}"), at(epoch, &[]).0);
        p.ask(&format!("no session: {what} by acknowledging"), &at(epoch, &[]).1);
    }
    p.ask("open by acknowledging", &at(0, &[]).1);
    ask(p, "open with verdicts", at(0, &[(0, 0, ACCEPT)]).0);
    ask(p, "no group", at(0, &[]).0.with_group_id(None));
    ask(p, "no member", at(0, &[]).0.with_member_id(None));
    ask(p, "an empty member id", at(0, &[]).0.with_member_id(Some(text(""))));
    ask(p, "a long member id", at(0, &[]).0.with_member_id(Some(text(&"m".repeat(37)))));

    a.session_epoch = 0;
    poll(p, "open", &mut a);
    ask(p, "nothing left", a.fetch_request(&[]));
    ask(p, "a wrong epoch", a.fetch_request(&[]).with_share_session_epoch(1000));
    a.session_epoch = 0;
    ask(p, "open again", a.fetch_request(&[]));
    say(p, "it kept its records", &mut a, &[(0, 0, ACCEPT)]);
    a.session_epoch = -1;
    say(p, "close", &mut a, &[]);
    poll(p, "closing released the rest", &mut a);
    a.session_epoch = -1;
    ask(p, "close by fetching", a.fetch_request(&[(1, 1, ACCEPT)]));

    let mut stray = Sharer::new(p.connect(), &a.group, "stray", &p.missing_topic());
    ask(p, "a missing topic", stray.fetch_request(&[]));
    say(p, "verdicts on a missing topic", &mut stray, &[(0, 0, ACCEPT)]);
    let mut stray = Sharer { partition: 7, ..Sharer::new(p.connect(), &a.group, "stray", &topic) };
    ask(p, "a missing partition", stray.fetch_request(&[]));
    say(p, "verdicts on a missing partition", &mut stray, &[(0, 0, ACCEPT)]);
}

fn verdicts(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let mut a = member(p, "g", &topic, &[EARLIEST]);
    let mut b = Sharer::new(p.connect(), &a.group, "second", &topic);
    produce(p, &topic, &[4, 4, 4]);
    poll_with(p, "whole batches", &mut a, |request| request.with_max_records(5));
    poll(p, "the rest", &mut b);
    let refused: [(_, &[Said]); 9] = [
        ("another's", &[(8, 9, ACCEPT)]),
        ("partly another's", &[(0, 0, ACCEPT), (7, 8, ACCEPT)]),
        ("never acquired", &[(20, 21, ACCEPT)]),
        ("backwards", &[(2, 1, ACCEPT)]),
        ("out of order", &[(3, 4, ACCEPT), (0, 1, ACCEPT)]),
        ("no types", &[(0, 1, &[])]),
        ("too few types", &[(0, 2, &[1, 1])]),
        ("an unknown type", &[(0, 0, &[9])]),
        ("an unannounced renewal", &[(0, 0, &[Sharer::RENEW])]),
    ];
    refused.into_iter().for_each(|(what, said)| say(p, what, &mut a, said));
    let each = [Sharer::ACCEPT, Sharer::RELEASE, Sharer::REJECT, Sharer::GAP, Sharer::RELEASE];
    say(p, "one of each", &mut a, &[(0, 4, &each)]);
    say(p, "accepted before, below the start", &mut a, &[(0, 0, ACCEPT)]);
    say(p, "rejected before", &mut a, &[(2, 2, ACCEPT)]);
    say(p, "released before", &mut a, &[(1, 1, ACCEPT)]);
    poll(p, "what was released", &mut b);
    ask(p, "accept and fetch", b.fetch_request(&[(1, 1, ACCEPT), (4, 4, ACCEPT)]));
    ask(p, "fail to accept, and fetch", b.fetch_request(&[(5, 5, ACCEPT)]));
    if p.version::<ShareFetchRequest>() >= 2 {
        let renew = [(5, 6, &[Sharer::RENEW, Sharer::ACCEPT][..])];
        p.ask("renew", &a.acknowledge_request(&renew).with_is_renew_ack(true));
        let renewal = a.fetch_request(&[(5, 5, &[Sharer::RENEW])]).with_is_renew_ack(true);
        ask(p, "renew and fetch", renewal.clone());
        let only =
            |it: &mut ShareFetchRequest| (it.min_bytes, it.max_bytes, it.max_records) = (0, 0, 0);
        ask(p, "renew by a fetch of nothing", changed(renewal, only));
        p.call(&Sharer::configure(&a.group, &[("share.renew.acknowledge.enable", "false")]));
        let renewal = a.acknowledge_request(&[(5, 5, &[Sharer::RENEW])]);
        p.ask("renewal is disabled", &renewal.with_is_renew_ack(true));
    }
}

fn limits(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let mut a = member(p, "deliveries", &topic, &[EARLIEST]);
    produce(p, &topic, &[8]);
    for (delivery, last) in [(1, 7), (2, 7), (3, 7), (4, 3), (5, 0)] {
        poll(p, &format!("delivery {delivery}"), &mut a);
        say(p, &format!("release {delivery}"), &mut a, &[(0, last, RELEASE)]);
    }
    poll(p, "the first is given up on", &mut a);

    produce(p, &topic, &[60, 60, 60]);
    let cap = ("share.partition.max.record.locks", "100");
    let mut a = member(p, "cap", &topic, &[EARLIEST, cap]);
    poll_with(p, "an exact number", &mut a, |it| it.with_share_acquire_mode(1).with_max_records(3));
    poll(p, "up to the cap", &mut a);
    say(p, "all but the first", &mut a, &[(1, 127, ACCEPT)]);
    ask(p, "at the cap", a.fetch_request(&[]));
    say(p, "the first", &mut a, &[(0, 0, ACCEPT)]);
    ask(p, "no bytes, no records", a.fetch_request(&[]).with_max_bytes(0));
    poll_with(p, "one batch past the bytes", &mut a, |request| request.with_max_bytes(1));
}

fn starts(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let (now, hour) = (millrace_harness::now().0, 3_600_000);
    let mut by_time =
        member(p, "by time", &topic, &[("share.auto.offset.reset", "by_duration:PT2H")]);
    let mut trimmed = member(p, "trimmed", &topic, &[EARLIEST]);
    let batch = stamped(millrace_wire::Codec::None, &[now - 3 * hour, now - hour, now - hour]);
    p.call(&millrace_harness::requests::produce(&topic, 0, batch));
    // The two brokers are played at different times, so their records differ.
    p.note("by duration", &by_time.poll());
    p.note("the first batch", &trimmed.poll());
    produce(p, &topic, &[3, 3]);
    p.call(&delete_records(&[(&topic, 0, 6)]));
    poll(p, "after a deletion", &mut trimmed);
    say(p, "deleted meanwhile", &mut trimmed, &[(0, 2, ACCEPT)]);

    let values = ["", "LATEST", "none", "by_duration", "by_duration:", "by_duration:-PT1H"];
    let durations = ["P1D", "p1dt2h3m4.5s", "PT0S", "P", "PT", "P1Y", "PT1M1H", "1H", "PT1.5H"];
    let durations = durations.map(|duration| format!("by_duration:{duration}"));
    let resets = values.into_iter().chain(durations.iter().map(String::as_str));
    let others = [
        ("share.isolation.level", "READ_COMMITTED"),
        ("share.isolation.level", "read_committed"),
        ("share.record.lock.duration.ms", "14999"),
        ("share.record.lock.duration.ms", "60001"),
        ("share.delivery.count.limit", "11"),
        ("share.partition.max.record.locks", "4001"),
    ];
    for config in resets.map(|value| ("share.auto.offset.reset", value)).chain(others) {
        p.ask(&format!("set {config:?}"), &Sharer::configure(&p.name("configs"), &[config]));
    }
}
