//! Splitting, merging and converting, and looking at a topic's routers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_access::{Operation, Resource};
use millrace_metadata::{Conversion, Image, Request, Topic};
use millrace_range::{Overload, Reshape};
use millrace_wire::{NodeId, Offset, PartitionIndex, TopicId};
use tokio::time::timeout;

use crate::forward::Survey;
use crate::observe::Writer;
use crate::{Broker, Caller, Error};

/// How long a caller is kept waiting for what is certain to happen without it.
const PATIENCE: Duration = Duration::from_secs(5);

/// How a range topic's routers are doing.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    /// The messages that are acknowledged and not yet in their partitions, unless a lane cannot tell.
    pub lag: Option<u64>,
    /// Why a lane is held up, if one is.
    pub fault: Option<String>,
    pub overloads: Vec<Overload>,
}

/// What a conversion does, and whom it concerns.
#[derive(Clone, Debug)]
pub struct Preview {
    /// The new partitions, lowest range first.
    pub children: Vec<PartitionIndex>,
    /// The Kafka clients that have written to it, by host and name.
    pub writers: Vec<Writer>,
    /// The nodes whose writers are missing, because they did not answer.
    pub silent_nodes: Vec<NodeId>,
}

impl Broker {
    /// Returns the children, lower range first. They take records by then, unless a parent is short
    /// of replicas: in that case they will once it has them.
    pub async fn reshape(
        &self,
        caller: &Caller,
        name: &str,
        reshape: Reshape,
    ) -> Result<Vec<PartitionIndex>, Error> {
        self.authorize(caller, Operation::Alter, Resource::Topic(name))?;
        let topic =
            self.decide_one(caller, Request::Reshape { topic: name.to_owned(), reshape }).await?;
        let last = topic.partitions.len() as i32 - 1;
        let children = match reshape {
            Reshape::Split { partition, .. } => {
                tracing::info!(
                    "split partition {partition} of {name} into {} and {last}",
                    last - 1
                );
                last - 1..=last
            }
            Reshape::Merge(one, other) => {
                tracing::info!("merged partitions {one} and {other} of {name} into {last}");
                last..=last
            }
        };
        self.await_opening(topic.id, PartitionIndex(last)).await;
        Ok(children.map(PartitionIndex).collect())
    }

    /// Makes an ordinary topic a range topic. Unless `is_confirmed`, it only says what that would do.
    pub async fn convert(
        &self,
        caller: &Caller,
        conversion: Conversion,
        is_confirmed: bool,
    ) -> Result<Preview, Error> {
        self.authorize(caller, Operation::Alter, Resource::Topic(&conversion.name))?;
        let before = self.describe_topic(caller, &conversion.name)?;
        // The controller sees only the topic's own settings.
        if !before.is_internal() && self.current_settings().topic_config(&before.overrides).compact
        {
            let advice = "a compacted topic cannot be converted; set cleanup.policy=delete first";
            return Err(Error::invalid(advice));
        }
        let wanted = conversion.partition_count;
        let request = Request::Convert { conversion, validate_only: !is_confirmed };
        let topic =
            self.decide_one(caller, request).await.map_err(|it| self.without_rival(caller, it))?;
        let count = topic.partitions.len() as i32;
        let children = (count - wanted.unwrap_or(count / 2)..count).map(PartitionIndex).collect();
        if is_confirmed {
            tracing::info!("converted {} to a range topic", topic.name);
            self.await_opening(topic.id, PartitionIndex(count - 1)).await;
        }
        let nodes: Vec<_> = self.image().brokers().map(|node| node.id).collect();
        let answers = join_all(nodes.iter().map(|node| self.writers_at(*node, topic.id))).await;
        let silent = nodes.iter().zip(&answers).filter(|(_, answer)| answer.is_none());
        let silent_nodes = silent.map(|(node, _)| *node).collect();
        let mut writers = Vec::from_iter(answers.into_iter().flatten().flatten());
        writers.sort_by_key(|writer| writer.last_write);
        let latest = writers.into_iter().map(|it| ((it.host, it.client_id.clone()), it));
        let writers = BTreeMap::from_iter(latest).into_values().collect();
        Ok(Preview { children, writers, silent_nodes })
    }

    /// `None` unless `topic` is a range topic.
    pub async fn routing(&self, caller: &Caller, topic: &Topic) -> Option<Routing> {
        self.authorize(caller, Operation::Describe, Resource::Topic(&topic.name)).ok()?;
        let inlet = self.partitions.metadata(topic.inlet()?)?;
        let mut routing = Routing { lag: Some(0), ..Routing::default() };
        for (lane, report) in self.survey_inlet(&inlet, Survey::Look).await.into_iter().enumerate()
        {
            routing.lag = routing.lag.zip(report.as_ref().ok()).map(|(lag, it)| lag + it.lag);
            let fault = report.map_or_else(Some, |report| {
                routing.overloads.extend(report.overloads);
                report.fault
            });
            routing.fault = routing.fault.or(fault.map(|fault| format!("lane {lane}: {fault}")));
        }
        Some(routing)
    }

    /// Waits for a while until the records at these offsets of an inlet's lanes are in their partitions.
    pub async fn await_routing(
        &self,
        caller: &Caller,
        inlet: TopicId,
        records: Vec<(PartitionIndex, Offset)>,
    ) {
        let mut lanes = BTreeMap::<_, Offset>::new();
        for (lane, offset) in records {
            let last = lanes.entry(lane).or_default();
            *last = offset.max(*last);
        }
        let lanes = lanes.into_iter().map(|(lane, last)| (lane, Survey::Await(last))).collect();
        _ = timeout(PATIENCE, self.survey_lanes(caller, inlet, lanes)).await;
    }

    async fn await_opening(&self, topic: TopicId, child: PartitionIndex) {
        let has_opened = |image: &Arc<Image>| {
            let lineage = image.topic_by_id(topic).and_then(|topic| topic.lineage());
            lineage.is_none_or(|it| it.parents(child).all(|parent| it.end(parent).is_some()))
        };
        _ = timeout(PATIENCE, self.images().wait_for(has_opened)).await;
    }
}
