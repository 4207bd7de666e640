//! Transactions from end to end, on one real node and on three.

mod failover;
pub mod producer;
mod reading;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ListTransactionsRequest;
use millrace_harness::{Cluster, Node, Topic, Transactor, text, wait_for};

use self::producer::*;
use crate::groups::requests::TOPIC;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn start(settings: &[(&str, &str)]) -> (Cluster, Topic) {
    let few =
        [("transaction.state.log.num.partitions", "2"), ("offsets.topic.num.partitions", "2")];
    let cluster = Cluster::of(Node::start(BINARY, &[&few, settings].concat()));
    let topic = cluster.create_topic(TOPIC, 2, &[]);
    (cluster, topic)
}

/// What [`settled`] gives when every partition has the same values.
fn everywhere(values: &str, partitions: usize, offset: i64) -> (Vec<String>, i64) {
    (vec![values.to_owned(); partitions], offset)
}

#[test]
fn messages_and_offsets_count_together_or_not_at_all() {
    for protocol in PROTOCOLS {
        let (cluster, topic) = start(&[]);
        let mut producer = Producer::start(&cluster, "t", protocol);
        for (offset, value) in (1..).zip(["a", "-", "b", "c", "-"]) {
            producer.fill(&cluster, &topic, 2, value, offset);
            assert_eq!(stable_offset(&cluster), Err(UnstableOffsetCommit));
            assert_eq!(producer.end(&cluster, value != "-"), Ok(()));
        }
        assert_eq!(settled(&cluster, &topic, 2), everywhere("a b c", 2, 4));
    }
}

#[test]
fn what_comes_after_the_end_is_refused_and_opens_nothing() {
    for (protocol, refusal) in
        PROTOCOLS.into_iter().zip([TransactionAbortable, InvalidProducerEpoch])
    {
        let (cluster, topic) = start(&[]);
        let mut producer = Producer::start(&cluster, "t", protocol);
        producer.fill(&cluster, &topic, 1, "a", 1);
        let mut late = producer.clone();
        assert_eq!(producer.end(&cluster, true), Ok(()));
        assert_eq!(late.produce(&cluster, &topic, 1, "late"), Err(refusal));
        assert_eq!(late.produce(&cluster, &topic, 0, "late"), Err(refusal));
        assert_eq!(late.send_offset(&cluster, &topic, 2), Err(refusal));
        assert_eq!(late.end(&cluster, true), Ok(()));
        assert_eq!(settled(&cluster, &topic, 2), (vec!["a".into(), String::new()], 1));
    }
}

#[test]
fn a_new_producer_fences_the_old_one_and_aborts_its_transaction() {
    for protocol in PROTOCOLS {
        let (cluster, topic) = start(&[]);
        let mut old = Producer::start(&cluster, "t", protocol);
        old.fill(&cluster, &topic, 2, "old", 1);
        let mut new = Producer::start(&cluster, "t", protocol);
        assert_eq!(old.produce(&cluster, &topic, 0, "old"), Err(InvalidProducerEpoch));
        assert_eq!(old.send_offset(&cluster, &topic, 2), Err(InvalidProducerEpoch));
        assert_eq!(
            (old.end(&cluster, true), stable_offset(&cluster)),
            (Err(ProducerFenced), Ok(-1))
        );
        new.fill(&cluster, &topic, 2, "new", 3);
        assert_eq!(new.end(&cluster, true), Ok(()));
        assert_eq!(settled(&cluster, &topic, 2), everywhere("new", 2, 3));
    }
}

#[test]
fn an_abandoned_transaction_is_aborted_and_its_id_expires_with_no_request_to_prompt_it() {
    let (mut cluster, topic) = start(&[]);
    let mut producer = Producer::start(&cluster, "t", Protocol::Second);
    // On a slow machine the first timeouts may pass before the writes are in.
    for timeout_ms in (0..).map(|attempt| 500 << attempt) {
        let init = Transactor::new("t").init().with_transaction_timeout_ms(timeout_ms);
        assert_eq!(producer.init(&cluster, &init), Ok(()));
        if producer
            .write(&cluster, &topic, 0, "a")
            .and(producer.commit_offset(&cluster, &topic, 1))
            .is_ok()
        {
            break;
        }
    }
    assert_eq!(settled(&cluster, &topic, 1), everywhere("", 1, -1));
    cluster[1].set("transactional.id.expiration.ms", "1");
    cluster[1].restart();
    wait_for(|| producer.state(&cluster).is_empty());
    assert_eq!(producer.end(&cluster, true), Err(InvalidProducerIdMapping));
}

#[test]
fn a_transaction_outlives_crashes_before_and_after_its_end() {
    for protocol in PROTOCOLS {
        let (mut cluster, topic) = start(&[]);
        let mut producer = Producer::start(&cluster, "t", protocol);
        producer.fill(&cluster, &topic, 2, "a", 1);
        for _ in 0..2 {
            cluster[1].kill();
            cluster[1].restart();
            assert_eq!(producer.clone().end(&cluster, true), Ok(()));
        }
        assert_eq!(settled(&cluster, &topic, 2), everywhere("a", 2, 1));
    }
}

#[test]
fn a_deleted_topic_holds_nothing_up_and_its_successor_gets_no_marker() {
    let (cluster, topic) = start(&[]);
    let doomed = cluster.create_topic("doomed", 1, &[]);
    let mut producer = Producer::start(&cluster, "t", Protocol::Second);
    producer.fill(&cluster, &doomed, 1, "a", 1);
    producer.fill(&cluster, &topic, 2, "a", 1);
    cluster.client().delete_topic(&doomed);
    let successor = cluster.create_topic("doomed", 1, &[]);
    assert_eq!(producer.end(&cluster, true), Ok(()));
    wait_for(|| producer.state(&cluster) == "CompleteCommit");
    assert_eq!(settled(&cluster, &topic, 2), everywhere("a", 2, 1));
    assert_eq!(cluster.client().end_offset(&successor, 0), 0);
}

#[test]
fn an_internal_topic_in_a_transaction_holds_nothing_up() {
    let (cluster, _) = start(&[]);
    let mut producer = Producer::start(&cluster, "t", Protocol::First);
    let own = cluster.client().find_topic("__transaction_state").unwrap();
    assert_eq!(producer.write(&cluster, &own, 0, "a"), Err(InvalidTopicException));
    assert_eq!(producer.end(&cluster, true), Ok(()));
    wait_for(|| producer.state(&cluster) == "CompleteCommit");
}

#[test]
fn a_flood_of_ids_is_refused_and_the_established_ones_work() {
    let (cluster, topic) = start(&[("memory.max.bytes", "33554432")]);
    let mut producer = Producer::start(&cluster, "t", Protocol::Second);
    let mut client = cluster.client();
    let mut codes =
        (0..1000).map(|n| client.call(5, &Transactor::new(&format!("{n:30000}")).init()));
    assert_eq!(codes.find(|it| it.error_code != 0).unwrap().error_code, PolicyViolation.code());
    assert!(cluster[1].log().contains("transactional ids hold"));
    producer.fill(&cluster, &topic, 2, "a", 1);
    assert_eq!(producer.end(&cluster, true), Ok(()));
    assert_eq!(settled(&cluster, &topic, 2), everywhere("a", 2, 1));
    let list =
        ListTransactionsRequest::default().with_transactional_id_pattern(Some(text("[a-z]")));
    assert_eq!(client.call(2, &list).transaction_states.len(), 1);
}
