//! Moving a cloud partition, and reading it from the store while live traffic goes on.
//!
//! The partition has one replica, which moves between two nodes. The second then has only the newest
//! segment, so reading the partition there is a cold read.

use std::ops::ControlFlow::{Break, Continue};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use millrace_cloud::{Access, Keys, Store};
use millrace_harness::{Client, Cluster, PATIENT, Seaweed, Topic, batch_of, requests, wait_for};
use millrace_load::{Limits, Load, Plan, Workload};
use millrace_wire::BatchHeader;

use crate::system::{binary, borrowed};
use crate::{Options, machine};

const BATCH_BYTES: u64 = 250_000;
const SEGMENT_BYTES: u64 = 64 << 20;
const NEXT_TO_UPLOAD: i64 = -6;
const UNTIL_STOPPED: Limits = Limits { bytes: u64::MAX, time: Duration::from_secs(600) };

pub(crate) fn run(options: &Options, bytes: u64) -> Result<()> {
    let server = Seaweed::start();
    let store = server.node_settings("bench");
    let mut settings: Vec<(&str, &str)> =
        store.iter().map(|(key, value)| (*key, value.as_str())).collect();
    settings.extend(PATIENT.iter().copied().chain(borrowed(&options.set)));
    let cluster = Cluster::start(binary(options)?, 2, &settings);
    let segment_bytes = (bytes / 8).clamp(1 << 20, SEGMENT_BYTES);
    let size = segment_bytes.to_string();
    let config = [("storage.engine", "cloud"), ("segment.bytes", size.as_str())];
    let topic =
        cluster.client().create(requests::creatable("cold", 1, &config).with_replication_factor(1));
    let first = cluster.leader(&topic, 0);

    let mut client = cluster[first].client();
    let value: Vec<u8> = (0..BATCH_BYTES).map(|_| rand::random()).collect();
    let (batch, count, began) = (batch_of(&[value]), (bytes / BATCH_BYTES) as i64, Instant::now());
    for _ in 0..count {
        ensure!(client.offer(&topic, 0, batch.clone()).error_code == 0, "a write was refused");
    }
    let unsealed = (segment_bytes / BATCH_BYTES) as i64;
    wait_for(|| offset_at(&mut client, &topic, NEXT_TO_UPLOAD) >= count - unsealed);
    let (uploaded, filling) = (offset_at(&mut client, &topic, NEXT_TO_UPLOAD), began.elapsed());

    let (second, began) = (3 - first, Instant::now());
    client.call(0, &requests::reassign(&topic, 0, Some(&[second])));
    let mut client = cluster[second].client();
    wait_for(|| {
        client.partitions("cold")[0].replica_nodes.len() == 1
            && offset_at(&mut client, &topic, requests::LATEST) == count
    });
    let moving = began.elapsed();

    let mut live = Load::prepare(&Plan::new(cluster.bootstrap(), Workload::Latency.shape()))?;
    let quiet = Limits { time: options.round_time, ..UNTIL_STOPPED };
    let quiet = live.round(quiet, |_| Continue(()))?.consumed.p99_ms;
    // The first download also puts the objects where the second, and the cold read, find them.
    download(&server, &store[0].1)?;
    let (plain, _) = beside(&mut live, || download(&server, &store[0].1))?;
    let (cold, busy) = beside(&mut live, || read(&mut client, &topic, uploaded))?;
    live.finish()?;

    println!(
        "{}. {:.2} GB were written and uploaded in {filling:.1?}. Moving the partition took {moving:.2?}. \
         A cold read gave {cold:.0} MB/s, {:.0} % of a plain download's {plain:.0} MB/s. The p99 of live \
         traffic went from {quiet:.2} ms to {busy:.2} ms, {:.1} times as much.",
        machine::describe()?,
        bytes as f64 / 1e9,
        100.0 * cold / plain,
        busy / quiet,
    );
    ensure!(moving < Duration::from_secs(5), "the move took 5 s or more");
    ensure!(cold >= 0.8 * plain, "the cold read is below 80 % of a plain download");
    ensure!(busy <= 2.0 * quiet, "the p99 of live traffic has more than doubled");
    Ok(())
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
        for key in Store::list(&store, "cold".to_owned()).await? {
            bytes += Store::get(&store, key, 0, None).await?.len();
        }
        anyhow::Ok(bytes)
    })
}

/// One consumer with Kafka's default of 1 MiB a fetch. Each batch is one record, and all have one size.
fn read(client: &mut Client, topic: &Topic, end: i64) -> Result<usize> {
    let (mut next, mut bytes) = (0, 0);
    while next < end {
        let fetch = requests::fetch(topic, 0, next).with_min_bytes(1).with_max_wait_ms(500);
        let answer = client.call(12, &fetch).responses.remove(0).partitions.remove(0);
        ensure!(answer.error_code == 0, "a fetch failed with code {}", answer.error_code);
        let len = answer.records.context("a fetch has no records")?.len();
        next += (len / (BATCH_BYTES as usize + BatchHeader::BYTES)) as i64;
        bytes += len;
    }
    Ok(bytes)
}
