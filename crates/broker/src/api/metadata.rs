use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};
use millrace_access::{Operation, Resource};
use millrace_coordinator::{Coordinator, transactions};
use millrace_metadata::{
    Image, OFFSETS_TOPIC, Partition, Refusal, TRANSACTIONS_TOPIC, Topic, is_internal_topic,
};
use millrace_quorum::ProposeError;
use millrace_wire::{NodeId, TopicId};

use super::Call;
use super::admin::{broker_ids, operations_if, text};
use crate::{Broker, Error, TopicKey, TopicResult};

const FIRST_WITH_LISTENER_NOT_FOUND: i16 = 6;
const FIRST_WITH_TOPIC_IDS: i16 = 12;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: MetadataRequest,
) -> MetadataResponse {
    let asked = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
    let image = broker.image();
    let view = View {
        broker,
        reachable: reachable(&image, call),
        call,
        with_operations: request.include_topic_authorized_operations,
    };
    let has_id = |topic: &MetadataRequestTopic| !topic.topic_id.is_nil();
    let topics = match asked {
        None => {
            let shown = image
                .listed_topics_from("")
                .filter(|it| broker.shows_topic(&call.caller, TopicKey::Name(&it.name)));
            shown.map(|topic| view.topic(topic)).collect()
        }
        Some(asked) if call.version >= FIRST_WITH_TOPIC_IDS && asked.iter().any(has_id) => {
            // One id makes Kafka ignore every name.
            let ids: BTreeSet<_> =
                asked.into_iter().filter(has_id).map(|t| TopicId(t.topic_id)).collect();
            ids.into_iter().map(|id| view.by_id(&image, id)).collect()
        }
        Some(asked) if asked.iter().any(|topic| has_id(topic) || topic.name.is_none()) => {
            return invalid(asked);
        }
        Some(asked) => {
            let names =
                asked.iter().filter_map(|topic| Some(topic.name.as_ref()?.as_str())).collect();
            let found = find(broker, call, names, request.allow_auto_topic_creation).await;
            found.into_iter().map(|(name, result)| view.by_name(name, result)).collect()
        }
    };
    let brokers = image.brokers().filter(|node| node.is_alive()).filter_map(|node| {
        let endpoint = node.endpoint(&call.caller.listener)?;
        let entry = MetadataResponseBroker::default().with_node_id(BrokerId(node.id.0));
        let entry = entry.with_host(text(&endpoint.host)).with_port(endpoint.port.into());
        Some(entry.with_rack(node.rack.as_ref().map(text)))
    });
    let asks = request.include_cluster_authorized_operations;
    let operations = operations_if(asks, broker, call, Resource::Cluster);
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(image.cluster_id().to_string())))
        .with_controller_id(controller(broker, &image, &view.reachable))
        .with_topics(topics)
        .with_cluster_authorized_operations(operations)
}

/// Unlike Kafka, which tells the client to ask again, this answers with the topics that it creates.
/// But a client that has just deleted one may be checking that it is gone, and gets Kafka's answer.
async fn find<'a>(
    broker: &Broker,
    call: &Call,
    names: BTreeSet<&'a str>,
    may_create: bool,
) -> Vec<(&'a str, TopicResult)> {
    let may_create = may_create && broker.settings().auto_create_topics_enable;
    let creates = |name: &str| {
        may_create
            && names.contains(name)
            && broker.shows_topic(&call.caller, TopicKey::Name(name))
            && broker.image().topic(name).is_none()
            && broker.authorize_creation(&call.caller, name).is_ok()
    };
    if creates(OFFSETS_TOPIC) {
        // If this fails, the topic is reported as unknown.
        let _ = broker.topic_of::<Coordinator>().await;
    }
    if creates(TRANSACTIONS_TOPIC) {
        let _ = broker.topic_of::<transactions::Coordinator>().await;
    }
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for name in names {
        match broker.describe_topic(&call.caller, name) {
            Err(Error::Controller(ProposeError::Refused(Refusal::UnknownTopic(_))))
                if may_create && !is_internal_topic(name) =>
            {
                missing.push(name);
            }
            result => found.push((name, result)),
        }
    }
    let created = broker.auto_create_topics(&call.caller, &missing).await;
    for (name, result) in missing.into_iter().zip(created) {
        let unknown = || Err(Refusal::UnknownTopic(name.to_owned()).into());
        found.push((name, if call.deleted.take(name) { unknown() } else { result }));
    }
    found
}

fn invalid(asked: Vec<MetadataRequestTopic>) -> MetadataResponse {
    let code = ResponseError::InvalidRequest.code();
    let topics = asked.into_iter().map(|topic| {
        let entry =
            MetadataResponseTopic::default().with_error_code(code).with_topic_id(topic.topic_id);
        entry.with_name(Some(topic.name.unwrap_or_default()))
    });
    MetadataResponse::default().with_error_code(code).with_topics(topics.collect())
}

/// The live nodes that have an address on the caller's listener, in ascending order.
pub(super) fn reachable(image: &Image, call: &Call) -> Vec<NodeId> {
    let nodes = image
        .brokers()
        .filter(|node| node.is_alive() && node.endpoint(&call.caller.listener).is_some());
    nodes.map(|node| node.id).collect()
}

/// Where clients are to send admin requests. Any node takes them, and one that has answered a write
/// shows it at once, so each names itself while it is in service.
pub(super) fn controller(broker: &Broker, image: &Image, reachable: &[NodeId]) -> BrokerId {
    let best =
        reachable.iter().min_by_key(|node| (!image.is_active(**node), **node != broker.id()));
    BrokerId(best.map_or(-1, |node| node.0))
}

pub(super) fn offline_replicas(partition: &Partition, reachable: &[NodeId]) -> Vec<BrokerId> {
    let offline = partition.replicas.iter().filter(|node| reachable.binary_search(node).is_err());
    offline.map(|node| BrokerId(node.0)).collect()
}

/// Clients take a partition without a leader for one that is down. Any node answers for a released
/// one, so they are told that the first has it.
pub(super) fn shown<'a>(partition: &'a Partition, reachable: &[NodeId]) -> Cow<'a, Partition> {
    let mut shown = Cow::Borrowed(partition);
    if let Some(&node) = reachable.first().filter(|_| partition.is_released()) {
        let shown = shown.to_mut();
        shown.leader = Some(node);
        shown.replicas.push(node);
        shown.isr.push(node);
    }
    shown
}

/// A partition's leader, or why the caller cannot use it.
pub(super) fn leader(
    leader: Option<NodeId>,
    reachable: &[NodeId],
) -> Result<BrokerId, ResponseError> {
    let leader = leader.ok_or(ResponseError::LeaderNotAvailable)?;
    reachable.binary_search(&leader).map_err(|_| ResponseError::ListenerNotFound)?;
    Ok(BrokerId(leader.0))
}

struct View<'a> {
    broker: &'a Broker,
    reachable: Vec<NodeId>,
    call: &'a Call,
    with_operations: bool,
}

impl View<'_> {
    fn by_id(&self, image: &Image, id: TopicId) -> MetadataResponseTopic {
        let topic = image.topic_by_id(id).ok_or(Error::UnknownTopicId).and_then(|topic| {
            let resource = Resource::Topic(&topic.name);
            self.broker.authorize(&self.call.caller, Operation::Describe, resource).map(|()| topic)
        });
        match topic {
            Ok(topic) => self.topic(topic),
            Err(error) => MetadataResponseTopic::default()
                .with_error_code(error.code().code())
                .with_name(None)
                .with_topic_id(id.0),
        }
    }

    fn by_name(&self, name: &str, result: TopicResult) -> MetadataResponseTopic {
        let error = match result.map_err(|error| error.code()) {
            Ok(topic) => return self.topic(&topic),
            Err(error @ ResponseError::TopicAuthorizationFailed) => {
                let entry = MetadataResponseTopic::default().with_name(Some(text(name)));
                return entry.with_error_code(error.code());
            }
            // The topic may yet be created, and this is how clients are told to ask again.
            Err(error) if error.is_retriable() => ResponseError::UnknownTopicOrPartition,
            Err(error) => error,
        };
        self.named(name).with_error_code(error.code())
    }

    fn named(&self, name: &str) -> MetadataResponseTopic {
        let operations =
            operations_if(self.with_operations, self.broker, self.call, Resource::Topic(name));
        MetadataResponseTopic::default()
            .with_name(Some(text(name)))
            .with_is_internal(is_internal_topic(name))
            .with_topic_authorized_operations(operations)
    }

    fn topic(&self, topic: &Topic) -> MetadataResponseTopic {
        let hosted = LazyCell::new(|| self.broker.partitions.topic(TopicKey::Id(topic.id)).ok());
        let is_cut_off = self.broker.is_cut_off();
        let partitions = topic.partitions_with_ids().map(|(id, placed)| {
            let stand_in = || Some(hosted.as_ref()?.stand_in(id.index)?.leader);
            // A client that is sent here, only to be refused, would ask here again for ever.
            let has_given_up = |leader: &NodeId| {
                is_cut_off
                    && *leader == self.broker.id()
                    && self.broker.partitions.led(TopicKey::Id(topic.id), id.index, None).is_err()
            };
            let is_disowned = placed.leader.as_ref().is_some_and(has_given_up);
            let placed = shown(placed, &self.reachable);
            let leader = placed.leader.or_else(stand_in);
            self.partition(id.index.0, &placed, leader.filter(|_| !is_disowned))
        });
        self.named(&topic.name).with_topic_id(topic.id.0).with_partitions(partitions.collect())
    }

    fn partition(
        &self,
        index: i32,
        partition: &Partition,
        named: Option<NodeId>,
    ) -> MetadataResponsePartition {
        let (leader, code) = match leader(named, &self.reachable) {
            Ok(leader) => (leader, 0),
            Err(error) if self.call.version >= FIRST_WITH_LISTENER_NOT_FOUND => {
                (BrokerId(-1), error.code())
            }
            Err(_) => (BrokerId(-1), ResponseError::LeaderNotAvailable.code()),
        };
        MetadataResponsePartition::default()
            .with_error_code(code)
            .with_partition_index(index)
            .with_leader_id(leader)
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_offline_replicas(offline_replicas(partition, &self.reachable))
    }
}
