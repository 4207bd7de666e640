//! An administrator, who creates and deletes topics, deletes records and moves replicas.

use std::sync::Arc;

use millrace_broker::{Broker, Error};
use millrace_metadata::{ConfigChange, Election, NewTopic, TopicRef};
use millrace_wire::{NodeId, Offset, TopicId};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::subject::{Kind, Subject};
use super::{Client, REQUEST_TIMEOUT, caller, producer, reader};

/// Tries until a topic of this name exists whose id is not in `deleted`.
pub async fn create(
    client: &mut Client,
    name: &str,
    kind: Kind,
    (partitions, replicas): (i32, i16),
    deleted: &[TopicId],
) -> Vec<Arc<Subject>> {
    let topic = NewTopic {
        partition_count: Some(partitions),
        replication_factor: Some(replicas),
        ..NewTopic::named(name)
    };
    create_as(client, topic, kind, deleted).await
}

pub async fn create_as(
    client: &mut Client,
    mut topic: NewTopic,
    kind: Kind,
    deleted: &[TopicId],
) -> Vec<Arc<Subject>> {
    topic.overrides =
        kind.overrides().into_iter().map(|(key, value)| (key.into(), value)).collect();
    loop {
        let (node, topic) = (client.any_node(), topic.clone());
        let request = async move |broker: Arc<Broker>| {
            let name = topic.name.clone();
            let created = broker.create_topics(&caller(), vec![topic], false).await.remove(0);
            created.ok().or_else(|| broker.image().topic(&name).cloned())
        };
        match client.call(node, request).await.flatten().filter(|it| !deleted.contains(&it.id)) {
            Some(topic) => {
                return topic.partitions_with_ids().map(|(id, _)| Subject::new(id, kind)).collect();
            }
            None => client.rest(200).await,
        }
    }
}

/// Creates a topic, uses it and deletes it, under one name, until `lasting` closes. Returns them all.
pub async fn churn(mut client: Client, lasting: Arc<Subject>) -> Vec<Arc<Subject>> {
    let mut gone: Vec<Arc<Subject>> = Vec::new();
    while !lasting.is_closing() {
        let deleted: Vec<_> = gone.iter().map(|subject| subject.id.topic).collect();
        let kind = if lasting.kind.is_cloud() { Kind::Cloud } else { Kind::Plain };
        let subject = create(&mut client, "passing", kind, (1, 3), &deleted).await.remove(0);
        let users = [
            tokio::spawn(producer::produce(client.fork(), Arc::clone(&subject))),
            tokio::spawn(reader::tail(client.fork(), Arc::clone(&subject))),
        ];
        client.rest(4000).await;
        delete(&mut client, subject.id.topic).await;
        users.iter().for_each(|user| user.abort());
        subject.history.lock().deleting_before(i64::MAX);
        subject.history.lock().remains("the deleted topic", []);
        gone.push(subject);
    }
    gone
}

/// Tries until the controller has deleted the topic, or does not know it.
pub async fn delete(client: &mut Client, topic: TopicId) {
    loop {
        let node = client.any_node();
        let request = async move |broker: Arc<Broker>| {
            broker.delete_topics(&caller(), vec![TopicRef::Id(topic)]).await.remove(0)
        };
        match client.call(node, request).await {
            Some(Ok(_)) => return,
            Some(Err(error)) if error.code() == Error::UnknownTopicId.code() => return,
            _ => client.rest(200).await,
        }
    }
}

/// Deletes records below offsets that may lie inside a batch, until the subject closes.
pub async fn trim(mut client: Client, subject: Arc<Subject>) {
    let mut route = None;
    while !subject.is_closing() {
        let now = *route.insert(client.route(subject.id, route).await);
        let (subject, kept) = (Arc::clone(&subject), client.random.random_range(0..20));
        let request = async move |broker: Arc<Broker>| {
            let (caller, topic, index) = (&caller(), subject.topic(), subject.id.index);
            let before =
                Offset((broker.offsets(caller, topic, index).ok()?.latest.0 - kept).max(0));
            subject.history.lock().deleting_before(before.0);
            let wanted = [(topic, index, Some(before))];
            broker.delete_records(caller, &wanted, REQUEST_TIMEOUT).await.remove(0).ok()?;
            subject.deleted_before(before);
            Some(())
        };
        client.call(now.leader, request).await;
        client.rest(2500).await;
    }
}

/// Changes the topic's minimum ISR between two and three, until the subject closes.
pub async fn vary_minimum(mut client: Client, subject: Arc<Subject>) {
    while !subject.is_closing() {
        let (node, minimum) = (client.any_node(), client.random.random_range(2..=3));
        set_minimum(&client, node, &subject, minimum).await;
        client.rest(3000).await;
    }
}

pub async fn set_minimum(client: &Client, node: NodeId, subject: &Subject, minimum: u16) {
    let overrides = [("min.insync.replicas".to_owned(), minimum.to_string())].into();
    let change = vec![(format!("{:?}", subject.kind), ConfigChange::Replace(overrides))];
    let request =
        async |broker: Arc<Broker>| broker.configure_topics(&caller(), change, false).await;
    client.call(node, request).await;
}

/// Reassigns the partition, cancels that, or elects its preferred leader, until the subject closes.
pub async fn reassign(mut client: Client, subject: Arc<Subject>) {
    let fewest = if subject.kind == Kind::Wandering { 2 } else { 3 };
    while !subject.is_closing() {
        let mut nodes: Vec<_> = client.doors.keys().copied().collect();
        nodes.shuffle(&mut client.random);
        nodes.truncate(client.random.random_range(fewest..=nodes.len().min(fewest + 1)));
        let (node, id, choice) = (client.any_node(), subject.id, client.random.random_range(0..6));
        let request = async move |broker: Arc<Broker>| match choice {
            0 => broker.elect_leaders(&caller(), Election::Preferred, vec![id]).await,
            1 => broker.reassign(&caller(), vec![(id, None)], true).await,
            _ => broker.reassign(&caller(), vec![(id, Some(nodes))], true).await,
        };
        client.call(node, request).await;
        // Often so soon that the next request finds the move under way.
        let longest_ms = if client.random.random() { 100 } else { 3000 };
        client.rest(longest_ms).await;
    }
}
