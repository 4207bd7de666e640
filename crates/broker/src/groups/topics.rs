//! Looking up the topics that a request to a group names, as far as its caller was granted them.

use std::sync::Arc;

use millrace_access::Operation;
use millrace_coordinator::{GroupError, TopicPartition};
use millrace_metadata::{Image, Topic, TopicRef};
use millrace_wire::{PartitionIndex, TopicId};

use crate::{Broker, Caller, TopicKey};

pub(super) struct Topics<'a> {
    broker: &'a Broker,
    caller: &'a Caller,
    operation: Operation,
    image: Arc<Image>,
}

impl Broker {
    /// The present topics to which `caller` may do `operation`.
    pub(super) fn topics_for<'a>(&'a self, caller: &'a Caller, operation: Operation) -> Topics<'a> {
        Topics { broker: self, caller, operation, image: self.image() }
    }
}

impl Topics<'_> {
    pub fn shows(&self, id: TopicId) -> bool {
        let topic = self.image.topic_by_id(id);
        topic.is_some_and(|it| self.broker.shows_topic(self.caller, TopicKey::Name(&it.name)))
    }

    pub fn find(&self, topic: &TopicRef) -> Result<&Arc<Topic>, GroupError> {
        let (name, found) = match topic {
            TopicRef::Name(name) => (name.as_str(), self.image.topic(name)),
            TopicRef::Id(id) => {
                let topic = self.image.topic_by_id(*id).ok_or(GroupError::UnknownTopicId)?;
                (&*topic.name, Some(topic))
            }
        };
        self.broker.authorize_in_group(self.caller, self.operation, name)?;
        found.ok_or(GroupError::UnknownPartition)
    }

    pub fn locate(
        &self,
        topic: &TopicRef,
        index: PartitionIndex,
    ) -> Result<(TopicPartition, TopicId), GroupError> {
        let topic = self.find(topic)?;
        topic.partition(index).ok_or(GroupError::UnknownPartition)?;
        Ok((TopicPartition { topic: Arc::clone(&topic.name), index }, topic.id))
    }
}
