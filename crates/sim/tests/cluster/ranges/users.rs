//! Those who create the range topic, write to it, reshape it and read it.

use std::sync::Arc;

use millrace_broker::{Broker, Isolation, TopicKey};
use millrace_metadata::{Conversion, NewTopic, Topic};
use millrace_range::{KeyHash, Reshape, inlet_name};
use millrace_wire::{PartitionId, PartitionIndex, TopicId};
use rand::RngExt;
use tokio::task::JoinSet;

use super::ledger::Ledger;
use crate::clients::{Client, REQUEST_TIMEOUT, caller, producer};

pub const TOPIC: &str = "orders";
const LANES: i32 = 2;
const MAX_OPEN: usize = 5;

pub async fn create(mut client: Client, is_ordinary: bool) -> TopicId {
    let mut topic = NewTopic {
        partition_count: Some(2),
        replication_factor: Some(3),
        ..NewTopic::named(TOPIC)
    };
    topic.overrides.insert("segment.ms".into(), "500".into());
    if !is_ordinary {
        topic.overrides.insert("partitioning".into(), "range".into());
        topic.overrides.insert("range.lanes".into(), LANES.to_string());
    }
    loop {
        let (node, topic) = (client.any_node(), topic.clone());
        let request =
            async |broker: Arc<Broker>| broker.create_topics(&caller(), vec![topic], false).await;
        client.call(node, request).await;
        if let Some(topic) = look_up(&mut client, TOPIC) {
            return topic.id;
        }
    }
}

/// As some node knows it, which may be far behind.
fn look_up(client: &mut Client, name: &str) -> Option<Arc<Topic>> {
    client.any_broker()?.image().topic(name).cloned()
}

async fn find(client: &mut Client, name: &str) -> Arc<Topic> {
    loop {
        match look_up(client, name) {
            Some(topic) => return topic,
            None => client.rest(100).await,
        }
    }
}

/// Converts the topic if it needs that. It ends when the lanes have acknowledged all.
pub async fn write(mut client: Client, ledger: Arc<Ledger>) {
    let (topic, mut writers) = (find(&mut client, TOPIC).await, JoinSet::new());
    if topic.lineage().is_none() {
        for partition in ledger.open_entrances(&topic) {
            writers.spawn(producer::scatter(client.fork(), partition));
        }
        client.rest(6000).await;
    }
    while look_up(&mut client, &inlet_name(TOPIC)).is_none() {
        let conversion =
            Conversion { name: TOPIC.into(), partition_count: Some(3), lanes: Some(LANES) };
        let request = async |broker: Arc<Broker>| broker.convert(&caller(), conversion, true).await;
        let node = client.any_node();
        client.call(node, request).await;
        client.rest(100).await;
    }
    let inlet = find(&mut client, &inlet_name(TOPIC)).await;
    for lane in ledger.open_entrances(&inlet) {
        for _ in 0..2 {
            writers.spawn(producer::produce(client.fork(), Arc::clone(&lane)));
        }
        writers.spawn(producer::scatter(client.fork(), lane));
    }
    writers.join_all().await;
}

pub async fn reshape(mut client: Client, ledger: Arc<Ledger>) {
    while !ledger.is_closing() {
        client.rest(1200).await;
        let topic = find(&mut client, TOPIC).await;
        let Some(open) = topic.lineage().map(|lineage| lineage.open()) else { continue };
        let place = client.random.random_range(0..open.len());
        let (partition, range) = open[place];
        let reshape = if place > 0 && (open.len() >= MAX_OPEN || client.random.random()) {
            Reshape::Merge(partition, open[place - 1].0)
        } else {
            let at = KeyHash(client.random.random_range(range.from.0..range.to.0));
            Reshape::Split { partition, at: Some(at) }
        };
        let request =
            async move |broker: Arc<Broker>| broker.reshape(&caller(), TOPIC, reshape).await;
        let node = client.any_node();
        client.call(node, request).await;
    }
}

/// Reads every partition, sealed ones too, and ends when writing has ended and all is routed and read.
pub async fn audit(mut client: Client, ledger: Arc<Ledger>, deletes: bool) {
    loop {
        let routed = if ledger.is_written() { when_routed(&mut client).await } else { None };
        let topic = find(&mut client, TOPIC).await;
        let mut is_all = routed.is_some_and(|count| count == topic.partitions.len());
        for (id, _) in topic.partitions_with_ids() {
            let is_read =
                topic.lineage().and_then(|it| it.end(id.index)) == Some(ledger.end(id.index));
            if !is_read || ledger.is_written() {
                is_all &= read(&mut client, &ledger, id.index).await == Some(0);
            }
            if deletes && !is_read && client.random.random_ratio(1, 3) {
                delete(&mut client, &ledger, &topic, id).await;
            }
        }
        if is_all {
            return;
        }
        client.rest(200).await;
    }
}

/// How many partitions there are, if none is sealing and every lane is routed.
async fn when_routed(client: &mut Client) -> Option<usize> {
    let node = client.any_node();
    let request = async |broker: Arc<Broker>| {
        broker.catch_up().await;
        let topic = broker.describe_topic(&caller(), TOPIC).ok()?;
        let lag = broker.routing(&caller(), &topic).await?.lag?;
        (lag == 0 && topic.lineage()?.is_settled()).then_some(topic.partitions.len())
    };
    client.call(node, request).await?
}

/// Says how many records it found.
async fn read(client: &mut Client, ledger: &Ledger, index: PartitionIndex) -> Option<usize> {
    let (topic, from, node) = (ledger.topic, ledger.end(index), client.any_node());
    let request = async move |broker: Arc<Broker>| {
        broker.read_page(&caller(), topic, (index, from), 1 << 20, Isolation::Uncommitted).await
    };
    let page = client.call(node, request).await?.ok()?;
    assert_eq!(page.from, from, "partition {index} has deleted what nobody has read");
    let records = Ledger::records(&page.batches, from);
    let count = records.len();
    ledger.add(index, records);
    Some(count)
}

/// Deletes all that was read.
async fn delete(
    client: &mut Client,
    ledger: &Ledger,
    topic: &Topic,
    id: PartitionId,
) -> Option<()> {
    let deletion = [(TopicKey::Id(id.topic), id.index, Some(ledger.end(id.index)))];
    let request = async move |broker: Arc<Broker>| {
        broker.delete_records(&caller(), &deletion, REQUEST_TIMEOUT / 8).await
    };
    client.call(topic.partition(id.index)?.leader?, request).await.map(drop)
}
