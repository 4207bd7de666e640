//! Pairs each moment of a disk with what had been promised by then.

use anyhow::{Context, Result};
use millrace_disk::Op;
use millrace_sim::{Fault, Moment, Random, SimDisk};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};

/// Promises of type `P`, as they were last at each step of a disk.
pub struct Timeline<P> {
    disk: SimDisk,
    versions: Mutex<Vec<(usize, P)>>,
}

/// One instant of a life, at which it could end.
#[derive(Clone)]
pub struct Scene<P> {
    pub moment: Moment,
    pub promised: P,
}

impl<P: Clone> Timeline<P> {
    /// Starts to record `disk`.
    pub fn new(disk: &SimDisk, promised: P) -> Self {
        disk.record();
        Self { disk: disk.clone(), versions: Mutex::new(vec![(0, promised)]) }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut P) -> T) -> T {
        let (step, mut versions) = (self.disk.step(), self.versions.lock());
        if let Some((_, promised)) = versions.last().filter(|(since, _)| *since < step) {
            let promised = promised.clone();
            versions.push((step, promised));
        }
        change(&mut versions.last_mut().unwrap().1)
    }

    pub fn latest(&self) -> P {
        self.update(|promised| promised.clone())
    }

    /// Ends the recording.
    pub fn scenes(&self) -> Vec<Scene<P>> {
        let versions = self.versions.lock();
        let scene = |moment: Moment| {
            let later = versions.partition_point(|(since, _)| *since <= moment.step);
            Scene { moment, promised: versions[later - 1].1.clone() }
        };
        self.disk.moments().into_iter().map(scene).collect()
    }
}

/// Calls `end` for each scene, with a generator of its own, and says where it failed.
pub fn each<P>(
    scenes: &[Scene<P>],
    seed: u64,
    end: impl Fn(&Scene<P>, &mut Random) -> Result<()>,
) -> Result<()> {
    scenes.iter().zip(0..).try_for_each(|(scene, number)| {
        let random = &mut Random::seed_from_u64(seed << 32 | number);
        end(scene, random).with_context(|| format!("seed {seed}, step {}", scene.moment.step))
    })
}

/// The disk after a kill or a power cut.
pub fn crash(moment: &Moment, random: &mut Random) -> SimDisk {
    if random.random() { moment.kill(random.random()) } else { moment.power_cut(random.random()) }
}

/// Fails the operation that `is_target` after `nth` others that are. The result says whether
/// there has been one.
pub fn fail_nth(
    disk: &SimDisk,
    nth: usize,
    is_target: fn(&Op) -> bool,
) -> impl Fn() -> bool + use<> {
    let (hit, hits) = std::sync::mpsc::channel();
    let mut numbers = 0..;
    disk.inject(move |op| {
        let is_due = is_target(op) && numbers.next() == Some(nth);
        is_due.then(|| hit.send(op.describe())).map(|_| Fault::Fail)
    });
    // A test that fails shows its output.
    move || hits.try_recv().inspect(|victim| println!("failed {nth}: {victim:?}")).is_ok()
}
