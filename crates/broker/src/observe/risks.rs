//! What threatens the cluster now, and what to do about it. Nothing here does I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_metadata::{Image, Partition, Topic};
use millrace_wire::{NodeId, PartitionId, Timestamp};

use super::{Certificate, DirectoryStats, Overview};

/// A risk names this many of its topics at most.
const NAMED_TOPICS: usize = 10;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Clients fail or messages are lost, or will within hours.
    Critical,
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RiskKind {
    NoQuorum,
    FragileQuorum,
    NodeDown,
    Offline,
    BelowMinIsr,
    AtMinIsr,
    UnderReplicated,
    Damaged,
    Disk,
    LagOutrunsRetention,
    Certificate,
    /// Connectors run above the broker, so its users add these.
    Connector,
}

#[derive(Clone, Debug)]
pub struct Risk {
    pub kind: RiskKind,
    pub severity: Severity,
    pub summary: String,
    pub advice: &'static str,
    pub nodes: Vec<NodeId>,
    /// The first few.
    pub topics: Vec<Arc<str>>,
    pub groups: Vec<Arc<str>>,
    pub connectors: Vec<String>,
}

/// The cluster as one node sees it.
pub(super) struct Situation<'a> {
    pub image: &'a Image,
    /// Those that the caller may learn of.
    pub topics: Vec<&'a Arc<Topic>>,
    pub overview: &'a Overview,
    pub voters: Vec<NodeId>,
    pub has_quorum: bool,
    pub now: Timestamp,
}

impl Severity {
    pub const ALL: [Self; 2] = [Self::Critical, Self::Warning];

    pub fn name(self) -> &'static str {
        if self == Self::Critical { "critical" } else { "warning" }
    }

    pub(super) fn critical_if(is_critical: bool) -> Self {
        if is_critical { Self::Critical } else { Self::Warning }
    }
}

impl RiskKind {
    pub const ALL: [(Self, &str); 12] = [
        (Self::NoQuorum, "no-quorum"),
        (Self::FragileQuorum, "fragile-quorum"),
        (Self::NodeDown, "node-down"),
        (Self::Offline, "offline"),
        (Self::BelowMinIsr, "below-min-isr"),
        (Self::AtMinIsr, "at-min-isr"),
        (Self::UnderReplicated, "under-replicated"),
        (Self::Damaged, "damaged"),
        (Self::Disk, "disk"),
        (Self::LagOutrunsRetention, "lag-outruns-retention"),
        (Self::Certificate, "certificate"),
        (Self::Connector, "connector"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl Risk {
    pub fn new(kind: RiskKind, severity: Severity, summary: String, advice: &'static str) -> Self {
        let (nodes, topics, groups, connectors) = Default::default();
        Self { kind, severity, summary, advice, nodes, topics, groups, connectors }
    }

    fn on(self, nodes: Vec<NodeId>) -> Self {
        Self { nodes, ..self }
    }
}

impl Situation<'_> {
    /// All but those of groups.
    pub fn risks(&self) -> Vec<Risk> {
        let mut risks = Vec::from_iter(self.of_quorum());
        risks.extend(self.of_nodes());
        risks.extend(self.of_replication().into_iter().flatten());
        for (&node, stats) in &self.overview.nodes {
            let disks = stats.directories.iter().filter_map(|it| of_disk(node, it));
            let certificates = stats.certificates.iter();
            let certificates = certificates.filter_map(|it| of_certificate(node, it, self.now));
            risks.extend(disks.chain(certificates).map(|risk| risk.on(vec![node])));
        }
        risks
    }

    fn of_quorum(&self) -> Option<Risk> {
        if !self.has_quorum {
            let summary = "This node does not reach the quorum. No leader can be elected, nothing \
                           can be changed, and the other risks here may be out of date.";
            let advice = "Start the voters that are down, or repair the network between them. If \
                          most are lost for good, start one node with --recover-quorum.";
            let risk = Risk::new(RiskKind::NoQuorum, Severity::Critical, summary.into(), advice);
            return Some(risk.on(self.voters.clone()));
        }
        let (up, down): (Vec<NodeId>, _) =
            self.voters.iter().copied().partition(|node| self.image.is_alive(*node));
        (!down.is_empty() && up.len() <= self.voters.len() / 2 + 1).then(|| {
            let (up, all) = (up.len(), self.voters.len());
            let summary =
                format!("{up} of {all} voters are up. One more failure stops the quorum.");
            let advice = "Start the voters that are down, and stop no other node until then.";
            Risk::new(RiskKind::FragileQuorum, Severity::Warning, summary, advice).on(down)
        })
    }

    fn of_nodes(&self) -> impl Iterator<Item = Risk> {
        self.image.nodes().filter_map(|node| {
            let (state, advice) = if !node.is_alive() {
                let advice = "Start it; its log says why it stopped. If it is gone for good, \
                              start an empty node with its id, or move its replicas and remove it.";
                ("is down", advice)
            } else if self.overview.silent.contains(&node.id) {
                let advice = "Check its load and its network, or finish the upgrade if one is \
                              under way. Until then its disks, groups and traffic are not shown.";
                ("does not report", advice)
            } else {
                return None;
            };
            let summary = format!("Node {} {state}.", node.id);
            Some(
                Risk::new(RiskKind::NodeDown, Severity::Warning, summary, advice).on(vec![node.id]),
            )
        })
    }

    fn of_replication(&self) -> [Option<Risk>; 5] {
        // With one node, every partition is one failure away from the end, and nothing can be done.
        let has_spare_nodes = self.image.brokers().count() > 1;
        let in_sync = |it: &Partition| it.leader.map(|_| it.isr.len().cmp(&it.min_in_sync.into()));
        [
            self.of_partitions(
                (RiskKind::Offline, Severity::Critical),
                "without a leader: nothing can be written or read",
                "Start the nodes that hold them. If those are lost for good, an unclean election \
                 with kafka-leader-election.sh goes on without the messages that only they had.",
                |_, it| it.leader.is_none(),
            ),
            self.of_partitions(
                (RiskKind::BelowMinIsr, Severity::Critical),
                "below min.insync.replicas: writes with acks=all are refused, and consumers see \
                 nothing new",
                "Bring back the replicas that are missing. Lowering the topic's \
                 min.insync.replicas lets writes go on with fewer copies.",
                |_, it| in_sync(it).is_some_and(|order| order.is_lt()),
            ),
            self.of_partitions(
                (RiskKind::AtMinIsr, Severity::Warning),
                "at min.insync.replicas: one more failure stops writes",
                "Stop no node until the missing replicas are in sync. If none is missing, give \
                 the topic more replicas than its min.insync.replicas.",
                |_, it| has_spare_nodes && in_sync(it).is_some_and(|order| order.is_eq()),
            ),
            self.of_partitions(
                (RiskKind::UnderReplicated, Severity::Warning),
                "with replicas that are out of sync",
                "Start their nodes if they are down. A running node catches up by itself; if it \
                 does not, check its disk, its network and any replication throttle.",
                |_, it| it.leader.is_some() && it.isr.len() < it.replicas.len(),
            ),
            self.of_partitions(
                (RiskKind::Damaged, Severity::Critical),
                "with a damaged replica",
                "The node's log names the file. Another replica repairs it, if there is one; \
                 otherwise restore the file from a backup. Check that node's disk.",
                |id, _| self.overview.partitions.get(&id).is_some_and(|it| it.is_damaged),
            ),
        ]
    }

    /// One risk for all of the partitions that are affected. Its nodes are those out of sync.
    fn of_partitions(
        &self,
        (kind, severity): (RiskKind, Severity),
        state: &str,
        advice: &'static str,
        is_affected: impl Fn(PartitionId, &Partition) -> bool,
    ) -> Option<Risk> {
        let (mut partitions, mut topics, mut nodes) =
            (0, Vec::<Arc<str>>::new(), BTreeSet::<NodeId>::new());
        for topic in &self.topics {
            let before = partitions;
            for (_, partition) in topic.placed().filter(|(id, it)| is_affected(*id, it)) {
                partitions += 1;
                nodes.extend(partition.replicas.iter().filter(|it| !partition.isr.contains(it)));
            }
            topics.extend((partitions > before).then(|| Arc::clone(&topic.name)));
        }
        let verb = if partitions == 1 { "is" } else { "are" };
        let (of, them) = (count(topics.len() as u64, "topic"), count(partitions, "partition"));
        let risk = Risk::new(kind, severity, format!("{them} of {of} {verb} {state}."), advice);
        topics.truncate(NAMED_TOPICS);
        (partitions > 0).then(|| Risk { topics, ..risk.on(nodes.into_iter().collect()) })
    }
}

fn of_disk(node: NodeId, directory: &DirectoryStats) -> Option<Risk> {
    let DirectoryStats { path, total_bytes, free_bytes, seconds_left, .. } = directory;
    let Some(free_bytes) = *free_bytes else {
        let summary = format!("The directory {path} of node {node} is out of service.");
        let advice = "The node's log says why. Repair or replace the disk, or make room on it.";
        return Some(Risk::new(RiskKind::Disk, Severity::Critical, summary, advice));
    };
    let percent = (100.0 * free_bytes as f64 / (*total_bytes).max(1) as f64) as u64;
    let left = seconds_left.unwrap_or(u64::MAX);
    (percent < 10 || left < DAY).then(|| {
        let pace =
            seconds_left.map(|it| format!(", and at its recent pace is full in {}", span(it)));
        let pace = pace.unwrap_or_default();
        let summary = format!("The directory {path} of node {node} has {percent} % free{pace}.");
        let advice = "Lower retention.ms or retention.bytes on the largest topics, delete what is \
                      not needed, move replicas to other nodes, or add space.";
        Risk::new(
            RiskKind::Disk,
            Severity::critical_if(percent < 2 || left < HOUR),
            summary,
            advice,
        )
    })
}

fn of_certificate(node: NodeId, certificate: &Certificate, now: Timestamp) -> Option<Risk> {
    let Certificate { port, subject, expires, reload_failure } = certificate;
    let left = u64::try_from(expires.ms_since(now) / 1000).ok();
    (left < Some(30 * DAY) || reload_failure.is_some()).then(|| {
        let state =
            left.map_or("has expired".to_owned(), |left| format!("expires in {}", span(left)));
        let failure =
            reload_failure.as_ref().map(|why| format!(" Its new files were refused: {why}."));
        let failure = failure.unwrap_or_default();
        let summary =
            format!("The certificate {subject} on {port} of node {node} {state}.{failure}");
        let advice = "Replace its files. The node takes them without a restart.";
        Risk::new(
            RiskKind::Certificate,
            Severity::critical_if(left < Some(7 * DAY)),
            summary,
            advice,
        )
    })
}

pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn span(seconds: u64) -> String {
    let units = [(DAY, "day"), (HOUR, "hour"), (60, "minute")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "second"));
    count(seconds / size, unit)
}

#[cfg(test)]
mod tests {
    use RiskKind::{AtMinIsr, BelowMinIsr, NoQuorum, Offline, UnderReplicated};

    use super::super::fixtures::image_with;
    use super::*;

    fn risks(image: &Image, has_quorum: bool) -> Vec<Risk> {
        let (topics, overview) = (image.topics().collect(), &Overview::default());
        Situation { image, topics, overview, voters: Vec::new(), has_quorum, now: Timestamp(0) }
            .risks()
    }

    #[test]
    fn each_state_of_replication_has_its_risks_and_a_sound_one_has_none() {
        let kinds = |replicas: &[i32], isr: &[i32], minimum| {
            let risks = risks(&image_with(1, replicas, isr, minimum), true);
            Vec::from_iter(risks.iter().map(|risk| risk.kind))
        };
        assert_eq!(kinds(&[1], &[1], 1), []);
        assert_eq!(kinds(&[1, 2, 3], &[1, 2, 3], 2), []);
        assert_eq!(kinds(&[1, 2, 3], &[1, 2, 3], 3), [AtMinIsr]);
        assert_eq!(kinds(&[1, 2, 3], &[1, 2], 2), [AtMinIsr, UnderReplicated]);
        assert_eq!(kinds(&[1, 2, 3], &[1], 2), [BelowMinIsr, UnderReplicated]);
        assert_eq!(kinds(&[1, 2, 3], &[], 2), [Offline]);
        assert_eq!(risks(&image_with(0, &[1], &[1], 1), false)[0].kind, NoQuorum);
        assert!(RiskKind::ALL.iter().all(|(kind, name)| kind.name() == *name));
    }

    #[test]
    fn many_topics_make_one_risk_that_names_the_missing_node() {
        let [risk] = &risks(&image_with(500, &[1, 2, 3], &[1, 3], 1), true)[..] else { panic!() };
        assert!(risk.summary.starts_with("500 partitions of 500 topics are "));
        assert_eq!((risk.topics.len(), &risk.nodes[..]), (NAMED_TOPICS, &[NodeId(2)][..]));
    }

    #[test]
    fn a_disk_is_a_risk_when_it_is_nearly_full_or_soon_will_be() {
        let judge = |free_bytes, seconds_left| {
            let (path, total_bytes) = ("/d".to_owned(), 100);
            let stats =
                DirectoryStats { path, total_bytes, used_bytes: 0, free_bytes, seconds_left };
            of_disk(NodeId(1), &stats)
        };
        assert!(judge(Some(50), None).is_none() && judge(Some(50), Some(2 * DAY)).is_none());
        assert_eq!(judge(Some(9), None).unwrap().severity, Severity::Warning);
        assert!(judge(Some(50), Some(5 * HOUR)).unwrap().summary.ends_with("full in 5 hours."));
        assert_eq!(judge(Some(50), Some(600)).unwrap().severity, Severity::Critical);
        assert_eq!(judge(None, None).unwrap().severity, Severity::Critical);
    }

    #[test]
    fn a_certificate_is_a_risk_in_its_last_month() {
        let judge = |days: i64| {
            let (port, subject, reload_failure) = Default::default();
            let expires = Timestamp(days * 86_400_000);
            let certificate = Certificate { port, subject, expires, reload_failure };
            of_certificate(NodeId(1), &certificate, Timestamp(0)).map(|risk| risk.severity)
        };
        let (warning, critical) = (Some(Severity::Warning), Some(Severity::Critical));
        assert_eq!([90, 20, 3, -1].map(judge), [None, warning, critical, critical]);
    }
}
