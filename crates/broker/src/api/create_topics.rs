//! The answer lists every config of every topic, so it is encoded a topic at a time.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};
use millrace_access::{Operation, Resource};
use millrace_metadata::{NewTopic, Refusal, Topic};
use millrace_wire::PartitionIndex;

use super::Call;
use super::admin::{
    code_and_message, node_ids, once_each, put, put_length, put_text, text, with_flag_unset,
};
use super::decode::decode;
use crate::net::{Close, Outbox};
use crate::topics::on_accepted;
use crate::{Broker, Error, TopicResult};

/// The oldest version that kafka-protocol has. It added the throttle time; version 1 had added
/// `validate_only` and error messages.
const OLDEST_GENERATED: i16 = 2;
/// From here on the answer also has the configs.
const FIRST_FLEXIBLE: i16 = 5;

pub(super) async fn answer(
    broker: &Broker,
    call: &Call,
    body: Bytes,
    out: &mut Outbox,
) -> Result<(), Close> {
    let body = if call.version == 0 { with_flag_unset(&body) } else { body };
    let (mut request, _held) =
        decode::<CreateTopicsRequest>(broker, body, call.version.max(OLDEST_GENERATED))?;
    // Stray bytes after a request of version 0 are no flag.
    request.validate_only &= call.version > 0;
    let topics = once_each(&mut request.topics, |topic| topic.name.clone(), new_topic);
    let create = |topics| broker.create_topics(&call.caller, topics, request.validate_only);
    let results = on_accepted(topics, create).await;

    let (version, flexible) = (call.version, call.version >= FIRST_FLEXIBLE);
    out.frame(call.correlation_id, flexible, |out| {
        let buffer = out.buffer();
        let start = buffer.len();
        if version >= OLDEST_GENERATED {
            buffer.put_i32(0);
        }
        put_length(buffer, results.len(), flexible);
        for (asked, result) in request.topics.into_iter().zip(results) {
            let entry = entry(asked.name, &result);
            let shows_configs =
                broker.may(&call.caller, Operation::DescribeConfigs, Resource::Topic(&entry.name));
            let entry = match result.ok().filter(|_| flexible) {
                Some(_) if !shows_configs => entry
                    .with_topic_config_error_code(ResponseError::TopicAuthorizationFailed.code())
                    .with_num_partitions(-1)
                    .with_replication_factor(-1),
                Some(topic) if buffer.len() - start < broker.max_answer_bytes() => {
                    entry.with_configs(Some(configs(broker, &topic)))
                }
                Some(_) => {
                    entry.with_topic_config_error_code(ResponseError::PolicyViolation.code())
                }
                None => entry,
            };
            if version == 0 {
                put_text(buffer, Some(&entry.name))?;
                buffer.put_i16(entry.error_code);
            } else {
                put(buffer, &entry, version.max(OLDEST_GENERATED))?;
            }
        }
        buffer.extend(flexible.then_some(0));
        Ok(())
    })
}

fn new_topic(topic: &CreatableTopic) -> Result<NewTopic, Error> {
    let overrides = topic.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.to_string(), value.to_string())),
        None => Err(Refusal::InvalidConfig(format!("{} has no value", config.name.as_str()))),
    });
    let assignments = topic.assignments.iter();
    Ok(NewTopic {
        name: topic.name.to_string(),
        partition_count: Some(topic.num_partitions).filter(|count| *count != -1),
        replication_factor: Some(topic.replication_factor).filter(|factor| *factor != -1),
        assignments: assignments
            .map(|one| (PartitionIndex(one.partition_index), node_ids(&one.broker_ids)))
            .collect(),
        overrides: overrides.collect::<Result<_, _>>()?,
    })
}

fn entry(name: TopicName, result: &TopicResult) -> CreatableTopicResult {
    let (code, message) = code_and_message(result);
    let entry = CreatableTopicResult::default()
        .with_name(name)
        .with_error_code(code)
        .with_error_message(message);
    let Ok(topic) = result else { return entry };
    entry
        .with_topic_id(topic.id.0)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.replication_factor() as i16)
}

fn configs(broker: &Broker, topic: &Topic) -> Vec<CreatableTopicConfigs> {
    let configs = broker.settings_of(topic).into_iter().map(|key| {
        CreatableTopicConfigs::default()
            .with_name(key.name.into())
            .with_value(key.value.map(text))
            .with_read_only(key.read_only)
            .with_config_source(key.source as i8)
            .with_is_sensitive(key.sensitive)
    });
    configs.collect()
}
