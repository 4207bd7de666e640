use std::sync::LazyLock;

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use millrace_metadata::{ConfigChange, ConfigEdit, Overrides, Refusal};
use millrace_settings::{Description, ValueType};

use super::Call;
use super::admin::{code_and_message, resource};
use super::alter_configs::{alter, check_distinct, required};
use crate::{Broker, Error};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let settings = broker.current_settings();
    let of_topics = LazyLock::new(|| lists(settings.describe_topic(&Overrides::new())));
    let of_nodes = LazyLock::new(|| lists(settings.describe_node()));
    let lists = |kind| if kind == resource::TOPIC { &*of_topics } else { &*of_nodes };
    let alterations = request.resources.iter().map(|asked| {
        ((asked.resource_type, &*asked.resource_name), edits(asked, lists(asked.resource_type)))
    });
    let results = alter(broker, call, alterations.collect(), request.validate_only).await;
    let entries = results.iter().map(code_and_message).zip(request.resources).map(
        |((code, message), asked)| {
            AlterConfigsResourceResponse::default()
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name)
                .with_error_code(code)
                .with_error_message(message)
        },
    );
    IncrementalAlterConfigsResponse::default().with_responses(entries.collect())
}

/// The keys that hold lists, each with the value that it has where it is not overridden.
fn lists(keys: Vec<Description>) -> Overrides {
    let lists = keys.into_iter().filter(|key| key.value_type == ValueType::List);
    lists.map(|key| (key.name.to_owned(), key.value.unwrap_or_default())).collect()
}

fn edits(asked: &AlterConfigsResource, lists: &Overrides) -> Result<ConfigChange, Error> {
    check_distinct(asked.configs.iter().map(|config| &*config.name))?;
    let edits =
        asked.configs.iter().map(|config| Ok((config.name.to_string(), edit(config, lists)?)));
    edits.collect::<Result<_, _>>().map(ConfigChange::Edit)
}

fn edit(config: &AlterableConfig, lists: &Overrides) -> Result<ConfigEdit, Error> {
    let key = config.name.as_str();
    let value = || required(key, &config.value);
    let inherited = || {
        lists
            .get(key)
            .cloned()
            .ok_or_else(|| Refusal::InvalidConfig(format!("{key} is not a list")))
    };
    match config.config_operation {
        SET => Ok(ConfigEdit::Set(value()?)),
        DELETE => Ok(ConfigEdit::Unset),
        APPEND => Ok(ConfigEdit::Append { items: value()?, inherited: inherited()? }),
        SUBTRACT => Ok(ConfigEdit::Subtract { items: value()?, inherited: inherited()? }),
        other => Err(Error::invalid(format!("there is no config operation {other}"))),
    }
}
