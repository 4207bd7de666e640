//! What goes wrong, and how it is put right.

use std::time::Duration;

use millrace_disk::Op;
use millrace_sim::{Fault as DiskFault, Random, SimDisk};
use millrace_wire::NodeId;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use crate::cluster::Cluster;
use crate::machine::host;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill(NodeId),
    Stop(NodeId),
    PowerCut(NodeId),
    Pause(NodeId),
    /// Nothing gets from the first node of a pair to the second.
    Cut(Vec<(NodeId, NodeId)>),
    /// Nor from the first to the second, but over the connections that are in steady use.
    CutIdle(NodeId, NodeId),
    /// Its connections break.
    Reset(NodeId),
    /// Some of its connections stall, so that its metadata and its replicas fall out of step.
    Jam(NodeId),
    /// Its syncs in this directory take up to this long.
    SlowDisk(NodeId, &'static str, Duration),
    /// Each of its writes in this directory takes this long.
    HungDisk(NodeId, &'static str, Duration),
    /// Some of its operations fail.
    FailingDisk(NodeId),
    FullDisk(NodeId),
    FlippedBits(NodeId),
    /// It gets a new disk.
    Wipe(NodeId),
}

impl Cluster {
    pub fn inflict(&mut self, fault: &Fault) {
        tracing::info!("begins: {fault:?}");
        let seed = self.random.random();
        let mut random = Random::seed_from_u64(seed);
        match *fault {
            Fault::Kill(node) => {
                self.keep_down(node);
                self.machine(node).kill();
            }
            Fault::Stop(node) => {
                self.keep_down(node);
                self.machine(node).stop();
            }
            Fault::PowerCut(node) => self.replace_disk(node, |disk| disk.now().power_cut(seed)),
            Fault::Wipe(node) => self.replace_disk(node, |_| SimDisk::new(seed)),
            Fault::Pause(node) => self.machine(node).is_paused = true,
            Fault::Cut(ref links) => {
                links.iter().for_each(|&(from, to)| self.network.cut(host(from), host(to)));
            }
            Fault::CutIdle(from, to) => self.network.cut_idle(host(from), host(to)),
            Fault::HungDisk(node, directory, time) => {
                hang(&self.machine(node).disk, directory, time)
            }
            Fault::Reset(node) => self.network.reset(host(node)),
            Fault::Jam(node) => self.network.jam(host(node), seed & random.random::<u64>()),
            Fault::SlowDisk(node, directory, longest) => {
                self.machine(node).disk.inject(move |op| {
                    let stall = || DiskFault::Stall(longest.mul_f64(random.random()));
                    matches!(op, Op::Sync(file) if file.starts_with(directory)).then(stall)
                })
            }
            Fault::FailingDisk(node) => {
                let fails = move |_: &Op| random.random_ratio(1, 20).then_some(DiskFault::Fail);
                self.machine(node).disk.inject(fails);
            }
            Fault::FullDisk(node) => {
                self.machine(node)
                    .disk
                    .crowd_to(*[0, 50_000, 200_000].choose(&mut random).unwrap());
            }
            Fault::FlippedBits(node) => {
                (0..3).for_each(|_| _ = flip_bit(&self.machine(node).disk, &mut random));
            }
        }
    }

    pub fn lift(&mut self, fault: &Fault) {
        tracing::info!("ends: {fault:?}");
        match *fault {
            Fault::Kill(node) | Fault::Stop(node) | Fault::PowerCut(node) | Fault::Wipe(node) => {
                self.keep_up(node);
            }
            Fault::Pause(node) => self.machine(node).is_paused = false,
            Fault::Cut(ref links) => {
                links.iter().for_each(|&(from, to)| self.network.mend(host(from), host(to)));
            }
            Fault::Jam(node) => self.network.jam(host(node), 0),
            Fault::CutIdle(from, to) => self.network.mend(host(from), host(to)),
            Fault::SlowDisk(node, ..) | Fault::HungDisk(node, ..) | Fault::FailingDisk(node) => {
                self.machine(node).disk.inject(|_| None);
            }
            Fault::FullDisk(node) => self.machine(node).disk.evict_tenant(),
            Fault::Reset(_) | Fault::FlippedBits(_) => {}
        }
    }

    fn replace_disk(&mut self, node: NodeId, new: impl FnOnce(&SimDisk) -> SimDisk) {
        self.keep_down(node);
        self.network.cut_power(host(node));
        let machine = self.machine(node);
        machine.kill();
        machine.disk = new(&machine.disk);
    }
}

pub fn hang(disk: &SimDisk, directory: &'static str, time: Duration) {
    disk.inject(move |op| {
        let is_hit = matches!(op, Op::Write { file, .. } if file.starts_with(directory));
        is_hit.then_some(DiskFault::Stall(time))
    });
}

/// Damages a byte that is in use, if it finds one.
fn flip_bit(disk: &SimDisk, random: &mut Random) -> Option<()> {
    let file = disk.files().into_keys().choose(random)?;
    let content = disk.content(&file)?;
    let mut tries = (0..200).filter_map(|_| (0..content.len()).choose(random));
    let position = tries.find(|position| content[*position] != 0)?;
    tracing::info!("flips byte {position} of {}", file.display());
    disk.flip_bit(&file, position as u64, random.random_range(0..8));
    Some(())
}
