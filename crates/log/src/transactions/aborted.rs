//! A partition's aborted transactions, in the order of their markers.
//!
//! The newest are in memory and in the catalog. A checkpoint moves them to *pages*: small files,
//! each with a checksum. The catalog says which offsets a page concerns, so a read opens only those
//! that it needs, and a bad page is rebuilt from those offsets.

use std::collections::BTreeSet;
use std::mem::take;
use std::ops::Range;

use millrace_disk::{FilePath, Op, path};
use millrace_wire::{BatchHeader, Offset, PartitionId, ProducerId, crc32c};
use serde::{Deserialize, Serialize};

use crate::partition::Partition;
use crate::segment::topic_directory;
use crate::table::Partitions;
use crate::{Log, LogError, ReadError};

/// The producer's batches from `first` up to `marker` do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
}

/// Aborted transactions, arranged to tell whether a batch belongs to one.
#[derive(Clone, Debug, Default)]
pub struct Aborts(Vec<Aborted>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AbortedIndex {
    pages: Vec<Page>,
    recent: Vec<Aborted>,
    next_page: u64,
    /// Pages that were cut off. Their files go once this is stored.
    garbage: Vec<u64>,
    /// Rises when it may have stopped listing a transaction that a reader has batches of.
    #[serde(skip)]
    pub(super) revision: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Page {
    number: u64,
    /// Where the earliest of its transactions begins.
    first: Offset,
    /// Its markers lie here. The file may name more, which were cut.
    markers: Range<Offset>,
    /// Stands in for a bad file until the next checkpoint.
    #[serde(skip)]
    rebuilt: Option<Vec<Aborted>>,
}

impl Aborted {
    fn concerns(&self, offsets: &Range<Offset>) -> bool {
        self.marker >= offsets.start && self.first < offsets.end
    }
}

impl From<Vec<Aborted>> for Aborts {
    fn from(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|it| (it.producer, it.marker));
        Self(aborted)
    }
}

impl Aborts {
    pub fn cover(&self, header: &BatchHeader) -> bool {
        let Some(stamp) = header.producer.filter(|_| header.transactional) else { return false };
        let place = (stamp.id, header.base_offset);
        let next = self.0.get(self.0.partition_point(|it| (it.producer, it.marker) <= place));
        next.is_some_and(|it| it.producer == stamp.id && it.first < header.end_offset())
    }
}

impl AbortedIndex {
    pub(super) fn push(&mut self, aborted: Aborted) {
        self.recent.push(aborted);
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.recent.retain(|aborted| aborted.marker < end);
        let cut = self.pages.extract_if(.., |page| page.markers.start >= end);
        self.garbage.extend(cut.map(|page| page.number));
        if let Some(last) = self.pages.last_mut() {
            last.markers.end = last.markers.end.min(end);
        }
        self.revision += 1;
    }

    /// After a record was stored by which no aborted message lies below `floor`: forgets the
    /// transactions that end there, and returns the files that the record gave up.
    pub fn take_doomed(&mut self, id: PartitionId, floor: Offset) -> Vec<FilePath> {
        let pages = self.pages.partition_point(|page| page.markers.end <= floor);
        let recent = self.recent.partition_point(|aborted| aborted.marker < floor);
        self.revision += u64::from(pages + recent > 0);
        self.recent.drain(..recent);
        let expired = self.pages.drain(..pages).map(|page| page.number);
        expired.chain(take(&mut self.garbage)).map(|number| page_path(id, number)).collect()
    }

    pub(super) fn needs_pages(&self, offsets: &Range<Offset>) -> bool {
        self.pages_for(offsets).next().is_some()
    }

    /// Those in memory that concern `offsets`. None of them spans more than `longest`.
    pub(super) fn recent(
        &self,
        offsets: &Range<Offset>,
        longest: i64,
    ) -> impl Iterator<Item = Aborted> {
        let later = &self.recent[self.recent.partition_point(|it| it.marker < offsets.start)..];
        let near = later.iter().take_while(move |it| it.marker < offsets.end + longest);
        near.filter(|it| it.concerns(offsets)).copied()
    }

    fn pages_for(&self, offsets: &Range<Offset>) -> impl Iterator<Item = &Page> {
        let earlier = self.pages.partition_point(|page| page.markers.end <= offsets.start);
        self.pages[earlier..].iter().filter(|page| page.first < offsets.end)
    }

    /// The pages to write, and their contents: those that were rebuilt, and new ones that are full.
    fn unfiled(&self, per_page: usize) -> Vec<(Page, Vec<u8>)> {
        let rebuilt = self.pages.iter().filter_map(|page| {
            Some((Page { rebuilt: None, ..page.clone() }, encode(page.rebuilt.as_ref()?)))
        });
        let full = (self.next_page..).zip(self.recent.chunks_exact(per_page));
        let new = full.filter_map(|(number, entries)| {
            let first = entries.iter().map(|it| it.first).min()?;
            let markers = entries.first()?.marker..entries.last()?.marker + 1;
            Some((Page { number, first, markers, rebuilt: None }, encode(entries)))
        });
        rebuilt.chain(new).collect()
    }

    fn filed(&mut self, pages: Vec<Page>) {
        for page in pages {
            match self.pages.binary_search_by_key(&page.number, |known| known.number) {
                Ok(place) => self.pages[place] = page,
                Err(_) => self.pages.push(page),
            }
        }
        if let Some(last) = self.pages.last() {
            self.next_page = self.next_page.max(last.number + 1);
            let filed = self.recent.partition_point(|it| it.marker < last.markers.end);
            self.recent = self.recent.split_off(filed);
        }
    }
}

impl Partition {
    fn aborted_mut(&mut self) -> Option<&mut AbortedIndex> {
        Some(&mut self.stored.transactions.as_mut()?.aborted)
    }
}

impl Log {
    /// After a replay: removes the pages that a checkpoint wrote and did not get to record.
    pub(crate) async fn remove_unrecorded_pages(
        &self,
        partitions: &Partitions,
    ) -> Result<(), LogError> {
        let removals = partitions.values().filter_map(|partition| {
            let index = &partition.stored.transactions.as_ref()?.aborted;
            let count = index.recent.len() / self.options.limits.aborts_per_page;
            let files = (index.next_page..).take(count).map(|it| page_path(partition.id, it));
            Some((partition.id, files.map(|file| vec![Op::Remove(file)]).collect()))
        });
        self.remove_files(removals.collect()).await
    }

    /// Writes the partitions' pages. The caller holds the catalog, so nothing is cut meanwhile.
    pub(crate) async fn file_aborted(&self, ids: &[PartitionId]) -> Result<(), LogError> {
        let (mut filings, mut writes, mut topics) = (Vec::new(), Vec::new(), BTreeSet::new());
        let (per_page, mut ends) = (self.options.limits.aborts_per_page, Vec::new());
        for &id in ids {
            let unfiled = self.inspect(id, |partition| {
                Some(partition.stored.transactions.as_ref()?.aborted.unfiled(per_page))
            });
            let Some(unfiled) = unfiled.flatten().filter(|it| !it.is_empty()) else { continue };
            let mut pages = Vec::new();
            for (page, bytes) in unfiled {
                let (file, len) = (page_path(id, page.number), bytes.len() as u64);
                writes.push(vec![
                    Op::write(file.clone(), 0, bytes),
                    // The file that it replaces may be longer.
                    Op::Truncate { file: file.clone(), len },
                    Op::Sync(file.clone()),
                    Op::Close(file),
                ]);
                pages.push(page);
            }
            filings.push((id, pages));
            ends.extend(self.inspect(id, |partition| (id, partition.tail.end)));
            topics.insert(id.topic);
        }
        // Recovery can then tell from the markers which files this may have left.
        self.settle(ends).await?;
        self.write_side_by_side(writes).await?;
        self.sync_topic_directories(topics).await?;
        let mut state = self.state.lock();
        for (id, pages) in filings {
            if let Some(index) = state.partitions.get_mut(&id).and_then(|it| it.aborted_mut()) {
                index.filed(pages);
            }
        }
        Ok(())
    }

    /// The aborted transactions that have batches or their markers within `offsets`, or around them.
    pub(crate) async fn aborted(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
    ) -> Result<Vec<Aborted>, ReadError> {
        let known = self.inspect(id, |partition| {
            let Some(it) = &partition.stored.transactions else { return Default::default() };
            let pages = Vec::from_iter(it.aborted.pages_for(&offsets).cloned());
            (pages, Vec::from_iter(it.aborted.recent(&offsets, it.longest)))
        });
        let (pages, recent) = known.ok_or(ReadError::UnknownPartition)?;
        let mut found = Vec::new();
        for page in pages {
            let entries = self.read_page(id, &page).await?.into_iter();
            found.extend(
                entries.filter(|it| page.markers.contains(&it.marker) && it.concerns(&offsets)),
            );
        }
        found.extend(recent);
        Ok(found)
    }

    async fn read_page(&self, id: PartitionId, page: &Page) -> Result<Vec<Aborted>, ReadError> {
        if let Some(entries) = &page.rebuilt {
            return Ok(entries.clone());
        }
        let file = page_path(id, page.number);
        if let Some(entries) = decode(&self.disk.read_or_empty(&file, 0, usize::MAX).await?) {
            return Ok(entries);
        }
        let mut entries = Vec::new();
        let keep = |it: Aborted| entries.extend(page.markers.contains(&it.marker).then_some(it));
        self.survey(id, page.first..page.markers.end, keep).await?;
        let mut state = self.state.lock();
        // Otherwise the file was missing because it had just been given up.
        if let Some(index) = state.change(id).and_then(Partition::aborted_mut)
            && let Some(current) = index.pages.iter_mut().find(|it| it.number == page.number)
        {
            tracing::warn!("rebuilt the damaged list {}", self.root().join(file).display());
            current.rebuilt = Some(entries.clone());
            // The survey has not seen what compaction removed after a reader had read it.
            index.revision += 1;
        }
        Ok(entries)
    }
}

fn page_path(PartitionId { topic, index }: PartitionId, number: u64) -> FilePath {
    path(topic_directory(topic).join(format!("{index}-{number}.aborted")))
}

fn encode(entries: &[Aborted]) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(entries).expect("plain data always encodes");
    bytes.extend(crc32c(&bytes).to_le_bytes());
    bytes
}

fn decode(bytes: &[u8]) -> Option<Vec<Aborted>> {
    let (body, crc) = bytes.split_last_chunk()?;
    (crc32c(body).to_le_bytes() == *crc).then(|| postcard::from_bytes(body).ok())?
}
