//! The two files that the store writes in turn.

use std::fmt::Display;

use millrace_disk::{DiskError, FilePath, Op, path};

use super::frame::{self, Scan};
use crate::StoreError;
use crate::identity::Home;

pub(crate) const DIRECTORY: &str = "metadata";

/// The size of a new file. Files grow with the metadata, and never shrink.
const INITIAL_BYTES: usize = 1 << 20;

pub(super) struct Files {
    home: Home,
    /// Which file is in use: 0 or 1.
    current: usize,
    /// Of the current file.
    generation: u64,
    /// The highest in either file.
    last_generation: u64,
    /// Where the next frame goes.
    end: usize,
    /// The space that both files have.
    capacity: usize,
    sealed: bool,
}

fn file(which: usize) -> FilePath {
    path(format!("{DIRECTORY}/raft.{which}"))
}

/// The space for a frame and its seal.
fn sealed_size(payload_bytes: usize) -> usize {
    frame::size(payload_bytes) + frame::size(0)
}

impl Files {
    /// Replaces whatever an interrupted call left.
    pub async fn create(home: &Home, checkpoint: &[u8]) -> Result<(), StoreError> {
        let mut files = Self {
            home: home.clone(),
            current: 0,
            generation: 1,
            last_generation: 1,
            end: 0,
            capacity: 0,
            sealed: false,
        };
        let clear = vec![Op::CreateDir(path(DIRECTORY)), Op::Remove(file(0)), Op::Remove(file(1))];
        home.disk.run(clear).await?;
        files.grow(INITIAL_BYTES).await?;
        files.append(checkpoint).await?;
        Ok(home.disk.run(vec![Op::SyncDir(path(DIRECTORY)), Op::SyncDir(path(""))]).await?)
    }

    /// Hands `replay` the checkpoint and each later payload.
    pub async fn open<E: Display>(
        home: &Home,
        mut replay: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<Self, StoreError> {
        let damaged = |which, position, fault: &dyn Display| StoreError::Damaged {
            file: home.disk.root().join(file(which)),
            position,
            fault: fault.to_string(),
        };
        let mut contents = Vec::new();
        for which in 0..2 {
            let content = home.disk.read_or_empty(&file(which), 0, usize::MAX).await?;
            if content.len() < INITIAL_BYTES {
                return Err(damaged(which, content.len(), &"the file is missing or cut short"));
            }
            contents.push(content);
        }
        let scans = [0, 1].map(|which| Scan::of(&contents[which], home.directory));
        let newer = usize::from(scans[1].generation > scans[0].generation);
        // A checkpoint with nothing behind it may not be synced, and only restates the other file.
        let unfinished = scans[newer].synced == 0 && scans[1 - newer].is_whole();
        let current = if unfinished { 1 - newer } else { newer };
        let scan = &scans[current];
        if !scan.is_whole() {
            return Err(damaged(current, scan.end, &"a synced write fails its checksum"));
        }
        for (position, payload) in &scan.payloads {
            replay(payload).map_err(|fault| damaged(current, *position, &fault))?;
        }
        if !scan.sealed {
            let (file, position) = (home.disk.root().join(file(current)), scan.end);
            tracing::warn!(file = %file.display(), position, "cutting any torn write off the metadata log");
        }
        Ok(Self {
            home: home.clone(),
            current,
            generation: scan.generation,
            last_generation: scans[newer].generation,
            end: scan.end,
            capacity: contents[0].len().min(contents[1].len()),
            sealed: scan.sealed,
        })
    }

    /// Without a seal, the last frame may exist only in the page cache, where a failed sync leaves it
    /// looking clean. Or it was acknowledged, and writing it again could tear it. Only
    /// [`Self::start_over`] is safe in both cases.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    pub fn has_room(&self, payload_bytes: usize) -> bool {
        self.end + sealed_size(payload_bytes) <= self.capacity
    }

    /// Returns once `payload` is synced. After an error, only a new [`Self::open`] may write.
    pub async fn append(&mut self, payload: &[u8]) -> Result<(), StoreError> {
        let (file, next) = (file(self.current), self.end + frame::size(payload.len()));
        let write = |position, payload| {
            let frame = frame::encode(self.home.directory, self.generation, position, payload);
            Op::write(file.clone(), position as u64, frame)
        };
        let ops = vec![write(self.end, payload), Op::Sync(file.clone()), write(next, &[])];
        self.sealed = false;
        self.home.disk.run(ops).await?;
        (self.end, self.sealed) = (next, true);
        Ok(())
    }

    /// Goes on in the other file, from `checkpoint`, with room for `payload_bytes` more.
    /// [`StoreError::Full`] leaves everything as it was.
    pub async fn start_over(
        &mut self,
        checkpoint: &[u8],
        payload_bytes: usize,
    ) -> Result<(), StoreError> {
        let needed = frame::size(checkpoint.len()) + sealed_size(payload_bytes);
        // With as much room again, checkpoints cost no more than the frames between them.
        if self.capacity < 2 * needed
            && let Err(error) = self.grow((2 * needed).next_multiple_of(INITIAL_BYTES)).await
            && !error.is_full()
        {
            return Err(error.into());
        }
        if self.capacity < needed {
            return Err(StoreError::Full);
        }
        // With its seal synced, a recovery never goes back to the file that is overwritten now.
        self.home.disk.run(vec![Op::Sync(file(self.current))]).await?;
        self.last_generation += 1;
        (self.current, self.generation, self.end) = (1 - self.current, self.last_generation, 0);
        self.append(checkpoint).await
    }

    /// Syncs the seal, so that any later fault in the last frame shows as damage.
    pub async fn close(&mut self) -> Result<(), StoreError> {
        let sync = self.sealed.then(|| Op::Sync(file(self.current)));
        let ops = sync.into_iter().chain([0, 1].map(file).map(Op::Close));
        Ok(self.home.disk.run(ops.collect()).await?)
    }

    async fn grow(&mut self, capacity: usize) -> Result<(), DiskError> {
        let allocate = |file: FilePath| {
            [Op::Allocate { file: file.clone(), len: capacity as u64 }, Op::Sync(file)]
        };
        self.home.disk.run([0, 1].map(file).into_iter().flat_map(allocate).collect()).await?;
        self.capacity = capacity;
        Ok(())
    }
}
