//! What classic consumers put in the opaque bytes of JoinGroup and SyncGroup.
//!
//! Later versions only add fields, so one that is too new is read as the newest that is known.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};
use millrace_metadata::Image;
use millrace_wire::{PartitionId, PartitionIndex};

use crate::FormatError;
use crate::format::{Reader, put_string};

pub(crate) const PROTOCOL_TYPE: &str = "consumer";
const NEWEST_VERSION: i16 = 3;

/// Partitions by the name of their topic.
#[derive(Debug, Default)]
pub(crate) struct Named<'a>(pub Vec<(&'a str, Vec<PartitionIndex>)>);

impl<'a> Named<'a> {
    /// Leaves out the topics that are gone. `partitions` is in ascending order.
    pub fn of(image: &'a Image, partitions: impl Iterator<Item = PartitionId>) -> Self {
        let partitions: Vec<_> = partitions.collect();
        let topics = partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(|run| {
            let name = &*image.topic_by_id(run[0].topic)?.name;
            Some((name, run.iter().map(|partition| partition.index).collect()))
        });
        Self(topics.collect())
    }

    /// Those that exist.
    pub fn ids(&self, image: &Image) -> BTreeSet<PartitionId> {
        let known = self.0.iter().filter_map(|(name, indexes)| Some((image.topic(name)?, indexes)));
        let ids = known.flat_map(|(topic, indexes)| {
            let existing = indexes.iter().filter(|index| topic.partition(**index).is_some());
            existing.map(|&index| PartitionId { topic: topic.id, index })
        });
        ids.collect()
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, FormatError> {
        let topics = (0..reader.length()?).map(|_| {
            let name = reader.string()?;
            let indexes = (0..reader.length()?).map(|_| reader.0.try_get_i32().map(PartitionIndex));
            Ok((name, indexes.collect::<Result<_, _>>()?))
        });
        topics.collect::<Result<_, _>>().map(Self)
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_i32(self.0.len() as i32);
        for (topic, indexes) in &self.0 {
            put_string(out, Some(topic));
            out.put_i32(indexes.len() as i32);
            indexes.iter().for_each(|index| out.put_i32(index.0));
        }
    }
}

/// A member's side of JoinGroup.
#[derive(Debug, Default)]
pub(crate) struct Wish<'a> {
    pub version: i16,
    pub topics: Vec<&'a str>,
    /// What a cooperative member goes on reading while it rebalances.
    pub owned: Named<'a>,
    pub rack_id: Option<&'a str>,
}

impl<'a> Wish<'a> {
    /// Some clients declare a version and then leave out its fields, so only the topics must be there.
    pub fn read(bytes: &'a [u8]) -> Result<Self, FormatError> {
        let mut reader = Reader(bytes);
        let version = reader.0.try_get_i16()?;
        let topics = (0..reader.length()?).map(|_| reader.string()).collect::<Result<_, _>>()?;
        let mut wish = Self { version, topics, ..Self::default() };
        let _ = wish.read_additions(reader);
        Ok(wish)
    }

    /// The wish in `bytes` as if it owned nothing of the topics that `is_hidden` picks.
    pub fn disowning(
        bytes: &[u8],
        is_hidden: impl Fn(&str) -> bool,
        keeps_user_data: bool,
    ) -> Result<Bytes, FormatError> {
        let mut reader = Reader(bytes);
        let version = reader.0.try_get_i16()?;
        for _ in 0..reader.length()? {
            reader.string()?;
        }
        let mut out = bytes[..bytes.len() - reader.0.len()].to_vec();
        put_user_data(&mut out, user_data(&mut reader)?.filter(|_| keeps_user_data));
        if version >= 1 && !reader.0.is_empty() {
            let mut owned = Named::read(&mut reader)?;
            owned.0.retain(|(topic, _)| !is_hidden(topic));
            owned.put(&mut out);
        }
        out.put_slice(reader.0);
        Ok(out.into())
    }

    fn read_additions(&mut self, mut reader: Reader<'a>) -> Result<(), FormatError> {
        user_data(&mut reader)?;
        if self.version >= 1 {
            self.owned = Named::read(&mut reader)?;
        }
        if self.version >= 3 {
            let _generation = reader.0.try_get_i32()?;
            self.rack_id = reader.nullable_string()?.filter(|rack| !rack.is_empty());
        }
        Ok(())
    }
}

/// What SyncGroup gives a member.
#[derive(Debug, Default)]
pub(crate) struct Grant<'a> {
    pub version: i16,
    pub partitions: Named<'a>,
    pub user_data: Option<&'a [u8]>,
}

impl<'a> Grant<'a> {
    /// No bytes grant nothing.
    pub fn read(bytes: &'a [u8]) -> Result<Self, FormatError> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let mut reader = Reader(bytes);
        Ok(Self {
            version: reader.0.try_get_i16()?,
            partitions: Named::read(&mut reader)?,
            user_data: user_data(&mut reader)?,
        })
    }

    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        out.put_i16(self.version.clamp(0, NEWEST_VERSION));
        self.partitions.put(&mut out);
        put_user_data(&mut out, self.user_data);
        out.into()
    }
}

fn user_data<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, FormatError> {
    usize::try_from(reader.0.try_get_i32()?).ok().map(|size| reader.take(size)).transpose()
}

fn put_user_data(out: &mut Vec<u8>, data: Option<&[u8]>) {
    out.put_i32(data.map_or(-1, |data| data.len() as i32));
    out.put_slice(data.unwrap_or_default());
}
