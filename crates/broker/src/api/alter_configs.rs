use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_access::Operation;
use millrace_metadata::ConfigChange;

use super::Call;
use super::admin::{code_and_message, repeated, resource, scope_for};
use crate::topics::on_accepted;
use crate::{Broker, Error};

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
) -> Vec<Result<(), Error>> {
    let repeated = repeated(alterations.iter().map(|(target, _)| *target));
    let kinds: Vec<_> = alterations.iter().map(|((kind, _), _)| *kind).collect();
    let (mut topics, mut scopes) = (Vec::new(), Vec::new());
    for (target @ (kind, name), change) in alterations {
        let change = match target {
            _ if repeated.contains(&target) => {
                Err(Error::invalid("the request names this resource more than once"))
            }
            (resource::TOPIC, "") => Err(Error::invalid("the topic's name is missing")),
            _ => change,
        };
        if kind == resource::TOPIC {
            topics.push(change.map(|change| (name.to_owned(), change)));
        } else {
            let scope = scope_for(broker, call, Operation::AlterConfigs, target);
            scopes.push(scope.and_then(|scope| Ok((scope, change?))));
        }
    }
    let caller = &call.caller;
    let topics =
        on_accepted(topics, |topics| broker.configure_topics(caller, topics, validate_only)).await;
    let scopes =
        on_accepted(scopes, |scopes| broker.configure(caller, scopes, validate_only)).await;
    let (mut topics, mut scopes) = (topics.into_iter().map(|it| it.map(drop)), scopes.into_iter());
    let result = |kind| if kind == resource::TOPIC { topics.next() } else { scopes.next() };
    kinds.into_iter().filter_map(result).collect()
}

pub(super) fn check_distinct<'a>(keys: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    repeated(keys)
        .first()
        .map_or(Ok(()), |key| Err(Error::invalid(format!("{key} is given more than once"))))
}

pub(super) fn required(key: &str, value: &Option<StrBytes>) -> Result<String, Error> {
    value.as_deref().map(str::to_owned).ok_or_else(|| Error::invalid(format!("{key} has no value")))
}
