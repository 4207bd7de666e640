//! Transactions as a partition has them: writes, markers, the stable offset, and its producers.

use kafka_protocol::ResponseError::{InvalidTxnState, TransactionAbortable};
use kafka_protocol::messages::ApiKey::{
    DescribeProducers, Fetch, ListOffsets, Produce, WriteTxnMarkers,
};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{DescribeProducersRequest, ProduceRequest, WriteTxnMarkersRequest};
use millrace_harness::requests::{LATEST, fetch, list_offsets, produce};
use millrace_harness::{Topic, Transactor, text};

use super::transactions::{begin, end, start};
use crate::differential::batches::{CHOSEN_PRODUCER_IDS, at, forged, plain, sequenced, time};
use crate::differential::build::delete_records;
use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[
    Case::written("transactional writes", &[Produce], writes),
    Case::written("reading committed", &[Fetch, ListOffsets], reads),
    Case::written("markers", &[WriteTxnMarkers, DescribeProducers], markers),
];

fn describe(topic: &Topic, partitions: &[i32]) -> DescribeProducersRequest {
    let topic = TopicRequest::default().with_name(text(&topic.name));
    DescribeProducersRequest::default()
        .with_topics(vec![topic.with_partition_indexes(partitions.to_vec())])
}

fn with_forged(mut request: ProduceRequest, at: usize, bytes: &[u8]) -> ProduceRequest {
    let records = &mut request.topic_data[0].partition_data[0].records;
    *records = records.as_ref().map(|batch| forged(batch, at, bytes));
    request
}

/// Kafka verifies concurrent writes together, and picks the code by the version of the first.
fn ask_unverified(p: &mut Probe, label: &str, request: &ProduceRequest) {
    p.ask_with(label, request, |_, answer| {
        let code = &mut answer.responses[0].partition_responses[0].error_code;
        if *code == TransactionAbortable.code() {
            *code = InvalidTxnState.code();
        }
    });
}

fn writes(p: &mut Probe) {
    let (topic, mut own) = (p.topic("t", 2, &[]), start(p, "id"));
    p.call(&produce(&topic, 0, plain(1)));
    begin(p, &own, &topic);
    let times = [time(0).to_be_bytes(); 2];
    let first =
        with_forged(own.produce(&topic, 0, 0, "a"), at::BASE_TIMESTAMP, times.as_flattened());
    p.ask("without its id", &first.clone().with_transactional_id(None));
    p.ask("under another id", &first.clone().with_transactional_id(Some(text(&p.name("other")))));
    p.ask("in a future epoch", &own.in_epoch(9).produce(&topic, 0, 0, "a"));
    p.ask("first", &first);
    p.ask("retry", &first);
    p.ask("gap", &own.produce(&topic, 0, 2, "c"));
    p.ask("second", &own.produce(&topic, 0, 1, "b"));
    let outside = with_forged(own.produce(&topic, 0, 2, "c"), at::ATTRIBUTES, &[0, 0]);
    p.ask("outside the transaction", &outside);
    ask_unverified(p, "to a partition that was not added", &own.produce(&topic, 1, 0, "a"));
    p.ask("to a missing partition", &own.produce(&topic, 2, 0, "a"));
    let late = own.produce(&topic, 0, 2, "c");
    end(p, "the commit", &mut own, true);
    ask_unverified(p, "after the end", &late);
    begin(p, &own, &topic);
    p.ask("the next transaction goes on counting", &own.produce(&topic, 0, 2, "c"));
    p.ask("the next transaction", &own.produce(&topic, 0, 0, "c"));
    p.ask("producers", &describe(&topic, &[0, 1]));
}

fn reads(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let [mut long, mut short] = ["long", "short"].map(|name| start(p, name));
    let write = |p: &mut Probe, own: &Transactor| {
        begin(p, own, &topic);
        p.ask("a write", &own.produce(&topic, 0, 0, "a"));
    };
    let look = |p: &mut Probe, when: &str, offsets: &[i64]| {
        for level in [0, 1] {
            for &offset in offsets {
                let request = fetch(&topic, 0, offset).with_isolation_level(level);
                p.fetch(&format!("{when}: level {level} from {offset}"), &request);
            }
            for time in [LATEST, 0] {
                let request = list_offsets(&topic, 0, time).with_isolation_level(level);
                p.ask(&format!("{when}: level {level} at {time}"), &request);
            }
        }
    };
    write(p, &short);
    look(p, "all is open", &[0, 1]);
    write(p, &long);
    end(p, "an abort", &mut short, false);
    look(p, "one is open", &[0, 1, 2, 3, 4]);
    for commit in [true, false] {
        write(p, &short);
        end(p, "another end", &mut short, commit);
    }
    p.call(&produce(&topic, 0, plain(2)));
    end(p, "the long one ends", &mut long, false);
    look(p, "none is open", &[0, 2, 3, 7, 9, 10]);
    write(p, &long);
    p.call(&produce(&topic, 0, plain(2)));
    p.ask("a deletion", &delete_records(&[(&topic, 0, 11)]));
    look(p, "the beginning is deleted", &[11]);
}

fn markers(p: &mut Probe) {
    let (topic, missing, own) = (p.topic("t", 2, &[]), p.missing_topic(), start(p, "id"));
    let abort = |topic: &Topic, partitions: &[i32], producer: i64, epoch, coordinator| {
        let topic = WritableTxnMarkerTopic::default().with_name(text(&topic.name));
        let marker = WritableTxnMarker::default()
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch)
            .with_coordinator_epoch(coordinator)
            .with_topics(vec![topic.with_partition_indexes(partitions.to_vec())]);
        WriteTxnMarkersRequest::default().with_markers(vec![marker])
    };
    p.ask("no producers", &describe(&topic, &[0, 2, -1]));
    p.ask("those of a missing topic", &describe(&missing, &[0]));
    p.call(&produce(&topic, 1, sequenced(1, 2, 0, 3)));
    begin(p, &own, &topic);
    p.call(&own.produce(&topic, 0, 0, "a"));
    p.ask("before", &describe(&topic, &[0, 1]));

    let other = CHOSEN_PRODUCER_IDS + 1;
    let requests = [
        ("an open transaction", abort(&topic, &[0], own.producer, own.epoch, 5)),
        ("again", abort(&topic, &[0], own.producer, own.epoch, 5)),
        ("an old coordinator", abort(&topic, &[0], own.producer, own.epoch, 4)),
        ("an old epoch", abort(&topic, &[1], other, 1, 0)),
        ("the same epoch", abort(&topic, &[1], other, 2, 0)),
        ("a new epoch", abort(&topic, &[1], other, 3, 0)),
        ("a stranger, and a missing partition", abort(&topic, &[1, 2], other + 1, 0, 0)),
        ("a missing topic", abort(&missing, &[0], other, 3, 0)),
    ];
    for (what, request) in requests {
        p.ask(what, &request);
        p.ask(&format!("after {what}"), &describe(&topic, &[0, 1]));
    }
    p.ask("a write in the fenced epoch", &produce(&topic, 1, sequenced(1, 2, 3, 1)));
    for partition in [0, 1] {
        p.fetch("read back", &fetch(&topic, partition, 0).with_isolation_level(1));
    }
}
