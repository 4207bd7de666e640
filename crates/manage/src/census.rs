//! The sizes, rates and lags that lists and descriptions show.

use std::collections::BTreeMap;

use millrace_metadata::Topic;
use millrace_wire::{PartitionId, TopicId};

use crate::lag::Extents;
use crate::model::{Traffic, Usage};
use crate::routes::Session;

pub(crate) struct Census(BTreeMap<PartitionId, Usage>);

impl Session {
    pub async fn census(&self, topics: Vec<TopicId>) -> Census {
        let (image, mut usages) = (self.broker.image(), BTreeMap::new());
        for id in topics {
            let Some(topic) = image.topic_by_id(id) else { continue };
            let indexes: Vec<_> = topic.placed().map(|(id, _)| id.index).collect();
            let extents = self.broker.extents(&self.caller, id, indexes).await;
            for ((id, partition), extent) in topic.placed().zip(extents) {
                let Ok(extent) = extent else { continue };
                let usage = Usage {
                    messages: extent.latest - extent.earliest,
                    bytes: extent.bytes,
                    replicated_bytes: extent.bytes * partition.replicas.len() as u64,
                    ..Usage::default()
                };
                usages.insert(id, usage);
            }
        }
        Census(usages)
    }

    pub async fn group_lag(&self, name: &str) -> Option<i64> {
        let report = self.broker.report_group(&self.caller, name).await.ok()?;
        let (image, mut lag) = (self.broker.image(), 0);
        for place in &report.topics {
            lag += Extents::of(self, image.topic_by_id(place.id)?).await.total_lag(place);
        }
        Some(lag)
    }
}

impl Census {
    pub fn traffic(&self, id: PartitionId) -> Traffic {
        self.0.get(&id).map(|it| it.traffic).unwrap_or_default()
    }

    pub fn usage<'a>(&self, topics: impl IntoIterator<Item = &'a Topic>) -> Usage {
        let mut total = Usage::default();
        for it in topics.into_iter().flat_map(Topic::placed).filter_map(|(id, _)| self.0.get(&id)) {
            total.messages += it.messages;
            total.bytes += it.bytes;
            total.replicated_bytes += it.replicated_bytes;
        }
        total
    }
}
