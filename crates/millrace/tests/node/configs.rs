//! Reading and changing configs through Kafka's admin API.

use kafka_protocol::ResponseError as E;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest, MetadataRequest, alter_configs_request,
    incremental_alter_configs_request,
};
use millrace_harness::requests::metadata;
use millrace_harness::{Client, Node, batch_of, text, wait_for_some};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const ORDERS: (i8, &str) = (TOPIC, "orders");
const SET: i8 = 0;
const APPEND: i8 = 2;
const FROM_TOPIC: i8 = 1;
const FROM_FILE: i8 = 4;

fn node_with_orders(settings: &[(&str, &str)]) -> Node {
    let node = Node::start(env!("CARGO_BIN_EXE_millrace"), settings);
    node.client().create_topic("orders", 1, &[("retention.ms", "5000")]);
    node
}

fn describing((kind, name): (i8, &str), times: usize) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind);
    let resource = resource.with_resource_name(text(name)).with_configuration_keys(None);
    DescribeConfigsRequest::default().with_resources(vec![resource; times])
}

/// The configs that come from `source`, as `key=value`.
fn set_by(client: &mut Client, version: i16, resource: (i8, &str), source: i8) -> Vec<String> {
    let configs = client.call(version, &describing(resource, 1)).results.remove(0).configs;
    let set = configs.into_iter().filter(|config| config.config_source == source);
    set.map(|config| format!("{}={}", config.name, config.value.unwrap_or_default())).collect()
}

fn edit(
    client: &mut Client,
    (kind, name): (i8, &str),
    operation: i8,
    key: &str,
    value: &str,
) -> Option<E> {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = AlterableConfig::default().with_name(text(key)).with_config_operation(operation);
    let resource =
        AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let resources = vec![resource.with_configs(vec![config.with_value(Some(text(value)))])];
    let response =
        client.call(1, &IncrementalAlterConfigsRequest::default().with_resources(resources));
    E::try_from_code(response.responses[0].error_code)
}

#[test]
fn a_key_is_marked_as_an_override_exactly_when_the_user_set_it() {
    let mut node = node_with_orders(&[("log.cleanup.policy", "compact")]);
    let mut client = node.client();
    assert_eq!(edit(&mut client, ORDERS, SET, "durability", "fsync"), None);
    assert_eq!(edit(&mut client, ORDERS, APPEND, "cleanup.policy", "delete"), None);
    assert_eq!(edit(&mut client, ORDERS, APPEND, "retention.ms", "1"), Some(E::InvalidConfig));
    node.kill();
    node.restart();
    for version in 1..=4 {
        let mut overrides = set_by(&mut node.client(), version, ORDERS, FROM_TOPIC);
        overrides.sort();
        assert_eq!(
            overrides,
            ["cleanup.policy=compact,delete", "durability=fsync", "retention.ms=5000"]
        );
    }
}

#[test]
fn the_older_request_replaces_all_overrides_unless_it_only_validates() {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let node = node_with_orders(&[]);
    let mut client = node.client();
    let config =
        AlterableConfig::default().with_name(text("retention.bytes")).with_value(Some(text("9")));
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text("orders"));
    let request =
        AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
    for (validate_only, left) in [(true, "retention.ms=5000"), (false, "retention.bytes=9")] {
        let response = client.call(2, &request.clone().with_validate_only(validate_only));
        assert_eq!(response.responses[0].error_code, 0);
        assert_eq!(set_by(&mut client, 4, ORDERS, FROM_TOPIC), [left]);
    }
}

#[test]
fn a_nodes_settings_can_be_listed_and_read_and_some_cannot_be_changed() {
    let node = node_with_orders(&[("node.id", "7"), ("num.partitions", "4")]);
    let mut client = node.client();
    let listed = client.call(1, &ListConfigResourcesRequest::default()).config_resources;
    let listed: Vec<_> =
        listed.iter().map(|one| (one.resource_type, one.resource_name.as_str())).collect();
    assert_eq!(listed, [(BROKER, "7"), ORDERS]);
    assert_eq!(
        edit(&mut client, (BROKER, "7"), SET, "num.partitions", "5"),
        Some(E::InvalidRequest)
    );
    assert!(set_by(&mut client, 4, (BROKER, "7"), FROM_FILE).contains(&"num.partitions=4".into()));
}

#[test]
fn a_default_that_was_changed_at_run_time_holds_at_once_and_after_a_crash() {
    let mut node = node_with_orders(&[]);
    let topic = node.client().find_topic("orders").unwrap();
    let offer = |node: &Node| {
        E::try_from_code(node.client().offer(&topic, 0, batch_of(&[[7; 500]])).error_code)
    };
    assert_eq!(edit(&mut node.client(), (BROKER, ""), SET, "message.max.bytes", "200"), None);
    assert_eq!(offer(&node), Some(E::MessageTooLarge));
    node.kill();
    node.restart();
    assert_eq!(offer(&node), Some(E::MessageTooLarge));
    assert_eq!(edit(&mut node.client(), (BROKER, "1"), SET, "message.max.bytes", "2000"), None);
    assert_eq!(offer(&node), None);
}

#[test]
fn a_connection_over_its_addresss_limit_is_closed_and_one_over_the_nodes_waits() {
    let node = Node::start(env!("CARGO_BIN_EXE_millrace"), &[("max.connections.per.ip", "1")]);
    let served = || {
        let mut client = node.client();
        client.try_call(1, &metadata(&[])).is_ok().then_some(client)
    };
    let mut first = wait_for_some(served);
    assert!(served().is_none());

    let own = (BROKER, "1");
    assert_eq!(edit(&mut first, own, SET, "max.connections.per.ip.overrides", "127.0.0.1:9"), None);
    let second = served().unwrap();
    assert_eq!(edit(&mut first, own, SET, "max.connections", "2"), None);
    let mut third = node.client();
    third.send(1, &metadata(&["late"]));
    assert_eq!(edit(&mut first, own, SET, "max.connections.per.ip", "2"), None);
    assert!(first.find_topic("late").is_none());
    drop(second);
    assert_eq!(third.receive::<MetadataRequest>(1).topics[0].error_code, 0);
}

#[test]
fn committed_offsets_cannot_be_exposed_to_retention() {
    let node = node_with_orders(&[("offsets.topic.num.partitions", "1")]);
    let (mut client, offsets) = (node.client(), (TOPIC, "__consumer_offsets"));
    client.call(13, &metadata(&[offsets.1]));
    assert_eq!(edit(&mut client, offsets, SET, "cleanup.policy", "delete"), Some(E::InvalidConfig));
    assert_eq!(edit(&mut client, offsets, SET, "segment.ms", "60000"), None);
}

#[test]
fn an_answer_stops_listing_configs_when_it_grows_too_large() {
    let node = node_with_orders(&[]);
    let request = describing(ORDERS, 20_000).with_include_documentation(true);
    let results = node.client().call(4, &request).results;
    assert_eq!(results.len(), 20_000);
    assert_eq!((results[0].error_code, results[19_999].error_code), (0, E::InvalidRequest.code()));
}
