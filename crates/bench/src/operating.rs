//! How long every route, page and listing command takes on a large node, and what scrapes cost producers.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{CreateTopicsRequest, OffsetCommitRequest};
use millrace_harness::{Node, Topic, batch_of, requests, text, wait_for};
use millrace_load::{Limits, Load, Plan, Workload};
use serde_json::Value;

use crate::system::{binary, borrowed};
use crate::web::{TOKEN, Web};
use crate::{Options, machine};

const GOAL: Duration = Duration::from_millis(300);
const TOPICS_PER_GROUP: usize = 10;
/// For each topic, the large partition gets a batch of this many messages of 1 kB.
const BATCH_MESSAGES: usize = 500;
const TRIES: usize = 5;
const LARGE: &str = "large";
/// Every group reads the large topic.
const GROUP: &str = "group-0";
/// Fifteen times as often as Prometheus is usually set to.
const SCRAPE_PAUSE: Duration = Duration::from_secs(1);
const LATENCY_ROUND: Limits = Limits { bytes: u64::MAX, time: Duration::from_secs(4) };
/// One p99 says little, since a single stall of the disk or the machine decides it.
const PAIRS_PER_ROUND: u32 = 4;

/// ACLs can be listed only where they are on.
const SETTINGS: &[(&str, &str)] = &[
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
    ("http.admin.token", TOKEN),
    ("super.users", "User:ANONYMOUS"),
];
/// The one GET route that needs a query.
const ACCESS: (&str, &str) = ("/access", "/access?user=reader&action=Read&resource=Topic:large");

const MORE_PATHS: [&str; 8] = [
    "/api/v1/topics?search=99",
    "/api/v1/topics?limit=100000",
    "/api/v1/groups?sort=lag",
    "/api/v1/topics/large/messages?newest_first=true",
    "/api/v1/topics/large/messages?offset=100000",
    "/api/v1/topics/large/messages?time=2100-01-01T00:00:00Z",
    "/api/v1/topics/large/messages?key=missing",
    "/api/v1/topics/large/messages?key=missing&newest_first=true",
];
const PAGES: [&str; 5] = ["/", "/topics", "/topics/large", "/groups", "/groups/group-0"];
const COMMANDS: [&str; 19] = [
    "topic list",
    "topic describe large",
    "group list",
    "group list --topic large",
    "group describe group-0",
    "group rebalances group-0",
    "message list large",
    "message list large --key missing",
    "tag list",
    "cluster describe",
    "cluster settings --all",
    "quota list",
    "user list",
    "policy list",
    "acl list",
    "audit list",
    "risks",
    "traffic",
    "history",
];

pub(crate) fn run(options: &Options, topics: usize) -> Result<()> {
    let (binary, interrupted) = (binary(options)?, millrace_load::catch_first_interrupt()?);
    let node = Node::start(&binary, &[SETTINGS, &borrowed(&options.set)].concat());
    let carry_on = || {
        ensure!(!interrupted.load(Relaxed), "interrupted");
        Ok(())
    };
    let web = Web::log_in(&node)?;
    fill(&node, &web, topics, carry_on)?;
    let (groups, megabytes) = (topics / TOPICS_PER_GROUP, topics * BATCH_MESSAGES / 1000);
    println!(
        "{}. {topics} topics, {groups} groups and a partition of {megabytes} MB.\n",
        machine::describe()?
    );
    println!("| request | median ms | slowest of {TRIES}, ms |\n|---|--:|--:|");

    let mut missed = Vec::new();
    let mut time = |name: &str, request: &dyn Fn() -> Result<()>| {
        let timed = (0..TRIES).map(|_| {
            let start = Instant::now();
            request().map(|()| start.elapsed())
        });
        match timed.collect::<Result<Vec<_>>>() {
            Ok(mut times) => {
                times.sort_unstable();
                let (median, slowest) = (times[TRIES / 2], times[TRIES - 1]);
                println!("| `{name}` | {} | {} |", median.as_millis(), slowest.as_millis());
                missed.extend((slowest >= GOAL).then(|| name.to_owned()));
            }
            Err(error) => {
                println!("| `{name}` | failed | {} |", format!("{error:#}").replace('\n', " "));
                missed.push(name.to_owned());
            }
        }
        carry_on()
    };
    for path in routes(&web)?.into_iter().chain(MORE_PATHS.map(str::to_owned)).chain(pages(&web)) {
        time(&format!("GET {path}"), &|| web.get(&path).map(drop))?;
    }
    for arguments in COMMANDS {
        time(&format!("millrace {arguments}"), &|| {
            let mut command = Command::new(&binary);
            command.env("MILLRACE_TOKEN", TOKEN);
            let output =
                command.args(arguments.split(' ')).args(["--url", &node.http_url()]).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        })?;
    }

    println!("\n| pair | produce p99 ms, no scrapes | with a scrape each second |\n|---|--:|--:|");
    let mut load = Load::prepare(&Plan::new(node.bootstrap(), Workload::Latency.shape()))?;
    // The first pays for connections and for what the filling left to be written.
    p99(&web, &mut load, false)?;
    let mut sides = [Vec::new(), Vec::new()];
    for pair in 0..options.rounds * PAIRS_PER_ROUND {
        // They take turns to go first, so that a drift favours neither.
        for scrapes in [pair % 2 == 1, pair % 2 == 0] {
            sides[usize::from(scrapes)].push(p99(&web, &mut load, scrapes)?);
        }
        let [quiet, scraped] = sides.each_ref().map(|side| side[pair as usize]);
        println!("| {} | {quiet:.2} | {scraped:.2} |", pair + 1);
        carry_on()?;
    }
    sides.iter_mut().for_each(|side| side.sort_by(f64::total_cmp));
    for (name, quarters) in [("lower quartile", 1), ("median", 2), ("upper quartile", 3)] {
        let [quiet, scraped] = sides.each_ref().map(|side| side[side.len() * quarters / 4]);
        println!("| {name} | {quiet:.2} | {scraped:.2} |");
    }
    load.finish()?;
    ensure!(missed.is_empty(), "these failed, or took {GOAL:?} or more: {}", missed.join(", "));
    Ok(())
}

fn fill(node: &Node, web: &Web, count: usize, carry_on: impl Fn() -> Result<()>) -> Result<()> {
    let mut client = node.client();
    let (large, mut topics) = (client.create_topic(LARGE, 1, &[]), Vec::new());
    for numbers in Vec::from_iter(1..count).chunks(500) {
        let wanted =
            numbers.iter().map(|number| requests::creatable(&format!("topic-{number}"), 1, &[]));
        let request =
            CreateTopicsRequest::default().with_timeout_ms(60_000).with_topics(wanted.collect());
        for created in client.call(7, &request).topics {
            ensure!(created.error_code == 0, "cannot create a topic: {:?}", created.error_message);
            topics.push(Topic { name: created.name.to_string(), id: created.topic_id });
        }
    }
    let messages = vec![[b'x'; 1000]; BATCH_MESSAGES];
    for topic in &topics {
        wait_for(|| client.offer(topic, 0, batch_of(&["unread"])).error_code == 0);
        client.produce(&large, 0, &messages);
        carry_on()?;
    }
    client.produce(&large, 0, &messages);
    for (number, read) in topics.chunks(TOPICS_PER_GROUP).enumerate() {
        let cursors = read.iter().chain([&large]).map(|topic| {
            let partitions = vec![OffsetCommitRequestPartition::default()];
            OffsetCommitRequestTopic::default()
                .with_name(text(&topic.name))
                .with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(text(&format!("group-{number}")))
            .with_topics(cursors.collect());
        wait_for(|| client.call(9, &request).topics[0].partitions[0].error_code == 0);
        let tags = format!(r#"{{"tags": {{"team": "team-{}"}}}}"#, number % 100);
        web.send(&format!("PATCH /api/v1/topics/{}", read[0].name), &tags)?;
    }
    web.send("POST /api/v1/users", r#"{"name": "reader", "roles": ["viewer"]}"#).map(drop)
}

/// Every GET route of the OpenAPI document, but for those of resources that this node has none of.
fn routes(web: &Web) -> Result<Vec<String>> {
    let document: Value = serde_json::from_str(&web.get("/api/v1/openapi.json")?)?;
    let cluster: Value = serde_json::from_str(&web.get("/api/v1/cluster")?)?;
    let id = cluster["nodes"][0]["id"].to_string();
    let paths = document["paths"].as_object().context("the document has no paths")?;
    let readable = paths.iter().filter(|(_, methods)| methods.get("get").is_some());
    let filled = readable.map(|(path, _)| {
        path.replace("{topic}", LARGE).replace("{group}", GROUP).replace("{node}", &id)
    });
    Ok(filled
        .filter(|path| !path.contains('{'))
        .map(|path| path.replace(ACCESS.0, ACCESS.1))
        .collect())
}

/// The console's main pages and what they link to. Of links that differ only in their numbers, one counts.
fn pages(web: &Web) -> Vec<String> {
    let mut paths = Vec::from(PAGES.map(str::to_owned));
    // A page that fails is reported when it is timed.
    for html in PAGES.iter().filter_map(|page| web.get(page).ok()) {
        let links = html.split("href=\"").skip(1).filter_map(|rest| rest.split(['"', '#']).next());
        let own = links.filter(|link| link.starts_with('/') && !link.starts_with("//"));
        paths.extend(own.map(|link| link.replace("&amp;", "&")));
    }
    let mut kinds = BTreeSet::new();
    paths.retain(|path| kinds.insert(path.replace(|it: char| it.is_ascii_digit(), "")));
    paths
}

fn p99(web: &Web, load: &mut Load, scrapes: bool) -> Result<f64> {
    let is_over = AtomicBool::new(!scrapes);
    thread::scope(|scope| {
        let scraper = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                web.get("/metrics")?;
                thread::sleep(SCRAPE_PAUSE);
            }
            anyhow::Ok(())
        });
        let report = load.round(LATENCY_ROUND, |_| ControlFlow::Continue(()));
        is_over.store(true, Relaxed);
        scraper.join().expect("the scraper does not panic")?;
        Ok(report?.acknowledged.p99_ms)
    })
}
