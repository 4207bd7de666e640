//! What routers have moved: each partition's bytes exactly, and a sample of the keys.

use std::collections::BTreeMap;

use millrace_wire::PartitionIndex;
use serde::{Deserialize, Serialize};

use crate::{KeyHash, Round};

const MAX_SAMPLES: usize = 2048;
/// How much of a key is kept, to name it by.
const KEY_BYTES: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// As stored.
    pub(crate) bytes: BTreeMap<PartitionIndex, u64>,
    pub(crate) samples: Samples,
}

/// A bounded sample of records, in which the bytes of any set of keys are an unbiased estimate.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Samples {
    pub kept: Vec<Sample>,
    /// A smaller record is kept by chance, and then stands for this many bytes.
    threshold: u64,
    /// The state of the dice. Keys often come in turns, so keeping every nth record would miss some.
    dice: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub hash: KeyHash,
    pub key: Option<Vec<u8>>,
    pub bytes: u64,
}

impl Traffic {
    /// Counts a round that was routed.
    pub fn count(&mut self, round: Round) {
        for parcel in &round.parcels {
            *self.bytes.entry(parcel.partition).or_default() += parcel.batch.size() as u64;
        }
        self.samples.extend(round.samples.kept);
    }

    pub fn add(&mut self, other: Self) {
        for (partition, bytes) in other.bytes {
            *self.bytes.entry(partition).or_default() += bytes;
        }
        self.samples.extend(other.samples.kept);
    }
}

impl Samples {
    pub fn new(threshold: u64, seed: u64) -> Self {
        Self { kept: Vec::new(), threshold, dice: seed }
    }

    #[inline]
    pub fn offer(&mut self, hash: KeyHash, key: Option<&[u8]>, bytes: u64) {
        if let Some(bytes) = self.weigh(bytes) {
            let key = key.map(|key| key[..key.len().min(KEY_BYTES)].to_vec());
            self.keep(Sample { hash, key, bytes });
        }
    }

    pub fn extend(&mut self, samples: impl IntoIterator<Item = Sample>) {
        for sample in samples {
            if let Some(bytes) = self.weigh(sample.bytes) {
                self.keep(Sample { bytes, ..sample });
            }
        }
    }

    fn keep(&mut self, sample: Sample) {
        self.kept.push(sample);
        if self.kept.len() > MAX_SAMPLES {
            let total: u64 = self.kept.iter().map(|sample| sample.bytes).sum();
            self.threshold = total.div_ceil(MAX_SAMPLES as u64 / 2);
            let all = std::mem::take(&mut self.kept);
            self.extend(all);
        }
    }

    /// The bytes that a record of this size stands for, if it is kept.
    #[inline]
    fn weigh(&mut self, bytes: u64) -> Option<u64> {
        // SplitMix64, cut short after the step that its high bits depend on.
        self.dice = self.dice.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.dice ^ (self.dice >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let throw = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        let below_threshold = (u128::from(throw) * u128::from(self.threshold)) >> 64;
        (below_threshold < u128::from(bytes)).then(|| bytes.max(self.threshold))
    }
}
