//! Moving a cloud partition, and reading it from the store while live traffic goes on.
//!
//! The partition has three replicas, and its leader's moves to a fourth node. That node then leads with only
//! the newest segment, so reading the partition there is a cold read.

use std::ops::ControlFlow::{Break, Continue};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use millrace_cloud::{Access, Keys};
use millrace_harness::{Client, Cluster, PATIENT, Seaweed, Topic, batch_of, requests, wait_for};
use millrace_load::{Limits, Load, Plan, Workload};
use millrace_wire::BatchHeader;

use crate::Options;
use crate::figures::Spread;
use crate::machine::{self, Watched};
use crate::system::{binary, borrowed};

const NODES: usize = 4;
const BATCH_BYTES: u64 = 250_000;
const SEGMENT_BYTES: u64 = 64 << 20;
/// How far the writer may be ahead of the uploads, which bounds the space that a run takes.
const SEGMENTS_AHEAD: i64 = 4;
const EARLIEST_LOCAL: i64 = -4;
const NEXT_TO_UPLOAD: i64 = -6;
const UNTIL_STOPPED: Limits = Limits { bytes: u64::MAX, time: Duration::from_secs(600) };

/// MB/s, and the p99 of live traffic in milliseconds.
struct Round {
    plain: f64,
    cold: f64,
    quiet_p99: f64,
    plain_p99: f64,
    cold_p99: f64,
}

pub(crate) fn run(options: &Options, bytes: u64) -> Result<()> {
    let server = Seaweed::start();
    let store = server.node_settings("bench");
    let mut settings: Vec<(&str, &str)> =
        store.iter().map(|(key, value)| (*key, value.as_str())).collect();
    settings.extend(PATIENT.iter().copied().chain(borrowed(&options.set)));
    let cluster = Cluster::start(binary(options)?, NODES, &settings);
    let watched = Watched::new(&Vec::from_iter(cluster.servers().map(|it| it.pid())))?;

    let (topic, end) = fill(&cluster, bytes)?;
    watched.begin_round()?;
    let (mut client, moving) = move_leader(&cluster, &topic, end)?;
    let cold_end = offset_at(&mut client, &topic, EARLIEST_LOCAL);
    ensure!(cold_end > end / 2, "the new replica has copied what was uploaded");

    let mut live = Load::prepare(&Plan::new(cluster.bootstrap(), Workload::Latency.shape()))?;
    let mut rounds = Vec::new();
    // The first round is discarded. It also brings the objects into the server's memory.
    for _ in 0..=options.rounds {
        watched.begin_round()?;
        let quiet = Limits { time: options.round_time, ..UNTIL_STOPPED };
        let quiet_p99 = live.round(quiet, |_| Continue(()))?.consumed.p99_ms;
        let (plain, plain_p99) = beside(&mut live, || download(&server, &store[0].1))?;
        let (cold, cold_p99) = beside(&mut live, || read(&mut client, &topic, cold_end))?;
        rounds.push(Round { plain, cold, quiet_p99, plain_p99, cold_p99 });
    }
    live.finish()?;

    let spread = |of: fn(&Round) -> f64| Spread::of(rounds[1..].iter().map(of).collect());
    let share = spread(|it| 100.0 * it.cold / it.plain);
    let growth = spread(|it| it.cold_p99 / it.quiet_p99);
    println!("{}; {:.2} GB.\n", machine::describe()?, bytes as f64 / 1e9);
    println!("| figure | median (range) |\n|---|---|");
    println!("| seconds to move | {:.2} |", moving.as_secs_f64());
    for (figure, value) in [
        ("plain download, MB/s", spread(|it| it.plain)),
        ("cold read, MB/s", spread(|it| it.cold)),
        ("cold read, % of the download", share),
        ("live p99 alone, ms", spread(|it| it.quiet_p99)),
        ("beside the download, ms", spread(|it| it.plain_p99)),
        ("beside the cold read, ms", spread(|it| it.cold_p99)),
        ("beside the cold read, times as long as alone", growth),
    ] {
        println!("| {figure} | {value} |");
    }
    ensure!(moving < Duration::from_secs(5), "the move took 5 s or more");
    ensure!(share.median >= 80.0, "the cold read is below 80 % of a plain download");
    ensure!(growth.median <= 2.0, "the p99 of live traffic has more than doubled");
    Ok(())
}

/// Returns the topic and its end. The newest segment is full and not sealed, which is the most that a
/// new replica has to copy. Each disk keeps copies of a fifth of the rest, which it must not.
fn fill(cluster: &Cluster, bytes: u64) -> Result<(Topic, i64)> {
    let segment_bytes = (bytes / 8).clamp(1 << 20, SEGMENT_BYTES);
    let (size, kept) = (segment_bytes.to_string(), (bytes / 5).to_string());
    let config = [
        ("storage.engine", "cloud"),
        ("segment.bytes", size.as_str()),
        ("local.retention.bytes", kept.as_str()),
    ];
    let topic = cluster.create_topic("cold", 1, &config);
    let mut client = cluster[cluster.leader(&topic, 0)].client();
    let batch = batch_of(&[Vec::<u8>::from_iter((0..BATCH_BYTES).map(|_| rand::random()))]);
    let (each, mut end) = ((segment_bytes / batch.len() as u64) as i64, 0);
    while (end as u64) * BATCH_BYTES < bytes {
        for _ in 0..each {
            ensure!(client.offer(&topic, 0, batch.clone()).error_code == 0, "a write was refused");
        }
        end += each;
        wait_for(|| offset_at(&mut client, &topic, NEXT_TO_UPLOAD) + SEGMENTS_AHEAD * each >= end);
    }
    wait_for(|| offset_at(&mut client, &topic, NEXT_TO_UPLOAD) + each >= end);
    Ok((topic, end))
}

/// Times it from the request until the old replica is dropped and the new one serves as the leader.
fn move_leader(cluster: &Cluster, topic: &Topic, end: i64) -> Result<(Client, Duration)> {
    let before = cluster.wait_until_in_sync(&topic.name).remove(0);
    let mut replicas = Vec::from_iter(before.replica_nodes.iter().map(|node| node.0));
    let spare = cluster.ids().find(|id| !replicas.contains(id)).context("no node is spare")?;
    replicas.retain(|id| *id != before.leader_id.0);
    replicas.insert(0, spare);
    let (mut client, began) = (cluster[spare].client(), Instant::now());
    let answer = client.call(0, &requests::reassign(topic, 0, Some(replicas.as_slice())));
    ensure!(answer.responses[0].partitions[0].error_code == 0, "the move was refused");
    wait_for(|| {
        let now = client.partitions(&topic.name).remove(0);
        [now.replica_nodes.len(), now.isr_nodes.len()] == [replicas.len(); 2]
            && offset_at(&mut client, topic, requests::LATEST) == end
    });
    Ok((client, began.elapsed()))
}

fn offset_at(client: &mut Client, topic: &Topic, time: i64) -> i64 {
    client.call(11, &requests::list_offsets(topic, 0, time)).topics[0].partitions[0].offset
}

/// The MB/s of `work`, which gives its bytes, and the p99 of live traffic meanwhile.
fn beside(live: &mut Load, work: impl FnOnce() -> Result<usize> + Send) -> Result<(f64, f64)> {
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let began = Instant::now();
            work().map(|bytes| bytes as f64 / 1e6 / began.elapsed().as_secs_f64())
        });
        let round = live
            .round(UNTIL_STOPPED, |_| if worker.is_finished() { Break(()) } else { Continue(()) });
        let speed = worker.join().map_err(|_| anyhow!("the reader failed"))??;
        Ok((speed, round?.consumed.p99_ms))
    })
}

/// Every object, whole, one after another.
fn download(server: &Seaweed, url: &str) -> Result<usize> {
    let (access, secret) = (Seaweed::ACCESS_KEY.to_owned(), Seaweed::SECRET_KEY.to_owned());
    let keys = Some(Keys { access, secret, session_token: None });
    let store = millrace_cloud::open(
        url,
        &Access { endpoint: Some(server.endpoint()), keys, ..Access::default() },
    )?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut bytes = 0;
        for key in store.list("cold".to_owned()).await? {
            bytes += store.get(key, 0, None).await?.len();
        }
        anyhow::Ok(bytes)
    })
}

/// One consumer with Kafka's default of 1 MiB a fetch. Like the download, it does not look inside.
fn read(client: &mut Client, topic: &Topic, end: i64) -> Result<usize> {
    let (mut next, mut bytes) = (0, 0);
    while next < end {
        let fetch = requests::fetch(topic, 0, next).with_min_bytes(1).with_max_wait_ms(500);
        let answer = client.call(12, &fetch).responses.remove(0).partitions.remove(0);
        ensure!(answer.error_code == 0, "a fetch failed with code {}", answer.error_code);
        let records = answer.records.context("a fetch has no records")?;
        let mut rest = &records[..];
        while !rest.is_empty() {
            let header = BatchHeader::parse(rest)?;
            ensure!(header.base_offset.0 == next, "offset {next} is missing");
            rest = rest.get(header.size..).context("a batch is cut short")?;
            next = header.end_offset().0;
        }
        bytes += records.len();
    }
    Ok(bytes)
}
