//! The series that kafka-exporter has, under its names and labels.
//!
//! A partition's come from its leader, and a group's from its coordinator. The quorum's leader has
//! those of the cluster, of topics, and of partitions without a leader.

use std::fmt;

use millrace_broker::{Lag, Scrape};
use millrace_metadata::Partition;

use super::Out;

/// A name, its help, and how its value is found.
type Family<T> = (&'static str, &'static str, fn(&T) -> i64);

const NO_LABELS: [(&str, &str); 0] = [];

const PLACEMENT: [Family<Partition>; 6] = [
    ("kafka_topic_partition_leader", "The leader's id, or -1", |it| {
        it.leader.map_or(-1, |node| node.0.into())
    }),
    ("kafka_topic_partition_leader_is_preferred", "1 if the first replica leads", |it| {
        (it.leader.as_ref() == it.replicas.first()).into()
    }),
    ("kafka_topic_partition_replicas", "Replicas", |it| it.replicas.len() as i64),
    ("kafka_topic_partition_in_sync_replica", "Replicas in sync", |it| it.isr.len() as i64),
    ("kafka_topic_partition_under_replicated_partition", "1 if a replica is out of sync", |it| {
        (it.isr.len() < it.replicas.len()).into()
    }),
    (
        "millrace_partition_min_in_sync_replicas",
        "The least replicas in sync that writes need",
        |it| it.min_in_sync.into(),
    ),
];

const PLACES: [Family<Lag>; 2] = [
    ("kafka_consumergroup_current_offset", "The next offset that the group reads", |it| {
        it.position.0
    }),
    ("kafka_consumergroup_lag", "Messages that the group has yet to read", |it| it.messages),
];

pub(super) fn encode(scrape: &Scrape, out: &mut Out<'_>) -> fmt::Result {
    if scrape.risks.is_some() {
        cluster(scrape, out)?;
    }
    partitions(scrape, out)?;
    groups(scrape, out)
}

fn cluster(Scrape { image, topics, .. }: &Scrape, out: &mut Out<'_>) -> fmt::Result {
    let alive = || image.brokers().filter(|node| node.is_alive());
    out.gauge(("kafka_brokers", "Brokers that are alive"), [(NO_LABELS, alive().count())])?;
    let addresses = alive().filter_map(|node| {
        let address = node.endpoints.first().map(|it| format!("{}:{}", it.host, it.port))?;
        Some(([("address", address), ("id", node.id.to_string())], 1_i64))
    });
    out.gauge(("kafka_broker_info", "Each live broker's first endpoint"), addresses)?;
    let counts = topics.iter().map(|it| ([("topic", &*it.name)], it.partitions.len()));
    out.gauge(("kafka_topic_partitions", "Partitions of the topic"), counts)
}

fn partitions(scrape: &Scrape, out: &mut Out<'_>) -> fmt::Result {
    let Scrape { node, image, topics, own, risks, .. } = scrape;
    let mut spoken_for = Vec::new();
    for topic in topics {
        let ours =
            topic.placed().filter(|(_, it)| it.leader.map_or(risks.is_some(), |it| it == *node));
        let labels = |index: i32| ([("partition", index)], [("topic", &*topic.name)]);
        spoken_for.extend(ours.map(|(id, partition)| (labels(id.index.0), partition)));
    }
    for (name, help, value) in PLACEMENT {
        out.gauge((name, help), spoken_for.iter().map(|(labels, it)| (*labels, value(it))))?;
    }
    let led = Vec::from_iter(own.replicas.iter().filter_map(|replica| {
        let (latest, topic) = (replica.latest?, image.topic_by_id(replica.id.topic)?);
        let labels = ([("partition", replica.id.index.0)], [("topic", &*topic.name)]);
        Some((labels, replica.earliest.0, latest.0))
    }));
    let oldest = led.iter().map(|(labels, earliest, _)| (*labels, *earliest));
    out.gauge(("kafka_topic_partition_oldest_offset", "The first offset that is kept"), oldest)?;
    let next = led.iter().map(|(labels, _, latest)| (*labels, *latest));
    out.gauge(
        ("kafka_topic_partition_current_offset", "One above the newest message's offset"),
        next,
    )
}

fn groups(Scrape { image, own, ends, .. }: &Scrape, out: &mut Out<'_>) -> fmt::Result {
    let members = own.groups.iter().map(|it| ([("consumergroup", &*it.summary.id)], it.consumers));
    out.gauge(("kafka_consumergroup_members", "Members of the group"), members)?;
    let mut places = Vec::new();
    for group in &own.groups {
        places.extend(ends.lags(group).filter_map(|lag| {
            let topic = &*image.topic_by_id(lag.partition.topic)?.name;
            Some(([("consumergroup", &*group.summary.id), ("topic", topic)], lag))
        }));
    }
    for (name, help, value) in PLACES {
        let each = places
            .iter()
            .map(|(labels, lag)| ((*labels, [("partition", lag.partition.index.0)]), value(lag)));
        out.gauge((name, help), each)?;
        let by_topic = places.chunk_by(|a, b| a.0 == b.0);
        let sums = by_topic.map(|all| (all[0].0, all.iter().map(|it| value(&it.1)).sum::<i64>()));
        out.gauge((&format!("{name}_sum"), &format!("{help}, summed over the partitions")), sums)?;
    }
    Ok(())
}
