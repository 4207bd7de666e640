//! Creating, describing, configuring and deleting a topic.

use anyhow::Result;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use millrace_harness::requests::{EARLIEST, LATEST};
use millrace_harness::text;
use serde_json::{Value, json};

use super::{Bed, Interface, Sheet, call, check_count, check_names, length};
use crate::many::{self, accepted};

const CREATE: &str = "create a topic";
/// Its partitions, their offsets and its settings.
const DESCRIBE: &str = "describe a topic";
const CONFIGURE: &str = "configure a topic";
const DELETE: &str = "delete a topic";
/// Kafka's code for a topic's settings.
const TOPIC: i8 = 2;

pub(super) fn measure(bed: &Bed, sheet: &mut Sheet) -> Result<()> {
    let mut client = bed.client();
    for partitions in [3, 730] {
        let input = &format!("{partitions} partitions");
        sheet.repeat(Interface::Protocol, input, |round| {
            let names = [format!("topic-{}", round.number)];
            let topics = round.time(CREATE, || many::create(&mut client, &names, partitions))?;
            round.time(DESCRIBE, || {
                check_count(client.partitions(&names[0]).len(), partitions)?;
                for time in [EARLIEST, LATEST] {
                    many::offsets(&mut client, &many::places(&topics, partitions), time)?;
                }
                let topic = DescribeConfigsResource::default()
                    .with_resource_type(TOPIC)
                    .with_resource_name(text(&names[0]))
                    .with_configuration_keys(None);
                let request = DescribeConfigsRequest::default().with_resources(vec![topic]);
                accepted(client.try_call(4, &request)?.results[0].error_code)
            })?;
            round.time(CONFIGURE, || {
                let change = AlterableConfig::default().with_name(text("retention.ms"));
                let topic = AlterConfigsResource::default()
                    .with_resource_type(TOPIC)
                    .with_resource_name(text(&names[0]))
                    .with_configs(vec![change.with_value(Some(text("7777777")))]);
                let request = IncrementalAlterConfigsRequest::default().with_resources(vec![topic]);
                accepted(client.try_call(1, &request)?.responses[0].error_code)
            })?;
            round.time(DELETE, || many::delete(&mut client, &topics))
        })?;
        sheet.repeat(Interface::Command, input, |round| {
            let name = format!("topic-{}", round.number);
            let run = |verb: &str, more: &str| {
                let theirs = format!("TopicCommand --{verb} --topic {name}{more}");
                bed.command(&format!("topic {verb} {name}{more}"), &theirs, None)
            };
            round.time(CREATE, || run("create", &format!(" --partitions {partitions}")))?;
            check_names(&round.time(DESCRIBE, || run("describe", ""))?, &name)?;
            round.time(DELETE, || run("delete", "")).map(drop)
        })?;
        let Some(web) = bed.web() else { continue };
        sheet.repeat(Interface::Http, input, |round| {
            let name = format!("topic-{}", round.number);
            let on_topic =
                |method, body| call(web, &format!("{method} /api/v1/topics/{name}"), &body);
            let new = json!({"name": name, "partition_count": partitions});
            round.time(CREATE, || call(web, "POST /api/v1/topics", &new))?;
            let topic = round.time(DESCRIBE, || on_topic("GET", Value::Null))?;
            check_count(length(&topic["partitions"]), partitions)?;
            round.time(CONFIGURE, || {
                on_topic("PATCH", json!({"config": {"retention.ms": "7777777"}}))
            })?;
            round.time(DELETE, || on_topic("DELETE", Value::Null)).map(drop)
        })?;
        sheet.repeat(Interface::Console, input, |round| {
            let name = format!("topic-{}", round.number);
            let new = format!("name={name}&partitions={partitions}");
            round.time(CREATE, || web.submit("/new/topic", &new))?;
            check_names(&round.time(DESCRIBE, || web.get(&format!("/topics/{name}")))?, &name)?;
            let confirmation = format!("confirmation={name}");
            round.time(DELETE, || web.submit(&format!("/topics/{name}/delete"), &confirmation))
        })?;
    }
    Ok(())
}
