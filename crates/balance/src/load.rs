//! What a host carries, and how bad it is when that differs from its share.

use std::array::from_fn;
use std::ops::{Add, Neg};

use crate::{Burden, Placed};

/// A host this close to its share is left alone.
const BAND: f64 = 0.05;
/// A cluster is uneven only once a host is this far off, so that jitter in the rates moves nothing.
const ALARM: f64 = 0.10;
/// A move must gain this many times what it costs in other measures or on the other host.
const RELUCTANCE: f64 = 1.25;

struct Measure {
    /// Where measures conflict, traffic wins over disk, and disk over counts.
    weight: f64,
    /// A difference up to this means nothing.
    noise: f64,
}

const RATE_NOISE: f64 = 1024.0;
const MEASURES: [Measure; 6] = [
    // A leader's: bytes in, bytes out, and one for the count.
    Measure { weight: 100.0, noise: RATE_NOISE },
    Measure { weight: 100.0, noise: RATE_NOISE },
    Measure { weight: 1.0, noise: 0.99 },
    // Every replica's: bytes in, bytes stored, and one for the count.
    Measure { weight: 10.0, noise: RATE_NOISE },
    Measure { weight: 10.0, noise: (16 << 20) as f64 },
    Measure { weight: 1.0, noise: 0.99 },
];

/// An amount of each of the [`MEASURES`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load([f64; 6]);

impl Load {
    /// What leading adds to a replica.
    pub fn led(placed: &Placed) -> Self {
        Self([placed.bytes_in_per_second, placed.bytes_out_per_second, 1.0, 0.0, 0.0, 0.0])
    }

    pub fn held(placed: &Placed) -> Self {
        Self([0.0, 0.0, 0.0, placed.bytes_in_per_second, placed.bytes as f64, 1.0])
    }

    pub fn burden(self) -> Burden {
        let [bytes_in, bytes_out, leaders, _, bytes, replicas] = self.0.map(|it| it.max(0.0));
        Burden {
            leaders: leaders.round() as usize,
            replicas: replicas.round() as usize,
            bytes: bytes.round() as u64,
            bytes_in_per_second: bytes_in,
            bytes_out_per_second: bytes_out,
        }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(from_fn(|at| self.0[at] + other.0[at]))
    }
}

impl Neg for Load {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.map(|it| -it))
    }
}

/// What each host would carry in an even cluster.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    level: [f64; 6],
    band: [f64; 6],
    /// Makes the measures comparable.
    factor: [f64; 6],
}

impl Share {
    /// Of loads that each lie on so many of the `hosts`.
    pub fn of(loads: &[(Load, usize)], hosts: usize) -> Self {
        let level: [f64; 6] = from_fn(|at| level(loads, hosts, at));
        let noise = |at: usize| MEASURES[at].noise;
        Self {
            level,
            band: from_fn(|at| (BAND * level[at]).max(noise(at))),
            // Amounts near the noise count for little.
            factor: from_fn(|at| MEASURES[at].weight / level[at].max(10.0 * noise(at)).powi(2)),
        }
    }

    pub fn is_met(&self, load: &Load) -> bool {
        (0..6).all(|at| (load.0[at] - self.level[at]).abs() <= self.band[at])
    }

    pub fn is_far_from(&self, load: &Load) -> bool {
        let limit = |at: usize| (ALARM * self.level[at]).max(self.band[at]);
        (0..6).any(|at| (load.0[at] - self.level[at]).abs() > limit(at))
    }

    /// How much worse off a host with `load` is after `change`. Below zero, it is better off.
    pub fn cost(&self, load: &Load, change: &Load) -> f64 {
        let mut cost = 0.0;
        for at in 0..6 {
            if change.0[at] != 0.0 {
                let excess =
                    |amount: f64| ((amount - self.level[at]).abs() - self.band[at]).max(0.0);
                let (before, after) = (excess(load.0[at]), excess(load.0[at] + change.0[at]));
                let term = self.factor[at] * (after * after - before * before);
                cost += if term > 0.0 { RELUCTANCE * term } else { term };
            }
        }
        cost
    }

    /// How much of the same kind as `added` there is in `load`.
    pub fn pressure(&self, load: &Load, added: &Load) -> f64 {
        (0..6).map(|at| self.factor[at] * load.0[at] * added.0[at]).sum()
    }
}

/// The mean of one measure, without the partitions that exceed it alone and the hosts that they fill.
/// Otherwise one hot partition would set the other hosts a share that they cannot reach.
fn level(loads: &[(Load, usize)], hosts: usize, at: usize) -> f64 {
    let total: f64 = loads.iter().map(|(load, copies)| load.0[at] * *copies as f64).sum();
    let mut level = total / hosts.max(1) as f64;
    loop {
        let limit = level.max(2.0 * MEASURES[at].noise);
        let (mut amount, mut filled) = (0.0_f64, 0_usize);
        for (load, copies) in loads.iter().filter(|(load, _)| load.0[at] > limit) {
            amount += load.0[at] * *copies as f64;
            filled += copies;
        }
        if filled >= hosts {
            return level;
        }
        let lower = ((total - amount) / (hosts - filled) as f64).max(0.0);
        if lower >= level {
            return level;
        }
        level = lower;
    }
}
