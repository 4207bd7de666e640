//! `kill -9` under load, and damaged files. A kill spares the page cache, so missing syncs are
//! left to the simulation.

use std::collections::VecDeque;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use millrace_harness::{Client, Node, Topic, now, requests, wait_for, wait_for_some};
use millrace_wire::{BatchBuilder, Codec, ProducerId, ProducerStamp, split_batches};

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const PARTITIONS: i32 = 2;
const PRODUCERS_PER_PARTITION: usize = 2;
const RECORDS_PER_BATCH: i32 = 3;
/// As many as a broker remembers of a producer.
const BATCHES_IN_FLIGHT: usize = 5;

/// What the threads of one run share.
struct Load {
    address: String,
    acknowledged: AtomicUsize,
    /// Producers start no new batch once this many are acknowledged, which bounds the data.
    allowed: AtomicUsize,
    over: AtomicBool,
}

impl Load {
    /// Runs `session` on one connection after another, until it ends without an error.
    fn persist(&self, mut session: impl FnMut(Client) -> io::Result<()>) {
        wait_for(|| Client::try_connect(&self.address).and_then(&mut session).is_ok());
    }
}

/// Ends the load when dropped, so that a failed test does not wait for its threads.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, SeqCst);
    }
}

/// A record that says whose it is, of a size from a few bytes to 300 KB.
fn value(producer: ProducerId, sequence: i32) -> Vec<u8> {
    let batch = i64::from(sequence / RECORDS_PER_BATCH) + producer.0;
    let len = [10, 300, 40, 5_000, 10, 1_300, 90, 30_000, 20, 700, 300_000][batch as usize % 11];
    let label = format!("{producer}:{sequence};");
    label.repeat(1 + len / label.len()).into_bytes()
}

fn batch(producer: ProducerId, number: usize) -> Bytes {
    let first_sequence = number as i32 * RECORDS_PER_BATCH;
    let last_sequence = first_sequence + RECORDS_PER_BATCH - 1;
    let mut batch = BatchBuilder::new(Codec::None);
    batch.producer(ProducerStamp { id: producer, epoch: 0, first_sequence, last_sequence });
    for sequence in first_sequence..=last_sequence {
        batch.push(now(), None, Some(&value(producer, sequence)), &[]);
    }
    batch.finish()
}

fn retry_if_retriable(code: i16) -> io::Result<()> {
    let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
    assert!(error.is_retriable(), "a client would give up on {error}");
    Err(io::Error::other(error))
}

fn new_producer(client: &mut Client) -> ProducerId {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let answer = wait_for_some(|| Some(client.call(4, &request)).filter(|it| it.error_code == 0));
    ProducerId(answer.producer_id.0)
}

/// Produces as an idempotent client does, and returns the offset that each batch was given.
fn produce(load: &Load, topic: &Topic, partition: i32, producer: ProducerId) -> Vec<i64> {
    let mut offsets = Vec::new();
    let mut unanswered: VecDeque<ProduceRequest> = VecDeque::new();
    load.persist(|mut client| {
        unanswered.iter().try_for_each(|request| client.try_send(12, request))?;
        loop {
            if unanswered.is_empty() {
                let is_allowed = || load.acknowledged.load(SeqCst) < load.allowed.load(SeqCst);
                wait_for(|| is_allowed() || load.over.load(SeqCst));
            }
            while unanswered.len() < BATCHES_IN_FLIGHT
                && !load.over.load(SeqCst)
                && load.acknowledged.load(SeqCst) < load.allowed.load(SeqCst)
            {
                let batch = batch(producer, offsets.len() + unanswered.len());
                let request = requests::produce(topic, partition, batch);
                unanswered.push_back(request.clone());
                client.try_send(12, &request)?;
            }
            if !unanswered.is_empty() {
                let response = client.try_receive::<ProduceRequest>(12)?;
                let answer = &response.responses[0].partition_responses[0];
                retry_if_retriable(answer.error_code)?;
                offsets.push(answer.base_offset);
                unanswered.pop_front();
                load.acknowledged.fetch_add(1, SeqCst);
            } else if load.over.load(SeqCst) {
                return Ok(());
            }
        }
    });
    offsets
}

/// Follows the end of a partition, and returns the offset and producer stamp of each batch seen.
fn follow(load: &Load, topic: &Topic, partition: i32) -> Vec<(i64, ProducerStamp)> {
    let (mut seen, mut next) = (Vec::new(), 0);
    load.persist(|mut client| {
        while !load.over.load(SeqCst) {
            let request = requests::fetch(topic, partition, next);
            let mut response =
                client.try_call(12, &request.with_min_bytes(1).with_max_wait_ms(100))?;
            let answer = response.responses.remove(0).partitions.remove(0);
            retry_if_retriable(answer.error_code)?;
            for batch in split_batches(answer.records.unwrap()) {
                let header = batch.unwrap().header();
                seen.push((header.base_offset.0, header.producer.unwrap()));
                next = header.end_offset().0;
            }
        }
        Ok(())
    });
    seen
}

/// What the clients of one partition were told.
struct History {
    produced: Vec<(ProducerId, Vec<i64>)>,
    followed: Vec<(i64, ProducerStamp)>,
}

impl History {
    fn check(&self, client: &mut Client, topic: &Topic, partition: i32) {
        let log = client.fetch_all(topic, partition);
        let name = format!("{}-{partition}", topic.name);
        assert!(log.iter().map(|it| it.offset).eq(0..log.len() as i64), "{name} has a gap");
        let holds = |offset: i64, producer, sequence| {
            log.get(offset as usize).is_some_and(|it| it.value == Some(value(producer, sequence)))
        };
        let mut records = 0;
        for (producer, offsets) in &self.produced {
            assert!(offsets.is_sorted(), "{name} reordered the batches of producer {producer}");
            let each = offsets.iter().flat_map(|base| *base..base + i64::from(RECORDS_PER_BATCH));
            for (offset, sequence) in each.zip(0..) {
                assert!(holds(offset, *producer, sequence), "{name} lost or changed {offset}");
                records += 1;
            }
        }
        assert_eq!(log.len(), records, "{name} holds a record twice");
        for (offset, stamp) in &self.followed {
            assert!(holds(*offset, stamp.id, stamp.first_sequence), "{name} took back {offset}");
        }
    }
}

/// `MILLRACE_KILLS` sets the number of kills.
#[test]
fn repeated_kills_under_idempotent_load_lose_and_repeat_nothing() {
    let kills = std::env::var("MILLRACE_KILLS").map_or(8, |text| text.parse().unwrap());
    let mut node = Node::start(BINARY, &[("log.segment.bytes", "4194304")]);
    let mut client = node.client();
    let topics = ["fsync", "buffered"]
        .map(|mode| client.create_topic(mode, PARTITIONS, &[("durability", mode)]));
    let partitions: Vec<_> =
        topics.iter().flat_map(|topic| (0..PARTITIONS).map(move |index| (topic, index))).collect();
    let load = &Load {
        address: node.bootstrap(),
        acknowledged: AtomicUsize::new(0),
        allowed: AtomicUsize::new(0),
        over: AtomicBool::new(false),
    };
    let histories = thread::scope(|scope| {
        let ending = Ending(load);
        let clients = partitions.iter().map(|&(topic, index)| {
            let producers = [(); PRODUCERS_PER_PARTITION].map(|()| {
                let id = new_producer(&mut client);
                scope.spawn(move || (id, produce(load, topic, index, id)))
            });
            (producers, scope.spawn(move || follow(load, topic, index)))
        });
        let clients: Vec<_> = clients.collect();
        for kill in 0..kills {
            let due = load.acknowledged.load(SeqCst) + [150, 1, 60, 20][kill % 4];
            load.allowed.store(due + 150, SeqCst);
            wait_for(|| load.acknowledged.load(SeqCst) >= due);
            node.kill();
            node.restart();
        }
        drop(ending);
        let histories = clients.into_iter().map(|(producers, follower)| History {
            produced: producers.map(|producer| producer.join().unwrap()).into(),
            followed: follower.join().unwrap(),
        });
        histories.collect::<Vec<_>>()
    });
    node.kill();
    node.restart();
    for (history, (topic, index)) in histories.iter().zip(partitions) {
        history.check(&mut node.client(), topic, index);
    }
}

/// The segment below `directory` that holds `needle`, and where.
pub fn find_in_segments(directory: &Path, needle: &[u8]) -> Option<(PathBuf, usize)> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).find_map(|path| {
        if path.is_dir() {
            return find_in_segments(&path, needle);
        }
        path.extension().filter(|extension| *extension == "log")?;
        let at = fs::read(&path).unwrap().windows(needle.len()).position(|it| it == needle)?;
        Some((path, at))
    })
}

#[test]
fn a_damaged_segment_is_named_and_left_alone_while_other_partitions_work() {
    let mut node = Node::start(BINARY, &[]);
    let topic = node.client().create_topic("orders", 2, &[]);
    for (partition, value) in [(0, "first"), (0, "the victim"), (0, "last"), (1, "bystander")] {
        node.client().produce(&topic, partition, &[value]);
    }
    assert!(node.stop().success());
    let (file, at) = find_in_segments(&node.data_dir(), b"the victim").unwrap();
    let mut damaged = fs::read(&file).unwrap();
    damaged[at] ^= 1;
    fs::write(&file, &damaged).unwrap();

    node.restart();
    let mut client = node.client();
    let fetched = client.call(12, &requests::fetch(&topic, 0, 1)).responses.remove(0).partitions;
    assert_eq!(fetched[0].error_code, ResponseError::KafkaStorageError.code());
    wait_for(|| node.log().contains(file.to_str().unwrap()));
    assert_eq!(client.produce(&topic, 1, &["goes on"]), 1);
    assert_eq!(client.fetch_all(&topic, 1).len(), 2);
    assert!(node.stop().success());
    assert_eq!(fs::read(&file).unwrap(), damaged);
}
