//! What one node says of its replicas, its groups and itself.

use std::collections::VecDeque;
use std::sync::Arc;

use millrace_coordinator::{Coordinator, GroupSummary, TopicReport};
use millrace_metadata::OFFSETS_TOPIC;
use millrace_wire::{Offset, PartitionId, Timestamp, TopicId};
use serde::{Deserialize, Serialize};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::retention::Ages;
use super::{Rates, Traffic};
use crate::Broker;
use crate::partitions::Glance;

/// The partitions that are looked at under one hold of the table's lock.
const PARTITIONS_PER_TURN: usize = 64;
/// A directory's trend is taken over so many samples, and from so few on.
const TREND_SAMPLES: (usize, usize) = (120, 10);

/// How much to report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Focus {
    Topics(Vec<TopicId>),
    Partitions,
    /// Groups too.
    Everything,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeReport {
    pub replicas: Vec<ReplicaStats>,
    /// Those that it coordinates, and has loaded.
    pub groups: Vec<GroupStats>,
    pub directories: Vec<DirectoryStats>,
    pub certificates: Vec<Certificate>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReplicaStats {
    pub id: PartitionId,
    pub is_leader: bool,
    pub is_damaged: bool,
    pub earliest: Offset,
    /// Only a leader knows it, and a new one not at once.
    pub latest: Option<Offset>,
    pub bytes: u64,
    /// Since the node began to serve the replica.
    pub totals: Traffic<u64>,
    pub rates: Rates,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupStats {
    pub summary: GroupSummary,
    pub consumers: usize,
    pub places: Vec<TopicReport>,
    /// How many offsets beyond each cursor a share group is done with, in order of partition.
    pub done_ahead: Vec<(PartitionId, i64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DirectoryStats {
    pub path: String,
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// `None` while it is out of service.
    pub free_bytes: Option<u64>,
    /// Until it is full at the pace of the last hour, if it has been filling.
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Certificate {
    pub port: String,
    pub subject: String,
    pub expires: Timestamp,
    /// Why the port's files were not taken when they changed.
    pub reload_failure: Option<String>,
}

/// One directory's free bytes, the oldest first.
#[derive(Default)]
pub(super) struct Trend(VecDeque<(Timestamp, u64)>);

impl Trend {
    fn note(&mut self, now: Timestamp, free_bytes: u64) {
        if self.0.len() == TREND_SAMPLES.0 {
            self.0.pop_front();
        }
        self.0.push_back((now, free_bytes));
    }

    /// At the slower of the paces over all samples and over their later half, so that a single step,
    /// such as a new journal, soon stops counting.
    fn seconds_left(&self, now: Timestamp, free_bytes: u64) -> Option<u64> {
        let from = |sample: usize| {
            let &(then, free_then) =
                self.0.get(sample).filter(|_| self.0.len() >= TREND_SAMPLES.1)?;
            let taken = free_then.checked_sub(free_bytes).filter(|bytes| *bytes > 0)?;
            Some((free_bytes as f64 * now.ms_since(then) as f64 / taken as f64 / 1000.0) as u64)
        };
        Some(from(0)?.max(from(self.0.len() / 2)?))
    }
}

impl Broker {
    pub(super) async fn own_report(&self, focus: &Focus) -> NodeReport {
        let groups = match focus {
            Focus::Everything => self.own_groups().await,
            Focus::Topics(_) | Focus::Partitions => Vec::new(),
        };
        // After the groups, so that no cursor is ahead of an end that this node reports.
        let (image, own) = (self.image(), self.id());
        let topics: Vec<_> = match focus {
            Focus::Topics(ids) => ids.iter().filter_map(|id| image.topic_by_id(*id)).collect(),
            Focus::Partitions | Focus::Everything => image.topics().collect(),
        };
        let mut ids = Vec::new();
        for topic in topics {
            let held = topic.partitions_with_ids().filter(|(_, it)| it.replicas.contains(&own));
            ids.extend(held.map(|(id, _)| id));
        }
        let mut replicas = Vec::with_capacity(ids.len());
        for turn in ids.chunks(PARTITIONS_PER_TURN) {
            let now = self.now();
            replicas.extend(
                self.partitions.glance(turn).into_iter().filter_map(|it| stats(self, it, now)),
            );
            give_way(turn.len()).await;
        }
        let certificates = self.certificates().into_iter().map(|it| Certificate {
            port: it.port,
            subject: it.subject,
            expires: Timestamp(it.expires_at_seconds.saturating_mul(1000)),
            reload_failure: it.reload_failure,
        });
        NodeReport {
            replicas,
            groups,
            directories: self.own_directories(),
            certificates: certificates.collect(),
        }
    }

    /// It waits neither for a coordinator to load nor for its last records to be committed, since
    /// lag matters most when the cluster is in trouble.
    async fn own_groups(&self) -> Vec<GroupStats> {
        let Some(homes) = self.image().topic(OFFSETS_TOPIC).map(Arc::clone) else {
            return Vec::new();
        };
        let (homes, mut groups) = (Vec::from_iter(homes.placed().map(|(id, _)| id)), Vec::new());
        for home in homes {
            let Ok(shard) = self.loaded_shard::<Coordinator>(home, Instant::now()).await else {
                continue;
            };
            let before = groups.len();
            _ = shard.ask(self, |coordinator: &mut Coordinator, _| {
                groups.extend(coordinator.listings("", None).filter_map(|listing| {
                    let places = coordinator.report(&listing.summary.id).ok()?.topics;
                    Some(GroupStats {
                        done_ahead: coordinator.done_ahead(&listing.summary.id),
                        summary: listing.summary,
                        consumers: listing.consumers,
                        places,
                    })
                }));
            });
            give_way(groups[before..].iter().map(|group| group.places.len()).sum()).await;
        }
        groups
    }

    fn own_directories(&self) -> Vec<DirectoryStats> {
        let (trends, now) = (self.observer.trends.lock(), self.now());
        let each = self.directories().enumerate().map(|(number, (path, total_bytes, log))| {
            let free_bytes = log.as_ref().map(|log| log.free_bytes());
            let trend = trends.get(&number).zip(free_bytes);
            DirectoryStats {
                path: path.display().to_string(),
                total_bytes,
                used_bytes: log.map_or(0, |log| log.used_bytes()),
                free_bytes,
                seconds_left: trend.and_then(|(trend, free)| trend.seconds_left(now, free)),
            }
        });
        each.collect()
    }

    pub(super) fn note_free_space(&self) {
        let (mut trends, now) = (self.observer.trends.lock(), self.now());
        for (number, (_, _, log)) in self.directories().enumerate() {
            if let Some(log) = log {
                trends.entry(number).or_default().note(now, log.free_bytes());
            }
        }
    }

    /// Of the places that are here.
    pub(super) async fn own_ages(&self, places: Vec<(PartitionId, Offset)>) -> Ages {
        let (mut times, mut cold) = (Ages::new(), Vec::new());
        for turn in places.chunks(PARTITIONS_PER_TURN) {
            for &(id, offset) in turn {
                let Some(glance) = self.partitions.glance(&[id]).pop() else { continue };
                match glance.log.stored_between(id, offset) {
                    Some(window) => _ = times.insert((id, offset), window),
                    None if offset < self.partitions.tier(id).end => cold.push(async move {
                        Some(((id, offset), self.uploaded_between(id, offset).await?))
                    }),
                    None => {}
                }
            }
            give_way(turn.len()).await;
        }
        times.extend(futures_util::future::join_all(cold).await.into_iter().flatten());
        times
    }
}

/// Ends a turn that looked at so many things. After a full one it offers the core too: a thread that
/// serves producers and has lost it to this one would otherwise wait for a whole time slice.
async fn give_way(looked_at: usize) {
    if looked_at >= PARTITIONS_PER_TURN {
        std::thread::yield_now();
    }
    yield_now().await;
}

fn stats(
    broker: &Broker,
    Glance { id, log, is_led, latest, traffic }: Glance,
    now: Timestamp,
) -> Option<ReplicaStats> {
    let extent = log.extent(id)?;
    Some(ReplicaStats {
        id,
        is_leader: is_led,
        is_damaged: extent.damage.is_some(),
        earliest: broker.partitions.start(id, extent.start),
        latest,
        bytes: extent.bytes,
        totals: traffic.totals().into(),
        rates: traffic.rates(now).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_the_last_hour_and_needs_some_minutes_of_it() {
        let (mut trend, at) = (Trend::default(), |minute: u64| Timestamp(60_000 * minute as i64));
        (0..5).for_each(|minute| trend.note(at(minute), 10_000 - 10 * minute));
        assert_eq!(trend.seconds_left(at(5), 9950), None);
        (5..400).for_each(|minute| trend.note(at(minute), 10_000 - 10 * minute));
        assert_eq!(trend.seconds_left(at(400), 6000), Some(600 * 60));
        assert_eq!(trend.seconds_left(at(400), 9000), None);
    }

    #[test]
    fn a_single_step_is_no_pace() {
        let (mut trend, at) = (Trend::default(), |minute: u64| Timestamp(60_000 * minute as i64));
        trend.note(at(0), 10_000);
        (1..20).for_each(|minute| trend.note(at(minute), 9020 - minute));
        assert_eq!(trend.seconds_left(at(20), 9000), Some(9000 * 60));
    }
}
