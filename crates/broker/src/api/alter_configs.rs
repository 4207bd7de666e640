use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_metadata::ConfigChange;

use super::Call;
use super::admin::{code_and_message, repeated, resource};
use crate::topics::on_accepted;
use crate::{Broker, Error, TopicResult};

/// A resource's type and name, and what is to become of its configs.
pub(super) type Alteration<'a> = ((i8, &'a str), Result<ConfigChange, Error>);

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let alterations = request
        .resources
        .iter()
        .map(|asked| ((asked.resource_type, &*asked.resource_name), replacement(asked)));
    let results = alter(broker, call, alterations.collect(), request.validate_only).await;
    let entries = request.resources.into_iter().zip(results).map(|(asked, result)| {
        let (code, message) = code_and_message(&result);
        let entry = AlterConfigsResourceResponse::default()
            .with_error_code(code)
            .with_error_message(message);
        entry.with_resource_type(asked.resource_type).with_resource_name(asked.resource_name)
    });
    AlterConfigsResponse::default().with_responses(entries.collect())
}

fn replacement(asked: &AlterConfigsResource) -> Result<ConfigChange, Error> {
    check_distinct(asked.configs.iter().map(|config| &*config.name))?;
    let pairs = asked
        .configs
        .iter()
        .map(|config| Ok((config.name.to_string(), required(&config.name, &config.value)?)));
    pairs.collect::<Result<_, _>>().map(ConfigChange::Replace)
}

/// What this API and IncrementalAlterConfigs do alike.
pub(super) async fn alter(
    broker: &Broker,
    call: &Call,
    alterations: Vec<Alteration<'_>>,
    validate_only: bool,
) -> Vec<TopicResult> {
    let repeated = repeated(alterations.iter().map(|(target, _)| *target));
    let topics = alterations.into_iter().map(|(target, change)| match target {
        _ if repeated.contains(&target) => Err(Error::invalid("the request names this resource more than once")),
        (resource::TOPIC, "") => Err(Error::invalid("the topic's name is missing")),
        (resource::TOPIC, name) => Ok((name.to_owned(), change?)),
        (resource::BROKER, _) => Err(Error::invalid(
            "a node's settings cannot be changed while it runs: edit its properties file and restart it",
        )),
        _ => Err(Error::invalid("only the configs of topics can be changed")),
    });
    let topics = topics.collect();
    on_accepted(topics, |topics| broker.configure_topics(&call.caller, topics, validate_only)).await
}

pub(super) fn check_distinct<'a>(keys: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    repeated(keys)
        .first()
        .map_or(Ok(()), |key| Err(Error::invalid(format!("{key} is given more than once"))))
}

pub(super) fn required(key: &str, value: &Option<StrBytes>) -> Result<String, Error> {
    value.as_deref().map(str::to_owned).ok_or_else(|| Error::invalid(format!("{key} has no value")))
}
