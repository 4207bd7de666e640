//! The offsets topic: creating it on first use, and finding a group's place in it.

use std::sync::Arc;

use millrace_coordinator::{GroupError, partition_for};
use millrace_metadata::{NewTopic, Node, OFFSETS_TOPIC, Request, Topic, TopicDefaults};
use millrace_wire::PartitionId;

use crate::{Broker, Caller};

/// The partition of the offsets topic that holds a group.
pub(super) fn home_of(group: &str, topic: Option<&Topic>) -> Result<PartitionId, GroupError> {
    let topic = topic.ok_or(GroupError::Unavailable)?;
    Ok(PartitionId { topic: topic.id, index: partition_for(group, topic.partitions.len()) })
}

impl Broker {
    /// The node that coordinates each group.
    pub async fn find_group_coordinators(
        &self,
        _caller: &Caller,
        groups: &[&str],
    ) -> Vec<Result<Arc<Node>, GroupError>> {
        let (topic, image) = (self.offsets_topic().await, self.image());
        let find = |group: &&str| {
            let partition = image.partition(home_of(group, topic.as_deref())?);
            let leader = partition.and_then(|partition| image.node(partition.leader?));
            leader.cloned().ok_or(GroupError::Unavailable)
        };
        groups.iter().map(find).collect()
    }

    /// The offsets topic, which is created if this is its first use.
    pub(crate) async fn offsets_topic(&self) -> Option<Arc<Topic>> {
        match self.image().topic(OFFSETS_TOPIC).cloned() {
            Some(topic) => Some(topic),
            None => Box::pin(self.create_offsets_topic()).await,
        }
    }

    /// Losing a race to create it is as good as winning.
    async fn create_offsets_topic(&self) -> Option<Arc<Topic>> {
        let settings = self.settings();
        let nodes = i16::try_from(self.image().brokers().count()).unwrap_or(i16::MAX);
        let defaults = TopicDefaults {
            partition_count: settings.offsets_topic_num_partitions,
            replication_factor: Some(settings.offsets_topic_replication_factor.min(nodes)),
        };
        let overrides = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", settings.offsets_topic_segment_bytes.to_string()),
        ];
        let overrides = overrides.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let topics = vec![NewTopic { overrides, ..NewTopic::named(OFFSETS_TOPIC) }];
        let outcome =
            self.propose(Request::CreateTopics { topics, defaults, validate_only: false }).await;
        let topic = self.image().topic(OFFSETS_TOPIC).cloned();
        if topic.is_none() {
            tracing::warn!(?outcome, "groups cannot be used: {OFFSETS_TOPIC} could not be created");
        }
        topic
    }
}
