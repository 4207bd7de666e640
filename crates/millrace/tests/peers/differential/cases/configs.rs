//! Describing and changing configs, and where each value comes from.

use kafka_protocol::messages::ApiKey::{
    AlterConfigs, DescribeConfigs, IncrementalAlterConfigs, ListConfigResources,
};
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{AlterConfigsRequest, ListConfigResourcesRequest};
use millrace_harness::requests::produce;
use millrace_harness::text;
use millrace_wire::Codec;

use crate::differential::batches::large;
use crate::differential::build::{
    APPEND, BROKER, DELETE, SET, SUBTRACT, TOPIC, change_configs, changed, describe_configs,
};
use crate::differential::probe::Probe;
use crate::differential::run::Case;

const GROUP: i8 = 32;

pub const CASES: &[Case] = &[
    Case::written("describe configs", &[DescribeConfigs], describing),
    Case::written("alter configs", &[AlterConfigs], replacing),
    Case::written("incremental configs", &[IncrementalAlterConfigs], changing),
    Case::alone("broker configs", of_brokers),
    Case::written("group configs", &[], of_groups),
    Case::written("config values", &[], values),
    Case::written("config resources", &[ListConfigResources], resources),
];

/// Writes down the topic's own overrides.
pub fn overrides(p: &mut Probe, label: &str, name: &str) {
    const FROM_THE_TOPIC: i8 = 1;
    p.ask_with(label, &describe_configs(TOPIC, name, None), |_, response| {
        response
            .results
            .iter_mut()
            .for_each(|it| it.configs.retain(|config| config.config_source == FROM_THE_TOPIC));
    });
}

fn describing(p: &mut Probe) {
    let name = p.topic("t", 1, &[("retention.ms", "604800000"), ("segment.bytes", "2097152")]).name;
    let some = [
        "retention.ms",
        "segment.bytes",
        "nonsense",
        "retention.ms",
        "segment.index.bytes",
        "cleanup.policy",
    ];
    p.ask("all keys", &describe_configs(TOPIC, &name, None));
    p.ask("some keys", &describe_configs(TOPIC, &name, Some(&some)));
    p.ask("no keys", &describe_configs(TOPIC, &name, Some(&[])));
    p.ask("with synonyms", &describe_configs(TOPIC, &name, None).with_include_synonyms(true));
    p.ask(
        "with documentation",
        &describe_configs(TOPIC, &name, Some(&some)).with_include_documentation(true),
    );
    let twice = changed(describe_configs(TOPIC, &name, Some(&some)), |it| {
        it.resources.extend(it.resources.clone())
    });
    p.ask("a topic twice", &twice);
    p.ask("no resources", &twice.with_resources(Vec::new()));
    p.ask("missing topic", &describe_configs(TOPIC, &p.missing_topic().name, None));
    p.ask("illegal name", &describe_configs(TOPIC, "a b", None));
    p.ask("empty name", &describe_configs(TOPIC, "", None));
    p.ask("unknown kind", &describe_configs(99, &name, None));

    let of_broker = [
        "num.partitions",
        "log.index.size.max.bytes",
        "message.max.bytes",
        "auto.create.topics.enable",
    ];
    p.ask(
        "this broker",
        &describe_configs(BROKER, "1", Some(&of_broker)).with_include_synonyms(true),
    );
    for broker in ["", "2", "one"] {
        p.ask(&format!("broker {broker:?}"), &describe_configs(BROKER, broker, Some(&of_broker)));
    }
}

fn replace(kind: i8, name: &str, configs: &[(&str, Option<&str>)]) -> AlterConfigsRequest {
    let configs = configs.iter().map(|(key, value)| {
        AlterableConfig::default().with_name(text(key)).with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

fn replacing(p: &mut Probe) {
    let name = p.topic("t", 1, &[("segment.ms", "1000000")]).name;
    let good = ("retention.bytes", Some("1000000"));
    let requests = [
        ("validate only", replace(TOPIC, &name, &[good]).with_validate_only(true)),
        ("replace", replace(TOPIC, &name, &[good])),
        ("an unknown key", replace(TOPIC, &name, &[("nonsense", Some("1"))])),
        ("a bad value", replace(TOPIC, &name, &[("retention.ms", Some("soon"))])),
        ("a null value", replace(TOPIC, &name, &[("retention.ms", None)])),
        ("a key twice", replace(TOPIC, &name, &[good, good])),
        ("missing topic", replace(TOPIC, &p.missing_topic().name, &[good])),
        ("empty name", replace(TOPIC, "", &[good])),
        ("unknown kind", replace(99, &name, &[good])),
        ("clear", replace(TOPIC, &name, &[])),
    ];
    for (what, request) in requests {
        p.ask(what, &request);
        overrides(p, &format!("after {what}"), &name);
    }
}

fn changing(p: &mut Probe) {
    let topic = p.topic("t", 1, &[("segment.ms", "1000000")]);
    let change = |changes: &[_]| change_configs(TOPIC, &topic.name, changes);
    let (good, policy) = ((SET, "max.message.bytes", Some("200")), "cleanup.policy");
    let requests = [
        ("validate only", change(&[good]).with_validate_only(true)),
        ("one good and one bad", change(&[good, (SET, "retention.ms", Some("soon"))])),
        ("a key twice", change(&[good, good])),
        ("a topic twice", changed(change(&[good]), |it| it.resources.extend(it.resources.clone()))),
        ("set", change(&[good])),
        ("set null", change(&[(SET, "retention.ms", None)])),
        ("set an unknown key", change(&[(SET, "nonsense", Some("1"))])),
        ("delete", change(&[(DELETE, "segment.ms", None)])),
        ("delete what is not set", change(&[(DELETE, "segment.ms", Some("ignored"))])),
        ("delete an unknown key", change(&[(DELETE, "nonsense", None)])),
        ("append to the default", change(&[(APPEND, policy, Some("compact"))])),
        ("append what is there", change(&[(APPEND, policy, Some("compact,delete"))])),
        ("append nonsense", change(&[(APPEND, policy, Some("nonsense"))])),
        ("append null", change(&[(APPEND, policy, None)])),
        ("append to a number", change(&[(APPEND, "retention.ms", Some("1"))])),
        ("append to an unknown key", change(&[(APPEND, "nonsense", Some("1"))])),
        ("subtract", change(&[(SUBTRACT, policy, Some("delete"))])),
        ("subtract what is not there", change(&[(SUBTRACT, policy, Some("nonsense"))])),
        ("subtract the last", change(&[(SUBTRACT, policy, Some("compact"))])),
        ("an unknown operation", change(&[(9, "retention.ms", Some("1"))])),
        ("no changes", change(&[])),
        ("missing topic", change_configs(TOPIC, &p.missing_topic().name, &[good])),
        ("empty name", change_configs(TOPIC, "", &[good])),
        ("unknown kind", change_configs(99, &topic.name, &[good])),
    ];
    for (what, request) in requests {
        p.ask(what, &request);
        overrides(p, &format!("after {what}"), &topic.name);
    }
    p.ask("the new limit is in force", &produce(&topic, 0, large(Codec::None, 200)));
}

fn of_brokers(p: &mut Probe) {
    let topic = p.topic("t", 1, &[]);
    let (size, policy, rate) =
        ("message.max.bytes", "log.cleanup.policy", "leader.replication.throttled.rate");
    let change = |broker, operation, key, value| {
        change_configs(BROKER, broker, &[(operation, key, Some(value))])
    };
    let requests = [
        ("validate only", change("", SET, size, "100").with_validate_only(true)),
        ("for all", change("", SET, size, "200")),
        ("for one", change("1", SET, size, "2000")),
        ("for another", change("2", SET, size, "1")),
        ("for no number", change("one", SET, size, "1")),
        ("a bad value", change("1", SET, size, "big")),
        ("a fixed key", change("1", SET, "num.partitions", "2")),
        ("a fixed synonym", change("", SET, "log.retention.hours", "2")),
        ("one node's minimum", change("1", SET, "min.insync.replicas", "1")),
        ("a finer unit", change("", SET, "log.retention.ms", "86400000")),
        ("append", change("1", APPEND, policy, "compact")),
        ("append to a number", change("1", APPEND, size, "1")),
        ("a throttle", change("1", SET, rate, "5")),
        ("delete what is not set", change("1", DELETE, "nonsense", "")),
    ];
    for (what, request) in requests {
        p.ask(what, &request);
        for broker in ["", "1"] {
            let keys =
                describe_configs(BROKER, broker, Some(&[size, policy, rate, "log.retention.ms"]));
            p.ask(&format!("after {what}, broker {broker:?}"), &keys.with_include_synonyms(true));
        }
        let keys = describe_configs(
            TOPIC,
            &topic.name,
            Some(&["max.message.bytes", "cleanup.policy", "retention.ms"]),
        );
        p.ask(&format!("after {what}, a topic"), &keys.with_include_synonyms(true));
    }
    p.ask("clear one", &replace(BROKER, "1", &[]));
    p.ask("the default is in force", &produce(&topic, 0, large(Codec::None, 200)));
    p.ask(
        "clear all",
        &change_configs(BROKER, "", &[(DELETE, size, None), (DELETE, "log.retention.ms", None)]),
    );
    p.ask("it is no longer", &produce(&topic, 0, large(Codec::None, 200)));
    p.ask("loggers", &describe_configs(8, "1", Some(&["nonsense"])));
    p.ask("client metrics", &describe_configs(16, "metrics", Some(&["nonsense"])));
}

fn of_groups(p: &mut Probe) {
    let name = p.name("g");
    p.ask("an unknown key", &change_configs(GROUP, &name, &[(SET, "nonsense", Some("1"))]));
    p.ask("no name", &change_configs(GROUP, "", &[(DELETE, "nonsense", None)]));
    p.ask("describe no name", &describe_configs(GROUP, "", None));
    let (session, heartbeat) = ("consumer.session.timeout.ms", "consumer.heartbeat.interval.ms");
    for (what, change) in [
        ("below the node's bound", (SET, session, Some("10"))),
        ("not a number", (SET, session, Some("long"))),
        ("set", (SET, session, Some("50000"))),
        ("append", (APPEND, heartbeat, Some("6000"))),
        ("delete", (DELETE, session, None)),
    ] {
        p.ask(what, &change_configs(GROUP, &name, &[change]));
        let keys = describe_configs(GROUP, &name, Some(&[session, heartbeat, "nonsense"]));
        p.ask(&format!("after {what}"), &keys.with_include_synonyms(true));
        let groups = ListConfigResourcesRequest::default().with_resource_types(vec![GROUP]);
        p.ask_with(&format!("listed after {what}"), &groups, |p, response| {
            response.config_resources.retain(|it| p.owns(&it.resource_name));
        });
    }
}

fn values(p: &mut Probe) {
    let name = p.topic("t", 1, &[]).name;
    let candidates: &[(&str, &[&str])] = &[
        ("cleanup.policy", &["", " compact , delete ", "compact,compact", "Compact", "delete,"]),
        ("compression.type", &["none", "GZIP", "producer"]),
        ("compression.gzip.level", &["-1", "0", "9", "10"]),
        ("compression.lz4.level", &["0", "17", "18"]),
        ("compression.zstd.level", &["-131072", "22", "23"]),
        ("delete.retention.ms", &["-1", "0"]),
        ("file.delete.delay.ms", &["-1", "0"]),
        ("flush.messages", &["0", "1"]),
        ("flush.ms", &["-1", "0"]),
        ("index.interval.bytes", &["-1", "0"]),
        ("leader.replication.throttled.replicas", &["*", "0:1,1:1", "0", ""]),
        ("local.retention.ms", &["-3", "-2"]),
        ("max.compaction.lag.ms", &["0", "1000"]),
        ("min.compaction.lag.ms", &["-1", "1000", "1001"]),
        ("max.message.bytes", &["-1", "0", "2147483648"]),
        ("message.format.version", &["3.0"]),
        ("message.timestamp.type", &["createtime", "LogAppendTime"]),
        ("message.timestamp.after.max.ms", &["-1", "0"]),
        ("min.cleanable.dirty.ratio", &["-0.1", "0", "1e-1", ".5", "1.1", "NaN"]),
        ("min.insync.replicas", &["0", "5"]),
        ("preallocate", &["TRUE", " false ", "1"]),
        ("retention.bytes", &["-2", "+5", " 7 ", "007", "1.0", "0x10", ""]),
        ("retention.ms", &["-2", "-1", "9223372036854775807", "9223372036854775808"]),
        ("segment.bytes", &["1048575", "1048576"]),
        ("segment.index.bytes", &["3", "4", "1024"]),
        ("segment.jitter.ms", &["-1", "0"]),
        ("segment.ms", &["0", "1"]),
        ("unclean.leader.election.enable", &["true", "yes"]),
    ];
    for &(key, values) in candidates {
        for value in values {
            let label = format!("{key}={value:?}");
            p.ask(&label, &change_configs(TOPIC, &name, &[(SET, key, Some(value))]));
            p.ask(&format!("{label}, read back"), &describe_configs(TOPIC, &name, Some(&[key])));
        }
    }
}

fn resources(p: &mut Probe) {
    p.topic("t", 1, &[]);
    const CLIENT_METRICS: i8 = 16;
    for kinds in [&[][..], &[TOPIC], &[BROKER, TOPIC, TOPIC], &[CLIENT_METRICS], &[99]] {
        let request = ListConfigResourcesRequest::default().with_resource_types(kinds.to_vec());
        p.ask_with(&format!("of kinds {kinds:?}"), &request, |p, response| {
            response.config_resources.retain(|it| {
                ![TOPIC, GROUP].contains(&it.resource_type) || p.owns(&it.resource_name)
            });
        });
    }
}
