//! How far a group is behind in a topic: in messages, in time, and at the gates.

use millrace_broker::Extent;
use millrace_coordinator::{Start, TopicReport};
use millrace_metadata::Topic;
use millrace_wire::{Offset, PartitionIndex, Timestamp};

use crate::model::GroupPartition;
use crate::routes::Session;
use crate::time::to_the_second;

/// Those of each partition of a topic whose leader answers, in order. Released ones are left out.
pub(crate) struct Extents(Vec<(PartitionIndex, Option<Extent>)>);

impl Extents {
    pub async fn of(Session { broker, caller }: &Session, topic: &Topic) -> Self {
        let indexes: Vec<_> = topic.placed().map(|(id, _)| id.index).collect();
        let extents = broker.extents(caller, topic.id, indexes.clone()).await;
        Self(indexes.into_iter().zip(extents.into_iter().map(Result::ok)).collect())
    }

    pub fn total_lag(&self, place: &TopicReport) -> i64 {
        let lags = self.0.iter().filter_map(|(index, extent)| {
            Some(lag(position(place, *index, extent.as_ref())?, extent.as_ref()?))
        });
        lags.sum()
    }
}

/// The next offset that the group reads.
pub(crate) fn position(
    place: &TopicReport,
    index: PartitionIndex,
    extent: Option<&Extent>,
) -> Option<Offset> {
    let start = extent.map(|it| if place.start == Start::Latest { it.latest } else { it.earliest });
    place.cursor(index).or(start)
}

fn lag(position: Offset, extent: &Extent) -> i64 {
    (extent.latest - position.max(Offset(0))).max(0)
}

pub(crate) async fn partitions(
    session: &Session,
    topic: &Topic,
    place: &TopicReport,
    keeps_order: bool,
) -> Vec<GroupPartition> {
    let Extents(extents) = Extents::of(session, topic).await;
    let consumed =
        stored(session, topic, &extents, |index, _| Some(place.cursor(index)? + -1)).await;
    let next = stored(session, topic, &extents, |index, extent| {
        Some(position(place, index, Some(extent))?.max(extent.earliest))
    });
    let (next, now) = (next.await, session.broker.now());
    let lineage = topic.lineage().filter(|_| keeps_order);
    let gates = lineage.map(|lineage| lineage.gates(|index| place.cursor(index)));
    let rows = extents.iter().zip(consumed).zip(next).map(|(((index, extent), consumed), next)| {
        let position = position(place, *index, extent.as_ref());
        let blockers = gates.iter().flat_map(|gates| gates.blocked_by(*index));
        GroupPartition {
            topic: topic.name.to_string(),
            partition: index.0,
            consumer_offset: position.map(|offset| offset.0),
            has_cursor: place.cursor(*index).is_some(),
            latest_offset: extent.as_ref().map(|extent| extent.latest.0),
            lag: position.zip(extent.as_ref()).map(|(position, extent)| lag(position, extent)),
            lag_seconds: extent
                .as_ref()
                .map(|_| next.map_or(0, |at| now.ms_since(at).max(0) / 1000)),
            waiting_since: next.map(to_the_second),
            latest_consumption_time: consumed.map(to_the_second),
            blocked_by: blockers.map(|index| index.0).collect(),
        }
    });
    rows.collect()
}

/// For each partition, when the message at the offset that `pick` gives was stored, if there is one.
async fn stored(
    Session { broker, caller }: &Session,
    topic: &Topic,
    extents: &[(PartitionIndex, Option<Extent>)],
    pick: impl Fn(PartitionIndex, &Extent) -> Option<Offset>,
) -> Vec<Option<Timestamp>> {
    let places = extents.iter().filter_map(|(index, extent)| {
        let (extent, offset) = (extent.as_ref()?, pick(*index, extent.as_ref()?)?);
        (extent.earliest..extent.latest).contains(&offset).then_some((*index, offset))
    });
    let places: Vec<_> = places.collect();
    let found = broker.times_stored(caller, topic.id, places.clone()).await;
    let mut times = places.into_iter().zip(found).peekable();
    let time_of = |(index, _): &(PartitionIndex, _)| {
        times.next_if(|((of, _), _)| of == index).and_then(|(_, time)| time.ok().flatten())
    };
    extents.iter().map(time_of).collect()
}
