//! Many idempotent producers, each of which writes once.

use std::collections::HashSet;
use std::iter::repeat_n;
use std::ops::Range;

use anyhow::{Result, ensure};
use kafka_protocol::messages::InitProducerIdRequest;
use millrace_harness::{Node, now};
use millrace_wire::{BatchBuilder, Codec, ProducerId, ProducerStamp};

use super::steps::Run;
use crate::many::{self, Place, accepted};

const PARTITIONS: usize = 100;
const CONNECTIONS: usize = 10;

pub(super) fn measure(run: &mut Run, count: usize) -> Result<()> {
    let topics = [run.node.client().create_topic("shared", PARTITIONS as i32, &[])];
    let places = many::places(&topics, PARTITIONS);
    let serves = |node: &Node| many::await_service(&mut node.client(), &places);
    let ids = run.step("get the ids", |node| {
        let mut clients: Vec<_> = (0..CONNECTIONS).map(|_| node.client()).collect();
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let answers = many::pipelined(&mut clients, 0, repeat_n(request, count))?;
        let ids = answers.iter().map(|it| accepted(it.error_code).map(|()| it.producer_id.0));
        ids.collect::<Result<Vec<_>>>()
    })?;
    ensure!(ids.iter().collect::<HashSet<_>>().len() == count, "an id was given twice");

    // Row `n` is the producers that get offset `n`, one for each partition.
    let rows = count / PARTITIONS;
    let (earlier, latest) = (0..rows - rows / 10, rows - rows / 10..rows);
    run.step("write as nine in ten", |node| write(node, &places, &ids, earlier))?;
    run.rest()?;
    run.restart(serves)?;
    run.step("write as the rest", |node| write(node, &places, &ids, latest.clone()))?;
    run.crash(serves)?;
    run.step("repeat those writes", |node| write(node, &places, &ids, latest))?;
    run.step("read", |node| {
        let ends = many::read(&mut node.client(), &places, |at, batch| {
            let header = batch.header();
            let expected = ids.get(header.base_offset.0 as usize * PARTITIONS + at).copied();
            ensure!(header.producer.map(|it| it.id.0) == expected, "a batch is out of place");
            Ok(())
        })?;
        ensure!(ends == [rows as i64; PARTITIONS], "a write is missing");
        Ok(())
    })
}

/// A repeated write passes only if the node recognizes it.
fn write(node: &Node, places: &[Place], ids: &[i64], mut rows: Range<usize>) -> Result<()> {
    let mut client = node.client();
    rows.try_for_each(|row| {
        let batches = ids[row * PARTITIONS..].iter().map(|&id| {
            let mut batch = BatchBuilder::new(Codec::None);
            let id = ProducerId(id);
            batch.producer(ProducerStamp { id, epoch: 0, first_sequence: 0, last_sequence: 0 });
            batch.push(now(), None, Some(b"once"), &[]);
            batch.finish()
        });
        let offsets = many::write(&mut client, places, batches)?;
        ensure!(offsets == [row as i64; PARTITIONS], "row {row} got the offsets {offsets:?}");
        Ok(())
    })
}
