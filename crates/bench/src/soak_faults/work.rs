//! What all kinds of work have in common, and the thread that drives one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use millrace_harness::{Cluster, Topic};
use parking_lot::{Mutex, MutexGuard};

/// Longer than any client may be stuck, so that nothing expires unread.
pub(super) const RETENTION: Duration = Duration::from_secs(240);

/// An error of any method is a broken promise. A node that does not answer is none.
pub(super) trait Work: Send {
    /// The pause between two steps.
    fn pace(&self) -> Duration;

    fn step(&mut self) -> Result<Progress>;

    /// Whether it must go on while a node is down or frozen.
    fn outlasts_faults(&self) -> bool {
        true
    }

    /// Checks what the nodes hold. All of them run.
    fn audit(&mut self) -> Result<()> {
        Ok(())
    }

    /// What it has done so far.
    fn tally(&self) -> String;
}

/// Work comes in numbered pieces.
pub(super) struct Progress {
    /// The number of the next piece.
    pub begun: u64,
    /// The number after the last piece that came through.
    pub completed: u64,
    /// What it last had to wait for.
    pub hindrance: String,
}

/// The first report since a mark, and the latest.
type Reports = Option<(u64, Progress)>;

/// Its thread ends with it.
pub(super) struct Worker {
    pub name: &'static str,
    pub outlasts_faults: bool,
    work: Arc<Mutex<dyn Work>>,
    reports: Arc<Mutex<Reports>>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Worker {
    pub(super) fn start(name: &'static str, work: impl Work + 'static) -> Self {
        let (pace, outlasts_faults) = (work.pace(), work.outlasts_faults());
        let work: Arc<Mutex<dyn Work>> = Arc::new(Mutex::new(work));
        let reports = Arc::new(Mutex::new(Reports::None));
        let (weak, shared) = (Arc::downgrade(&work), Arc::clone(&reports));
        let thread = thread::spawn(move || -> Result<()> {
            while let Some(work) = weak.upgrade() {
                let progress = work.lock().step()?;
                drop(work);
                let mut reports = shared.lock();
                let mark = reports.as_ref().map_or(progress.begun, |it| it.0);
                *reports = Some((mark, progress));
                drop(reports);
                thread::sleep(pace);
            }
            Ok(())
        });
        Self { name, outlasts_faults, work, reports, thread: Some(thread) }
    }

    pub(super) fn pause(&self) -> MutexGuard<'_, dyn Work + 'static> {
        self.work.lock()
    }

    pub(super) fn mark(&mut self) {
        *self.reports.lock() = None;
    }

    /// `None` once a piece that was begun after the mark has come through.
    pub(super) fn hindrance(&self) -> Option<String> {
        match &*self.reports.lock() {
            None => Some("a step does not end".to_owned()),
            Some((mark, now)) => (now.completed <= *mark).then(|| now.hindrance.clone()),
        }
    }

    /// Gives the error that has ended the thread.
    pub(super) fn check(&mut self) -> Result<()> {
        let Some(thread) = self.thread.take_if(|it| it.is_finished()) else { return Ok(()) };
        thread.join().unwrap_or_else(|_| Err(anyhow!("a panic"))).context(self.name)
    }
}

/// When numbered messages were first sent, which is before they were stored.
#[derive(Default)]
pub(super) struct Ages {
    expired: u64,
    young: VecDeque<Instant>,
}

impl Ages {
    /// How many were sent.
    pub(super) fn count(&self) -> u64 {
        self.expired + self.young.len() as u64
    }

    /// Gives the next number.
    pub(super) fn send(&mut self) -> u64 {
        self.young.push_back(Instant::now());
        self.count() - 1
    }

    /// The first number that retention must not have deleted yet.
    pub(super) fn first_kept(&mut self) -> u64 {
        // Nodes count by the wall clock, which may be adjusted.
        let age = RETENTION - Duration::from_secs(2);
        while self.young.pop_front_if(|sent| sent.elapsed() > age).is_some() {
            self.expired += 1;
        }
        self.expired
    }
}

/// Creates a topic that keeps its messages for [`RETENTION`].
pub(super) fn expiring_topic(
    cluster: &Cluster,
    name: &str,
    partitions: usize,
    configs: &[(&str, &str)],
) -> Topic {
    let retention = RETENTION.as_millis().to_string();
    let configs = [configs, &[("retention.ms", retention.as_str())]].concat();
    cluster.create_topic(name, partitions as i32, &configs)
}
