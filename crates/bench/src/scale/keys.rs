//! One compacted partition with many keys. Each is written, and then two in three are written again.

use std::ops::ControlFlow;
use std::slice;

use anyhow::{Result, ensure};
use millrace_harness::{Node, Topic, now};
use millrace_wire::{BatchBuilder, Codec};

use super::steps::Run;
use crate::many;
use crate::web::Web;

const KEYS_PER_BATCH: usize = 1000;
/// The lag makes the node seal the segment that is being written.
const COMPACT: &str = r#"{"config": {"cleanup.policy": "compact", "max.compaction.lag.ms": "1"}}"#;

pub(super) fn measure(run: &mut Run, count: usize) -> Result<()> {
    // With the default of 15 s, waiting for compaction would be most of its time.
    run.node.set("log.cleaner.backoff.ms", "20");
    run.node.restart();
    let topic = run.node.client().create_topic("keyed", 1, &[]);
    let is_rewritten = |key: &usize| !(count - key).is_multiple_of(3);
    // The key at each offset.
    let keys: Vec<_> = (0..count).chain((0..count).filter(is_rewritten)).collect();
    run.step("write", |node| {
        let mut client = node.client();
        for first in (0..keys.len()).step_by(KEYS_PER_BATCH) {
            let (mut batch, time) = (BatchBuilder::new(Codec::None), now());
            for (offset, &key) in keys.iter().enumerate().skip(first).take(KEYS_PER_BATCH) {
                batch.push(time, Some(name(key).as_bytes()), Some(value(offset).as_bytes()), &[]);
            }
            many::write(&mut client, &[(&topic, 0)], [batch.finish()])?;
        }
        Ok(())
    })?;
    run.step("compact", |node| {
        Web::log_in(node)?.send("PATCH /api/v1/topics/keyed", COMPACT)?;
        // Of all that compaction drops, this is the last.
        let (mut client, last) = (node.client(), count as i64 - 1);
        many::eventually(|| {
            let mut found = Vec::new();
            let end = client.fetch_into(&mut found, &topic, 0, last);
            ensure!(end.is_some() && found.iter().all(|it| it.offset != last), "not compacted");
            Ok(())
        })
    })?;
    run.rest()?;
    run.crash(|node| many::await_service(&mut node.client(), &[(&topic, 0)]))?;
    let kept = keys.iter().copied().enumerate();
    let kept = kept.filter(|(offset, key)| *offset >= count || !is_rewritten(key));
    run.step("read", |node| check(node, &topic, kept))
}

fn name(key: usize) -> String {
    format!("customer-{key}")
}

fn value(offset: usize) -> String {
    format!("{offset:0100}")
}

/// The partition must hold exactly these offsets and keys.
fn check(node: &Node, topic: &Topic, mut kept: impl Iterator<Item = (usize, usize)>) -> Result<()> {
    let mut wrong = 0;
    many::read(&mut node.client(), &many::places(slice::from_ref(topic), 1), |_, batch| {
        batch.for_each_record(|record| {
            let is_right = kept.next().is_some_and(|(offset, key)| {
                record.offset.0 == offset as i64
                    && record.key == Some(name(key).as_bytes())
                    && record.value == Some(value(offset).as_bytes())
            });
            wrong += usize::from(!is_right);
            ControlFlow::Continue(())
        })?;
        Ok(())
    })?;
    let missing = kept.count();
    ensure!(wrong == 0 && missing == 0, "{wrong} messages are wrong, and {missing} missing");
    Ok(())
}
