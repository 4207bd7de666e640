//! A [`Disk`] over a directory of the file system. Its calls block, so they run on tokio's blocking pool.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use crate::aligned::Staging;
use crate::reading::Reading;
use crate::{BLOCK, Disk, DiskError, Excerpt, FilePath, Fill, Hint, Op, Outcome, Submitted};

/// The same name as Kafka's, so that the two never share a directory.
const LOCK_FILE: &str = ".lock";

pub struct FileDisk(Arc<Files>);

struct Files {
    root: PathBuf,
    /// Files that are being written. Past `max_open`, a file is opened for each operation.
    open: Mutex<HashMap<(FilePath, Access), Arc<File>>>,
    max_open: usize,
    direct_refused: AtomicBool,
    staging: Staging,
    reading: Reading,
    _lock: File,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Access {
    Cached,
    Direct,
}

impl FileDisk {
    /// Creates `root` if need be, and locks it against other processes.
    pub fn open(root: &Path) -> Result<Self, DiskError> {
        let failed = |action| move |error| DiskError::new(action, root.to_owned(), error);
        let root = &std::path::absolute(root).map_err(failed("resolve"))?;
        create_durably(root).map_err(failed("create"))?;
        let lock = writable().open(root.join(LOCK_FILE)).map_err(failed("lock"))?;
        lock.try_lock()
            .map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other("another node is using it"),
                TryLockError::Error(error) => error,
            })
            .map_err(failed("lock"))?;
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Ok(Self(Arc::new(Files {
            root: root.clone(),
            open: Mutex::default(),
            max_open: (descriptors / 3).min(16 << 10) as usize,
            direct_refused: AtomicBool::new(!cfg!(target_os = "linux")),
            staging: Staging::default(),
            reading: Reading::default(),
            _lock: lock,
        })))
    }

    pub fn file_system_bytes(&self) -> Result<u64, DiskError> {
        let stats = rustix::fs::statvfs(&self.0.root);
        let stats =
            stats.map_err(|error| DiskError::new("measure", self.0.root.clone(), error.into()))?;
        Ok(stats.f_blocks.saturating_mul(stats.f_frsize))
    }
}

impl Disk for FileDisk {
    fn submit(&self, ops: Vec<Op>) -> Submitted {
        let files = Arc::clone(&self.0);
        let task = tokio::task::spawn_blocking(move || {
            ops.into_iter()
                .map(|op| {
                    let (action, path) = op.describe();
                    files
                        .perform(op)
                        .map_err(|error| DiskError::new(action, files.root.join(path), error))
                })
                .collect()
        });
        let files = Arc::clone(&self.0);
        Box::pin(async move {
            task.await.unwrap_or_else(|error| {
                Err(DiskError::new("use", files.root.clone(), error.into()))
            })
        })
    }

    fn root(&self) -> &Path {
        &self.0.root
    }
}

impl Files {
    fn perform(&self, op: Op) -> io::Result<Outcome> {
        match op {
            Op::CreateDir(path) => {
                allow(fs::create_dir(self.root.join(path)), &[ErrorKind::AlreadyExists])?
            }
            Op::List(path) => return self.list(&path).map(Outcome::Names),
            Op::Remove(path) => self.remove(&path)?,
            Op::Rename { from, to } => {
                self.close(&from);
                self.close(&to);
                fs::rename(self.root.join(from), self.root.join(to))?;
            }
            Op::Allocate { file, len } => {
                allocate(&*self.for_writing(&file, Access::Cached)?, len)?
            }
            Op::Truncate { file, len } => self.for_writing(&file, Access::Cached)?.set_len(len)?,
            Op::Write { file, position, len, direct, fill } => {
                self.write(&file, position, len, direct, fill)?
            }
            Op::Sync(file) => self.for_syncing(&file)?.sync_data()?,
            Op::SyncDir(path) => File::open(self.root.join(path))?.sync_all()?,
            Op::Close(file) => self.close(&file),
            Op::Read { file, position, len } => {
                let file = self.for_reading(&file)?;
                let bytes = self.reading.read(&file, position, len)?.into();
                return Ok(Outcome::Read(Excerpt { bytes, file: Some(file) }));
            }
            Op::Hint(Hint::WillRead { file, position, len }) => {
                self.reading.ahead(file, position..position + len, |it| self.for_reading(it))
            }
            // An error in writing a file back is kept for that file's own sync to report.
            Op::Hint(Hint::WillSyncMany) => {
                #[cfg(target_os = "linux")]
                let _ = File::open(&self.root).map(rustix::fs::syncfs);
            }
            Op::FreeSpace => {
                // This is asked at intervals, which makes it the place to give memory back.
                self.staging.trim(Instant::now());
                let stats = rustix::fs::statvfs(&self.root)?;
                return Ok(Outcome::FreeBytes(stats.f_bavail.saturating_mul(stats.f_frsize)));
            }
        }
        Ok(Outcome::Done)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(self.root.join(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn remove(&self, path: &FilePath) -> io::Result<()> {
        self.close(path);
        let path = self.root.join(path);
        let removed = if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
        allow(removed, &[ErrorKind::NotFound, ErrorKind::DirectoryNotEmpty])
    }

    fn write(
        &self,
        file: &FilePath,
        position: u64,
        len: usize,
        direct: bool,
        fill: Fill,
    ) -> io::Result<()> {
        self.staging.with(position, len, |bytes| {
            fill(bytes);
            let head = (position.next_multiple_of(BLOCK as u64) - position) as usize;
            let blocks = len.saturating_sub(head) / BLOCK * BLOCK;
            if !direct || blocks == 0 {
                return self.write_cached(file, position, bytes);
            }
            let (head, rest) = bytes.split_at(head);
            let (blocks, tail) = rest.split_at(blocks);
            self.write_cached(file, position, head)?;
            self.write_direct(file, position + head.len() as u64, blocks)?;
            self.write_cached(file, position + (len - tail.len()) as u64, tail)
        })
    }

    fn write_cached(&self, file: &FilePath, position: u64, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.for_writing(file, Access::Cached)?.write_all_at(bytes, position)
    }

    fn write_direct(&self, file: &FilePath, position: u64, bytes: &[u8]) -> io::Result<()> {
        if !self.direct_refused.load(Relaxed) {
            match self
                .for_writing(file, Access::Direct)
                .and_then(|file| file.write_all_at(bytes, position))
            {
                // The file system has no direct I/O, or larger blocks than ours.
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    self.direct_refused.store(true, Relaxed)
                }
                result => return result,
            }
        }
        self.write_cached(file, position, bytes)
    }

    fn for_writing(&self, path: &FilePath, access: Access) -> io::Result<Arc<File>> {
        if let Some(file) = self.already_open(path, access) {
            return Ok(file);
        }
        let mut options = writable();
        #[cfg(target_os = "linux")]
        if access == Access::Direct {
            use std::os::unix::fs::OpenOptionsExt;
            options.custom_flags(rustix::fs::OFlags::DIRECT.bits().cast_signed());
        }
        let file = Arc::new(options.open(self.root.join(path))?);
        let mut open = self.open.lock();
        if open.len() < self.max_open {
            open.insert((Arc::clone(path), access), Arc::clone(&file));
        }
        Ok(file)
    }

    fn for_reading(&self, path: &FilePath) -> io::Result<Arc<File>> {
        self.already_open(path, Access::Cached)
            .map_or_else(|| File::open(self.root.join(path)).map(Arc::new), Ok)
    }

    fn for_syncing(&self, path: &FilePath) -> io::Result<Arc<File>> {
        self.already_open(path, Access::Direct).map_or_else(|| self.for_reading(path), Ok)
    }

    fn already_open(&self, path: &FilePath, access: Access) -> Option<Arc<File>> {
        self.open.lock().get(&(Arc::clone(path), access)).cloned()
    }

    fn close(&self, path: &FilePath) {
        for access in [Access::Cached, Access::Direct] {
            let file = self.open.lock().remove(&(Arc::clone(path), access));
            drop(file);
        }
    }
}

fn writable() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true);
    options
}

/// Creates `directory` and its missing parents so that they survive a power cut.
fn create_durably(directory: &Path) -> io::Result<()> {
    let Some(parent) = directory.parent().filter(|_| !directory.is_dir()) else { return Ok(()) };
    create_durably(parent)?;
    fs::create_dir(directory)?;
    File::open(parent)?.sync_all()
}

fn allocate(file: &File, len: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len) {
        Err(rustix::io::Errno::OPNOTSUPP) => file.set_len(len),
        result => Ok(result?),
    }
}

fn allow(result: io::Result<()>, harmless: &[ErrorKind]) -> io::Result<()> {
    result.or_else(|error| if harmless.contains(&error.kind()) { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::path;

    #[tokio::test]
    async fn a_direct_write_may_start_and_end_inside_blocks() {
        let root = tempfile::tempdir().unwrap();
        let disk: Arc<dyn Disk> = Arc::new(FileDisk::open(root.path()).unwrap());
        let content: Vec<u8> = (0..5 * BLOCK).map(|at| (at % 251) as u8).collect();
        let rest = content[100..].to_vec();
        let len = rest.len() - 7;
        let fill = Box::new(move |buffer: &mut [u8]| buffer.copy_from_slice(&rest[..len]));
        let first = Op::write(path("file"), 0, content[..100].to_vec());
        disk.run(vec![
            first,
            Op::Write { file: path("file"), position: 100, len, direct: true, fill },
        ])
        .await
        .unwrap();
        assert_eq!(disk.read(&path("file"), 0, usize::MAX).await.unwrap(), content[..100 + len]);
    }

    #[tokio::test]
    async fn a_list_of_operations_stops_at_its_first_failure() {
        let root = tempfile::tempdir().unwrap();
        let disk: Arc<dyn Disk> = Arc::new(FileDisk::open(root.path()).unwrap());
        let error = disk
            .run(vec![Op::Sync(path("missing")), Op::CreateDir(path("after"))])
            .await
            .unwrap_err();
        assert_eq!(error.path, root.path().join("missing"));
        assert_eq!(disk.list(&path("")).await.unwrap(), [LOCK_FILE]);
    }

    #[test]
    fn a_directory_serves_one_node_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let _first = FileDisk::open(root.path()).unwrap();
        let error = FileDisk::open(root.path()).err().unwrap();
        assert!(error.to_string().contains("another node is using it"), "{error}");
        assert!(std::error::Error::source(&error).is_none(), "the cause would be said twice");
    }
}
