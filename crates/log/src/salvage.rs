//! Reading all that can be read of a damaged segment.

use std::ops::Range;

use millrace_wire::{Batch, Offset, PartitionId};

use crate::segment::Segment;
use crate::segment_reader::SegmentReader;
use crate::{Log, ReadError};

pub(crate) enum Piece {
    Sound(Batch),
    /// The offsets between two sound batches, or between one and an end of the segment.
    Hole(Range<Offset>),
}

pub(crate) struct Salvage<'a> {
    /// `None` after a hole that reaches the end.
    reader: Option<SegmentReader<'a>>,
    landmarks: Vec<u32>,
    end: Offset,
}

impl<'a> Salvage<'a> {
    /// Starts at or before `from`.
    pub async fn new(
        log: &'a Log,
        id: PartitionId,
        segment: &Segment,
        from: Offset,
    ) -> Result<Self, ReadError> {
        let on_disk = log.inspect(id, |partition| partition.on_disk(segment));
        let on_disk = on_disk.ok_or(ReadError::UnknownPartition)?;
        // Before the search, which may replace an index with as much as the damage lets it rebuild.
        let landmarks = log.landmarks(id, segment).await?;
        let entry = log.seek(id, segment, |entry| entry.offset <= from).await?;
        let bytes = u64::from(entry.position)..on_disk;
        let reader = SegmentReader::new(log, id, segment.name, bytes, entry.offset);
        Ok(Self { reader: Some(reader), landmarks, end: segment.end })
    }

    pub async fn next(&mut self) -> Result<Option<Piece>, ReadError> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let from = reader.offset();
        match reader.next().await {
            Ok(Some(batch)) if batch.end_offset() <= self.end => {
                return Ok(Some(Piece::Sound(batch)));
            }
            Ok(None) => return Ok(None),
            Ok(Some(_)) => {}
            Err(ReadError::Damaged(_)) => {
                if reader.pass_damage(&self.landmarks).await? && reader.offset() < self.end {
                    return Ok(Some(Piece::Hole(from..reader.offset())));
                }
            }
            Err(error) => return Err(error),
        }
        self.reader = None;
        Ok(Some(Piece::Hole(from..self.end)))
    }

    /// The next hole that reaches above `offset`.
    pub async fn next_hole(&mut self, offset: Offset) -> Result<Option<Range<Offset>>, ReadError> {
        while let Some(piece) = self.next().await? {
            if let Piece::Hole(hole) = piece
                && hole.end > offset
            {
                return Ok(Some(hole));
            }
        }
        Ok(None)
    }
}
