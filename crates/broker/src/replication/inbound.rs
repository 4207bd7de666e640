//! A follower's end of a link: it checks and appends what comes, and confirms what is stored.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::mem::{replace, take};
use std::pin::pin;

use bytes::Bytes;
use futures_util::StreamExt;
use millrace_peer::Stream;
use millrace_wire::{Batch, split_batches};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::frame::{self, Frame, Memory};
use super::window_bytes;
use crate::Broker;
use crate::net::Outbox;
use crate::partitions::{Absorbing, Inbound, Pushed};

pub(super) async fn serve(
    broker: &Broker,
    link: &Inbound,
    stream: Stream,
) -> io::Result<Infallible> {
    let partitions = &broker.partitions;
    let (reader, mut writer) = tokio::io::split(stream.rehome()?);
    writer.write_u64(broker.incarnation().0).await?;
    let mut frames = pin!(frame::frames::<Vec<Pushed>>(reader, Memory::new(&broker.budget)));
    let mut has_replies = pin!(link.has_replies.notified());
    let patience = broker.settings().replica_lag_time_max;
    // A stalled directory must not fill the window for so long that the others' replicas seem stalled too.
    let crowded_at =
        if broker.directories.count() > 1 { window_bytes(broker) / 2 } else { u64::MAX };
    let mut checks = interval(patience);
    checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut out, mut replies, mut absorbing) = (Outbox::default(), Vec::new(), VecDeque::new());
    let (mut received, mut received_at_check, mut settled) = (0, None, 0);
    let (mut is_reply_due, mut is_heard) = (false, true);
    loop {
        if out.is_empty() && take(&mut is_reply_due) {
            let is_overdue = |frame: &&Absorbing| frame.arrived.elapsed() >= patience / 2;
            if received - settled >= crowded_at
                && let Some(frame) = absorbing.front().filter(is_overdue)
            {
                partitions.shed(link, frame);
            }
            settled =
                partitions.load_replies(link, &mut replies, &mut absorbing).unwrap_or(settled);
            frame::put(&mut out, &(settled, &replies), replies.len(), &mut Vec::new())?;
            replies.clear();
        }
        tokio::select! {
            biased;
            written = out.write_to(&mut writer), if !out.is_empty() => {
                written?;
            }
            () = &mut has_replies => {
                has_replies.set(link.has_replies.notified());
                is_reply_due = true;
            }
            Some(frame) = frames.next() => {
                let Frame { head: entries, batches, size } = frame?;
                is_reply_due |= entries.is_empty();
                let batches = check(&entries, batches)?;
                let last = partitions.handle_pushes(link, entries, batches, broker.now());
                received += size;
                absorbing.push_back(Absorbing { position: received, arrived: Instant::now(), last });
                if !replace(&mut is_heard, true) {
                    partitions.set_leader_heard(link, true);
                }
            }
            _ = checks.tick() => {
                is_heard = received_at_check.replace(received) != Some(received);
                partitions.set_leader_heard(link, is_heard);
            }
        }
    }
}

/// The batches whose checksums hold, each with the number of its entry. They are slices of `bytes`.
fn check(entries: &[Pushed], mut bytes: Bytes) -> io::Result<Vec<(usize, Batch)>> {
    let mut batches = Vec::with_capacity(if bytes.is_empty() { 0 } else { entries.len() });
    for (number, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.bytes > 0) {
        if entry.bytes > bytes.len() {
            return Err(io::Error::other("a frame has fewer batches than its head says"));
        }
        for batch in split_batches(bytes.split_to(entry.bytes)) {
            match batch {
                Ok(batch) => batches.push((number, batch)),
                Err(error) => {
                    tracing::error!("the leader of {} sent a bad batch: {error}", entry.partition)
                }
            }
        }
    }
    Ok(batches)
}
