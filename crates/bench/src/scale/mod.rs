//! Whether time, memory and open files grow faster than the job.
//!
//! Each dimension runs the same steps on a fresh node at a tenth of its size and at all of it, and checks
//! every answer. `steps` measures them.

mod connections;
mod groups;
mod keys;
mod partitions;
mod producers;
mod steps;
mod stored;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::steps::{Run, Step};
use crate::figures::Rounded;
use crate::{Options, machine};

const GROWTH: usize = 10;
/// Single runs differ by this much, so only growth beyond it is pointed out.
const NOISE: f64 = 1.5;
/// The growth of a step that is quicker than this says nothing.
const NOTICEABLE_MILLIS: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Dimension {
    /// 100,000 partitions in one topic
    Partitions,
    /// 100,000 partitions in 20,000 topics
    Topics,
    /// 10,000 connections
    Connections,
    /// 10,000 groups
    Groups,
    /// A million producer ids
    Producers,
    /// A million compacted keys
    Keys,
    /// Restarts with 20,000 MB on the disk
    Megabytes,
}

impl Dimension {
    fn size(self) -> usize {
        match self {
            Self::Partitions => 100_000,
            Self::Connections | Self::Groups => 10_000,
            Self::Producers | Self::Keys => 1_000_000,
            Self::Topics | Self::Megabytes => 20_000,
        }
    }

    fn measure(self, run: &mut Run, size: usize) -> Result<()> {
        match self {
            Self::Partitions => partitions::measure(run, 1, size),
            Self::Topics => partitions::measure(run, size, 5),
            Self::Connections => connections::measure(run, size),
            Self::Groups => groups::measure(run, size),
            Self::Producers => producers::measure(run, size),
            Self::Keys => keys::measure(run, size),
            Self::Megabytes => stored::measure(run, size as u64 * 1_000_000),
        }
    }
}

pub(crate) fn run(options: &Options, chosen: &[Dimension]) -> Result<()> {
    let chosen = if chosen.is_empty() { Dimension::value_variants() } else { chosen };
    let size = |dimension: Dimension| dimension.size() * usize::from(options.scale_percent) / 100;
    let stored =
        if chosen.contains(&Dimension::Megabytes) { size(Dimension::Megabytes) } else { 0 };
    // That makes sure of room for six rounds.
    machine::prepare(stored.max(2000) as u64 * 1_000_000 / 5)?;
    let interrupted = millrace_load::catch_first_interrupt()?;
    println!(
        "{}. Each cell has the small run's figure, then the large one's.",
        machine::describe()?
    );
    let mut failed = Vec::new();
    for &dimension in chosen {
        let sizes = [size(dimension) / GROWTH, size(dimension)];
        let mut runs = Vec::new();
        for size in sizes {
            eprint!("{dimension:?}, {size}:");
            let mut run = Run::start(options, &interrupted)?;
            let outcome = dimension.measure(&mut run, size);
            eprintln!();
            run.carry_on()?;
            if let Err(error) = outcome {
                eprintln!("{error:#}\n{}", run.node.log_tail());
                failed.push(format!("{dimension:?} at {size}: {error:#}"));
            }
            runs.push(run.steps);
        }
        println!("\n### {dimension:?}: {} and {}\n", sizes[0], sizes[1]);
        println!(
            "| step | ms | growth | node's CPU ms | peak resident MB | growth | open files | |"
        );
        println!("|---|--:|--:|--:|--:|--:|--:|---|");
        runs[0].iter().zip(&runs[1]).for_each(|(small, large)| println!("{}", row(small, large)));
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join("; "));
    Ok(())
}

fn row(small: &Step, large: &Step) -> String {
    let (time, memory) = (large.millis / small.millis, large.megabytes / small.megabytes);
    let job = if large.is_fixed { 1.0 } else { GROWTH as f64 };
    let outgrows =
        time > job * NOISE && large.millis > NOTICEABLE_MILLIS || memory > GROWTH as f64 * NOISE;
    let both = |of: fn(&Step) -> f64| format!("{}, {}", Rounded(of(small)), Rounded(of(large)));
    format!(
        "| {} | {} | {time:.1} | {}, {} | {} | {memory:.1} | {}, {} | {} |",
        large.name,
        both(|step| step.millis),
        small.cpu.as_millis(),
        large.cpu.as_millis(),
        both(|step| step.megabytes),
        small.files,
        large.files,
        if outgrows { "**outgrows the job**" } else { "" },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_growth_beyond_the_jobs_is_pointed_out() {
        let outgrows = |is_fixed, millis: [f64; 2], megabytes: [f64; 2]| {
            let [small, large] = [0, 1].map(|at| Step {
                is_fixed,
                millis: millis[at],
                megabytes: megabytes[at],
                ..Step::default()
            });
            row(&small, &large).contains("outgrows")
        };
        assert!(!outgrows(false, [100.0, 1100.0], [50.0, 400.0]));
        assert!(outgrows(false, [100.0, 3000.0], [50.0, 400.0]));
        assert!(outgrows(false, [100.0, 1100.0], [50.0, 900.0]));
        assert!(outgrows(true, [100.0, 300.0], [50.0, 400.0]));
        assert!(!outgrows(false, [1.0, 30.0], [50.0, 400.0]));
    }
}
