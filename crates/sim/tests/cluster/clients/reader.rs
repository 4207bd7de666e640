//! A `read_committed` consumer that follows a partition's end. Like Kafka's, it never returns to an
//! older leader epoch.

use std::sync::Arc;
use std::time::Duration;

use millrace_broker::{Broker, Error, Isolation, Position, Records};
use millrace_history::Message;
use millrace_wire::{Batch, Offset};
use rand::RngExt;
use tokio::time::timeout;

use super::subject::Subject;
use super::{Client, Route, caller};

const MAX_WAIT: Duration = Duration::from_millis(500);

/// Reads until the subject closes. Now and then it starts again, to read from the disk.
pub async fn tail(mut client: Client, subject: Arc<Subject>) {
    let (mut next, mut furthest) = (Offset(0), Offset(0));
    let mut route = client.route(subject.id, None).await;
    while !subject.is_closing() {
        let Some((end, records)) = poll(&mut client, &subject, &mut route, &mut next).await else {
            continue;
        };
        {
            let mut history = subject.history.lock();
            for (offset, message) in subject.messages(shown(&records), next) {
                history.read("the tailing reader", offset, message);
            }
            next = records.batches.last().map_or(next, |batch| batch.end_offset());
            if let Some(end) = end {
                history.rising("the end offset", end.0);
            }
            furthest = furthest.max(next).max(end.unwrap_or_default());
            history.rising("the end offset", furthest.0);
            if client.random.random_ratio(1, 40) {
                next = Offset(client.random.random_range(0..=next.0));
                history.seek("the tailing reader", next.0);
            }
        }
        client.rest(200).await;
    }
}

/// Reads all that is left of a partition to which nobody writes, and returns its end. It does not
/// end while a transaction is open.
pub async fn read_all(mut client: Client, subject: Arc<Subject>) -> Offset {
    let (end, found) = read_through(&mut client, &subject).await;
    subject.history.lock().remains("the last reader", found);
    end
}

/// The end of a partition, and the messages before it.
pub async fn read_through(client: &mut Client, subject: &Subject) -> (Offset, Vec<(i64, Message)>) {
    let (mut next, mut found) = (Offset(0), Vec::new());
    let mut route = client.route(subject.id, None).await;
    loop {
        if let Some((end, records)) = poll(client, subject, &mut route, &mut next).await {
            found.extend(subject.messages(shown(&records), next));
            next = records.batches.last().map_or(next, |batch| batch.end_offset());
            if end.is_some_and(|end| end <= next) {
                return (next, found);
            }
        }
    }
}

fn shown(records: &Records) -> impl Iterator<Item = &Batch> {
    records.batches.iter().filter(|batch| !records.hides(batch))
}

/// The end offset, if the leader gives one, and the records from `next` on. After an error it finds
/// a new route, or moves `next` up to the partition's start.
async fn poll(
    client: &mut Client,
    subject: &Subject,
    route: &mut Route,
    next: &mut Offset,
) -> Option<(Option<Offset>, Records)> {
    let (topic, index, epoch, from) = (subject.topic(), subject.id.index, route.epoch, *next);
    let waits = !subject.is_closing();
    let request = async move |broker: Arc<Broker>| {
        let (caller, isolation) = (&caller(), Isolation::Committed);
        if waits {
            let _ = timeout(
                MAX_WAIT,
                broker.wait_for_records(caller, topic, &[(index, from)], isolation),
            )
            .await;
        }
        broker
            .find_offset(caller, topic, index, Some(epoch), Position::Earliest, isolation)
            .await?;
        let end = broker
            .find_offset(
                caller,
                topic,
                index,
                Some(epoch),
                Position::Latest,
                Isolation::Uncommitted,
            )
            .await;
        let end = end.ok().flatten().map(|found| found.offset);
        Ok((end, broker.read_isolated(caller, topic, index, from, 1 << 20, isolation).await?))
    };
    match client.call(route.leader, request).await {
        Some(Ok(answer)) => return Some(answer),
        Some(Err(Error::OutOfRange { start, .. })) if from < start => *next = start,
        Some(Err(Error::OutOfRange { end, .. })) => {
            subject.history.lock().rising("the end offset", end.0);
            *next = if subject.may_lose() { end } else { from };
            client.rest(200).await;
        }
        _ => *route = client.route(subject.id, Some(*route)).await,
    }
    None
}
