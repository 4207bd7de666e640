//! Deleting a partition's oldest records.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_access::{Operation, Principal};
use millrace_log::Log;
use millrace_replica::Refusal;
use millrace_wire::{Offset, PartitionIndex};
use tokio::time::{Instant, timeout_at};

use crate::audit::Change;
use crate::partitions::Led;
use crate::{Broker, Caller, Error, TopicKey};

impl Broker {
    /// Deletes each partition's records below an offset, or all of them, and gives its new start.
    /// It waits up to `timeout` for the in-sync replicas to do the same.
    pub async fn delete_records(
        &self,
        caller: &Caller,
        requests: &[(TopicKey<'_>, PartitionIndex, Option<Offset>)],
        timeout: Duration,
    ) -> Vec<Result<Offset, Error>> {
        let mut by_log: Vec<(Arc<Log>, Vec<_>)> = Vec::new();
        let mut admit =
            |&(topic, index, before): &(TopicKey<'_>, PartitionIndex, Option<Offset>)| {
                self.authorize_topic(caller, Operation::Delete, topic)?;
                let (led, topic) =
                    (self.partitions.led(topic, index, None)?, self.partitions.topic(topic)?);
                let before = match before {
                    Some(before) if before <= led.high_watermark => before,
                    _ => led.end().map(|end| before.unwrap_or(end))?,
                };
                Error::refuse_inlet(&topic.metadata)?;
                if topic.log_config.internal {
                    return Err(Error::InternalTopic);
                } else if topic.config.mirrored && caller.principal != Principal::Node {
                    return Err(Error::Mirrored);
                } else if topic.config.compact && !topic.config.delete && !topic.config.mirrored {
                    return Err(Error::CompactedOnly);
                } else if !(Offset(0)..=led.high_watermark).contains(&before) {
                    return Err(Error::OutOfRange { start: Offset(0), end: led.high_watermark });
                }
                match by_log.iter_mut().find(|(log, _)| Arc::ptr_eq(log, &led.log)) {
                    _ if topic.config.cloud.is_some() => {}
                    Some((_, starts)) => starts.push((led.id, before)),
                    None => by_log.push((Arc::clone(&led.log), vec![(led.id, before)])),
                }
                self.record_change(caller, |image| {
                    Change::of_partition("DeleteRecords", image, led.id, format!("before {before}"))
                });
                Ok((led, before))
            };
        let admitted: Vec<_> = requests.iter().map(&mut admit).collect();
        for (log, starts) in by_log {
            // A log that failed leaves its starts where they were, which shows below.
            let _ = log.delete_before(starts).await;
        }
        let admitted = join_all(admitted.into_iter().map(|it| self.delete_uploaded(it))).await;
        let outcome = |(led, before): (Led, Offset)| {
            let Some(extent) = led.log.extent(led.id) else {
                let now = self.partitions.led(TopicKey::Id(led.id.topic), led.id.index, None);
                let released = now.err().filter(|error| matches!(error, Error::Released { .. }));
                return Err(released.unwrap_or(Error::UnknownPartition));
            };
            let start = extent.start;
            self.partitions.start_moved(led.id);
            if start >= before { Ok((led, start)) } else { Err(Error::Offline) }
        };
        let deleted: Vec<_> = admitted.into_iter().map(|it| it.and_then(outcome)).collect();
        let (deadline, mut starts) = (Instant::now() + timeout, Vec::new());
        for deleted in deleted {
            let everywhere = async {
                let (led, start) = match deleted {
                    Err(Error::Released { end, .. }) => return Ok(end),
                    deleted => deleted?,
                };
                let replicated = self.partitions.start_replicated(led.id, led.epoch, start).await;
                replicated.map(|()| self.partitions.start(led.id, start))
            };
            let timed_out = Err(Refusal::TimedOut.into());
            starts.push(timeout_at(deadline, everywhere).await.unwrap_or(timed_out));
        }
        starts
    }
}
