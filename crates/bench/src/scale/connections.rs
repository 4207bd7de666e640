//! Many connections, which write at once and wait for messages at once.

use anyhow::{Result, ensure};
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest};
use millrace_harness::{Client, batch_of, requests};

use super::steps::Run;
use crate::many::{self, accepted};

const PARTITIONS: usize = 10;
const WAIT_MS: i32 = 120_000;
const NEWS: &str = "what they all wait for";

pub(super) fn measure(run: &mut Run, count: usize) -> Result<()> {
    let mut writer = run.node.client();
    let topic = writer.create_topic("shared", PARTITIONS as i32, &[]);
    let partition = |number: usize| (number % PARTITIONS) as i32;
    let mut clients = run.step("connect", |node| {
        let connect = |_| {
            let mut client = Client::try_connect(&node.bootstrap())?;
            accepted(client.try_call(0, &ApiVersionsRequest::default())?.error_code)?;
            Ok(client)
        };
        (0..count).map(connect).collect::<Result<Vec<_>>>()
    })?;
    run.step("write on each", |_| {
        let write = |n: usize| requests::produce(&topic, partition(n), batch_of(&[n.to_string()]));
        let answers = many::pipelined(&mut clients, 12, (0..count).map(write))?;
        answers
            .iter()
            .try_for_each(|it| accepted(it.responses[0].partition_responses[0].error_code))
    })?;
    let mut ends = Vec::new();
    for index in 0..PARTITIONS {
        let stored = writer.fetch_all(&topic, index as i32).into_iter().filter_map(|it| it.value);
        let mut numbers: Vec<usize> =
            stored.map(|value| Ok(String::from_utf8(value)?.parse()?)).collect::<Result<_>>()?;
        numbers.sort_unstable();
        ends.push(numbers.len() as i64);
        ensure!(numbers.into_iter().eq((index..count).step_by(PARTITIONS)), "wrong messages");
    }
    run.step("begin a long fetch on each", |_| {
        clients.iter_mut().enumerate().try_for_each(|(number, client)| {
            let fetch = requests::fetch(&topic, partition(number), ends[number % PARTITIONS]);
            Ok(client.try_send(12, &fetch.with_min_bytes(1).with_max_wait_ms(WAIT_MS))?)
        })
    })?;
    run.rest()?;
    run.step("wake them all", |_| {
        for index in 0..PARTITIONS {
            writer.produce(&topic, index as i32, &[NEWS]);
        }
        clients.iter_mut().try_for_each(|client| {
            let answer = client.try_receive::<FetchRequest>(12)?;
            let batch = answer.responses[0].partitions[0].records.as_deref().unwrap_or_default();
            ensure!(batch.windows(NEWS.len()).any(|it| it == NEWS.as_bytes()), "a wrong answer");
            Ok(())
        })
    })?;
    let watched = run.watched()?;
    let others = watched.open_files()? - count;
    run.step("close", |_| {
        clients.clear();
        many::eventually(|| {
            // The log may open a few files meanwhile.
            ensure!(watched.open_files()? <= others + 2 * PARTITIONS, "sockets stay open");
            Ok(())
        })
    })
}
