//! The whole cluster's last hours, as one node keeps them. Nothing here does I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_metadata::Image;
use millrace_wire::{NodeId, Offset, PartitionId, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use super::overview::is_counted;
use super::series::{Series, Values};
use super::{GroupStats, NodeReport, Overview, Rates, Traffic};

/// How far back history goes.
pub const HISTORY_MINUTES: u32 = 360;
/// A topic or group that is no longer seen is kept for this long, if there is room.
const ABSENCE_MS: i64 = 3_600_000;
const LEAST_POINTS: usize = 16;
const MOST_POINTS: usize = 360;
/// What a series takes beside its points.
const SERIES_BYTES: usize = 192;

/// When there is no room for all, those that come first here have a history.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Subject {
    Cluster,
    Node(NodeId),
    Group(Arc<str>),
    Topic(TopicId),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// Evenly spaced, the oldest first. Each has the means since the one before.
    pub moments: Vec<Moment>,
    /// Since when a group has had a message waiting for longer than one sample, without a break.
    pub behind_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub time: Timestamp,
    pub rates: Rates,
    pub stored_bytes: u64,
    pub lag: i64,
}

/// It travels and is stored, so its form, and that of every type in it, never changes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The times of the first sample ever, and of the last.
    span: Option<(Timestamp, Timestamp)>,
    series: BTreeMap<Subject, Series>,
    behind_since: BTreeMap<Arc<str>, Timestamp>,
    /// As of the last sample. A topic without traffic on a node has no totals.
    totals: BTreeMap<NodeId, BTreeMap<TopicId, Traffic<u64>>>,
    ends: BTreeMap<PartitionId, Offset>,
}

/// One subject's values, with the traffic as amounts since the last sample.
#[derive(Clone, Copy, Default)]
struct Sample {
    moved: Traffic<u64>,
    stored_bytes: u64,
    lag: i64,
}

type Samples = BTreeMap<Subject, Sample>;

impl History {
    pub fn began(&self) -> Option<Timestamp> {
        self.span.map(|(first, _)| first)
    }

    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    /// After a pause, across which the nodes' counters cannot be compared.
    pub fn resumed(self) -> Self {
        Self { totals: BTreeMap::new(), ..self }
    }

    pub fn timeline(&self, subject: &Subject, first: Timestamp, least_step_ms: i64) -> Timeline {
        let points = self.series.get(subject).map(|series| series.resample(first, least_step_ms));
        let moments = points.into_iter().flatten().map(|(time, [a, b, c, stored, lag])| Moment {
            time,
            rates: [a, b, c].into(),
            stored_bytes: stored.round() as u64,
            lag: lag.round() as i64,
        });
        let behind_since = match subject {
            Subject::Group(name) => self.behind_since.get(name).copied(),
            _ => None,
        };
        Timeline { moments: moments.collect(), behind_since }
    }

    /// Takes a sample, and keeps the series within `room_bytes`. The first only sets the counters.
    pub fn record(
        &mut self,
        image: &Image,
        reports: Vec<(NodeId, Option<NodeReport>)>,
        now: Timestamp,
        room_bytes: usize,
    ) {
        let (began, last) = self.span.unwrap_or((now, now));
        if now < last {
            return;
        }
        let mut samples = self.traffic(image, &reports);
        let overview = Overview::of(image, reports);
        add_gauges(image, &overview, &mut samples);
        self.note_backlogs(image, &overview, last);
        if now > last {
            self.extend(samples, (last, now), room_bytes);
        }
        self.span = Some((began, now));
    }

    /// A node's counters start anew with it, and a node that was silent has nothing to compare with.
    /// Both lose one sample's traffic, which is better than a spike that never was.
    fn traffic(&mut self, image: &Image, reports: &[(NodeId, Option<NodeReport>)]) -> Samples {
        let (mut samples, before) = (Samples::new(), std::mem::take(&mut self.totals));
        for (node, report) in reports.iter().filter_map(|(node, it)| Some((node, it.as_ref()?))) {
            let totals = self.totals.entry(*node).or_default();
            for replica in report.replicas.iter().filter(|it| it.totals != Traffic::default()) {
                *totals.entry(replica.id.topic).or_default() += replica.totals;
            }
            let Some(before) = before.get(node) else { continue };
            for (id, now) in totals.iter() {
                let Some(topic) = image.topic_by_id(*id) else { continue };
                let then = before.get(id).copied().unwrap_or_default();
                let moved = Traffic {
                    bytes_in: now.bytes_in.saturating_sub(then.bytes_in),
                    bytes_out: now.bytes_out.saturating_sub(then.bytes_out),
                    messages_in: now.messages_in.saturating_sub(then.messages_in),
                };
                let subjects = [Subject::Topic(*id), Subject::Node(*node), Subject::Cluster];
                for subject in subjects.into_iter().take(if is_counted(topic) { 3 } else { 1 }) {
                    samples.entry(subject).or_default().moved += moved;
                }
            }
        }
        samples
    }

    /// A busy group that keeps up always has some lag. It is behind only while it has yet to read a
    /// message that was there at the sample before.
    fn note_backlogs(&mut self, image: &Image, overview: &Overview, last: Timestamp) {
        for (name, group) in &overview.groups {
            let mut waiting = overview.lags(group).filter(|lag| lag.messages > 0);
            if waiting
                .any(|lag| self.ends.get(&lag.partition).is_some_and(|end| lag.position < *end))
            {
                self.behind_since.entry(Arc::clone(name)).or_insert(last);
            } else if is_fully_known(image, overview, group) {
                self.behind_since.remove(name);
            }
        }
        self.ends.retain(|id, _| image.partition(*id).is_some());
        self.ends.extend(overview.partitions.iter().filter_map(|(id, it)| Some((*id, it.latest?))));
    }

    fn extend(&mut self, samples: Samples, (last, now): (Timestamp, Timestamp), room_bytes: usize) {
        let most_series = room_bytes / (SERIES_BYTES + LEAST_POINTS * Series::POINT_BYTES);
        let samples: Samples = samples.into_iter().take(most_series).collect();
        let mut spare = most_series - samples.len();
        self.series.retain(|subject, series| {
            let is_missed = !samples.contains_key(subject);
            let stays = is_missed && spare > 0 && now.ms_since(series.end()) < ABSENCE_MS;
            spare -= usize::from(stays);
            !is_missed || stays
        });
        let bytes_each = room_bytes / (most_series - spare).max(1);
        let most_points =
            (bytes_each.saturating_sub(SERIES_BYTES) / Series::POINT_BYTES).min(MOST_POINTS);
        let first = now.plus_ms(-60_000 * i64::from(HISTORY_MINUTES));
        let rate = |amount: u64| amount as f32 * 1000.0 / now.ms_since(last) as f32;
        for (subject, Sample { moved, stored_bytes, lag }) in samples {
            let [a, b, c] = [moved.bytes_in, moved.bytes_out, moved.messages_in].map(rate);
            let values: Values = [a, b, c, stored_bytes as f32, lag as f32];
            let series = self.series.entry(subject).or_insert_with(|| Series::new(last));
            series.push(now, values, first, most_points);
        }
        self.behind_since
            .retain(|name, _| self.series.contains_key(&Subject::Group(Arc::clone(name))));
    }
}

fn is_fully_known(image: &Image, overview: &Overview, group: &GroupStats) -> bool {
    let topics = group.places.iter().filter_map(|place| image.topic_by_id(place.id));
    topics.map(|topic| topic.placed().count()).sum::<usize>() <= overview.lags(group).count()
}

fn add_gauges(image: &Image, overview: &Overview, samples: &mut Samples) {
    let mut add = |subject: Subject, stored_bytes: u64, lag: i64| {
        let sample = samples.entry(subject).or_default();
        (sample.stored_bytes, sample.lag) = (sample.stored_bytes + stored_bytes, sample.lag + lag);
    };
    for node in image.nodes() {
        let directories = overview.nodes.get(&node.id).into_iter().flat_map(|it| &it.directories);
        let used_bytes: u64 = directories.map(|directory| directory.used_bytes).sum();
        add(Subject::Node(node.id), used_bytes, 0);
        add(Subject::Cluster, used_bytes, 0);
    }
    for topic in image.topics() {
        add(Subject::Topic(topic.id), overview.topic(topic.id).stored_bytes, 0);
    }
    for (name, group) in &overview.groups {
        let mut total = 0;
        for lag in overview.lags(group).filter(|lag| lag.messages > 0) {
            add(Subject::Topic(lag.partition.topic), 0, lag.messages);
            total += lag.messages;
        }
        add(Subject::Group(Arc::clone(name)), 0, total);
        add(Subject::Cluster, 0, total);
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{group, image_with, report, topic_id};
    use super::*;

    const ROOM_BYTES: usize = 16 << 20;

    fn second(number: i64) -> Timestamp {
        Timestamp(1000 * number)
    }

    /// Topic 0 has `end` messages of 100 bytes, and the group's coordinator answers unless `cursor` is `None`.
    fn sample(history: &mut History, at: i64, end: i64, cursor: Option<i64>) -> Timeline {
        let mut report = report(&[end]);
        report.groups.extend(cursor.map(|cursor| group("g", cursor)));
        let image = image_with(1, &[1], &[1], 1);
        history.record(&image, vec![(NodeId(1), Some(report))], second(at), ROOM_BYTES);
        history.timeline(&Subject::Group("g".into()), second(0), 30_000)
    }

    #[test]
    fn a_group_is_behind_from_when_it_stops_keeping_up_until_it_has_caught_up() {
        let mut history = History::default();
        assert_eq!(sample(&mut history, 0, 100, Some(90)).behind_since, None);
        assert_eq!(sample(&mut history, 30, 200, Some(190)).behind_since, None);
        assert_eq!(sample(&mut history, 60, 300, Some(195)).behind_since, Some(second(30)));
        let moved = sample(&mut history, 90, 400, None);
        assert_eq!((moved.behind_since, moved.moments.len()), (Some(second(30)), 2));
        assert_eq!(sample(&mut history, 120, 500, Some(390)).behind_since, Some(second(30)));
        let after = sample(&mut history, 150, 600, Some(590));
        assert_eq!(after.behind_since, None);
        assert_eq!(Vec::from_iter(after.moments.iter().map(|it| it.lag)), [10, 105, 110, 110, 10]);
    }

    #[test]
    fn traffic_is_the_growth_of_counters_and_a_restart_is_no_spike() {
        let mut history = History::default();
        for (at, end) in [(0, 3000), (30, 3300), (60, 30), (90, 90)] {
            sample(&mut history, at, end, None);
        }
        for subject in [Subject::Cluster, Subject::Node(NodeId(1)), Subject::Topic(topic_id(0))] {
            let moments = history.timeline(&subject, second(0), 30_000).moments;
            assert_eq!(
                Vec::from_iter(moments.iter().map(|it| it.rates.messages_in)),
                [10.0, 0.0, 2.0]
            );
        }
    }

    #[test]
    fn many_busy_topics_stay_within_the_room() {
        const SMALL_ROOM: usize = 200_000;
        for topics in [100, 1000] {
            let (mut history, image) = (History::default(), image_with(topics, &[1], &[1], 1));
            for at in 0..70 {
                let reports = vec![(NodeId(1), Some(report(&vec![at * at; topics])))];
                history.record(&image, reports, second(30 * at), SMALL_ROOM);
            }
            let bytes = history.series.values().map(|it| SERIES_BYTES + it.point_bytes());
            assert!((SMALL_ROOM / 2..=SMALL_ROOM).contains(&bytes.sum::<usize>()));
            assert_eq!(history.timeline(&Subject::Cluster, second(0), 30_000).moments.len(), 69);
        }
    }
}
