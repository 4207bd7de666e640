//! Random sequences of operations. A seed makes the same choices on both brokers while they agree.

mod group;
mod log;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] =
    &[Case::generated("random log", log::script), Case::generated("random group", group::script)];

const PARTITIONS: i32 = 3;

struct Dice(Xoshiro256PlusPlus);

impl Dice {
    fn new(p: &Probe) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(p.seed))
    }

    fn below(&mut self, bound: i32) -> i32 {
        self.0.random_range(0..bound)
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        *from.choose(&mut self.0).unwrap()
    }

    /// Now and then one that the topic does not have.
    fn partition(&mut self) -> i32 {
        if self.below(20) == 0 { PARTITIONS } else { self.below(PARTITIONS) }
    }

    /// In or just outside a log that ends at `end`, and mostly near that end.
    fn offset(&mut self, end: i64) -> i64 {
        if self.below(3) == 0 {
            self.0.random_range(-1..=end)
        } else {
            end + 1 - i64::from(self.below(8))
        }
    }
}
