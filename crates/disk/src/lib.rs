//! The one seam between a node and its storage.
//!
//! A caller hands a list of [`Op`]s to a [`Disk`] and awaits their outcomes. The operations of one
//! list run in order and stop at the first failure; separate lists may overlap.
//!
//! What a disk promises after a power cut is no more than this:
//!
//! - A file's bytes and length are safe once [`Op::Sync`] has followed their write. Until then each
//!   [`BLOCK`] that a write touched may be old, new or garbage, bytes that it only shared included.
//! - A name is safely created, renamed or removed once [`Op::SyncDir`] of its directory has followed.
//!
//! [`FileDisk`] is the real one; the simulator has another.

mod aligned;
mod file_disk;
mod reading;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;

pub use file_disk::FileDisk;

/// The unit in which a write may be torn, and to which direct writes are aligned.
pub const BLOCK: usize = 4096;

/// A path below the disk's root. The root itself is the empty path.
pub type FilePath = Arc<Path>;

/// Produces the bytes of a write, off the caller's thread. It must set every byte of the slice.
pub type Fill = Box<dyn FnOnce(&mut [u8]) + Send>;

/// The outcomes of a list of operations, one for each.
pub type Submitted = Pin<Box<dyn Future<Output = Result<Vec<Outcome>, DiskError>> + Send>>;

pub trait Disk: Send + Sync + 'static {
    /// Starts `ops`. They go on even if the result is dropped.
    fn submit(&self, ops: Vec<Op>) -> Submitted;

    /// Where the disk is, for messages.
    fn root(&self) -> &Path;
}

pub enum Op {
    /// Creates one directory. One that exists is fine.
    CreateDir(FilePath),
    /// Yields [`Outcome::Names`], sorted; none if the directory is missing.
    List(FilePath),
    /// Removes a file or an empty directory. A missing one is fine, and a directory with content stays.
    Remove(FilePath),
    Rename {
        from: FilePath,
        to: FilePath,
    },
    /// Creates the file if need be, and reserves space for its first `len` bytes, which read as zeros
    /// where nothing was written.
    Allocate {
        file: FilePath,
        len: u64,
    },
    /// Creates the file if need be, and sets its length.
    Truncate {
        file: FilePath,
        len: u64,
    },
    /// Creates the file if need be, and writes `len` bytes. With `direct`, whole blocks bypass the
    /// page cache where the file system allows it.
    Write {
        file: FilePath,
        position: u64,
        len: usize,
        direct: bool,
        fill: Fill,
    },
    Sync(FilePath),
    SyncDir(FilePath),
    /// Says that the file will not be written soon. A written file stays open until then.
    Close(FilePath),
    /// Yields [`Outcome::Read`]: fewer bytes than `len` at the end of the file.
    Read {
        file: FilePath,
        position: u64,
        len: usize,
    },
    /// Yields [`Outcome::FreeBytes`].
    FreeSpace,
    /// Only makes later operations faster. It promises nothing, and never fails.
    Hint(Hint),
}

pub enum Hint {
    /// Very many files are about to be synced. Writing them all out in one go is much cheaper.
    WillSyncMany,
    /// It may take as long as the hints of other lists too, so it goes in a list of its own.
    WillRead { file: FilePath, position: u64, len: u64 },
}

#[derive(Debug)]
pub enum Outcome {
    Done,
    Names(Vec<String>),
    Read(Excerpt),
    FreeBytes(u64),
}

/// A part of a file.
#[derive(Debug, Default)]
pub struct Excerpt {
    pub bytes: Bytes,
    /// The file, if it is a real one, for a transport to send the same bytes from.
    pub file: Option<Arc<File>>,
}

impl From<Vec<u8>> for Excerpt {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), file: None }
    }
}

impl Op {
    /// Writes `bytes` through the page cache.
    pub fn write(file: FilePath, position: u64, bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        let len = bytes.as_ref().len();
        let fill = Box::new(move |buffer: &mut [u8]| buffer.copy_from_slice(bytes.as_ref()));
        Self::Write { file, position, len, direct: false, fill }
    }

    /// A verb for this operation and the path that it concerns.
    pub fn describe(&self) -> (&'static str, FilePath) {
        let (action, path) = match self {
            Self::CreateDir(path) => ("create", path),
            Self::List(path) => ("list", path),
            Self::Remove(path) => ("remove", path),
            Self::Rename { from, .. } => ("rename", from),
            Self::Allocate { file, .. } => ("allocate", file),
            Self::Truncate { file, .. } => ("truncate", file),
            Self::Write { file, .. } => ("write", file),
            Self::Sync(path) | Self::SyncDir(path) => ("sync", path),
            Self::Close(path) => ("close", path),
            Self::Read { file, .. } => ("read", file),
            Self::FreeSpace => return ("measure", path("")),
            Self::Hint(_) => return ("advise", path("")),
        };
        (action, Arc::clone(path))
    }
}

impl dyn Disk {
    /// Runs operations that yield nothing.
    pub async fn run(&self, ops: Vec<Op>) -> Result<(), DiskError> {
        if ops.is_empty() { Ok(()) } else { self.submit(ops).await.map(drop) }
    }

    /// Reads up to `len` bytes. `usize::MAX` reads to the end.
    pub async fn read(
        &self,
        file: &FilePath,
        position: u64,
        len: usize,
    ) -> Result<Bytes, DiskError> {
        Ok(self.read_existing(file, position, len).await?.bytes)
    }

    /// Like `read`, but a missing file reads as an empty one.
    pub async fn read_or_empty(
        &self,
        file: &FilePath,
        position: u64,
        len: usize,
    ) -> Result<Bytes, DiskError> {
        Ok(self.excerpt(file, position, len).await?.bytes)
    }

    /// Like `read_or_empty`, with the file.
    pub async fn excerpt(
        &self,
        file: &FilePath,
        position: u64,
        len: usize,
    ) -> Result<Excerpt, DiskError> {
        match self.read_existing(file, position, len).await {
            Err(error) if error.source.kind() == io::ErrorKind::NotFound => Ok(Excerpt::default()),
            result => result,
        }
    }

    async fn read_existing(
        &self,
        file: &FilePath,
        position: u64,
        len: usize,
    ) -> Result<Excerpt, DiskError> {
        match self.submit(vec![Op::Read { file: Arc::clone(file), position, len }]).await?.pop() {
            Some(Outcome::Read(excerpt)) => Ok(excerpt),
            other => unreachable!("a read yields bytes, not {other:?}"),
        }
    }

    pub async fn list(&self, directory: &FilePath) -> Result<Vec<String>, DiskError> {
        match self.submit(vec![Op::List(Arc::clone(directory))]).await?.pop() {
            Some(Outcome::Names(names)) => Ok(names),
            other => unreachable!("a listing yields names, not {other:?}"),
        }
    }

    pub async fn free_bytes(&self) -> Result<u64, DiskError> {
        match self.submit(vec![Op::FreeSpace]).await?.pop() {
            Some(Outcome::FreeBytes(bytes)) => Ok(bytes),
            other => unreachable!("a measurement yields a size, not {other:?}"),
        }
    }
}

pub fn path(relative: impl AsRef<Path>) -> FilePath {
    Arc::from(relative.as_ref())
}

#[derive(Clone, Debug)]
pub struct DiskError {
    pub action: &'static str,
    pub path: PathBuf,
    pub source: Arc<io::Error>,
}

impl fmt::Display for DiskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {} {}: {}", self.action, self.path.display(), self.source)
    }
}

/// The message has the cause already, so a chain of errors must not add it again.
impl std::error::Error for DiskError {}

impl DiskError {
    pub fn new(action: &'static str, path: PathBuf, source: io::Error) -> Self {
        Self { action, path, source: Arc::new(source) }
    }

    pub fn is_full(&self) -> bool {
        matches!(self.source.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }
}
