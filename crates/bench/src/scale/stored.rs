//! Restarts with much data on the disk.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use kafka_protocol::messages::MetadataRequest;
use millrace_harness::{Node, PATIENCE, Topic};
use millrace_load::{Limits, Load, Plan, Workload};

use super::steps::Run;
use crate::many;

pub(super) fn measure(run: &mut Run, bytes: u64) -> Result<()> {
    let plan = Plan::new(run.node.bootstrap(), Workload::Bulk.shape());
    let partitions = plan.shape.partitions;
    let serves = |node: &Node| {
        many::await_service(&mut node.client(), &many::places(&topics(node)?, partitions))
    };
    // A load deletes its topic when it is dropped.
    let fill = |bytes| {
        let mut load = Load::prepare(&plan)?;
        let report = load.round(Limits { bytes, time: PATIENCE }, |_| ControlFlow::Continue(()))?;
        ensure!(report.bytes >= bytes, "only {} bytes were written in time", report.bytes);
        Ok((load, report.records))
    };
    let (_most, most_records) = run.step("write", |_| fill(bytes))?;
    run.restart(serves)?;
    let (_more, more_records) = run.step("write a twentieth more", |_| fill(bytes / 20))?;
    run.crash(serves)?;
    run.step("read", |node| {
        let topics = topics(node)?;
        let places = many::places(&topics, partitions);
        let stored: i64 = many::read(&mut node.client(), &places, |_, _| Ok(()))?.iter().sum();
        let acknowledged = most_records + more_records;
        ensure!(stored as u64 == acknowledged, "{stored} of {acknowledged} messages are there");
        Ok(())
    })
}

fn topics(node: &Node) -> Result<Vec<Topic>> {
    let all = node.client().try_call(12, &MetadataRequest::default().with_topics(None))?.topics;
    let own = all.into_iter().filter(|topic| !topic.is_internal);
    Ok(own.filter_map(|it| Some(Topic { name: it.name?.to_string(), id: it.topic_id })).collect())
}
