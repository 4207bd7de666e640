//! From producers through one node and `object-sink` into SeaweedFS or a directory, beside a consumer.
//!
//! A round lasts from the first write until the sink's lag is 0, so it includes the last flush.

use std::ops::ControlFlow::Continue;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_harness::{Node, PATIENCE, Seaweed};
use millrace_load::{Limits, Load, Plan, Shape, Workload};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Options;
use crate::figures::Spread;
use crate::machine::{self, Watched};
use crate::system::{binary, borrowed};
use crate::web::{TOKEN, Web};

const GOAL_MEGABYTES_PER_SECOND: f64 = 100.0;
const FLUSH_SECONDS: f64 = 1.0;
const POLL: Duration = Duration::from_millis(50);

/// A directory shows what the node can do when no server shares its cores.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Store {
    Directory,
    SeaweedFs,
}

pub(crate) fn run(options: &Options, bytes: u64) -> Result<()> {
    println!("{}; {:.2} GB a round.\n", machine::describe()?, bytes as f64 / 1e9);
    println!("| store | format | partitions | MB/s | node's CPU s/GB | node's peak resident MB |");
    println!("|---|---|---|---|---|---|");
    let mut is_met = true;
    let stores = [Store::Directory, Store::SeaweedFs];
    for (store, format) in stores.into_iter().flat_map(|it| [(it, "jsonl"), (it, "parquet")]) {
        for partitions in [1, 8, 50] {
            let rounds = measure(options, (store, format), partitions, bytes)?;
            let [rate, cpu, memory] =
                [0, 1, 2].map(|n| Spread::of(rounds.iter().map(|it| it[n]).collect()));
            println!("| {store:?} | {format} | {partitions} | {rate} | {cpu} | {memory} |");
            is_met &= rate.median >= GOAL_MEGABYTES_PER_SECOND;
        }
    }
    ensure!(is_met, "some case is below {GOAL_MEGABYTES_PER_SECOND} MB/s");
    Ok(())
}

/// Each round has a store and a node of its own, which bounds the space that a run takes.
fn measure(
    options: &Options,
    (store, format): (Store, &str),
    partitions: usize,
    bytes: u64,
) -> Result<Vec<[f64; 3]>> {
    let round = |_| -> Result<[f64; 3]> {
        let (server, directory) =
            ((store == Store::SeaweedFs).then(Seaweed::start), TempDir::new()?);
        let settings =
            Vec::from_iter(borrowed(&options.set).into_iter().chain([("http.admin.token", TOKEN)]));
        let node = Node::start(binary(options)?, &settings);
        let shape = Shape { partitions, ..Workload::Typical.shape() };
        let mut load = Load::prepare(&Plan::new(node.bootstrap(), shape))?;
        let (web, watched) = (Web::log_in(&node)?, Watched::new(&[node.pid()])?);
        create(&web, place(server.as_ref(), &directory), format)?;
        let mut copy = |bytes: u64| {
            let written = load.round(Limits { bytes, time: PATIENCE }, |_| Continue(()))?;
            drain(&web).map(|()| written.bytes as f64)
        };
        // The sink joins its group, and the store makes its volumes.
        copy(bytes / 50)?;
        watched.begin_round()?;
        let (start, spent) = (Instant::now(), watched.processor_time()?);
        let copied = copy(bytes)?;
        let rate = copied / 1e6 / start.elapsed().as_secs_f64();
        let cpu = (watched.processor_time()? - spent).as_secs_f64() / (copied / 1e9);
        Ok([rate, cpu, watched.peak_megabytes()?])
    };
    (0..options.rounds).map(round).collect()
}

fn place(server: Option<&Seaweed>, directory: &TempDir) -> Value {
    let Some(server) = server else {
        return json!({"url": format!("file://{}", directory.path().display())});
    };
    json!({
        "url": format!("s3://{}/bench", Seaweed::BUCKET),
        "endpoint": server.endpoint(),
        "credentials": {"access_key": Seaweed::ACCESS_KEY, "secret_key": Seaweed::SECRET_KEY},
    })
}

fn create(web: &Web, mut config: Value, format: &str) -> Result<()> {
    let listed: Value = serde_json::from_str(&web.get("/api/v1/topics")?)?;
    let mut names =
        listed["topics"].as_array().into_iter().flatten().flat_map(|it| it["name"].as_str());
    let topic = names.find(|name| !name.starts_with("__")).context("the load has no topic")?;
    config["topics"] = json!([topic]);
    config["format"] = json!(format);
    config["flush_seconds"] = json!(FLUSH_SECONDS);
    let connector = json!({"name": "lake", "type": "object-sink", "config": config});
    web.send("POST /api/v1/connectors", &connector.to_string()).map(drop)
}

fn drain(web: &Web) -> Result<()> {
    let start = Instant::now();
    loop {
        let status: Value = serde_json::from_str(&web.get("/api/v1/connectors/lake")?)?;
        if status["lag"] == 0 {
            return Ok(());
        }
        ensure!(status["state"] == "running" && start.elapsed() < PATIENCE, "{status}");
        thread::sleep(POLL);
    }
}
