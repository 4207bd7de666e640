//! The simulated disk: its timing, its faults, its space and its record of the past.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use millrace_disk::{BLOCK, Disk, DiskError, FilePath, Op, Outcome, Submitted};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};

use crate::Random;
use crate::tree::Tree;
use crate::wreck::Wreck;

const ROOT: &str = "/sim";

/// A clone is another handle on the same disk.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An I/O error. Some of a write may have been done, and a sync may lose what it covered. Other
    /// lists may go on for a while before the error is reported.
    Fail,
    /// The operation is held up for this long.
    Stall(Duration),
    /// The operation reports success and does nothing. No promise survives this, so it shows
    /// that a check can fail.
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// An operation that changed the disk, or tried to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traced {
    pub action: &'static str,
    pub path: FilePath,
    /// The position, length and checksum of a write.
    pub written: Option<(u64, usize, u64)>,
}

/// A disk as it was at one instant.
#[derive(Clone)]
pub struct Moment {
    /// How many steps had ended.
    pub step: usize,
    tree: Tree,
    capacity_bytes: u64,
    tenant_bytes: u64,
}

type Faults = Box<dyn FnMut(&Op) -> Option<Fault> + Send>;

struct State {
    now: Moment,
    random: Random,
    faults: Faults,
    past: Option<Vec<Moment>>,
    trace: Vec<Traced>,
    traffic: Traffic,
}

impl Moment {
    /// The disk that the next boot finds if the power fails now.
    pub fn power_cut(&self, seed: u64) -> SimDisk {
        let mut random = Random::seed_from_u64(seed);
        let tree = self.tree.after_power_cut(&mut Wreck::new(&mut random));
        Self { tree, ..*self }.kill(random.random())
    }

    /// The disk that the next process finds if this one dies now. What was not synced is still
    /// there, and still not synced.
    pub fn kill(&self, seed: u64) -> SimDisk {
        SimDisk(Arc::new(Mutex::new(State {
            now: Self { step: 0, ..self.clone() },
            random: Random::seed_from_u64(seed),
            faults: Box::new(|_| None),
            past: None,
            trace: Vec::new(),
            traffic: Traffic::default(),
        })))
    }
}

impl SimDisk {
    /// An empty disk of a terabyte.
    pub fn new(seed: u64) -> Self {
        Moment { step: 0, tree: Tree::new(), capacity_bytes: 1 << 40, tenant_bytes: 0 }.kill(seed)
    }

    pub fn handle(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    /// How many operations have changed the disk, or tried to.
    pub fn step(&self) -> usize {
        self.0.lock().now.step
    }

    pub fn now(&self) -> Moment {
        self.0.lock().now.clone()
    }

    /// Starts to keep the moment before each step, and one in the middle of each write.
    pub fn record(&self) {
        self.0.lock().past = Some(Vec::new());
    }

    /// Stops recording, and returns every moment up to the present one.
    pub fn moments(&self) -> Vec<Moment> {
        let mut state = self.0.lock();
        state.past.take().into_iter().flatten().chain([state.now.clone()]).collect()
    }

    /// Asks `faults` about each operation from now on.
    pub fn inject(&self, faults: impl FnMut(&Op) -> Option<Fault> + Send + 'static) {
        self.0.lock().faults = Box::new(faults);
    }

    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().now.capacity_bytes = bytes;
    }

    /// Has another tenant of the file system take all the free space but `bytes`.
    pub fn crowd_to(&self, bytes: u64) {
        let now = &mut self.0.lock().now;
        now.tenant_bytes = now.capacity_bytes.saturating_sub(now.tree.used_bytes() + bytes);
    }

    pub fn evict_tenant(&self) {
        self.0.lock().now.tenant_bytes = 0;
    }

    /// Damages a file, in the cache and on the platter.
    pub fn flip_bit(&self, file: &Path, position: u64, bit: u8) {
        self.0.lock().now.tree.file_mut(file).expect("the file to damage").flip(position, bit);
    }

    /// Every file with its length.
    pub fn files(&self) -> BTreeMap<PathBuf, u64> {
        self.0.lock().now.tree.files()
    }

    pub fn content(&self, file: &Path) -> Option<Vec<u8>> {
        self.0.lock().now.tree.file(file).ok().map(|file| file.read(0, usize::MAX))
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().now.tree.used_bytes()
    }

    pub fn traffic(&self) -> Traffic {
        self.0.lock().traffic
    }

    /// One entry for each step.
    pub fn trace(&self) -> Vec<Traced> {
        self.0.lock().trace.clone()
    }

    async fn work(self, ops: Vec<Op>) -> Result<Vec<Outcome>, DiskError> {
        let mut outcomes = Vec::with_capacity(ops.len());
        for op in ops {
            let fault = (self.0.lock().faults)(&op);
            if let Some(Fault::Stall(time)) = fault {
                tokio::time::sleep(time).await;
            }
            self.dawdle().await;
            let (action, path) = op.describe();
            let failed = |error| DiskError::new(action, Path::new(ROOT).join(path), error);
            let outcome = self.0.lock().attempt(op, fault).map_err(failed);
            if outcome.is_err() && fault == Some(Fault::Fail) {
                let millis = self.0.lock().random.random_range(0..100);
                tokio::time::sleep(Duration::from_millis(millis)).await;
            }
            outcomes.push(outcome?);
        }
        self.dawdle().await;
        Ok(outcomes)
    }

    /// Mostly short, and now and then long enough for several other lists to overtake this one.
    async fn dawdle(&self) {
        let millis = match self.0.lock().random.random_range(0..32) {
            0 => 20,
            1..=3 => 3,
            4..=15 => 1,
            _ => return,
        };
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
}

impl Disk for SimDisk {
    fn submit(&self, ops: Vec<Op>) -> Submitted {
        let task = tokio::spawn(self.clone().work(ops));
        Box::pin(async move { task.await.expect("a simulated operation panicked") })
    }

    fn root(&self) -> &Path {
        Path::new(ROOT)
    }
}

impl State {
    fn attempt(&mut self, op: Op, fault: Option<Fault>) -> io::Result<Outcome> {
        let looks = matches!(
            op,
            Op::List(_) | Op::Read { .. } | Op::Close(_) | Op::FreeSpace | Op::Hint(_)
        );
        if !looks {
            self.remember();
            let (action, path) = op.describe();
            self.trace.push(Traced { action, path, written: None });
            self.now.step += 1;
        }
        match fault {
            Some(Fault::Ignore) => Ok(Outcome::Done),
            Some(Fault::Fail) => self.botch(op).and(Err(io::Error::other("simulated I/O error"))),
            Some(Fault::Stall(_)) | None => self.perform(op),
        }
    }

    fn remember(&mut self) {
        if let Some(past) = &mut self.past {
            past.push(self.now.clone());
        }
    }

    fn perform(&mut self, op: Op) -> io::Result<Outcome> {
        let tree = &mut self.now.tree;
        match op {
            Op::CreateDir(path) => tree.create_directory(&path)?,
            Op::List(path) => return tree.list(&path).map(Outcome::Names),
            Op::Remove(path) => tree.remove(&path)?,
            Op::Rename { from, to } => tree.rename(&from, &to)?,
            Op::Allocate { file, len } => {
                let len = len.max(tree.create_file(&file)?.len());
                self.resize(&file, len)?;
            }
            Op::Truncate { file, len } => self.resize(&file, len)?,
            Op::Write { file, position, len, fill, .. } => {
                self.write(&file, position, &filled(len, fill))?
            }
            Op::Sync(file) => tree.file_mut(&file)?.sync(),
            Op::SyncDir(path) => tree.sync_directory(&path)?,
            Op::Close(_) | Op::Hint(_) => {}
            Op::Read { file, position, len } => {
                let bytes = tree.file(&file)?.read(position, len);
                self.traffic.read_bytes += bytes.len() as u64;
                return Ok(Outcome::Read(bytes.into()));
            }
            Op::FreeSpace => return Ok(Outcome::FreeBytes(self.free_bytes())),
        }
        Ok(Outcome::Done)
    }

    /// Does the harm of an operation that fails.
    fn botch(&mut self, op: Op) -> io::Result<()> {
        match op {
            Op::Write { file, position, len, fill, .. } => {
                let done = self.random.random_range(0..=len);
                self.write(&file, position, &filled(len, fill)[..done])?;
            }
            Op::Sync(file) => {
                self.now.tree.file_mut(&file)?.fail_sync(&mut Wreck::new(&mut self.random));
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes as much as fits.
    fn write(&mut self, file: &Path, position: u64, bytes: &[u8]) -> io::Result<()> {
        if let Some(traced) = self.trace.last_mut() {
            let checksum = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes);
            traced.written = Some((position, bytes.len(), checksum));
        }
        if bytes.is_empty() {
            return Ok(());
        }
        let room = self.longest(file)?.saturating_sub(position);
        let fitting = &bytes[..room.min(bytes.len() as u64) as usize];
        // A killed process can stop between two pages. Drawn even when nothing is recorded, so
        // that recording does not change a run.
        let pause = (position + self.random.random_range(0..=fitting.len()) as u64)
            .next_multiple_of(BLOCK as u64);
        if let Some(past) = &mut self.past
            && (position + 1..position + fitting.len() as u64).contains(&pause)
        {
            let mut midway = Moment { step: self.now.step - 1, ..self.now.clone() };
            midway.tree.file_mut(file)?.write(position, &fitting[..(pause - position) as usize]);
            past.push(midway);
        }
        self.now.tree.file_mut(file)?.write(position, fitting);
        self.traffic.written_bytes += fitting.len() as u64;
        if fitting.len() < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn resize(&mut self, file: &Path, len: u64) -> io::Result<()> {
        if len > self.longest(file)? {
            return Err(ErrorKind::StorageFull.into());
        }
        self.now.tree.file_mut(file)?.set_len(len);
        Ok(())
    }

    /// Creates `file` if need be, and says how long there is room for it to be.
    fn longest(&mut self, file: &Path) -> io::Result<u64> {
        let owned = self.now.tree.create_file(file)?.len().next_multiple_of(BLOCK as u64);
        Ok(owned + self.free_bytes())
    }

    fn free_bytes(&self) -> u64 {
        let taken = self.now.tree.used_bytes() + self.now.tenant_bytes;
        self.now.capacity_bytes.saturating_sub(taken) / BLOCK as u64 * BLOCK as u64
    }
}

/// The buffer starts dirty, as the real disk's does.
fn filled(len: usize, fill: millrace_disk::Fill) -> Vec<u8> {
    let mut bytes = vec![0xA5; len];
    fill(&mut bytes);
    bytes
}
