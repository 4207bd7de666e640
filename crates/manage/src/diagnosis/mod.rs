//! Why a group is behind: gathering the signs in its worst partitions. `verdict` reads them.

mod verdict;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use millrace_access::{Operation, Principal, Resource};
use millrace_broker::{Caller, Focus, Isolation};
use millrace_coordinator::{
    self as coordinator, Activity, GroupKind, GroupReport, GroupState, Trigger,
};
use millrace_metadata::Topic;
use millrace_wire::{Offset, PartitionId, PartitionIndex};

pub(crate) use self::verdict::PATIENCE_SECONDS;
use self::verdict::Signs;
use crate::error::ApiError;
use crate::model::{Diagnosis, GroupPartition, Message, Rebalance};
use crate::routes::Session;
use crate::time::to_the_second;

const MAX_DIAGNOSES: usize = 5;
/// A partition whose lag is only the marks that transactions leave costs a read to tell.
const MAX_READS: usize = 50;
const MAX_SHOWN_BYTES: usize = 64 << 10;

/// What a group finds at its position in a partition.
enum Ahead {
    Nothing,
    Message(Box<Message>),
    OpenTransaction(Offset),
}

impl Session {
    /// Those that wait at a gate come last, since their cause lies in another partition.
    pub async fn diagnose(
        &self,
        report: &GroupReport,
        activity: &Activity,
        partitions: &[GroupPartition],
    ) -> Vec<Diagnosis> {
        let mut behind: Vec<_> = partitions.iter().filter(|it| it.lag > Some(0)).collect();
        if behind.is_empty() {
            return Vec::new();
        }
        behind.sort_by_key(|it| {
            (!it.blocked_by.is_empty(), Reverse(it.lag_seconds), Reverse(it.lag))
        });
        let ids = Vec::from_iter(report.topics.iter().map(|place| place.id));
        let overview = self.broker.overview(&self.caller, Focus::Topics(ids)).await;
        let (image, now) = (self.broker.image(), self.broker.now());
        let mut owners = BTreeMap::new();
        for consumer in &report.consumers {
            owners.extend(consumer.partitions.iter().map(|id| (*id, &*consumer.name)));
        }
        let movements: BTreeMap<_, _> = activity.movements.iter().copied().collect();
        let of_group = Signs {
            consumers: report.consumers.len(),
            is_shared: report.summary.kind == GroupKind::Share,
            is_rebalancing: !matches!(report.summary.state, GroupState::Stable | GroupState::Empty),
            rounds: verdict::rounds(&activity.rebalances, now),
            calm_seconds: activity.rebalances.first().map(|last| now.ms_since(last.at) / 1000),
            ..Signs::default()
        };

        let (mut diagnoses, mut reads) = (Vec::new(), 0);
        for row in behind {
            let Some((topic, position)) = image.topic(&row.topic).zip(row.consumer_offset) else {
                continue;
            };
            let id = PartitionId { topic: topic.id, index: PartitionIndex(row.partition) };
            let mut signs = Signs {
                waited_seconds: row.lag_seconds.unwrap_or(0),
                blocked_by: row.blocked_by.clone(),
                has_owner: owners.contains_key(&id),
                still_seconds: movements.get(&id).map(|it| now.ms_since(it.moved_at) / 1000),
                read_per_second: movements.get(&id).and_then(|it| it.offsets_per_second),
                written_per_second: overview
                    .partitions
                    .get(&id)
                    .map_or(0.0, |it| it.rates.messages_in),
                ..of_group.clone()
            };
            if signs.cause().is_none() {
                continue;
            }
            if diagnoses.len() == MAX_DIAGNOSES || reads == MAX_READS {
                break;
            }
            reads += 1;
            let latest = Offset(row.latest_offset.unwrap_or(0));
            let (offset, message) =
                match self.ahead(topic, id.index, Offset(position)..latest).await {
                    Ok(Ahead::Nothing) => continue,
                    Ok(Ahead::Message(message)) => (message.offset, Some(*message)),
                    Ok(Ahead::OpenTransaction(offset)) => {
                        signs.awaits_transaction = true;
                        (offset.0, None)
                    }
                    Err(_) => (position, None),
                };
            let Some(cause) = signs.cause() else { continue };
            let (explanation, advice) = signs.describe(cause);
            let may_read =
                self.broker.may(&self.caller, Operation::Read, Resource::Topic(&row.topic));
            diagnoses.push(Diagnosis {
                cause,
                explanation,
                advice: advice.to_owned(),
                topic: row.topic.clone(),
                partition: row.partition,
                offset,
                since: row.waiting_since.unwrap_or_else(|| to_the_second(now)),
                consumer: owners.get(&id).map(|name| (*name).to_owned()),
                message: message.filter(|message| may_read && size(message) <= MAX_SHOWN_BYTES),
            });
        }
        diagnoses
    }

    /// The node looks for itself, so that the cause is the same whether or not the caller may read.
    async fn ahead(
        &self,
        topic: &Topic,
        index: PartitionIndex,
        unread: std::ops::Range<Offset>,
    ) -> Result<Ahead, ApiError> {
        let caller = Caller { principal: Principal::Node, ..self.caller.clone() };
        let node = Self { broker: self.broker.clone(), caller };
        let stopped = match node.next_message(topic, (index, unread.start), false).await? {
            Ok(message) => return Ok(Ahead::Message(message.into())),
            Err(stopped) if stopped >= unread.end => return Ok(Ahead::Nothing),
            Err(stopped) => stopped,
        };
        // A group that is already inside an open transaction does not wait for transactions.
        let before = (index, Offset(stopped.0.max(1) - 1));
        let page =
            node.broker.read_page(&node.caller, topic.id, before, 1, Isolation::Committed).await?;
        if page.from == stopped || !page.batches.is_empty() {
            return Ok(Ahead::OpenTransaction(stopped));
        }
        Ok(node
            .next_message(topic, (index, stopped), true)
            .await?
            .map_or(Ahead::Nothing, |message| Ahead::Message(message.into())))
    }
}

fn size(message: &Message) -> usize {
    let values =
        message.headers.iter().map(|header| &header.value).chain([&message.key, &message.value]);
    let keys: usize = message.headers.iter().map(|header| 1 + header.key.len()).sum();
    keys + values.flatten().map(|bytes| bytes.len()).sum::<usize>()
}

pub(crate) fn explained(rebalance: &coordinator::Rebalance) -> Rebalance {
    let (cause, explanation) = match rebalance.trigger {
        Trigger::Joined => ("joined", "It joined."),
        Trigger::Asked => ("asked", "It asked for one, as when its topics or partitions change."),
        Trigger::Left => ("left", "It left."),
        Trigger::SessionTimeout => ("session_timeout", "It sent no heartbeat for a whole session."),
        Trigger::RebalanceTimeout => {
            ("rebalance_timeout", "It took too long over a rebalance, and was removed.")
        }
        Trigger::PartitionsChanged => ("partitions_changed", "The partitions to read changed."),
        Trigger::PlanRefused => {
            ("plan_refused", "As the leader, it assigned nothing, or more than can be stored.")
        }
        Trigger::ProtocolChanged => ("protocol_changed", "The group changed its protocol."),
        Trigger::Oversize => ("oversize", "The group is larger than group.max.size."),
        Trigger::Reset => ("reset", "A reset evicted the consumers."),
        Trigger::Skip => ("skip", "A skip evicted the consumer that had the partition."),
    };
    let by = rebalance.by.as_ref();
    Rebalance {
        time: to_the_second(rebalance.at),
        cause: cause.to_owned(),
        explanation: explanation.to_owned(),
        consumer: by.map(|by| by.name.to_string()),
        client_id: by.map(|by| by.client_id.to_string()),
        host: by.map(|by| by.host.to_string()),
        reason: rebalance.reason.as_deref().map(str::to_owned),
    }
}
