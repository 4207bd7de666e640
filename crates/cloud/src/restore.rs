//! Finding a topic in a store by its manifests alone, and copying it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_budget::Budget;
use millrace_metadata::{MAX_NEW_PARTITIONS, ObjectName, Tier};
use millrace_wire::{PartitionId, PartitionIndex, Timestamp, TopicId};

use crate::manifest::encode;
use crate::shelf::{Kind, Object, parse_file};
use crate::{CloudError, Manifest, Shelf, Store, topic_folder};

/// What a store has of one topic.
pub struct Backup {
    /// By index, the partitions that have uploaded anything.
    pub partitions: BTreeMap<PartitionIndex, Holding>,
    /// The folders that have messages and no manifest. It was lost, or their first upload has not ended.
    pub unlisted: Vec<String>,
}

/// The newest manifest of a partition whose objects are all there.
pub struct Holding {
    pub manifest: Manifest,
    name: ObjectName,
    shelf: Shelf,
    objects: Vec<Object>,
}

fn parse_key(key: &str) -> Option<(PartitionId, Object)> {
    let [_, topic, index, file] = key.split('/').collect::<Vec<_>>()[..] else { return None };
    let index = index.parse().ok().filter(|it| (0..MAX_NEW_PARTITIONS as i32).contains(it))?;
    let id = PartitionId { topic: TopicId(topic.parse().ok()?), index: PartitionIndex(index) };
    Some((id, parse_file(file)?))
}

/// The topics called `name` that have a manifest in the store.
pub async fn topic_ids(store: &dyn Store, name: &str) -> Result<BTreeSet<TopicId>, CloudError> {
    let keys = store.list(name.to_owned()).await?;
    let objects = keys.iter().filter_map(|key| parse_key(key));
    Ok(objects.filter(|(_, (kind, _))| *kind == Kind::Manifest).map(|(id, _)| id.topic).collect())
}

impl Backup {
    pub async fn find(store: Arc<dyn Store>, name: &str, id: TopicId) -> Result<Self, CloudError> {
        let mut found = BTreeMap::<PartitionId, BTreeSet<Object>>::new();
        for key in store.list(topic_folder(name, id)).await? {
            if let Some((id, object)) = parse_key(&key) {
                found.entry(id).or_default().insert(object);
            }
        }
        let (mut partitions, mut unlisted) = (BTreeMap::new(), Vec::new());
        for (id, objects) in found {
            let shelf = Shelf::new(Arc::clone(&store), name.into(), id);
            let folder = shelf.folder();
            match Holding::newest(shelf, objects).await? {
                Some(holding) => _ = partitions.insert(id.index, holding),
                None => unlisted.push(folder),
            }
        }
        Ok(Self { partitions, unlisted })
    }

    pub fn partition_count(&self) -> usize {
        let count = |(index, holding): (&PartitionIndex, &Holding)| {
            holding.manifest.partition_count.min(MAX_NEW_PARTITIONS).max(index.0 as usize + 1)
        };
        self.partitions.iter().map(count).max().unwrap_or(0)
    }
}

impl Holding {
    /// A deposed leader may have left a manifest whose segments were swept. Damage, though, is an error:
    /// an older manifest would lack messages without anybody knowing.
    async fn newest(shelf: Shelf, found: BTreeSet<Object>) -> Result<Option<Self>, CloudError> {
        let manifests = found.iter().rev().filter(|(kind, _)| *kind == Kind::Manifest);
        let names: Vec<ObjectName> = manifests.map(|(_, name)| *name).collect();
        let mut lacking = None;
        for name in names {
            let manifest = shelf.manifest(Some(name)).await?;
            let listed = shelf.listed(&manifest).await?;
            let absent = listed.difference(&found).next().copied();
            let Some(absent) = absent else {
                let objects = listed.into_iter().collect();
                return Ok(Some(Self { manifest, name, shelf, objects }));
            };
            lacking.get_or_insert(CloudError::Missing(shelf.key(absent)));
        }
        lacking.map_or(Ok(None), Err)
    }

    pub fn object_count(&self) -> usize {
        self.objects.len()
    }

    /// Copies the object of this number, unless its key is `present`. Says whether it did.
    pub async fn copy(
        &self,
        number: usize,
        target: &Shelf,
        present: &BTreeSet<String>,
        budget: &Budget,
    ) -> Result<bool, CloudError> {
        let object = self.objects[number];
        if present.contains(&target.key(object)) {
            return Ok(false);
        }
        let bytes = self.shelf.store.get(self.shelf.key(object), 0, None).await?;
        let _charge = budget.charge(bytes.len());
        target.store.put(target.key(object), vec![bytes]).await.map(|()| true)
    }

    /// Stores the manifest of the copies. The old cluster's producers mean nothing in the new one.
    pub async fn finish(&self, target: &Shelf, now: Timestamp) -> Result<Tier, CloudError> {
        let copy = Manifest { snapshot: Vec::new(), restored_at: now, ..self.manifest.clone() };
        target.store.put(target.key((Kind::Manifest, self.name)), vec![encode(&copy)]).await?;
        Ok(copy.tier(self.name))
    }
}
