//! Many partitions, each with messages that name it.

use std::fs;
use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use kafka_protocol::messages::MetadataRequest;
use millrace_harness::{Client, Node, batch_of};

use super::steps::Run;
use crate::many::{self, PER_REQUEST, Place};

const OTHER_TOPICS: usize = 100;

pub(super) fn measure(run: &mut Run, topics: usize, partitions: usize) -> Result<()> {
    let names: Vec<_> = (0..topics).map(|number| format!("topic-{number}")).collect();
    let topics = run.step("create", |node| many::create(&mut node.client(), &names, partitions))?;
    let places = many::places(&topics, partitions);
    let serves = |node: &Node| many::await_service(&mut node.client(), &places);
    run.step("write to each", |node| write(node, &places, 0))?;
    run.step("read each", |node| read(node, &places, 1))?;
    run.step("Metadata", |node| {
        let all = node.client().try_call(12, &MetadataRequest::default().with_topics(None))?;
        let own = all.topics.iter().filter(|topic| !topic.is_internal);
        let led = own.flat_map(|topic| &topic.partitions).filter(|it| it.leader_id.0 >= 0).count();
        ensure!(led == places.len(), "{led} partitions have a leader");
        Ok(())
    })?;
    run.restart(serves)?;
    run.rest()?;
    let others: Vec<_> = (0..OTHER_TOPICS).map(|number| format!("other-{number}")).collect();
    others.iter().try_for_each(|group| many::await_coordinator(&mut run.node.client(), group))?;
    run.fixed_step("create, use and delete 100 other topics", |node| {
        let mut client = node.client();
        others.iter().try_for_each(|name| live_briefly(&mut client, name))
    })?;
    run.step("write to each again", |node| write(node, &places, 1))?;
    run.crash(serves)?;
    run.step("read each again", |node| read(node, &places, 2))?;
    run.step("delete, until the files are gone", |node| {
        many::delete(&mut node.client(), &topics)?;
        topics.iter().try_for_each(|topic| {
            let directory = node.data_dir().join("segments").join(topic.id.to_string());
            many::eventually(|| {
                ensure!(!fs::exists(&directory)?, "the files of {} stay", topic.name);
                Ok(())
            })
        })
    })
}

/// A topic's whole life, with a group of the same name.
fn live_briefly(client: &mut Client, name: &str) -> Result<()> {
    let created = many::create(client, &[name.to_owned()], 1)?;
    ensure!(client.partitions(name).len() == 1, "Metadata lacks the partition of {name}");
    ensure!(client.produce(&created[0], 0, &["x"]) == 0, "a wrong offset");
    let joined = client.try_call(1, &many::join(name, name))?;
    ensure!(many::assigned(&joined)? == 1, "a member lacks its partition");
    many::accepted(client.try_call(1, &many::heartbeat(name, -1))?.error_code)?;
    many::committed(&client.try_call(9, &many::commit(name, name, 1, 1))?)?;
    many::delete(client, &created)
}

fn value(&(topic, index): &Place, offset: i64) -> String {
    format!("{offset} in {index} of {}", topic.name)
}

fn write(node: &Node, places: &[Place], offset: i64) -> Result<()> {
    let mut client = node.client();
    places.chunks(PER_REQUEST).try_for_each(|places| {
        let batches = places.iter().map(|place| batch_of(&[value(place, offset)]));
        let offsets = many::write(&mut client, places, batches)?;
        ensure!(offsets.iter().all(|&given| given == offset), "a wrong offset");
        Ok(())
    })
}

fn read(node: &Node, places: &[Place], end: i64) -> Result<()> {
    let mut right = 0;
    let ends = many::read(&mut node.client(), places, |at, batch| {
        batch.for_each_record(|record| {
            let expected = value(&places[at], record.offset.0);
            right += usize::from(record.value == Some(expected.as_bytes()));
            ControlFlow::Continue(())
        })?;
        Ok(())
    })?;
    ensure!(ends.iter().all(|&found| found == end), "a partition ends in the wrong place");
    ensure!(right == places.len() * end as usize, "only {right} messages are right");
    Ok(())
}
