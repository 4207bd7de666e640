//! A node's membership in a sink's group: it runs a lane for each partition that it is given, and
//! commits how far each has got.
//!
//! It stays a member while the connector is paused or failed, which keeps the cursors from expiring.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_broker::{Broker, Caller, Fault, FaultKind, Table};
use millrace_coordinator::{Consumer, GroupPolicy, TopicPartition};
use millrace_wire::{Offset, PartitionId, TopicId};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::bell::Bell;
use super::lane::{Running, Shift};
use crate::retry::Backoff;
use crate::store::State;
use crate::{Context, Failure, Partition, Sink};

/// After this much silence the group gives a member's partitions to others.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A member delivers for this long after it sent a heartbeat that was answered, so it has stopped by then.
const LEASE: Duration = Duration::from_secs(8);
const BEAT_PAUSE: Duration = Duration::from_millis(500);
const FAREWELL_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) fn policy() -> GroupPolicy {
    GroupPolicy { timeout_ms: TIMEOUT.as_millis() as i32, ..GroupPolicy::default() }
}

pub(super) async fn run(context: &Context, sink: &Arc<dyn Sink>, stop: &CancellationToken) {
    let (mut backoff, group) = (Backoff::new(None), context.definition.group());
    let name: Arc<str> = format!("node-{}", context.broker().id()).into();
    while !stop.is_cancelled() {
        let mut member = Member {
            context,
            group: &group,
            consumer: Consumer {
                name: Arc::clone(&name),
                session: Uuid::new_v4().to_string().into(),
            },
            shift: Arc::new(Shift::new(context.clone(), Arc::clone(sink))),
            bells: BTreeMap::new(),
            lanes: BTreeMap::new(),
            seeded: Vec::new(),
        };
        let ended = match stop.run_until_cancelled(member.join()).await {
            Some(Ok(())) => member.serve(stop).await,
            other => other.unwrap_or(Ok(())),
        };
        drop(member);
        if let Err(fault) = ended {
            let failure =
                Failure::retry(format!("it has lost its place in group '{group}': {fault}"));
            stop.run_until_cancelled(backoff.after(context, failure)).await;
        }
    }
    _ = timeout(FAREWELL_PATIENCE, leave(context, &group, &name)).await;
}

/// A deleted connector's group goes too, since this node may have made it again by joining.
async fn leave(context: &Context, group: &str, name: &str) -> Result<(), Fault> {
    let (broker, caller) = (context.broker(), context.caller());
    _ = broker.remove_consumer(caller, group, name.to_owned(), None).await;
    match context.definition.latest(&broker.read_table(Table::Connectors).await?) {
        Some(_) => Ok(()),
        None => disband(broker, group).await,
    }
}

/// Deletes a group, whatever members it has. A dead node's would keep it for good.
pub(crate) async fn disband(broker: &Broker, group: &str) -> Result<(), Fault> {
    let node = Caller::node();
    broker.reset_group(&node, group, Vec::new(), true).await?;
    broker.delete_group(&node, group).await
}

struct Member<'a> {
    context: &'a Context,
    group: &'a str,
    consumer: Consumer,
    shift: Arc<Shift>,
    bells: BTreeMap<TopicId, Arc<Bell>>,
    lanes: BTreeMap<PartitionId, Running>,
    /// The topics and their partition counts when [`Self::seed_cursors`] last succeeded.
    seeded: Vec<(TopicId, usize)>,
}

impl Member<'_> {
    async fn join(&mut self) -> Result<(), Fault> {
        let (broker, caller, group) = (self.context.broker(), self.context.caller(), self.group);
        broker.set_group_policy(caller, group, policy()).await?;
        // Whoever has this name is this node's own past.
        _ = broker.remove_consumer(caller, group, self.consumer.name.to_string(), None).await;
        let topics = self.context.checked.topics.clone();
        self.seed_cursors().await?;
        broker.add_consumer(caller, group, self.consumer.clone(), topics).await.map(drop)
    }

    /// Returns once its lanes have ended after `stop`, or with the reason why they must be dropped.
    async fn serve(&mut self, stop: &CancellationToken) -> Result<(), Fault> {
        let mut lease = Instant::now() + LEASE;
        while !stop.is_cancelled() {
            let sent = Instant::now();
            match timeout_at(lease, self.beat()).await {
                Ok(Ok(())) => {
                    lease = sent + LEASE;
                    self.shift.renew(lease);
                    self.context.recovered(None);
                }
                Ok(Err(fault)) if !may_pass(&fault) || Instant::now() >= lease => {
                    return Err(fault);
                }
                Ok(Err(_)) => {}
                Err(_) => return Err(Fault::new(FaultKind::Unavailable, "no answer came in time")),
            }
            stop.run_until_cancelled(sleep(BEAT_PAUSE)).await;
        }
        self.lanes.values().for_each(Running::stop);
        _ = timeout_at(lease, join_all(self.lanes.values_mut().map(Running::ended))).await;
        timeout(FAREWELL_PATIENCE, self.commit()).await.unwrap_or(Ok(()))
    }

    async fn beat(&mut self) -> Result<(), Fault> {
        // A lane is let go only after its last position is committed.
        let ended = self.lanes.iter().filter(|(_, lane)| lane.has_ended());
        let ended = BTreeSet::from_iter(ended.map(|(id, _)| *id));
        self.commit().await?;
        self.lanes.retain(|id, _| !ended.contains(id));
        self.bells.retain(|_, bell| Arc::strong_count(bell) > 1);
        self.seed_cursors().await?;

        let (broker, caller) = (self.context.broker(), self.context.caller());
        let holding = self.lanes.values().map(|Running { partition, .. }| TopicPartition {
            topic: Arc::clone(&partition.topic),
            index: partition.id.index,
        });
        // From before the answer, so that an old topic's cursor never meets its successor.
        let (image, holding) = (broker.image(), holding.collect());
        let assigned =
            broker.keep_consumer(caller, self.group, self.consumer.clone(), holding).await?;
        let assigned =
            assigned.into_iter().filter_map(|(TopicPartition { topic, index }, cursor)| {
                Some((PartitionId { topic: image.topic(&topic)?.id, index }, (topic, cursor)))
            });
        let assigned = BTreeMap::from_iter(assigned);
        self.lanes
            .iter()
            .filter(|(id, _)| !assigned.contains_key(id))
            .for_each(|(_, it)| it.stop());
        if self.context.definition.state == State::Running {
            for (id, (topic, cursor)) in assigned {
                let bell =
                    self.bells.entry(id.topic).or_insert_with(|| Bell::new(self.context, id.topic));
                let start = || Running::start(&self.shift, bell, Partition { id, topic }, cursor);
                self.lanes.entry(id).or_insert_with(start);
            }
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        let (broker, caller) = (self.context.broker(), self.context.caller());
        let image = broker.image();
        let present = self.lanes.iter().filter(|(id, _)| image.partition(**id).is_some());
        let moved =
            Vec::from_iter(present.filter_map(|(id, lane)| Some((*id, lane.uncommitted()?))));
        if !moved.is_empty() {
            broker.move_cursors(caller, self.group, self.consumer.clone(), moved.clone()).await?;
        }
        for (id, offset) in moved {
            self.lanes.entry(id).and_modify(|lane| lane.committed = offset);
        }
        Ok(())
    }

    /// A partition without a cursor is younger than the connector, so all that it ever held is owed.
    /// Left to the group it would start at its earliest offset, and hide what has expired.
    async fn seed_cursors(&mut self) -> Result<(), Fault> {
        let (broker, caller) = (self.context.broker(), self.context.caller());
        let image = broker.image();
        let topics =
            Vec::from_iter(self.context.checked.topics.iter().filter_map(|it| image.topic(it)));
        let shapes = Vec::from_iter(topics.iter().map(|it| (it.id, it.partitions.len())));
        if shapes == self.seeded {
            return Ok(());
        }
        let report = broker.report_group(caller, self.group).await?;
        let mut unseeded = Vec::new();
        for topic in topics {
            let place = report.topics.iter().find(|it| it.id == topic.id);
            let ids = topic.placed().map(|(id, _)| id);
            unseeded.extend(ids.filter(|id| place.and_then(|it| it.cursor(id.index)).is_none()));
        }
        for id in unseeded {
            broker.skip_message(caller, self.group, id, None, Offset(0)).await?;
        }
        self.seeded = shapes;
        Ok(())
    }
}

fn may_pass(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Moving | FaultKind::Unavailable)
}
