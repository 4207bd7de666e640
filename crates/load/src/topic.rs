//! The run's own topic: creating it, finding its leaders, and deleting it.

use std::collections::BTreeMap;

use bytes::BufMut;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    ApiKey, BrokerId, CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsRequest,
    MetadataResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::broker::{Broker, CLIENT_ID, until_ready};
use crate::error::{accepted, explained};
use crate::{LoadError, Plan};

const LATEST: i64 = -1;

pub(crate) fn address_of(metadata: &MetadataResponse, node: BrokerId) -> Option<String> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == node)?;
    Some(address(&broker.host, broker.port))
}

pub(crate) fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Opens a list of topics that holds only this one.
pub(crate) fn put_as_only_topic(name: &TopicName, out: &mut Vec<u8>) {
    out.put_i32(1);
    out.put_i16(name.len() as i16);
    out.put_slice(name.as_bytes());
}

/// A broker and the partitions that it leads, in rising order.
#[derive(Clone)]
pub(crate) struct Leader {
    pub(crate) address: String,
    pub(crate) partitions: Vec<usize>,
}

/// A topic with a name that nobody else uses. It is deleted on drop.
pub struct Topic {
    pub(crate) name: TopicName,
    pub(crate) leaders: Vec<Leader>,
    /// Where producers write: the topic itself, or its inlet.
    pub(crate) entrance: (TopicName, Vec<Leader>),
    pub(crate) plan: Plan,
    may_exist: bool,
}

impl Topic {
    /// Creates the topic, and waits until every partition is served.
    pub fn create(plan: &Plan) -> Result<Self, LoadError> {
        plan.shape.check()?;
        let name = StrBytes::from(format!("{CLIENT_ID}-{}", Uuid::new_v4().simple()));
        let mut topic = Self {
            name: name.into(),
            leaders: Vec::new(),
            entrance: Default::default(),
            plan: plan.clone(),
            may_exist: false,
        };
        let configs = plan.topic_config.iter().cloned().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        });
        let wanted = CreatableTopic::default()
            .with_name(topic.name.clone())
            .with_num_partitions(plan.shape.partitions as i32)
            .with_replication_factor(plan.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![wanted])
            .with_timeout_ms(topic.timeout_ms());

        let mut controller = topic.controller()?;
        topic.may_exist = true;
        let answer = controller.call(&request)?;
        let result = answer.topics.first().ok_or(LoadError::Malformed(ApiKey::CreateTopics))?;
        explained(ApiKey::CreateTopics, result.error_code, result.error_message.as_deref())?;
        topic.leaders = topic.find_leaders(&topic.name, Some(plan.shape.partitions))?;
        topic.entrance = if plan.is_ranged() {
            let inlet = StrBytes::from(format!("inlet.{}", topic.name())).into();
            let leaders = topic.find_leaders(&inlet, None)?;
            (inlet, leaders)
        } else {
            (topic.name.clone(), topic.leaders.clone())
        };
        Ok(topic)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn timeout_ms(&self) -> i32 {
        self.plan.timeout.as_millis().try_into().unwrap_or(i32::MAX)
    }

    pub(crate) fn connect(&self, addresses: &str) -> Result<Broker, LoadError> {
        Broker::connect(addresses, &self.plan.security, self.plan.timeout)
    }

    fn controller(&self) -> Result<Broker, LoadError> {
        let mut first = self.connect(&self.plan.bootstrap)?;
        first.check_versions()?;
        let metadata = first.metadata(None)?;
        address_of(&metadata, metadata.controller_id)
            .map_or(Ok(first), |address| self.connect(&address))
    }

    /// Of `count` partitions, or else of all that there are.
    fn find_leaders(
        &self,
        name: &TopicName,
        count: Option<usize>,
    ) -> Result<Vec<Leader>, LoadError> {
        let mut first = self.connect(&self.plan.bootstrap)?;
        until_ready(self.plan.timeout, || {
            let leaders = Self::leaders_in(&first.metadata(Some(name))?, count)?;
            leaders.iter().try_for_each(|leader| self.check_served_by(name, leader))?;
            Ok(leaders)
        })
    }

    fn leaders_in(
        metadata: &MetadataResponse,
        count: Option<usize>,
    ) -> Result<Vec<Leader>, LoadError> {
        let topic = metadata.topics.first().ok_or(LoadError::Malformed(ApiKey::Metadata))?;
        accepted(ApiKey::Metadata, topic.error_code)?;
        let nodes: BTreeMap<_, _> =
            topic.partitions.iter().map(|it| (it.partition_index as usize, it.leader_id)).collect();
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for partition in 0..count.unwrap_or(nodes.len().max(1)) {
            let address = nodes.get(&partition).and_then(|node| address_of(metadata, *node));
            let address = address.ok_or_else(|| LoadError::no_leader(partition))?;
            led.entry(address).or_default().push(partition);
        }
        Ok(led.into_iter().map(|(address, partitions)| Leader { address, partitions }).collect())
    }

    fn check_served_by(&self, name: &TopicName, leader: &Leader) -> Result<(), LoadError> {
        let ends = leader.partitions.iter().map(|&index| {
            ListOffsetsPartition::default()
                .with_partition_index(index as i32)
                .with_timestamp(LATEST)
        });
        let topic =
            ListOffsetsTopic::default().with_name(name.clone()).with_partitions(ends.collect());
        let request =
            ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let answer = self.connect(&leader.address)?.call(&request)?;
        let mut partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
        partitions.try_for_each(|partition| accepted(ApiKey::ListOffsets, partition.error_code))
    }

    /// Unlike a drop, this reports a failure.
    pub fn delete(&mut self) -> Result<(), LoadError> {
        if !std::mem::take(&mut self.may_exist) {
            return Ok(());
        }
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![self.name.clone()])
            .with_timeout_ms(self.timeout_ms());
        let answer = self.controller().and_then(|mut controller| controller.call(&request));
        let deleted = answer.and_then(|answer| {
            answer.responses.iter().try_for_each(|it| accepted(ApiKey::DeleteTopics, it.error_code))
        });
        deleted.map_err(|cause| LoadError::LeftBehind {
            topic: self.name.to_string(),
            cause: Box::new(cause),
        })
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        // Another failure is on its way to the caller, and matters more than this one.
        let _ = self.delete();
    }
}
