//! The operations that put several nodes' replies together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_access::{Operation, Resource};
use millrace_metadata::{Image, QuotaKey, Topic};
use millrace_wire::{NodeId, Timestamp};

use super::retention::{self, Ages};
use super::risks::Situation;
use super::{BusyClient, BusyKey, Focus, NodeReport, Overview, Question, Reply, Risk, keys};
use crate::{Broker, Caller, Error};

/// How many keys and clients are named.
const BUSIEST: usize = 20;

/// The busiest first.
pub struct Busiest {
    /// `None` for a caller that may not read the topic.
    pub keys: Option<Vec<BusyKey>>,
    pub clients: Vec<BusyClient>,
}

/// A group that has messages to read.
pub struct Backlog {
    pub group: Arc<str>,
    pub consumers: usize,
    /// None of those messages was stored before this time, if their leaders could say.
    pub since: Option<Timestamp>,
}

/// What one node reports to a monitoring system. No other node reports the same.
pub struct Scrape {
    pub node: NodeId,
    pub image: Arc<Image>,
    /// Those that the caller may describe.
    pub topics: Vec<Arc<Topic>>,
    pub own: NodeReport,
    /// Has the partitions that this node's groups read, wherever they are led.
    pub ends: Overview,
    /// Only the quorum's leader speaks for the cluster as a whole.
    pub risks: Option<Vec<Risk>>,
    pub has_quorum: bool,
    pub memory_used_bytes: usize,
    pub memory_limit_bytes: usize,
    /// Since the start: milliseconds that clients were told to wait, or connections refused.
    pub throttled: [(QuotaKey, u64); 4],
}

impl Broker {
    /// A range topic's are those of its inlet too.
    pub async fn busiest(&self, caller: &Caller, name: &str) -> Result<Busiest, Error> {
        self.authorize(caller, Operation::DescribeConfigs, Resource::Topic(name))?;
        let topic = self.describe_topic(caller, name)?;
        let ids = Vec::from_iter([topic.id].into_iter().chain(topic.inlet()));
        let (mut tallies, mut by_client) = (Vec::new(), BTreeMap::new());
        for (_, reply) in self.ask_nodes(|_| true, Question::Busiest(ids)).await {
            let Some(Reply::Busiest(own, clients)) = reply else { continue };
            tallies.extend(own);
            for BusyClient { client, bytes_in_per_second, bytes_out_per_second } in clients {
                let sums: &mut (f64, f64) = by_client.entry(client).or_default();
                *sums = (sums.0 + bytes_in_per_second, sums.1 + bytes_out_per_second);
            }
        }
        let mut clients = Vec::from_iter(by_client);
        clients.sort_by(|(_, a), (_, b)| (b.0 + b.1).total_cmp(&(a.0 + a.1)));
        let clients = clients.into_iter().take(BUSIEST).map(|(client, (written, read))| {
            BusyClient { client, bytes_in_per_second: written, bytes_out_per_second: read }
        });
        let may_read = self.may(caller, Operation::Read, Resource::Topic(name));
        let keys = may_read.then(|| keys::busiest(tallies).into_iter().take(BUSIEST).collect());
        Ok(Busiest { keys, clients: clients.collect() })
    }

    /// The gravest first. Topics and groups that the caller may not describe are left out.
    pub async fn risks(&self, caller: &Caller) -> Result<Vec<Risk>, Error> {
        self.authorize(caller, Operation::Describe, Resource::Cluster)?;
        let overview = self.overview(caller, Focus::Everything).await;
        Ok(self.risks_in(caller, &overview).await)
    }

    /// Of the groups that the caller may describe, the one whose next message has waited longest first.
    pub async fn backlogs(&self, caller: &Caller) -> Vec<Backlog> {
        let overview = self.overview(caller, Focus::Everything).await;
        let (ages, mut backlogs) = (self.ages(&overview).await, Vec::new());
        for (name, group) in &overview.groups {
            let waiting = overview.lags(group).filter(|lag| lag.messages > 0);
            let times = waiting.map(|lag| Some(*ages.get(&(lag.partition, lag.next))?.start()));
            backlogs.extend(times.min().map(|since| Backlog {
                group: Arc::clone(name),
                consumers: group.consumers,
                since,
            }));
        }
        backlogs.sort_by_key(|backlog| backlog.since);
        backlogs
    }

    async fn risks_in(&self, caller: &Caller, overview: &Overview) -> Vec<Risk> {
        let ages = self.ages(overview).await;
        let (image, now) = (self.image(), self.now());
        let situation = Situation {
            image: &image,
            topics: self.describable(caller, &image),
            overview,
            voters: self.voters(),
            has_quorum: !self.is_cut_off(),
            now,
        };
        let mut risks = situation.risks();
        risks.extend(retention::risks((&image, &self.current_settings()), overview, &ages, now));
        risks.sort_by_key(|risk| (risk.severity, risk.kind));
        risks
    }

    pub async fn scrape(&self, caller: &Caller) -> Result<Scrape, Error> {
        self.authorize(caller, Operation::Describe, Resource::Cluster)?;
        let (mut own, mut visible) = (self.own_report(&Focus::Everything).await, BTreeMap::new());
        self.censor(caller, &mut own, &mut visible);
        let is_controller = self.controller() == Some(self.id());
        let focus = if is_controller {
            Focus::Everything
        } else {
            let read = own.groups.iter().flat_map(|group| &group.places).map(|place| place.id);
            Focus::Topics(Vec::from_iter(BTreeSet::from_iter(read)))
        };
        let mut reports = self.reports_of(|node| node != self.id(), focus).await;
        for report in reports.iter_mut().filter_map(|(_, report)| report.as_mut()) {
            self.censor(caller, report, &mut visible);
        }
        reports.push((self.id(), Some(own.clone())));
        let image = self.image();
        let ends = Overview::of(&image, reports);
        let risks = if is_controller { Some(self.risks_in(caller, &ends).await) } else { None };
        Ok(Scrape {
            node: self.id(),
            topics: self.describable(caller, &image).into_iter().cloned().collect(),
            image,
            own,
            ends,
            risks,
            has_quorum: !self.is_cut_off(),
            memory_used_bytes: self.budget.used(),
            memory_limit_bytes: self.budget.limit(),
            throttled: self.limits.imposed(),
        })
    }

    fn describable<'a>(&self, caller: &Caller, image: &'a Image) -> Vec<&'a Arc<Topic>> {
        let may = |name: &str| self.may(caller, Operation::Describe, Resource::Topic(name));
        image.topics().filter(|topic| may(&topic.name)).collect()
    }

    /// Of the message that each group is to read next.
    async fn ages(&self, overview: &Overview) -> Ages {
        let (image, mut by_leader) = (self.image(), BTreeMap::<NodeId, Vec<_>>::new());
        for (id, offset) in retention::waiting_places(overview) {
            let leader = image.partition(id).and_then(|partition| partition.leader);
            if let Some(leader) = leader.filter(|node| !overview.silent.contains(node)) {
                by_leader.entry(leader).or_default().push((id, offset));
            }
        }
        let mut ages = Ages::new();
        for (leader, places) in by_leader {
            if let Some(Reply::Ages(found)) = self.ask_node(leader, Question::Ages(places)).await {
                ages.extend(found);
            }
        }
        ages
    }
}
