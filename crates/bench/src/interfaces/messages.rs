//! Writing messages, reading them all, and searching them by key.

use std::fs::{self, File};
use std::ops::ControlFlow;
use std::slice;

use anyhow::Result;
use bytes::Bytes;
use millrace_harness::{Client, Topic, now};
use millrace_wire::{BatchBuilder, Codec, murmur2_partition};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Bed, Interface, Sheet, check_count, check_names};
use crate::many::{self, Place};
use crate::web::Web;

const PRODUCE: &str = "produce";
const CONSUME: &str = "consume";
/// Kafka's protocol has no search, so its client reads everything.
const SEARCH: &str = "search by key";
const PARTITIONS: usize = 7;
const MAX_BATCH_BYTES: usize = 1_000_000;
const REQUEST_BYTES: usize = 3_000_000;
/// Messages, and the bytes of each.
const SIZES: [(usize, usize); 3] = [(1, 37), (170_000, 137), (41, 610_000)];

type Message = (String, String);

#[derive(Deserialize)]
struct Page {
    messages: Vec<IgnoredAny>,
    next_positions: String,
    at_end: bool,
}

pub(super) fn measure(bed: &Bed, sheet: &mut Sheet) -> Result<()> {
    let mut client = bed.client();
    for (count, bytes) in SIZES {
        let input = &format!("{count} of {bytes} B");
        let text =
            |n: usize| format!("{{\"order\": {n}, \"note\": \"{}\"}}", "words ".repeat(bytes / 6));
        let messages =
            Vec::from_iter((0..count).map(|n| (format!("key-{n}"), text(n)[..bytes].to_owned())));
        let requests = Vec::from_iter(messages.chunks(REQUEST_BYTES / bytes));
        let (wanted, names) =
            (&messages[count / 2].0, ["written", "read"].map(|it| format!("{it}-{count}")));
        let topics = many::create(&mut client, &names, PARTITIONS)?;
        let [written, read] =
            [0, 1].map(|at| many::places(slice::from_ref(&topics[at]), PARTITIONS));
        requests.iter().try_for_each(|part| write(&mut client, &read, part))?;

        sheet.repeat(Interface::Protocol, input, |round| {
            round.time(PRODUCE, || {
                requests.iter().try_for_each(|it| write(&mut client, &written, it))
            })?;
            check_count(round.time(CONSUME, || count_keys(&mut client, &read, None))?, count)?;
            check_count(
                round.time(SEARCH, || count_keys(&mut client, &read, Some(wanted.as_str())))?,
                1,
            )
        })?;
        let (lines, [to, from]) = (tempfile::NamedTempFile::new()?, &names);
        fs::write(
            &lines,
            String::from_iter(messages.iter().map(|(_, value)| format!("{value}\n"))),
        )?;
        sheet.repeat(Interface::Command, input, |round| {
            let (ours, theirs) = (format!("produce {to}"), format!("ConsoleProducer --topic {to}"));
            round.time(PRODUCE, || bed.command(&ours, &theirs, Some(File::open(&lines)?)))?;
            let ours = format!("consume {from} --count {count}");
            let theirs = format!(
                "consumer.ConsoleConsumer --topic {from} --from-beginning --max-messages {count}"
            );
            let printed = round.time(CONSUME, || bed.command(&ours, &theirs, None))?;
            check_count(printed.lines().filter(|line| line.len() == bytes).count(), count)?;
            if bed.own.is_some() {
                let ours = format!("consume {from} --until-end --key {wanted}");
                check_count(
                    round.time(SEARCH, || bed.command(&ours, "", None))?.lines().count(),
                    1,
                )?;
            }
            Ok(())
        })?;
        if let Some(web) = bed.web() {
            let message = |(key, value): &Message| json!({"key": key, "value": value});
            let body =
                |part: &&[Message]| json!({"messages": Vec::from_iter(part.iter().map(message))});
            let bodies = Vec::from_iter(requests.iter().map(|part| body(part).to_string()));
            let post = format!("POST /api/v1/topics/{to}/messages");
            sheet.repeat(Interface::Http, input, |round| {
                round.time(PRODUCE, || {
                    bodies.iter().try_for_each(|it| web.send(&post, it).map(drop))
                })?;
                check_count(round.time(CONSUME, || count_pages(web, &topics[1], ""))?, count)?;
                let filter = format!("&key={wanted}");
                check_count(round.time(SEARCH, || count_pages(web, &topics[1], &filter))?, 1)
            })?;
            sheet.repeat(Interface::Console, input, |round| {
                let page = format!("/topics/{from}/messages");
                check_names(&round.time("browse the newest", || web.get(&page))?, "key-")?;
                round.time(SEARCH, || web.get(&format!("{page}?key={wanted}"))).map(drop)
            })?;
        }
        many::delete(&mut client, &topics)?;
    }
    Ok(())
}

/// In as few requests as batches allow, with each key where Java's producer would put it.
fn write(client: &mut Client, places: &[Place], messages: &[Message]) -> Result<()> {
    let (mut batches, time) =
        (Vec::from_iter(places.iter().map(|_| BatchBuilder::new(Codec::None))), now());
    for (key, value) in messages {
        let at = murmur2_partition(key.as_bytes(), PARTITIONS as i32).0 as usize;
        if batches[at].size() + value.len() > MAX_BATCH_BYTES {
            let full = std::mem::replace(&mut batches[at], BatchBuilder::new(Codec::None));
            many::write(client, &places[at..=at], [full.finish()])?;
        }
        batches[at].push(time, Some(key.as_bytes()), Some(value.as_bytes()), &[]);
    }
    let filled = places.iter().zip(batches).filter(|(_, batch)| batch.record_count() > 0);
    let (places, batches): (Vec<Place>, Vec<Bytes>) =
        filled.map(|(place, batch)| (*place, batch.finish())).unzip();
    many::write(client, &places, batches).map(drop)
}

/// Reads every message, and counts those that have `key`, or all.
fn count_keys(client: &mut Client, places: &[Place], key: Option<&str>) -> Result<usize> {
    let mut count = 0;
    many::read(client, places, |_, batch| {
        Ok(batch.for_each_record(|record| {
            count += usize::from(key.is_none_or(|key| record.key == Some(key.as_bytes())));
            ControlFlow::Continue(())
        })?)
    })?;
    Ok(count)
}

fn count_pages(web: &Web, topic: &Topic, filter: &str) -> Result<usize> {
    let path = format!("/api/v1/topics/{}/messages?limit=100000{filter}", topic.name);
    let (mut count, mut positions) = (0, String::new());
    loop {
        let page: Page = serde_json::from_str(&web.get(&format!("{path}{positions}"))?)?;
        count += page.messages.len();
        if page.at_end {
            return Ok(count);
        }
        positions = format!("&positions={}", page.next_positions);
    }
}
