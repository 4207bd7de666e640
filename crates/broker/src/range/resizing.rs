//! Splits and merges a topic's partitions by their traffic, which its routers count.

use std::sync::Arc;

use millrace_metadata::Topic;
use millrace_range::{Cause, Limits, Overload, Resizer, Traffic};
use millrace_wire::PartitionIndex;
use tokio::time::{Instant, sleep};

use super::Lane;
use crate::forward::Survey;
use crate::{Broker, TopicKey};

impl Broker {
    /// Only a topic's first lane does anything.
    pub(super) async fn resize(&self, lane: &Lane) {
        let mut images = self.images();
        while lane.id.index == PartitionIndex(0) {
            images.mark_unchanged();
            self.resize_while_possible(lane).await;
            lane.report.lock().overloads.clear();
            if self.limits(lane).is_none() && images.changed().await.is_err() {
                return;
            }
        }
    }

    /// Returns when resizing is turned off, or the traffic is not known: a topic whose routers are held
    /// up would look cold.
    async fn resize_while_possible(&self, lane: &Lane) -> Option<()> {
        let (mut resizer, mut since) = (Resizer::default(), None);
        loop {
            sleep(self.limits(lane)?.1.interval()).await;
            let (now, traffic) = (Instant::now(), self.take_traffic(lane).await?);
            // Nobody knows for how long the first traffic has been counted.
            let Some(elapsed) = since.replace(now).map(|since| now - since) else { continue };
            let (topic, limits) = self.limits(lane)?;
            let reshapes = resizer.observe(topic.lineage()?, &limits, traffic, elapsed);
            let overloads: Vec<_> = resizer.overloads().cloned().collect();
            let before = std::mem::replace(&mut lane.report.lock().overloads, overloads.clone());
            for overload in overloads {
                if before.binary_search_by_key(&overload.partition, |it| it.partition).is_err() {
                    warn_of(&topic, &overload);
                }
            }
            for reshape in reshapes {
                if let Err(error) = self.reshape(&self.ranges.caller, &topic.name, reshape).await {
                    tracing::warn!("cannot resize topic {}: {error}", topic.name);
                }
            }
        }
    }

    fn limits(&self, lane: &Lane) -> Option<(Arc<Topic>, Limits)> {
        let topic = self.partitions.topic(TopicKey::Id(lane.topic)).ok()?;
        let config = topic.config.range.filter(|config| config.resizes())?;
        let limits = Limits {
            split_bytes_per_second: config.split_bytes_per_second,
            merge_bytes_per_second: config.merge_bytes_per_second,
            max_partitions: config.max_partitions,
            cool_down: config.cooldown,
        };
        Some((Arc::clone(&topic.metadata), limits))
    }

    async fn take_traffic(&self, lane: &Lane) -> Option<Traffic> {
        let (inlet, mut traffic) = (self.partitions.metadata(lane.id.topic)?, Traffic::default());
        for report in self.survey_inlet(&inlet, Survey::TakeTraffic).await {
            traffic.add(report.ok().filter(|report| report.fault.is_none())?.traffic);
        }
        Some(traffic)
    }
}

/// Keys may be personal data, so the log has only the hash.
fn warn_of(topic: &Topic, Overload { partition, bytes_per_second, cause }: &Overload) {
    let reason = match cause {
        Cause::HotKey { hash, percent, .. } => {
            format!("the key with the MD5 {hash} has {percent} %")
        }
        Cause::MaxPartitions => "the topic has reached range.max.partitions".to_owned(),
    };
    tracing::warn!(
        "partition {partition} of topic {} takes {bytes_per_second} bytes a second, \
         and is not split: {reason}",
        topic.name
    );
}
