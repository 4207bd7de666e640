//! The transaction coordinator, and offsets in transactions.

use std::fmt::Debug;
use std::sync::Mutex;

use kafka_protocol::ResponseError::{
    ConcurrentTransactions, CoordinatorLoadInProgress, CoordinatorNotAvailable, InvalidTxnState,
    NotCoordinator, TransactionAbortable,
};
use kafka_protocol::messages::ApiKey::{
    AddOffsetsToTxn, AddPartitionsToTxn, DescribeTransactions, EndTxn, FindCoordinator,
    InitProducerId, ListTransactions, TxnOffsetCommit,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use millrace_harness::{Topic, Transactor, text, wait_for, wait_for_some};

use crate::differential::build::{
    changed, commit, committed, delete_groups, find_coordinator, texts,
};
use crate::differential::member::Member;
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("transactional ids", &[InitProducerId, FindCoordinator], ids),
    Case::written("adding to transactions", &[AddPartitionsToTxn, AddOffsetsToTxn], adding),
    Case::written("ending transactions", &[EndTxn], ending),
    Case::written("offsets in transactions", &[TxnOffsetCommit], offsets),
    Case::written("listing transactions", &[ListTransactions, DescribeTransactions], listing),
];

/// Asks until the answer is not "ask again", which Kafka says where Millrace waits.
fn insist<R: Request<Response: Debug>>(
    p: &mut Probe,
    label: &str,
    request: &R,
    code: fn(&R::Response) -> i16,
) -> R::Response {
    let passing = [
        ConcurrentTransactions,
        CoordinatorLoadInProgress,
        CoordinatorNotAvailable,
        NotCoordinator,
    ];
    let is_final = |answer: &R::Response| passing.iter().all(|it| it.code() != code(answer));
    let answer = wait_for_some(|| Some(p.call(request)).filter(is_final));
    p.note(label, &answer);
    answer
}

fn init(p: &mut Probe, label: &str, own: &Transactor) -> Transactor {
    let given = insist(p, label, &own.init(), |it| it.error_code);
    Transactor { id: own.id.clone(), producer: given.producer_id.0, epoch: given.producer_epoch }
}

pub fn start(p: &mut Probe, name: &str) -> Transactor {
    let own = Transactor::new(&p.name(name));
    wait_for(|| p.client.call(3, &find_coordinator(3, 1, &[&own.id])).error_code == 0);
    init(p, &format!("{name} starts"), &own)
}

/// Waits until the markers are written, and writes down what is left.
fn settle(p: &mut Probe, label: &str, own: &Transactor) {
    let state = |p: &mut Probe| p.call(&own.describe()).transaction_states.remove(0);
    wait_for(|| !state(p).transaction_state.starts_with("Prepare"));
    p.ask_with(&format!("{label}: described"), &own.describe(), |_, answer| {
        answer.transaction_states[0].topics.iter_mut().for_each(|it| it.partitions.sort_unstable());
    });
}

pub fn begin(p: &mut Probe, own: &Transactor, topic: &Topic) {
    let added = p.call(&own.add(&[(topic, 0)])).results_by_topic_v3_and_below;
    assert_eq!(added[0].results_by_partition[0].partition_error_code, 0);
}

/// Ends a transaction, and takes the epoch that the answer may give.
pub fn end(p: &mut Probe, label: &str, own: &mut Transactor, commit: bool) {
    let answer = insist(p, label, &own.end(commit), |it| it.error_code);
    own.epoch = own.epoch.max(answer.producer_epoch);
    settle(p, label, own);
}

fn ids(p: &mut Probe) {
    let (topic, first) = (p.topic("t", 1, &[]), start(p, "id"));
    let (fresh, version) = (Transactor::new(&first.id), p.version::<FindCoordinatorRequest>());
    p.ask("its coordinator", &find_coordinator(version, 1, &[&first.id]));
    p.ask("the coordinator of no name", &find_coordinator(version, 1, &[""]));
    for timeout_ms in [-1, 0, 900_001] {
        p.ask(
            &format!("timeout {timeout_ms}"),
            &fresh.init().with_transaction_timeout_ms(timeout_ms),
        );
    }
    let second = init(p, "a successor", &fresh);
    begin(p, &second, &topic);
    let third = init(p, "a successor during a transaction", &fresh);
    settle(p, "after the successors", &third);
    if p.version::<InitProducerIdRequest>() >= 3 {
        init(p, "a fenced epoch", &second);
        init(p, "a future epoch", &third.in_epoch(99));
        init(p, "another producer id", &Transactor { producer: 1 << 40, ..third.clone() });
        init(p, "a recovery", &third);
        let recovered = init(p, "the recovery again", &third);
        begin(p, &recovered, &topic);
        init(p, "a recovery during a transaction", &recovered);
        init(p, "a recovery of an unknown id", &Transactor { id: p.name("other"), ..third });
    }
}

/// Requests of a producer that is not the id's owner.
fn strangers(p: &Probe, own: &Transactor) -> [(&'static str, Transactor); 5] {
    [
        ("an old epoch", own.in_epoch(own.epoch - 2)),
        ("a future epoch", own.in_epoch(99)),
        ("another producer id", Transactor { producer: 1 << 40, ..own.clone() }),
        ("an unknown id", Transactor { id: p.name("unknown"), ..own.clone() }),
        ("no id", Transactor { id: String::new(), ..own.clone() }),
    ]
}

fn adding(p: &mut Probe) {
    let (topic, missing, group) = (p.topic("t", 3, &[]), p.missing_topic(), p.name("g"));
    let own = start(p, "id");
    for (what, stranger) in strangers(p, &own) {
        p.ask(&format!("a partition with {what}"), &stranger.add(&[(&topic, 0)]));
        p.ask(&format!("a group with {what}"), &stranger.add_group(&group));
    }
    let requests = [
        ("good and bad", own.add(&[(&topic, 0), (&topic, 3), (&topic, -1), (&missing, 0)])),
        ("nothing", own.add(&[])),
        ("repeats", own.add(&[(&topic, 2), (&topic, 0), (&topic, 2)])),
        ("old and new", own.add(&[(&topic, 0), (&topic, 1)])),
    ];
    for (what, request) in requests {
        p.ask(what, &request);
        settle(p, what, &own);
    }
    p.ask("a group", &own.add_group(&group));
    p.ask("a group with no name", &own.add_group(""));
    settle(p, "with the group", &own);
}

fn ending(p: &mut Probe) {
    let (topic, mut own) = (p.topic("t", 1, &[]), start(p, "id"));
    end(p, "a commit of nothing", &mut own, true);
    end(p, "an abort of nothing", &mut own, false);
    for (what, commit) in [("commit", true), ("abort", false)] {
        begin(p, &own, &topic);
        for (how, mut stranger) in strangers(p, &own) {
            end(p, &format!("{what} with {how}"), &mut stranger, commit);
        }
        let before = own.clone();
        end(p, what, &mut own, commit);
        end(p, &format!("{what} again"), &mut before.clone(), commit);
        end(p, &format!("{what} reversed"), &mut before.clone(), !commit);
        end(p, &format!("a commit after {what}"), &mut own, true);
        end(p, &format!("an abort after {what}"), &mut own, false);
    }
    let markers = p.client.end_offset(&topic, 0);
    p.note("markers", &markers);

    let brief = Transactor::new(&own.id).init().with_transaction_timeout_ms(1);
    own.epoch = insist(p, "a brief timeout", &brief, |it| it.error_code).producer_epoch;
    begin(p, &own, &topic);
    wait_for(|| {
        &*p.call(&own.describe()).transaction_states[0].transaction_state == "CompleteAbort"
    });
    end(p, "a commit after the timeout", &mut own.clone(), true);
    end(p, "an abort after the timeout", &mut own.clone(), false);
    init(p, "a recovery after the timeout", &own);
}

fn offsets(p: &mut Probe) {
    let (topic, missing, group) = (p.topic("t", 2, &[]), p.missing_topic(), p.name("g"));
    let (mut own, version) = (start(p, "id"), p.version::<OffsetFetchRequest>());
    let read = |p: &mut Probe, label: &str| {
        let some = committed(version, &group, Some(&[(&topic, 0, 0), (&topic, 1, 0)]));
        p.ask(&format!("{label}: fetched"), &some);
        p.ask(&format!("{label}: fetched stable"), &some.with_require_stable(true));
        let all = committed(version, &group, None).with_require_stable(true);
        p.ask(&format!("{label}: all stable"), &all);
    };
    // Kafka verifies concurrent requests together, and picks the code by the version of the first.
    p.ask_with("before the group is added", &own.commit(&group, &topic, 0, 1), |_, answer| {
        let code = &mut answer.topics[0].partitions[0].error_code;
        if *code == TransactionAbortable.code() {
            *code = InvalidTxnState.code();
        }
    });
    for (offset, what, commits) in [(2, "commit", true), (3, "abort", false)] {
        p.call(&own.add_group(&group));
        p.ask(&format!("before the {what}"), &own.commit(&group, &topic, 0, offset));
        read(p, &format!("before the {what}"));
        end(p, what, &mut own, commits);
        read(p, &format!("after the {what}"));
    }

    p.call(&own.add_group(&group));
    for (what, stranger) in strangers(p, &own) {
        // Kafka fails a check of an id when another comes for it, and all scripts share the empty id.
        static EMPTY_ID: Mutex<()> = Mutex::new(());
        let _alone = stranger.id.is_empty().then(|| EMPTY_ID.lock());
        p.ask(what, &stranger.commit(&group, &topic, 0, 4));
    }
    p.ask("a missing topic", &own.commit(&group, &missing, 0, 4));
    p.ask("a missing partition", &own.commit(&group, &topic, 2, 4));
    let long = changed(own.commit(&group, &topic, 0, 4), |it| {
        it.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4097)));
    });
    p.ask("too long a note", &long);
    p.ask("before a plain commit", &own.commit(&group, &topic, 0, 5));
    p.call(&commit(&group, &[(&topic, 0, 6)]));
    end(p, "after a plain commit", &mut own, true);
    read(p, "after a plain commit");

    p.call(&own.add_group(&group));
    p.ask("before a deletion", &own.commit(&group, &topic, 1, 7));
    p.ask("the deletion", &delete_groups(&[&group]));
    end(p, "after a deletion", &mut own, true);
    read(p, "after a deletion");
    members(p, &own, &topic);
}

fn members(p: &mut Probe, own: &Transactor, topic: &Topic) {
    let mut member = Member::of(&p.name("live"));
    p.call(&own.add_group(&member.group));
    let by = |member: &Member| {
        (own.commit(&member.group, topic, 0, 1))
            .with_member_id(member.id.clone())
            .with_generation_id_or_member_epoch(member.generation)
    };
    p.ask("a generation of no group", &by(&member.in_generation(1)));
    member.join_now(p, "a member joins");
    p.ask("a member before its assignment", &by(&member));
    p.ask("another generation", &by(&member.in_generation(9)));
    p.ask("no generation", &by(&member.in_generation(-1)));
    p.ask("another member", &by(&member.with_id("stranger")));
    p.ask("no member", &own.commit(&member.group, topic, 0, 1));
}

fn listing(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let [idle, open, mut done] = ["idle", "open", "done"].map(|name| start(p, name));
    begin(p, &open, &topic);
    begin(p, &done, &topic);
    end(p, "done ends", &mut done, true);
    let all = ListTransactionsRequest::default;
    let like = |pattern: &str| all().with_transactional_id_pattern(Some(text(pattern)));
    let requests = [
        ("all", all()),
        ("by state", all().with_state_filters(texts(&["Ongoing", "Empty", "Dead"]))),
        ("by an unknown state", all().with_state_filters(texts(&["ongoing"]))),
        ("by producer", all().with_producer_id_filters(vec![done.producer.into(), (-1).into()])),
        ("by age", all().with_duration_filter(86_400_000)),
        ("by a pattern", like(".*(idle|done)")),
        ("by a part", like("idle")),
        ("by an empty pattern", like("")),
        ("by a bad pattern", like("(")),
    ];
    for (what, request) in requests {
        p.ask_with(what, &request, |p, it| {
            it.transaction_states.retain(|it| p.owns(&it.transactional_id))
        });
    }
    let ids = texts(&[&idle.id, &open.id, &p.name("unknown"), "", &idle.id]);
    p.ask("several", &DescribeTransactionsRequest::default().with_transactional_ids(ids));
}
