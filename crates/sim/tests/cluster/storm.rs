//! A random series of overlapping faults, within what the cluster promises to survive.
//!
//! With a minimum ISR of two, one replica may lose data. So one node, the victim, gets every wipe
//! and every flipped bit. For buffered topics a power cut or a failed write loses data too.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use millrace_wire::NodeId;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::cluster::Cluster;
use crate::faults::Fault;
use crate::trial::Trial;

const FAULTS: usize = 9;

/// Makes faults that begin together, from a node to aim at and the victim.
type Maker = fn(&mut Cluster, NodeId, NodeId) -> Vec<Fault>;

const MAKERS: [Maker; 21] = [
    |_, node, _| vec![Fault::Kill(node)],
    |_, node, _| vec![Fault::Stop(node)],
    |_, node, _| vec![Fault::PowerCut(node)],
    |cluster, _, _| cluster.nodes().into_iter().map(Fault::PowerCut).collect(),
    |_, node, _| vec![Fault::Pause(node)],
    |_, node, _| vec![Fault::Reset(node)],
    |cluster, node, _| cut(cluster, |from, to| from == node || to == node),
    |cluster, node, _| cut(cluster, |from, _| from == node),
    |cluster, node, _| cut(cluster, |_, to| to == node),
    |cluster, _, _| {
        let links: u64 = cluster.random.random::<u64>() & cluster.random.random::<u64>();
        cut(cluster, |from, to| links >> (from.0 * 8 + to.0) & 1 == 1)
    },
    |cluster, node, _| {
        let other = *cluster.nodes().choose(&mut cluster.random).unwrap();
        cut(cluster, |from, to| [(node, other), (other, node)].contains(&(from, to)))
    },
    |_, node, _| vec![Fault::Jam(node)],
    |cluster, _, _| cluster.nodes().into_iter().map(Fault::Jam).collect(),
    |cluster, node, _| slow_disk(cluster, node, ""),
    |cluster, node, _| slow_disk(cluster, node, "journal"),
    |cluster, node, _| slow_disk(cluster, node, "metadata"),
    |_, node, _| vec![Fault::FailingDisk(node)],
    |_, node, _| vec![Fault::FullDisk(node)],
    |_, _, victim| vec![Fault::FlippedBits(victim), Fault::Kill(victim)],
    |_, _, victim| vec![Fault::FlippedBits(victim)],
    |_, _, victim| vec![Fault::Wipe(victim)],
];

fn slow_disk(cluster: &mut Cluster, node: NodeId, directory: &'static str) -> Vec<Fault> {
    let millis = *[200, 1500, 6000].choose(&mut cluster.random).unwrap();
    vec![Fault::SlowDisk(node, directory, Duration::from_millis(millis))]
}

fn cut(cluster: &Cluster, is_cut: impl Fn(NodeId, NodeId) -> bool) -> Vec<Fault> {
    let nodes = cluster.nodes();
    let links = nodes.iter().flat_map(|from| nodes.iter().map(|to| (*from, *to)));
    vec![Fault::Cut(links.filter(|&(from, to)| from != to && is_cut(from, to)).collect())]
}

/// Returns when every fault has been lifted.
pub fn rage(trial: &mut Trial) -> Result<()> {
    // A wiped node whose settings name no other would found a cluster of its own.
    let machines = trial.cluster.machines.values();
    let able = machines.filter(|machine| !machine.settings.cluster.seeds.is_empty());
    let victim = able.choose(&mut trial.cluster.random).unwrap().id;
    // A few kinds at a time reach corners that an even mix of all would rarely reach.
    let count = trial.cluster.random.random_range(2..=8);
    let makers: Vec<_> = MAKERS.sample(&mut trial.cluster.random, count).collect();
    let (mut active, mut lossy) = (Vec::<(Duration, Fault)>::new(), BTreeSet::new());
    let (mut left, mut next) = (FAULTS, trial.cluster.now + span(&mut trial.cluster, 1000));
    while left > 0 || !active.is_empty() {
        let cluster = &mut trial.cluster;
        let ends = active.iter().map(|(end, _)| *end);
        let due = ends.chain((left > 0).then_some(next)).min().unwrap();
        cluster.run_for(due.saturating_sub(cluster.now))?;
        for (_, fault) in active.extract_if(.., |(end, _)| *end <= due) {
            cluster.lift(&fault);
        }
        if left == 0 || next > due {
            continue;
        }
        let (maker, node) = (makers.choose(&mut cluster.random).unwrap(), target(cluster));
        for fault in maker(cluster, node, victim) {
            match fault {
                Fault::PowerCut(node) | Fault::FailingDisk(node) | Fault::Wipe(node) => {
                    lossy.insert(node);
                }
                Fault::FlippedBits(node) => {
                    lossy.insert(node);
                    trial.damaged = Some(node);
                }
                _ => {}
            }
            cluster.inflict(&fault);
            active.push((cluster.now + span(cluster, 4000), fault));
        }
        (left, next) = (left - 1, cluster.now + span(cluster, 2800));
        if lossy.len() > 1 {
            trial.allow_buffered_losses();
        }
    }
    Ok(())
}

/// Often much shorter than the longest, so that faults fall into the recovery from others.
fn span(cluster: &mut Cluster, longest_ms: u64) -> Duration {
    let longest_ms = if cluster.random.random_ratio(1, 4) { longest_ms / 12 } else { longest_ms };
    Duration::from_millis(cluster.random.random_range(0..longest_ms))
}

/// Any node, but more often one that leads a partition.
fn target(cluster: &mut Cluster) -> NodeId {
    let images: Vec<_> = cluster.images().collect();
    let image = images.choose(&mut cluster.random);
    let partitions = image.into_iter().flat_map(|image| image.partitions());
    let leaders = partitions.filter_map(|(_, partition)| partition.leader);
    cluster.nodes().into_iter().chain(leaders).choose(&mut cluster.random).unwrap()
}
