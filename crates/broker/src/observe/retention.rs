//! Groups whose unread messages are about to be deleted, or have been. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use millrace_metadata::Image;
use millrace_settings::Settings;
use millrace_wire::{Offset, PartitionId, Timestamp, TopicId};

use super::risks::{count, span};
use super::{GroupStats, Lag, Overview, Risk, RiskKind, Severity};

/// A group is at risk once its next message has used up this much of the retention.
const USED_UP: f64 = 0.75;

/// Between which times the message at each place was stored.
pub(super) type Ages = BTreeMap<(PartitionId, Offset), RangeInclusive<Timestamp>>;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Danger {
    Lost,
    SecondsLeft(u64),
    NearTheSizeLimit,
}

/// The places whose ages [`risks`] needs.
pub(super) fn waiting_places(overview: &Overview) -> BTreeSet<(PartitionId, Offset)> {
    let lags = overview.groups.values().flat_map(|group| overview.lags(group));
    lags.filter(|lag| lag.messages > 0).map(|lag| (lag.partition, lag.next)).collect()
}

/// One for each group, about the partition in which it is worst off.
pub(super) fn risks(
    (image, settings): (&Image, &Settings),
    overview: &Overview,
    ages: &Ages,
    now: Timestamp,
) -> Vec<Risk> {
    let mut limits = BTreeMap::<TopicId, (Option<i64>, Option<u64>)>::new();
    let mut danger = |lag: &Lag| {
        let topic = image.topic_by_id(lag.partition.topic)?;
        let stats = overview.partitions.get(&lag.partition)?;
        let (most_ms, most_bytes) = *limits.entry(topic.id).or_insert_with(|| {
            let config = settings.topic_config(&topic.overrides);
            if config.delete { (config.retention_ms, config.retention_bytes) } else { (None, None) }
        });
        if lag.position < stats.earliest {
            return Some(Danger::Lost);
        }
        let age_ms = ages.get(&(lag.partition, lag.next)).map(|stored| now.ms_since(*stored.end()));
        if let Some((age_ms, most_ms)) = age_ms.zip(most_ms)
            && age_ms as f64 >= USED_UP * most_ms as f64
        {
            return Some(Danger::SecondsLeft((most_ms - age_ms).max(0) as u64 / 1000));
        }
        let kept = (stats.latest? - stats.earliest).max(1);
        let unread_bytes = stats.bytes as f64 * lag.messages as f64 / kept as f64;
        (unread_bytes >= USED_UP * most_bytes? as f64).then_some(Danger::NearTheSizeLimit)
    };
    let risks = overview.groups.values().filter_map(|group| {
        let waiting = overview.lags(group).filter(|lag| lag.messages > 0);
        let dangers = waiting.filter_map(|lag| Some((danger(&lag)?, lag)));
        let (worst, lag) = dangers.min_by_key(|(danger, _)| *danger)?;
        Some(describe(group, &image.topic_by_id(lag.partition.topic)?.name, lag, worst))
    });
    risks.collect()
}

fn describe(group: &GroupStats, topic: &Arc<str>, lag: Lag, danger: Danger) -> Risk {
    let (name, index) = (&group.summary.id, lag.partition.index);
    let fate = match danger {
        Danger::Lost => "the first of them are deleted already".to_owned(),
        Danger::SecondsLeft(0) => {
            "the first is past retention.ms, and may go at any time".to_owned()
        }
        Danger::SecondsLeft(left) => format!("the first reaches retention.ms in {}", span(left)),
        Danger::NearTheSizeLimit => "they take most of retention.bytes".to_owned(),
    };
    let behind = count(lag.messages as u64, "message");
    let summary =
        format!("Group {name} is {behind} behind in partition {index} of {topic}, and {fate}.");
    let advice = "Raise the topic's retention to gain time, and start or speed up the consumers. If \
                  the messages are not needed, reset the group to the latest offset, or delete it.";
    let severity =
        Severity::critical_if(danger <= Danger::SecondsLeft(3600) && group.consumers > 0);
    let risk = Risk::new(RiskKind::LagOutrunsRetention, severity, summary, advice);
    Risk { topics: vec![Arc::clone(topic)], groups: vec![Arc::clone(name)], ..risk }
}

#[cfg(test)]
mod tests {
    use millrace_wire::NodeId;

    use super::super::fixtures::{group, image_with, partition_id, report};
    use super::*;

    /// Offsets 100 to 999 are kept, in 100 kB, for 100 hours.
    fn judge(cursor: i64, age_hours: i64, most_bytes: &str) -> Option<String> {
        let keys = [("log.retention.hours", "100"), ("log.retention.bytes", most_bytes)];
        let (settings, image) = (Settings::load(keys).unwrap().0, image_with(1, &[1], &[1], 1));
        let mut report = report(&[1000]);
        (report.replicas[0].earliest, report.groups) = (Offset(100), vec![group("g", cursor)]);
        let overview = Overview::of(&image, vec![(NodeId(1), Some(report))]);
        let ages = Ages::from([((partition_id(0), Offset(cursor)), Timestamp(0)..=Timestamp(0))]);
        let now = Timestamp(age_hours * 3_600_000);
        risks((&image, &settings), &overview, &ages, now).pop().map(|risk| risk.summary)
    }

    #[test]
    fn a_group_is_at_risk_when_its_next_message_nears_either_limit() {
        assert_eq!(judge(200, 70, "-1"), None);
        assert_eq!(judge(1000, 99, "-1"), None);
        assert!(judge(999, 80, "-1").unwrap().ends_with("reaches retention.ms in 20 hours."));
        assert_eq!(judge(800, 1, "100000"), None);
        assert!(judge(200, 1, "100000").unwrap().contains("retention.bytes"));
        assert!(judge(99, 1, "-1").unwrap().contains("deleted already"));
    }
}
