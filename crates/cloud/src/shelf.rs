//! One partition's objects: their keys, and writing and deleting them.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_metadata::ObjectName;
use millrace_wire::{LeaderEpoch, Offset, PartitionId, TopicId};
use serde::de::DeserializeOwned;

use crate::directory::unfinished;
use crate::manifest::{PAGE_SPANS, decode, encode, spans_from};
use crate::{CloudError, Manifest, Retention, SegmentBuilder, Span, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// First, since a manifest is deleted before what it lists.
    Manifest,
    Page,
    Segment,
}

pub(crate) type Object = (Kind, ObjectName);

const KINDS: [(Kind, &str); 3] =
    [(Kind::Manifest, "manifest"), (Kind::Page, "page"), (Kind::Segment, "segment")];

/// The folder `TOPIC/TOPIC-ID/PARTITION` of a store. With the id, clusters can share a bucket.
#[derive(Clone)]
pub struct Shelf {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) topic: Arc<str>,
    pub(crate) id: PartitionId,
}

pub fn topic_folder(name: &str, id: TopicId) -> String {
    format!("{name}/{id}")
}

/// `None` for a file that is not one of the tier's.
pub(crate) fn parse_file(file: &str) -> Option<Object> {
    let (stem, extension) = file.split_once('.')?;
    let (epoch, number) = stem.split_once('-')?;
    let (kind, _) = KINDS.iter().find(|(_, it)| *it == extension)?;
    let (epoch, number) = (LeaderEpoch(epoch.parse().ok()?), number.parse().ok()?);
    Some((*kind, ObjectName { epoch, number }))
}

impl Shelf {
    pub fn new(store: Arc<dyn Store>, topic: Arc<str>, id: PartitionId) -> Self {
        Self { store, topic, id }
    }

    pub fn folder(&self) -> String {
        format!("{}/{}", topic_folder(&self.topic, self.id.topic), self.id.index)
    }

    pub(crate) fn key(&self, (kind, ObjectName { epoch, number }): Object) -> String {
        format!("{}/{:010}-{number:012}.{}", self.folder(), epoch.0, KINDS[kind as usize].1)
    }

    /// The empty one for `None`.
    pub async fn manifest(&self, name: Option<ObjectName>) -> Result<Manifest, CloudError> {
        match name {
            Some(name) => self.load((Kind::Manifest, name)).await,
            None => Ok(Manifest::default()),
        }
    }

    async fn load<T: DeserializeOwned>(&self, object: Object) -> Result<T, CloudError> {
        let bytes = self.store.get(self.key(object), 0, None).await?;
        decode(&bytes).ok_or_else(|| CloudError::Damaged(self.key(object)))
    }

    /// Those of a page's segments that its manifest still lists.
    async fn segments(&self, page: &Span) -> Result<Vec<Span>, CloudError> {
        let spans: Vec<Span> = self.load((Kind::Page, page.name)).await?;
        Ok(spans_from(&spans, page.offsets.start).to_vec())
    }

    pub async fn put_segment(&self, segment: SegmentBuilder) -> Result<(), CloudError> {
        let key = self.key((Kind::Segment, segment.span().name));
        let (parts, _charge) = segment.finish();
        self.store.put(key, parts).await
    }

    /// Stores a manifest under `name`. Its oldest segments go to a page of that name, if they fill one.
    pub async fn put_manifest(
        &self,
        name: ObjectName,
        manifest: &mut Manifest,
    ) -> Result<(), CloudError> {
        if let Some(full) = manifest.recent.get(..PAGE_SPANS) {
            self.store.put(self.key((Kind::Page, name)), vec![encode(&full)]).await?;
            manifest.pages.extend(Span::sum(name, full));
            manifest.recent.drain(..PAGE_SPANS);
        }
        self.store.put(self.key((Kind::Manifest, name)), vec![encode(manifest)]).await
    }

    /// The offset below which `retention` takes whole segments.
    pub async fn retained_from(
        &self,
        manifest: &Manifest,
        mut retention: Retention,
    ) -> Result<Offset, CloudError> {
        let mut takes =
            |span: &&Span| retention.takes(span.bytes, span.last_stored.max(manifest.restored_at));
        let taken = manifest.pages.iter().take_while(&mut takes).count();
        let segments = match manifest.pages.get(taken) {
            Some(page) => self.segments(page).await?,
            None => manifest.recent.clone(),
        };
        let last = segments.iter().take_while(takes).last().or(manifest.pages[..taken].last());
        Ok(last.map_or(manifest.offsets.start, |span| span.offsets.end))
    }

    /// Raises the manifest's start. Returns the keys to delete once it is recorded.
    pub async fn expire(
        &self,
        manifest: &mut Manifest,
        start: Offset,
    ) -> Result<Vec<String>, CloudError> {
        let mut doomed = Vec::new();
        if start <= manifest.offsets.start {
            return Ok(doomed);
        }
        let is_gone = |span: &mut Span| span.offsets.end <= start;
        let key = |span: Span| self.key((Kind::Segment, span.name));
        let affected = manifest.pages.partition_point(|page| page.offsets.start < start);
        for page in &mut manifest.pages[..affected] {
            let mut segments = match self.segments(page).await {
                // A sweep finds the segments that it listed.
                Err(error) if error.is_loss() && page.offsets.end <= start => Vec::new(),
                segments => segments?,
            };
            doomed.extend(segments.extract_if(.., is_gone).map(key));
            match Span::sum(page.name, &segments) {
                Some(rest) => *page = rest,
                None => doomed.push(self.key((Kind::Page, page.name))),
            }
        }
        manifest.pages.retain(|page| page.offsets.end > start);
        doomed.extend(manifest.recent.extract_if(.., is_gone).map(key));
        manifest.start_at(start);
        Ok(doomed)
    }

    /// Deletes a manifest that another has replaced, and then the `expired` keys that only it listed.
    pub async fn discard(
        &self,
        replaced: ObjectName,
        mut expired: Vec<String>,
    ) -> Result<(), CloudError> {
        expired.insert(0, self.key((Kind::Manifest, replaced)));
        self.store.delete(expired).await
    }

    /// The pages and segments that a manifest lists.
    pub(crate) async fn listed(&self, manifest: &Manifest) -> Result<BTreeSet<Object>, CloudError> {
        let segment = |span: &Span| (Kind::Segment, span.name);
        let mut listed: BTreeSet<_> = manifest.recent.iter().map(segment).collect();
        for page in &manifest.pages {
            listed.insert((Kind::Page, page.name));
            listed.extend(self.segments(page).await?.iter().map(segment));
        }
        Ok(listed)
    }

    /// Deletes the objects up to `epoch` that the `recorded` manifest does not list. Only the leader of
    /// that epoch may, while it has no change under way.
    pub async fn sweep(
        &self,
        recorded: Option<ObjectName>,
        epoch: LeaderEpoch,
    ) -> Result<(), CloudError> {
        let manifest = self.manifest(recorded).await?;
        let mut kept = self.listed(&manifest).await?;
        kept.extend(recorded.map(|name| (Kind::Manifest, name)));
        let keys = self.store.list(self.folder()).await?;
        let object_of = |key: &str| parse_file(key.rsplit('/').next()?);
        let found: BTreeSet<Object> = keys.iter().filter_map(|key| object_of(key)).collect();
        // A lost quorum may have recorded objects that its survivors never heard of.
        let is_judged =
            |of: LeaderEpoch| of <= epoch && !millrace_metadata::spans_recovery(of, epoch);
        let orphans = found.difference(&kept).filter(|(_, name)| is_judged(name.epoch));
        let mut orphans: Vec<String> = orphans.map(|&object| self.key(object)).collect();
        let is_left = |key: &String| {
            unfinished(key).and_then(object_of).is_some_and(|(_, name)| is_judged(name.epoch))
        };
        orphans.extend(keys.into_iter().filter(is_left));
        if orphans.is_empty() { Ok(()) } else { self.store.delete(orphans).await }
    }
}
