//! A machine's topic: creating it on first use, and finding a key's place in it.

use std::sync::Arc;

use millrace_coordinator::partition_for;
use millrace_metadata::{NewTopic, Node, Overrides, Request, Topic, TopicDefaults};
use millrace_wire::PartitionId;

use super::{Layout, Machine, Unserved};
use crate::Broker;

/// The partition that holds a key.
pub(crate) fn home_of(key: &str, topic: Option<&Topic>) -> Result<PartitionId, Unserved> {
    let topic = topic.ok_or(Unserved::Unavailable)?;
    Ok(PartitionId { topic: topic.id, index: partition_for(key, topic.partitions.len()) })
}

impl Broker {
    /// The node that coordinates each key that `admit` passes.
    pub(crate) async fn find_coordinators<M: Machine>(
        &self,
        keys: &[&str],
        admit: impl Fn(&str) -> Result<(), M::Error>,
    ) -> Vec<Result<Arc<Node>, M::Error>> {
        let admitted = Vec::from_iter(keys.iter().map(|key| admit(key)));
        let (topic, image) = (self.topic_if_needed::<M>(&admitted).await, self.image());
        let find = |(key, admitted): (&&str, Result<(), M::Error>)| -> Result<_, M::Error> {
            admitted?;
            let partition = image.partition(home_of(key, topic.as_deref())?);
            let leader = partition.and_then(|partition| image.node(partition.leader?));
            Ok(leader.cloned().ok_or(Unserved::Unavailable)?)
        };
        keys.iter().zip(admitted).map(find).collect()
    }

    /// A request that is refused whole creates nothing.
    pub(super) async fn topic_if_needed<M: Machine>(
        &self,
        admitted: &[Result<(), M::Error>],
    ) -> Option<Arc<Topic>> {
        if admitted.iter().any(Result::is_ok) { self.topic_of::<M>().await } else { None }
    }

    /// A machine's topic, which is created if this is its first use.
    pub(crate) async fn topic_of<M: Machine>(&self) -> Option<Arc<Topic>> {
        match self.image().topic(M::TOPIC).cloned() {
            Some(topic) => Some(topic),
            None => Box::pin(self.create_compacted(M::TOPIC, M::layout(self.settings()))).await,
        }
    }

    async fn create_compacted(&self, name: &str, layout: Layout) -> Option<Arc<Topic>> {
        let overrides = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", layout.segment_bytes.to_string()),
        ];
        let minimum = layout.min_in_sync.map(|count| ("min.insync.replicas", count.to_string()));
        let overrides = overrides.into_iter().chain(minimum);
        let overrides = overrides.map(|(key, value)| (key.to_owned(), value)).collect();
        self.create_internal(name, (layout.partitions, layout.replication_factor), overrides).await
    }

    /// With fewer replicas while there are too few nodes. Losing a race to create it is as good as winning.
    pub(crate) async fn create_internal(
        &self,
        name: &str,
        (partition_count, replicas): (i32, i16),
        overrides: Overrides,
    ) -> Option<Arc<Topic>> {
        let nodes = i16::try_from(self.image().hosts().count()).unwrap_or(i16::MAX);
        let defaults =
            TopicDefaults { partition_count, replication_factor: Some(replicas.min(nodes)) };
        let topics = vec![NewTopic { overrides, ..NewTopic::named(name) }];
        let outcome =
            self.propose(Request::CreateTopics { topics, defaults, validate_only: false }).await;
        let topic = self.image().topic(name).cloned();
        if topic.is_none() {
            tracing::warn!(?outcome, "{name} could not be created");
        }
        topic
    }
}
