//! The answer can be thousands of times the size of the request, so it is encoded a resource at a time.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use millrace_access::Operation;
use millrace_settings::{Description, Source};

use super::Call;
use super::admin::{
    code_and_message, put, put_length, put_text, resource, scope_for, text, with_flag_unset,
};
use super::decode::decode;
use crate::net::{Close, Outbox};
use crate::{Broker, Error};

const FIRST_FLEXIBLE: i16 = 4;

pub(super) async fn answer(
    broker: &Broker,
    call: &Call,
    body: Bytes,
    out: &mut Outbox,
) -> Result<(), Close> {
    let body = if call.version == 0 { with_flag_unset(&body) } else { body };
    let (request, _held) = decode::<DescribeConfigsRequest>(broker, body, call.version.max(1))?;
    // One unknown type spoils the whole request, as in Kafka.
    let unknown = request
        .resources
        .iter()
        .map(|asked| asked.resource_type)
        .find(|kind| !resource::is_known(*kind));
    let flexible = call.version >= FIRST_FLEXIBLE;
    out.frame(call.correlation_id, flexible, |out| {
        let buffer = out.buffer();
        let start = buffer.len();
        buffer.put_i32(0);
        put_length(buffer, request.resources.len(), flexible);
        for asked in &request.resources {
            let described = match unknown {
                Some(kind) => Err(Error::invalid(format!("there is no resource type {kind}"))),
                None if buffer.len() - start >= broker.max_answer_bytes() => Err(Error::invalid(
                    "the answer is too large; ask about fewer resources at a time",
                )),
                None => describe(broker, call, asked),
            };
            match (entry(&request, asked, described), call.version) {
                (entry, 0) => put_version_0(buffer, &entry)?,
                (entry, version) => put(buffer, &entry, version)?,
            }
        }
        buffer.extend(flexible.then_some(0));
        Ok(())
    })
}

fn describe(
    broker: &Broker,
    call: &Call,
    asked: &DescribeConfigsResource,
) -> Result<Vec<Description>, Error> {
    match (asked.resource_type, asked.resource_name.as_str()) {
        (resource::TOPIC, name) => broker.describe_topic_config(&call.caller, name),
        other => {
            let scope = scope_for(broker, call, Operation::DescribeConfigs, other)?;
            broker.describe_config(&call.caller, &scope)
        }
    }
}

fn entry(
    request: &DescribeConfigsRequest,
    asked: &DescribeConfigsResource,
    described: Result<Vec<Description>, Error>,
) -> DescribeConfigsResult {
    let (code, message) = code_and_message(&described);
    let keys = asked.configuration_keys.as_deref().unwrap_or_default();
    let is_wanted =
        |key: &Description| keys.is_empty() || keys.iter().any(|name| name.as_str() == key.name);
    let configs =
        described.unwrap_or_default().into_iter().filter(is_wanted).map(|key| config(request, key));
    DescribeConfigsResult::default()
        .with_error_code(code)
        .with_error_message(Some(message.unwrap_or_default()))
        .with_resource_type(asked.resource_type)
        .with_resource_name(asked.resource_name.clone())
        .with_configs(configs.collect())
}

fn config(request: &DescribeConfigsRequest, key: Description) -> DescribeConfigsResourceResult {
    let synonyms = key.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| {
        let entry = DescribeConfigsSynonym::default().with_name(synonym.name.into());
        entry.with_value(synonym.value.map(text)).with_source(synonym.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(key.name.into())
        .with_value(key.value.map(text))
        .with_read_only(key.read_only)
        .with_config_source(key.source as i8)
        .with_is_sensitive(key.sensitive)
        .with_synonyms(synonyms.collect())
        .with_config_type(key.value_type as i8)
        .with_documentation(request.include_documentation.then(|| key.documentation.into()))
}

/// This version has no synonyms, and says only whether a value is a default, which for a topic means
/// set elsewhere.
fn put_version_0(buffer: &mut Vec<u8>, entry: &DescribeConfigsResult) -> Result<(), Close> {
    let is_default = |source| match entry.resource_type {
        resource::TOPIC => source != Source::Topic as i8,
        _ => source == Source::Default as i8,
    };
    buffer.put_i16(entry.error_code);
    put_text(buffer, entry.error_message.as_deref())?;
    buffer.put_i8(entry.resource_type);
    put_text(buffer, Some(&entry.resource_name))?;
    put_length(buffer, entry.configs.len(), false);
    for config in &entry.configs {
        put_text(buffer, Some(&config.name))?;
        put_text(buffer, config.value.as_deref())?;
        buffer.extend(
            [config.read_only, is_default(config.config_source), config.is_sensitive].map(u8::from),
        );
    }
    Ok(())
}
