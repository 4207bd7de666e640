use millrace_settings::{Source, check_node_overrides};

use crate::load;
use crate::topic::overrides;

#[test]
fn a_nodes_change_wins_over_the_clusters_which_wins_over_the_file() {
    let file = load("log.retention.hours=1");
    let retention = |cluster, node| {
        let settings = file.with_changes(&overrides(cluster), &overrides(node));
        let described = settings.describe_topic(&overrides(""));
        let source = described.iter().find(|key| key.name == "retention.ms").map(|key| key.source);
        (settings.topic_config(&overrides("")).retention_ms, source)
    };
    assert_eq!(
        retention("log.retention.ms=5", "log.retention.ms=7"),
        (Some(7), Some(Source::NodeChange))
    );
    assert_eq!(retention("log.retention.ms=5", ""), (Some(5), Some(Source::ClusterChange)));
    assert_eq!(retention("", "").0, Some(3_600_000));
}

#[test]
fn what_cannot_change_or_would_lock_everyone_out_is_refused_by_name() {
    for pair in [
        "num.partitions=2",
        "log.retention.hours=1",
        "listeners=PLAINTEXT://:1",
        "ssl.keystore.password=secret",
        "log.retention.ms=0",
        "log.segment.bytes=1",
        "retention.ms=1",
        "max.connections=0",
        "max.connections.per.ip=0",
        "max.connections.per.ip.overrides=host",
    ] {
        let message = check_node_overrides(&overrides(pair)).expect_err(pair).to_string();
        let (key, _) = pair.split_once('=').expect("a pair");
        assert!(message.contains(key) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn connections_are_limited_for_the_node_a_listener_and_a_host() {
    let file = "max.connections=9\nlistener.name.plaintext.max.connections=5\n\
                max.connections.per.ip.overrides=gateway:7, [::1]:8";
    let limits =
        load(file).with_changes(&overrides("max.connections.per.ip=2"), &overrides("")).connections;
    assert_eq!(
        (limits.node.open, limits.of_listener("PLAINTEXT").open, limits.per_address),
        (9, 5, 2)
    );
    assert_eq!(limits.by_host, [("gateway".to_owned(), 7), ("::1".to_owned(), 8)]);
}
