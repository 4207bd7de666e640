//! The history on disk, for when no other voter has it: after a restart of all, or of the only one.
//!
//! It is worth less than any message. So it is never synced, takes no space that is short, and is
//! passed over when it cannot be read.

use std::sync::Arc;

use millrace_disk::{Disk, DiskError, Op, path};

use super::history::History;

/// A release that stores a [`History`] in another form uses another name.
const FILE: &str = "history";
const DRAFT: &str = "history.new";
/// It is saved only while the disk has room for so many copies.
const ROOM_COPIES: u64 = 20;

pub(super) fn encode(history: &History) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(history).unwrap_or_default();
    bytes.extend(sum_of(&bytes));
    bytes
}

fn decode(bytes: &[u8]) -> Option<History> {
    let (body, sum) = bytes.split_last_chunk()?;
    (sum_of(body) == *sum).then(|| postcard::from_bytes(body).ok())?
}

fn sum_of(bytes: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(bytes).to_be_bytes()
}

pub(super) async fn save(
    disk: &Arc<dyn Disk>,
    free_bytes: u64,
    bytes: Vec<u8>,
) -> Result<(), DiskError> {
    if free_bytes < ROOM_COPIES * bytes.len() as u64 {
        return Ok(());
    }
    disk.run(vec![
        Op::Truncate { file: path(DRAFT), len: 0 },
        Op::write(path(DRAFT), 0, bytes),
        Op::Close(path(DRAFT)),
        Op::Rename { from: path(DRAFT), to: path(FILE) },
    ])
    .await
}

pub(super) async fn load(disk: &Arc<dyn Disk>) -> Option<History> {
    decode(&disk.read_or_empty(&path(FILE), 0, usize::MAX).await.ok()?)
}

#[cfg(test)]
mod tests {
    use millrace_wire::{NodeId, Timestamp};

    use super::super::fixtures::{image_with, report};
    use super::*;

    #[test]
    fn a_file_that_is_torn_or_damaged_is_passed_over() {
        let (mut history, reports) = (History::default(), vec![(NodeId(1), Some(report(&[5])))]);
        history.record(&image_with(1, &[1], &[1], 1), reports, Timestamp(7), 1 << 20);
        let whole = encode(&history);
        assert_eq!(decode(&whole).and_then(|it| it.began()), Some(Timestamp(7)));
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            assert!(decode(&flipped).is_none() && decode(&whole[..at]).is_none());
        }
    }
}
