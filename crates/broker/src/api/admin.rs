//! What the handlers for topics, configs and the cluster have in common.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::{Encodable, StrBytes};
use millrace_access::{Operation, Resource, acl};
use millrace_metadata::{Image, Scope};
use millrace_wire::{NodeId, PartitionId, PartitionIndex};

use super::Call;
use crate::net::Close;
use crate::{Broker, Error};

/// The kinds of thing that have configs.
pub(super) mod resource {
    pub const TOPIC: i8 = 2;
    pub const BROKER: i8 = 4;
    pub const BROKER_LOGGER: i8 = 8;
    pub const CLIENT_METRICS: i8 = 16;
    pub const GROUP: i8 = 32;

    pub fn is_known(kind: i8) -> bool {
        [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(&kind)
    }
}

/// The scope that a resource stands for, unless it is a topic. What has none counts as the cluster's,
/// so a caller that may not do `operation` to that hears only so.
pub(super) fn scope_for(
    broker: &Broker,
    call: &Call,
    operation: Operation,
    (kind, name): (i8, &str),
) -> Result<Scope, Error> {
    scope_of(kind, name).or_else(|error| {
        if resource::is_known(kind) {
            broker.authorize(&call.caller, operation, Resource::Cluster)?;
        }
        Err(error)
    })
}

fn scope_of(kind: i8, name: &str) -> Result<Scope, Error> {
    match kind {
        resource::BROKER if name.is_empty() => Ok(Scope::Cluster),
        resource::BROKER => match name.parse() {
            Ok(id) => Ok(Scope::Node(NodeId(id))),
            Err(_) => Err(Error::invalid(format!("'{name}' is not a node's id"))),
        },
        resource::GROUP => Ok(Scope::Group(name.into())),
        resource::BROKER_LOGGER => {
            Err(Error::invalid("a node has no loggers to configure: start it with --log-level"))
        }
        resource::CLIENT_METRICS => Err(Error::invalid("Millrace does not collect client metrics")),
        _ => Err(Error::invalid(format!("there is no resource type {kind}"))),
    }
}

/// Tells whether a partition is among those named. Without a list, all are.
pub(super) fn chosen<'a>(
    image: &Image,
    topics: Option<impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>>,
) -> impl Fn(PartitionId) -> bool {
    let ids = topics.map(|topics| {
        let known = topics.filter_map(|(name, indexes)| Some((image.topic(name)?.id, indexes)));
        let ids = known.flat_map(|(topic, indexes)| {
            indexes.iter().map(move |index| PartitionId { topic, index: PartitionIndex(*index) })
        });
        ids.collect::<BTreeSet<_>>()
    });
    move |id| ids.as_ref().is_none_or(|ids| ids.contains(&id))
}

/// Groups the entries of partitions under the names of their topics, as far as those exist.
pub(super) fn by_topic<T>(
    image: &Image,
    entries: impl Iterator<Item = (PartitionId, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics = BTreeMap::<_, Vec<T>>::new();
    entries.for_each(|(id, entry)| topics.entry(id.topic).or_default().push(entry));
    topics
        .into_iter()
        .filter_map(|(id, entries)| Some((text(&*image.topic_by_id(id)?.name), entries)))
}

/// A message may quote its request, and must still fit a string of the protocol.
const MAX_MESSAGE_BYTES: usize = 1024;

/// The value of an `authorized_operations` field that was not asked for.
pub(super) const NOT_ASKED: i32 = i32::MIN;

/// What the caller may do to a resource, a bit for each operation.
pub(super) fn operations_if(
    asked: bool,
    broker: &Broker,
    call: &Call,
    resource: Resource<'_>,
) -> i32 {
    use Operation::*;
    let may = |operation: &&Operation| broker.may(&call.caller, **operation, resource);
    let all: &[Operation] = match resource {
        _ if !asked => return NOT_ASKED,
        Resource::Topic(_) => {
            &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
        }
        Resource::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        Resource::Cluster if may(&&Describe) => &[
            Create,
            Alter,
            Describe,
            ClusterAction,
            DescribeConfigs,
            AlterConfigs,
            IdempotentWrite,
        ],
        _ => &[],
    };
    all.iter().filter(may).map(|operation| acl::bit(*operation)).sum()
}

pub(super) fn text<T: From<StrBytes>>(text: impl Into<String>) -> T {
    StrBytes::from_string(text.into()).into()
}

pub(super) fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

pub(super) fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

pub(super) fn code_and_message<T>(result: &Result<T, Error>) -> (i16, Option<StrBytes>) {
    let Err(error) = result else { return (0, None) };
    let message = error.to_string();
    (error.code().code(), Some(text(&message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)])))
}

/// The keys that occur more than once.
pub(super) fn repeated<K: Ord + Clone>(keys: impl IntoIterator<Item = K>) -> BTreeSet<K> {
    let mut seen = BTreeSet::new();
    keys.into_iter().filter(|key| !seen.insert(key.clone())).collect()
}

/// Keeps the first of the entries that share a key. Kafka acts on none of those, and answers once, so
/// `convert` sees only the others. Each entry that is kept gets a result.
pub(super) fn once_each<E, K: Ord + Clone, T>(
    entries: &mut Vec<E>,
    key: impl Fn(&E) -> K,
    convert: impl Fn(&E) -> Result<T, Error>,
) -> Vec<Result<T, Error>> {
    let (repeated, mut seen) = (repeated(entries.iter().map(&key)), BTreeSet::new());
    entries.retain(|entry| seen.insert(key(entry)));
    let screen = |entry| match repeated.contains(&key(entry)) {
        true => Err(Error::invalid("the request names this topic more than once")),
        false => convert(entry),
    };
    entries.iter().map(screen).collect()
}

/// Makes an old request into the next version, which has one more field at its end: a flag.
pub(super) fn with_flag_unset(body: &[u8]) -> Bytes {
    [body, &[0]].concat().into()
}

pub(super) fn put(buffer: &mut Vec<u8>, part: &impl Encodable, version: i16) -> Result<(), Close> {
    part.encode(buffer, version).map_err(|error| Close::Encode(error.to_string()))
}

/// Starts an array, for an answer that is encoded an element at a time.
pub(super) fn put_length(buffer: &mut Vec<u8>, len: usize, flexible: bool) {
    if !flexible {
        return buffer.put_i32(len as i32);
    }
    let mut rest = len + 1;
    while rest >= 0x80 {
        buffer.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    buffer.put_u8(rest as u8);
}

/// A nullable string of the versions that kafka-protocol lacks.
pub(super) fn put_text(buffer: &mut Vec<u8>, text: Option<&str>) -> Result<(), Close> {
    let len = text.map_or(Ok(-1), |text| i16::try_from(text.len()));
    buffer.put_i16(len.map_err(|error| Close::Encode(error.to_string()))?);
    buffer.put_slice(text.unwrap_or_default().as_bytes());
    Ok(())
}
