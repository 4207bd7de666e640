//! All partitions and all groups at once, from one call to each node.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_access::{Operation, Resource};
use millrace_coordinator::Start;
use millrace_metadata::{Image, Topic};
use millrace_wire::{NodeId, Offset, PartitionId, TopicId};

use super::{Certificate, DirectoryStats, Focus, GroupStats, NodeReport, Question, Rates, Reply};
use crate::{Broker, Caller};

#[derive(Default)]
pub struct Overview {
    /// Those of which a replica was reported.
    pub partitions: BTreeMap<PartitionId, PartitionStats>,
    pub groups: BTreeMap<Arc<str>, GroupStats>,
    pub nodes: BTreeMap<NodeId, NodeStats>,
    /// Nodes that count as alive and did not answer, or run a release that cannot.
    pub silent: Vec<NodeId>,
}

#[derive(Clone, Debug, Default)]
pub struct PartitionStats {
    /// This and the next two are the leader's, if it answered.
    pub earliest: Offset,
    pub latest: Option<Offset>,
    pub bytes: u64,
    /// Of all replicas.
    pub stored_bytes: u64,
    pub rates: Rates,
    pub is_damaged: bool,
}

#[derive(Clone, Debug, Default)]
pub struct TopicStats {
    pub bytes: u64,
    pub stored_bytes: u64,
    /// The offsets that it spans, which compaction and transactions leave gaps in.
    pub messages: i64,
    pub rates: Rates,
}

#[derive(Clone, Debug, Default)]
pub struct NodeStats {
    /// Of the topics in focus that are [counted](is_counted).
    pub rates: Rates,
    pub directories: Vec<DirectoryStats>,
    pub certificates: Vec<Certificate>,
}

/// A group's place in a partition.
#[derive(Clone, Copy, Debug)]
pub struct Lag {
    pub partition: PartitionId,
    /// Its cursor, or else where it would start.
    pub position: Offset,
    /// The first offset from there on that is still kept.
    pub next: Offset,
    pub has_cursor: bool,
    pub messages: i64,
}

/// Whether a topic's traffic counts for its nodes and the cluster. An inlet's is counted once routed.
pub(super) fn is_counted(topic: &Topic) -> bool {
    !topic.is_internal() && !topic.is_inlet()
}

impl Overview {
    pub(super) fn of(image: &Image, reports: Vec<(NodeId, Option<NodeReport>)>) -> Self {
        let mut overview = Self::default();
        for (node, report) in reports {
            match report {
                Some(report) => overview.add(image, node, report),
                None => overview.silent.push(node),
            }
        }
        overview
    }

    fn add(&mut self, image: &Image, node: NodeId, report: NodeReport) {
        let NodeReport { replicas, groups, directories, certificates } = report;
        let mut own = NodeStats { rates: Rates::default(), directories, certificates };
        for replicas in replicas.chunk_by(|a, b| a.id.topic == b.id.topic) {
            let Some(topic) = image.topic_by_id(replicas[0].id.topic) else { continue };
            if is_counted(topic) {
                own.rates += replicas.iter().map(|replica| replica.rates).sum::<Rates>();
            }
            for replica in replicas {
                let stats = self.partitions.entry(replica.id).or_default();
                stats.stored_bytes += replica.bytes;
                stats.rates += replica.rates;
                stats.is_damaged |= replica.is_damaged;
                // A deposed leader may not know it yet. Its end is never the higher one.
                if replica.is_leader && replica.latest >= stats.latest {
                    (stats.earliest, stats.latest) = (replica.earliest, replica.latest);
                    stats.bytes = replica.bytes;
                }
            }
        }
        self.groups.extend(groups.into_iter().map(|it| (Arc::clone(&it.summary.id), it)));
        self.nodes.insert(node, own);
    }

    pub fn partitions_of(
        &self,
        topic: TopicId,
    ) -> impl Iterator<Item = (&PartitionId, &PartitionStats)> {
        self.partitions.range(PartitionId::all_of(topic))
    }

    pub fn topic(&self, id: TopicId) -> TopicStats {
        let mut total = TopicStats::default();
        for (_, partition) in self.partitions_of(id) {
            total.bytes += partition.bytes;
            total.stored_bytes += partition.stored_bytes;
            total.messages += partition.latest.map_or(0, |end| (end - partition.earliest).max(0));
            total.rates += partition.rates;
        }
        total
    }

    /// In each of the group's partitions whose end is known.
    pub fn lags<'a>(&'a self, group: &'a GroupStats) -> impl Iterator<Item = Lag> + use<'a> {
        group.places.iter().flat_map(move |place| {
            self.partitions_of(place.id).filter_map(move |(&partition, stats)| {
                let (latest, cursor) = (stats.latest?, place.cursor(partition.index));
                let start = if place.start == Start::Latest { latest } else { stats.earliest };
                let position = cursor.unwrap_or(start);
                let done = group.done_ahead.binary_search_by_key(&partition, |(id, _)| *id);
                let done = done.map_or(0, |at| group.done_ahead[at].1);
                let messages = (latest - position.max(Offset(0)) - done).max(0);
                let next = position.max(stats.earliest);
                Some(Lag { partition, position, next, has_cursor: cursor.is_some(), messages })
            })
        })
    }

    pub fn lag(&self, group: &GroupStats) -> i64 {
        self.lags(group).map(|lag| lag.messages).sum()
    }
}

impl Broker {
    /// It leaves out the topics and groups that the caller may not describe, and says nothing of the
    /// nodes to one that may not describe the cluster.
    pub async fn overview(&self, caller: &Caller, focus: Focus) -> Overview {
        let (mut reports, mut visible) = (self.reports(focus).await, BTreeMap::new());
        for report in reports.iter_mut().filter_map(|(_, report)| report.as_mut()) {
            self.censor(caller, report, &mut visible);
        }
        let mut overview = Overview::of(&self.image(), reports);
        if !self.may(caller, Operation::Describe, Resource::Cluster) {
            overview.nodes.clear();
        }
        overview
    }

    /// From each node that is alive.
    pub(super) async fn reports(&self, focus: Focus) -> Vec<(NodeId, Option<NodeReport>)> {
        self.reports_of(|_| true, focus).await
    }

    pub(super) async fn reports_of(
        &self,
        wanted: impl Fn(NodeId) -> bool,
        focus: Focus,
    ) -> Vec<(NodeId, Option<NodeReport>)> {
        let replies = self.ask_nodes(wanted, Question::Report(focus)).await;
        let reports = replies.into_iter().map(|(node, reply)| match reply {
            Some(Reply::Report(report)) => (node, Some(report)),
            _ => (node, None),
        });
        reports.collect()
    }

    /// Takes out what the caller may not describe. `visible` remembers the answer for each topic.
    pub(super) fn censor(
        &self,
        caller: &Caller,
        report: &mut NodeReport,
        visible: &mut BTreeMap<TopicId, bool>,
    ) {
        let image = self.image();
        let may = |resource: Resource<'_>| self.may(caller, Operation::Describe, resource);
        let mut is_visible = |id: TopicId| {
            *visible.entry(id).or_insert_with(|| {
                image.topic_by_id(id).is_some_and(|topic| may(Resource::Topic(&topic.name)))
            })
        };
        report.replicas.retain(|replica| is_visible(replica.id.topic));
        report.groups.retain(|group| may(Resource::Group(&group.summary.id)));
        for group in &mut report.groups {
            group.places.retain(|place| is_visible(place.id));
        }
    }
}
