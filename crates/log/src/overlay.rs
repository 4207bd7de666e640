//! Serving reads from a directory that is too full to be recovered.
//!
//! Recovery then runs on a disk that keeps its writes in memory. Nothing of that lasts, so the log
//! takes no appends and no other change. It ends when there is room, or when a topic is to be
//! removed, which the next opening does before it needs any space.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_disk::{BLOCK, Disk, DiskError, FilePath, Op, Outcome, Submitted, path};
use parking_lot::Mutex;

use crate::journal::JOURNAL;
use crate::space::RESERVE;
use crate::{Log, LogError};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Bytes and their positions, the newest last.
type Patches = Vec<(u64, Bytes)>;

#[derive(Clone)]
pub(crate) struct Overlay {
    below: Arc<dyn Disk>,
    /// Only what the files lack: that is what had not reached its segment.
    patches: Arc<Mutex<BTreeMap<FilePath, Patches>>>,
    /// What kept the directory from being recovered.
    pub cause: DiskError,
}

impl Overlay {
    pub fn new(below: Arc<dyn Disk>, cause: DiskError) -> Self {
        Self { below, patches: Arc::default(), cause }
    }

    fn is_patched(&self, file: &FilePath) -> bool {
        self.patches.lock().contains_key(file)
    }

    async fn perform(&self, op: Op) -> Result<Outcome, DiskError> {
        let is_real = match &op {
            Op::List(_) => true,
            Op::Read { file, .. } => !self.is_patched(file),
            // What is read from the journal must not be lost to a power cut.
            Op::Sync(file) => file.starts_with(JOURNAL) && !self.is_patched(file),
            _ => false,
        };
        Ok(match op {
            op if is_real => self.below.submit(vec![op]).await?.pop().unwrap_or(Outcome::Done),
            Op::Read { file, position, len } => {
                Outcome::Read(self.read(&file, position, len).await?.into())
            }
            Op::Write { file, position, len, fill, .. } => {
                let mut bytes = vec![0; len];
                fill(&mut bytes);
                let present = self.read(&file, position, len).await?;
                let same = present.iter().zip(&bytes).take_while(|(old, new)| old == new).count();
                if same < len {
                    let patch = (position + same as u64, Bytes::copy_from_slice(&bytes[same..]));
                    self.patches.lock().entry(file).or_default().push(patch);
                }
                Outcome::Done
            }
            Op::FreeSpace => Outcome::FreeBytes(0),
            _ => Outcome::Done,
        })
    }

    async fn read(&self, file: &FilePath, position: u64, len: usize) -> Result<Vec<u8>, DiskError> {
        let mut bytes = Vec::from(self.below.read_or_empty(file, position, len).await?);
        let end = position.saturating_add(len as u64);
        for (start, patch) in self.patches.lock().get(file).into_iter().flatten() {
            let (from, to) = (position.max(*start), end.min(start + patch.len() as u64));
            if from < to {
                let within = |origin: u64| (from - origin) as usize..(to - origin) as usize;
                bytes.resize(bytes.len().max(within(position).end), 0);
                bytes[within(position)].copy_from_slice(&patch[within(*start)]);
            }
        }
        Ok(bytes)
    }

    /// Takes the space that recovery needs, as the reserve. Quotas do not show in the free space.
    async fn finds_room(&self) -> bool {
        let room = |(_, patch): &(u64, Bytes)| (patch.len() + 2 * BLOCK) as u64;
        let len = self.patches.lock().values().flatten().map(room).sum::<u64>() + BLOCK as u64;
        let take = vec![Op::Allocate { file: path(RESERVE), len }, Op::Close(path(RESERVE))];
        self.below.run(take).await.is_ok()
    }
}

impl Disk for Overlay {
    fn submit(&self, ops: Vec<Op>) -> Submitted {
        let overlay = self.clone();
        Box::pin(async move {
            let mut outcomes = Vec::with_capacity(ops.len());
            for op in ops {
                outcomes.push(overlay.perform(op).await?);
            }
            Ok(outcomes)
        })
    }

    fn root(&self) -> &Path {
        self.below.root()
    }
}

impl Log {
    /// All the upkeep of a log that serves only reads.
    pub(crate) async fn end_when_there_is_room(&self, overlay: &Overlay) {
        while self.until(tokio::time::sleep(PROBE_INTERVAL)).await.is_ok() {
            if overlay.finds_room().await {
                self.fail(LogError::Closed);
            }
        }
    }
}
