//! The settings that are in force for the source's topics, and the overrides that give them here.

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Setting;
use kafka_protocol::protocol::StrBytes;
use millrace_broker::Broker;
use millrace_metadata::Overrides;
use millrace_settings::{MIRROR_KEY, Source, check_topic_overrides, topic_key_type};

use super::link::accepted;
use super::remote::{Remote, SourceTopic};
use crate::Failure;

const TOPIC: i8 = 2;
const TOPICS_PER_REQUEST: usize = 200;
/// They speak of the other cluster's nodes, or of its own source.
const NOT_COPIED: [&str; 3] = [
    "follower.replication.throttled.replicas",
    "leader.replication.throttled.replicas",
    MIRROR_KEY,
];

/// Every setting of each topic.
pub async fn describe(
    remote: &mut Remote,
    topics: &[SourceTopic],
) -> Result<Vec<Result<Vec<Setting>, Failure>>, Failure> {
    let mut described = Vec::new();
    for topics in topics.chunks(TOPICS_PER_REQUEST) {
        let request =
            DescribeConfigsRequest::default().with_resources(topics.iter().map(resource).collect());
        let mut results = remote.call_any(&request).await?.results;
        for topic in topics {
            let place = results.iter().position(|it| it.resource_name.as_str() == topic.name);
            let place = place.ok_or_else(|| Failure::retry("the source leaves out a topic"))?;
            let result = results.swap_remove(place);
            described.push(accepted(result.error_code, "its settings").map(|()| result.configs));
        }
    }
    Ok(described)
}

fn resource(topic: &SourceTopic) -> DescribeConfigsResource {
    DescribeConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(StrBytes::from_string(topic.name.clone()))
        .with_configuration_keys(None)
}

/// The overrides that a topic needs beside `own`, and why others cannot be had.
pub fn differences(
    broker: &Broker,
    mut own: Overrides,
    theirs: &[Setting],
) -> (Overrides, Vec<String>) {
    let in_force = broker.current_settings().describe_topic(&own);
    let (mut changes, mut refused) = (Overrides::new(), Vec::new());
    let mut theirs = Vec::from_iter(theirs);
    // So a codec comes before its level, and it is the level that is refused.
    theirs.sort_by(|a, b| b.name.as_str().cmp(a.name.as_str()));
    for setting in theirs {
        let (key, Some(value)) = (setting.name.as_str(), setting.value.as_deref()) else {
            continue;
        };
        let is_chosen = setting.config_source == Source::Topic as i8;
        let is_default = setting.config_source == Source::Default as i8;
        let is_in_force =
            in_force.iter().any(|it| it.name == key && it.value.as_deref() == Some(value));
        if NOT_COPIED.contains(&key)
            || own.get(key).is_some_and(|it| it == value)
            || (is_in_force && !is_chosen)
            || (is_default && topic_key_type(key).is_none())
        {
            continue;
        }
        let mut tried = own.clone();
        tried.insert(key.to_owned(), value.to_owned());
        match check(broker, &tried) {
            Ok(()) => {
                changes.insert(key.to_owned(), value.to_owned());
                own = tried;
            }
            Err(why) => refused.push(format!("{key}={value} is not copied: {why}")),
        }
    }
    (changes, refused)
}

fn check(broker: &Broker, overrides: &Overrides) -> Result<(), String> {
    check_topic_overrides(overrides).map_err(|why| why.to_string())?;
    let settings = broker.settings();
    if settings.topic_config(overrides).cloud.is_some() && settings.cloud.url.is_none() {
        return Err("this cluster has no cloud.url".to_owned());
    }
    Ok(())
}
