use millrace_metadata::{
    ConfigChange, ConfigEdit, NewTopic, OFFSETS_TOPIC, Overrides, Refusal, Request, Scope,
    TRANSACTIONS_TOPIC,
};
use millrace_wire::NodeId;

use crate::scenario::{Cluster, overrides, topic};

fn with_orders(pairs: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster::on_racks("a");
    assert!(cluster.create(NewTopic { overrides: overrides(pairs), ..topic("orders", 1) }).is_ok());
    cluster
}

fn configure(cluster: &mut Cluster, change: ConfigChange) -> Result<Overrides, Refusal> {
    configure_topic(cluster, "orders", change)
}

fn configure_topic(
    cluster: &mut Cluster,
    name: &str,
    change: ConfigChange,
) -> Result<Overrides, Refusal> {
    let topics = vec![(name.into(), change)];
    let outcome = cluster.outcomes(Request::ConfigureTopics { topics, validate_only: false });
    outcome[0].clone().map(|topic| topic.overrides.clone())
}

fn edit(key: &str, edit: ConfigEdit) -> ConfigChange {
    ConfigChange::Edit(vec![(key.into(), edit)])
}

#[test]
fn an_edit_keeps_other_keys_and_a_replacement_drops_them() {
    let mut cluster = with_orders(&[("retention.ms", "1"), ("retention.bytes", "2")]);
    let kept = configure(&mut cluster, edit("retention.ms", ConfigEdit::Unset));
    assert_eq!(kept, Ok(overrides(&[("retention.bytes", "2")])));
    let only = overrides(&[("durability", "buffered")]);
    assert_eq!(configure(&mut cluster, ConfigChange::Replace(only.clone())), Ok(only));
}

#[test]
fn a_list_is_edited_from_its_inherited_value() {
    let mut cluster = with_orders(&[]);
    let inherited = || "delete".to_owned();
    let append = ConfigEdit::Append { items: "compact, delete".into(), inherited: inherited() };
    let both = configure(&mut cluster, edit("cleanup.policy", append));
    assert_eq!(both, Ok(overrides(&[("cleanup.policy", "delete,compact")])));
    let subtract = ConfigEdit::Subtract { items: "delete".into(), inherited: inherited() };
    let rest = configure(&mut cluster, edit("cleanup.policy", subtract));
    assert_eq!(rest, Ok(overrides(&[("cleanup.policy", "compact")])));
}

#[test]
fn one_bad_value_stops_the_whole_change() {
    let mut cluster = with_orders(&[]);
    for bad in ["soon".to_owned(), format!("{}1", " ".repeat(40_000))] {
        let set = |key: &str, value| (key.to_owned(), ConfigEdit::Set(value));
        let edits = vec![set("retention.bytes", "1".into()), set("retention.ms", bad)];
        let refusal = configure(&mut cluster, ConfigChange::Edit(edits)).unwrap_err();
        assert!(matches!(&refusal, Refusal::InvalidConfig(why) if why.contains("retention.ms")));
        assert_eq!(cluster.image.topic("orders").unwrap().overrides, overrides(&[]));
    }
}

#[test]
fn lifting_the_protection_allows_deletion() {
    let mut cluster = with_orders(&[("deletion.protection", "true")]);
    configure(&mut cluster, edit("deletion.protection", ConfigEdit::Set("false".into()))).unwrap();
    assert!(cluster.delete("orders").is_ok());
}

#[test]
fn an_internal_topic_refuses_by_name_what_it_would_ignore() {
    let mut cluster = with_orders(&[]);
    for name in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
        cluster.create(topic(name, 1)).unwrap();
        for (key, ignored, harmless) in [
            ("compression.type", "zstd", "uncompressed"),
            ("durability", "buffered", " fsync "),
            ("max.decompressed.message.bytes", "100", "2147483639"),
            ("max.message.bytes", "100", "1048588"),
            ("max.message.bytes", "5000000", "2147483647"),
            ("message.timestamp.after.max.ms", "1", "9223372036854775807"),
            ("message.timestamp.before.max.ms", "1", "9223372036854775807"),
            ("message.timestamp.type", "LogAppendTime", "CreateTime"),
        ] {
            let to = |value: &str| edit(key, ConfigEdit::Set(value.into()));
            let refusal = configure_topic(&mut cluster, name, to(ignored)).unwrap_err();
            assert!(matches!(&refusal, Refusal::InvalidConfig(why) if why.contains(key)));
            configure_topic(&mut cluster, name, to(harmless)).unwrap();
            configure(&mut cluster, to(ignored)).unwrap();
        }
    }
}

#[test]
fn an_ignored_override_that_is_already_stored_blocks_nothing_and_can_be_removed() {
    let mut cluster = Cluster::on_racks("a");
    let stored = overrides(&[("durability", "buffered")]);
    cluster.create(NewTopic { overrides: stored, ..topic(OFFSETS_TOPIC, 1) }).unwrap();
    let mut apply = |change| configure_topic(&mut cluster, OFFSETS_TOPIC, change);
    apply(edit("segment.ms", ConfigEdit::Set("60000".into()))).unwrap();
    let rest = apply(edit("durability", ConfigEdit::Unset));
    assert_eq!(rest, Ok(overrides(&[("segment.ms", "60000")])));
}

fn set(cluster: &mut Cluster, scope: Scope, pairs: &[(&str, &str)]) -> Result<(), Refusal> {
    let changes = vec![(scope, ConfigChange::Replace(overrides(pairs)))];
    cluster.outcome(Request::Configure { changes, validate_only: false })
}

#[test]
fn the_clusters_minimum_reaches_partitions_with_the_change_and_no_node_has_its_own() {
    let mut cluster = Cluster::with_orders(&[]);
    let three = [("min.insync.replicas", "3")];
    assert!(matches!(
        set(&mut cluster, Scope::Node(NodeId(1)), &three),
        Err(Refusal::InvalidConfig(_))
    ));
    assert_eq!(
        (set(&mut cluster, Scope::Cluster, &three), cluster.partition().min_in_sync),
        (Ok(()), 3)
    );
    cluster.crash(&[3]);
    assert!(cluster.partition().is_electable(NodeId(3)));
    assert_eq!(
        (set(&mut cluster, Scope::Cluster, &[]), cluster.partition().min_in_sync),
        (Ok(()), 2)
    );
    assert!(!cluster.partition().is_electable(NodeId(3)), "the watermark moves on without it");
}

#[test]
fn allowing_unclean_elections_for_the_cluster_ends_a_wait_at_once() {
    let mut cluster = Cluster::with_orders(&[]);
    cluster.crash(&[3, 2, 1]);
    cluster.start(3);
    cluster.report(3, 0, 5);
    assert_eq!(cluster.leader(), None);
    set(&mut cluster, Scope::Cluster, &[("unclean.leader.election.enable", "true")]).unwrap();
    assert_eq!(cluster.leader(), Some(3));
}
