//! The life of a cloud topic on real nodes, whatever the store.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use millrace_harness::{Client, Cluster, PATIENT, Topic, requests, text, wait_for};

pub const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
pub const OFTEN: (&str, &str) = ("log.retention.check.interval.ms", "200");
pub const EARLIEST_LOCAL: i64 = -4;
pub const LAST_UPLOADED: i64 = -5;
pub const NEXT_TO_UPLOAD: i64 = -6;

/// Each message is soon only in the store.
pub const COLD: &[(&str, &str)] =
    &[("storage.engine", "cloud"), ("segment.ms", "100"), ("local.retention.ms", "1")];

pub fn value(number: i64) -> Vec<u8> {
    format!("{number:09} ").repeat(5000).into_bytes()
}

/// Writes messages of 50 kB to partition 0, ten to a batch.
pub fn write(client: &mut Client, topic: &Topic, offsets: std::ops::Range<i64>) {
    for first in offsets.step_by(10) {
        let values = Vec::from_iter((first..first + 10).map(value));
        assert_eq!(client.produce(topic, 0, &values), first);
    }
}

/// -1 while the node cannot say.
pub fn offset_at(client: &mut Client, topic: &Topic, time: i64) -> i64 {
    client.call(11, &requests::list_offsets(topic, 0, time)).topics[0].partitions[0].offset
}

pub fn await_cold(client: &mut Client, topic: &Topic, end: i64) {
    wait_for(|| offset_at(client, topic, EARLIEST_LOCAL) == end);
}

#[track_caller]
pub fn assert_holds(client: &mut Client, topic: &Topic, offsets: std::ops::Range<i64>) {
    let messages = client.fetch_all(topic, 0);
    assert_eq!(Vec::from_iter(messages.iter().map(|it| it.offset)), Vec::from_iter(offsets));
    assert!(messages.iter().all(|it| it.value == Some(value(it.offset))));
}

pub fn delete_below(client: &mut Client, topic: &Topic, offset: i64) -> i64 {
    let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
    let topic =
        DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(partitions);
    let request = DeleteRecordsRequest::default().with_timeout_ms(60_000).with_topics(vec![topic]);
    client.call(2, &request).topics[0].partitions[0].low_watermark
}

/// It is uploaded, moves to a node that copies none of it, loses records, and is deleted.
/// `keys` lists the store.
pub fn live(store: &[(&str, &str)], keys: impl Fn() -> Vec<String>) {
    let cluster = Cluster::start(BINARY, 2, &[PATIENT, &[OFTEN], store].concat());
    let cached = [("storage.engine", "cloud"), ("segment.ms", "100"), ("segment.bytes", "1048576")];
    let topic = cluster
        .client()
        .create(requests::creatable("events", 1, &cached).with_replication_factor(1));
    let first = cluster.leader(&topic, 0);
    let mut client = cluster[first].client();
    write(&mut client, &topic, 0..100);
    wait_for(|| offset_at(&mut client, &topic, LAST_UPLOADED) == 99);
    assert_eq!(offset_at(&mut client, &topic, NEXT_TO_UPLOAD), 100);
    assert_eq!(offset_at(&mut client, &topic, EARLIEST_LOCAL), 0);

    let second = 3 - first;
    let moved = client.call(0, &requests::reassign(&topic, 0, Some(&[second])));
    assert_eq!(moved.responses[0].partitions[0].error_code, 0);
    let mut client = cluster[second].client();
    await_cold(&mut client, &topic, 100);
    wait_for(|| offset_at(&mut client, &topic, requests::LATEST) == 100);
    write(&mut client, &topic, 100..110);
    assert_holds(&mut client, &topic, 0..110);

    wait_for(|| offset_at(&mut client, &topic, LAST_UPLOADED) == 109);
    assert_eq!(delete_below(&mut client, &topic, 105), 105);
    assert_holds(&mut client, &topic, 105..110);
    // One segment, and the manifest.
    wait_for(|| keys().len() == 2);
    client.delete_topic(&topic);
    wait_for(|| keys().is_empty());
}

/// The keys in the store at `url`.
pub fn keys_in(url: &str, access: &millrace_cloud::Access) -> Vec<String> {
    let store = millrace_cloud::open(url, access).expect("a store");
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    runtime.block_on(async { store.list(String::new()).await }).expect("a list")
}
