//! Producers: an idempotent one that pipelines and retries, and one that tries each message once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_broker::{Acks, Broker, Error};
use millrace_history::Message;
use millrace_replica::Refusal;
use millrace_wire::{ProducerId, ProducerStamp};
use rand::RngExt;
use tokio::time::sleep;

use super::subject::Subject;
use super::{Client, caller};

/// As in Kafka's clients.
const MAX_IN_FLIGHT: usize = 5;

pub type Pending = (Vec<Message>, Bytes);

/// Writes until the subject closes, and then once more. It ends when all is acknowledged.
pub async fn produce(mut client: Client, subject: Arc<Subject>) {
    while !session(&mut client, &subject).await {}
}

/// One producer id's work. It is given up only when the partition has lost what it may lose.
async fn session(client: &mut Client, subject: &Arc<Subject>) -> bool {
    let (id, mut next) = (producer_id(client).await, subject.first_message());
    let mut route = client.route(subject.id, None).await;
    let (mut pending, mut is_last) = (VecDeque::<Pending>::new(), false);
    while !(is_last && pending.is_empty()) {
        if !is_last && pending.len() < MAX_IN_FLIGHT {
            is_last = subject.is_closing();
            for _ in 0..client.random.random_range(1..=(MAX_IN_FLIGHT - pending.len()).min(3)) {
                let numbers = next.number..next.number + client.random.random_range(1..=3);
                let (first_sequence, last_sequence) = (numbers.start as _, numbers.end as i32 - 1);
                let stamp = ProducerStamp { id, epoch: 0, first_sequence, last_sequence };
                next.number = numbers.end;
                let messages: Vec<_> = numbers.map(|number| Message { number, ..next }).collect();
                let batch = subject.batch(&messages, Some(stamp), &mut client.random);
                pending.push_back((messages, batch));
            }
        }
        let gap = Duration::from_millis(client.random.random_range(0..12));
        let request = |broker| send(broker, Arc::clone(subject), pending.clone(), Acks::All, gap);
        let answer = client.call(route.leader, request).await;
        // Some answers are lost on their way.
        let outcomes = answer.filter(|_| client.random.random_ratio(15, 16)).unwrap_or_default();
        if subject.may_lose() && matches!(outcomes[..], [Err(Error::OutOfOrder { .. }), ..]) {
            return false;
        }
        pending.drain(..outcomes.iter().take_while(|outcome| outcome.is_ok()).count());
        if pending.is_empty() {
            client.rest(400).await;
        } else {
            route = client.route(subject.id, None).await;
        }
    }
    true
}

/// Sends single messages to any node, whoever leads. Those with `acks=1` make replicas diverge.
pub async fn scatter(mut client: Client, subject: Arc<Subject>) {
    while !subject.is_closing() {
        let (message, node) = (subject.first_message(), client.any_node());
        let batch = subject.batch(&[message], None, &mut client.random);
        let acks = if client.random.random() { Acks::All } else { Acks::Leader };
        let batches = [(vec![message], batch)].into();
        let request = |broker| send(broker, Arc::clone(&subject), batches, acks, Duration::ZERO);
        if let Some([Err(Error::Replica(Refusal::NotEnoughReplicas | Refusal::NotLeader))]) =
            client.call(node, request).await.as_deref()
        {
            subject.history.lock().refused(message);
        }
        client.rest(300).await;
    }
}

pub async fn producer_id(client: &mut Client) -> ProducerId {
    loop {
        let node = client.any_node();
        let request = async |broker: Arc<Broker>| broker.new_producer_id(&caller()).await;
        match client.call(node, request).await {
            Some(Ok(id)) => return id,
            _ => client.rest(200).await,
        }
    }
}

/// Does what a connection does with consecutive Produce requests, which come `gap` apart.
pub async fn send(
    broker: Arc<Broker>,
    subject: Arc<Subject>,
    batches: VecDeque<Pending>,
    acks: Acks,
    gap: Duration,
) -> Vec<Result<(), Error>> {
    let mut answers = Vec::new();
    for (messages, batch) in batches {
        let receipt = match broker.writable(&caller(), subject.topic()) {
            Ok(topic) => broker.append(&topic, subject.id.index, batch, acks).await,
            Err(error) => Err(error),
        };
        let (broker, subject) = (Arc::clone(&broker), Arc::clone(&subject));
        answers.push(tokio::spawn(async move {
            let receipt = receipt?;
            broker.committed(&receipt).await?;
            if acks == Acks::All {
                let (placed, mut history) = (receipt.appended.base.0.., subject.history.lock());
                placed.zip(messages).for_each(|(at, message)| history.acknowledged(message, at));
            }
            Ok(())
        }));
        sleep(gap).await;
    }
    let mut outcomes = Vec::new();
    for answer in answers {
        outcomes.push(answer.await.unwrap_or(Err(Refusal::TimedOut.into())));
    }
    tracing::trace!("{}: {outcomes:?}", subject.id);
    outcomes
}
