//! Operations on groups from any node. A group's coordinator is the leader of its partition of the
//! offsets topic, so they travel as operations on that partition, and follow it through a failover.

use millrace_access::{Operation as Grant, Resource};
use millrace_coordinator::{
    Activity, Consumer, Coordinator, GroupError, GroupListing, GroupPolicy, GroupReport,
    TopicPartition, partition_for,
};
use millrace_metadata::{FeatureLevel, Image, OFFSETS_TOPIC};
use millrace_peer::{PeerError, Stream};
use millrace_wire::{Offset, PartitionId, PartitionIndex, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use super::link::{Job, Request, Step};
use super::operations::Operation;
use crate::audit::Change;
use crate::{Broker, Caller, Fault, TopicKey};

/// How many groups are looked at in one step, to fill a page of which some were hidden.
const REFILL_GROUPS: usize = 1000;

/// Declares for each row a public function of any node, which has the coordinator call the function
/// on the right. Each can be repeated without harm. After that come the operation that it needs on the
/// group, the topics that it needs to read, what keeps unseen topics out of its answer, what the
/// audit log says of it, and the feature level from which every node knows it.
macro_rules! at_coordinator {
    ($($(#[$doc:meta])* $name:ident: $public:ident($($field:ident: $type:ty),*) -> $output:ty = $here:ident, $needs:ident $(, reading $topics:expr)? $(, screened by $screen:ident)? $(, recorded by $record:ident($($told:expr),*))? $(, from level $level:literal)?;)*) => {
        #[derive(Serialize, Deserialize)]
        pub(super) enum GroupJob {
            List(Job<List>),
            Date(Job<Date>),
            $($name(Job<$name>),)*
        }

        impl Broker {
            pub(super) async fn serve_group_job(&self, stream: &mut Stream, job: GroupJob) -> Result<(), PeerError> {
                match job {
                    GroupJob::List(job) => self.serve_job(stream, job).await,
                    GroupJob::Date(job) => self.serve_job(stream, job).await,
                    $(GroupJob::$name(job) => self.serve_job(stream, job).await,)*
                }
            }

            $($(#[$doc])*
            pub async fn $public(&self, caller: &Caller, group: &str, $($field: $type),*) -> Result<$output, Fault> {
                self.authorize(caller, Grant::$needs, Resource::Group(group))?;
                $(for topic in $topics {
                    self.authorize_topic(caller, Grant::Read, topic)?;
                })?
                $(self.require_level(FeatureLevel($level))?;)?
                let topic = self.topic_of::<Coordinator>().await.ok_or(GroupError::Unavailable)?;
                let home = partition_for(group, topic.partitions.len());
                let underway = self.begin_changes(caller, |_image| vec![$($record(_image, group $(, $told)*))?]);
                let step = (home, $name { group: group.to_owned(), $($field),* });
                let outcome = self.at_leaders(caller, topic.id, vec![step]).await.remove(0);
                underway.conclude(outcome)$(.map(|it| self.$screen(caller, it)))?
            })*
        }

        $(#[derive(Clone, Serialize, Deserialize)]
        pub(super) struct $name {
            group: String,
            $($field: $type),*
        }

        impl Operation for $name {
            const NEEDS: Option<Grant> = None;
            type Output = $output;

            fn request(job: Job<Self>) -> Request {
                Request::Group(GroupJob::$name(job))
            }

            async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<$output, Fault>> {
                let mut outcomes = Vec::new();
                for Step { operation: Self { group, $($field),* }, .. } in job.steps {
                    outcomes.push(broker.$here(&job.caller, &group, $($field),*).await.map_err(Fault::from));
                }
                outcomes
            }
        })*
    };
}

at_coordinator! {
    /// Replaces a group's policy, and creates the group if need be.
    SetPolicy: set_group_policy(policy: GroupPolicy) -> () = set_policy_here, AlterConfigs;
    /// A group of any kind, with its consumers and cursors.
    Report: report_group() -> GroupReport = report_here, Describe, screened by screen_report;
    /// Deletes a group that has no members, with its cursors.
    Delete: delete_group() -> () = delete_here, Delete, recorded by deletion();
    /// Moves cursors. With `force` it removes the members, and otherwise there must be none.
    Reset: reset_group(cursors: Vec<(PartitionId, Offset)>, force: bool) -> () = reset_here, Read, reading topics_of(&cursors), recorded by resetting(&cursors, force);
    /// Lets a consumer in, under a session that the caller has drawn.
    Join: add_consumer(consumer: Consumer, topics: Vec<String>) -> GroupPolicy = join_here, Read, reading topics.iter().map(|name| TopicKey::Name(name));
    /// Keeps a consumer alive, and gives what it may read with the cursors.
    Heartbeat: keep_consumer(consumer: Consumer, holding: Vec<TopicPartition>) -> Vec<(TopicPartition, Offset)> = heartbeat_here, Read, screened by screen_assignment;
    /// Commits cursors, if the consumer owns all of their partitions.
    Commit: move_cursors(consumer: Consumer, cursors: Vec<(PartitionId, Offset)>) -> () = move_cursors_here, Read, reading topics_of(&cursors);
    /// Removes a consumer. With a session, only if that is still its own.
    Leave: remove_consumer(name: String, session: Option<String>) -> () = leave_here, Read;
    /// A group's latest rebalances, and how its cursors move.
    Trace: group_activity() -> Activity = activity_here, Describe, screened by screen_activity, from level 3;
    /// Moves a cursor that is still at `from`, and evicts its reader. Says whether it is at `to` now.
    Skip: skip_message(partition: PartitionId, from: Option<Offset>, to: Offset) -> bool = skip_here, Read, reading [TopicKey::Id(partition.topic)], recorded by skipping(partition, to), from level 3;
    /// Takes over the positions that the group has in the cluster whose topics are mirrored.
    Mirror: mirror_cursors(positions: Vec<(PartitionId, Offset, String)>) -> () = mirror_cursors_here, Read, reading positions.iter().map(|it| TopicKey::Id(it.0.topic)), from level 3;
}

fn deletion(_: &Image, group: &str) -> Change {
    Change::of_group("DeleteGroup", group, "")
}

fn resetting(image: &Image, group: &str, cursors: &[(PartitionId, Offset)], force: bool) -> Change {
    let moves = cursors.iter().filter_map(|(id, offset)| {
        Some(format!("{}-{} to {offset}", image.topic_by_id(id.topic)?.name, id.index))
    });
    let parts = Vec::from_iter(force.then(|| "by force".to_owned()).into_iter().chain(moves));
    Change::of_group("ResetGroup", group, parts.join(", "))
}

fn skipping(image: &Image, group: &str, partition: PartitionId, to: Offset) -> Change {
    let topic = image.topic_by_id(partition.topic).map_or("", |topic| &topic.name);
    Change::of_group("SkipMessage", group, format!("{topic}-{} to {to}", partition.index))
}

fn topics_of(cursors: &[(PartitionId, Offset)]) -> impl Iterator<Item = TopicKey<'_>> {
    cursors.iter().map(|(id, _)| TopicKey::Id(id.topic))
}

impl Broker {
    fn screen_report(&self, caller: &Caller, mut report: GroupReport) -> GroupReport {
        let shows = |topic| self.shows_topic(caller, TopicKey::Id(topic));
        report.topics.retain(|topic| shows(topic.id));
        for consumer in &mut report.consumers {
            consumer.partitions.retain(|partition| shows(partition.topic));
        }
        report
    }

    fn screen_activity(&self, caller: &Caller, mut activity: Activity) -> Activity {
        let shows = |id: &PartitionId| self.shows_topic(caller, TopicKey::Id(id.topic));
        activity.movements.retain(|(id, _)| shows(id));
        activity.shares.retain(|(id, ..)| shows(id));
        activity
    }

    fn screen_assignment(
        &self,
        caller: &Caller,
        mut assigned: Vec<(TopicPartition, Offset)>,
    ) -> Vec<(TopicPartition, Offset)> {
        assigned
            .retain(|(partition, _)| self.shows_topic(caller, TopicKey::Name(&partition.topic)));
        assigned
    }

    /// The first `limit` groups that `caller` may describe, from the name `first` on. With a topic,
    /// those that read it.
    pub async fn list_all_groups(
        &self,
        caller: &Caller,
        (first, limit): (&str, usize),
        topic: Option<TopicId>,
    ) -> Result<Vec<GroupListing>, Fault> {
        if let Some(topic) = topic {
            self.authorize_topic(caller, Grant::Describe, TopicKey::Id(topic))?;
        }
        let (mut shown, mut first, mut size) = (Vec::new(), first.to_owned(), limit);
        loop {
            let page = self.page_of_groups(caller, (&first, size), topic).await?;
            let last = page.last().filter(|_| page.len() == size);
            let next = last.map(|group| format!("{}\0", group.summary.id));
            shown.extend(page.into_iter().filter(|group| {
                self.may(caller, Grant::Describe, Resource::Group(&group.summary.id))
            }));
            let Some(next) = next.filter(|_| shown.len() < limit) else { break };
            (first, size) = (next, size.max(REFILL_GROUPS));
        }
        shown.truncate(limit);
        Ok(shown)
    }

    async fn page_of_groups(
        &self,
        caller: &Caller,
        (first, limit): (&str, usize),
        topic: Option<TopicId>,
    ) -> Result<Vec<GroupListing>, Fault> {
        let Some(homes) = self.image().topic(OFFSETS_TOPIC).cloned() else { return Ok(Vec::new()) };
        let list = List { first: first.to_owned(), limit, topic };
        let steps = homes.partitions_with_ids().map(|(id, _)| (id.index, list.clone())).collect();
        let mut groups = Vec::new();
        for listed in self.at_leaders(caller, homes.id, steps).await {
            groups.extend(listed?);
        }
        groups.sort_by(|a, b| a.summary.id.cmp(&b.summary.id));
        groups.truncate(limit);
        Ok(groups)
    }

    /// [`Self::stored_at`] of each place, at its leader. A group's lag in time is measured by these.
    pub async fn times_stored(
        &self,
        caller: &Caller,
        topic: TopicId,
        places: Vec<(PartitionIndex, Offset)>,
    ) -> Vec<Result<Option<Timestamp>, Fault>> {
        let steps = places.into_iter().map(|(index, offset)| (index, Date(offset)));
        self.at_leaders(caller, topic, steps.collect()).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct List {
    first: String,
    limit: usize,
    topic: Option<TopicId>,
}

impl Operation for List {
    const NEEDS: Option<Grant> = None;
    type Output = Vec<GroupListing>;

    fn request(job: Job<Self>) -> Request {
        Request::Group(GroupJob::List(job))
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<Self::Output, Fault>> {
        let mut outcomes = Vec::new();
        for Step { index, operation: Self { first, limit, topic }, .. } in job.steps {
            let home = PartitionId { topic: job.topic, index };
            outcomes
                .push(broker.list_here(home, (&first, limit), topic).await.map_err(Fault::from));
        }
        outcomes
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Date(Offset);

impl Operation for Date {
    type Output = Option<Timestamp>;

    fn request(job: Job<Self>) -> Request {
        Request::Group(GroupJob::Date(job))
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<Self::Output, Fault>> {
        let (topic, mut outcomes) = (TopicKey::Id(job.topic), Vec::new());
        for Step { index, operation: Self(offset), .. } in job.steps {
            outcomes.push(
                broker.stored_at(&job.caller, topic, index, offset).await.map_err(Fault::from),
            );
        }
        outcomes
    }
}
