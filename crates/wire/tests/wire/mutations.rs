//! Runs the fuzz targets on seeded mutations.

use bytes::BufMut;
use kafka_protocol::messages::ApiKey;
use millrace_wire::Codec;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::samples::{build, records};
use crate::targets;

/// Bytes that make small counts, nulls and long varints.
const TELLING: [u8; 12] = [0, 0, 0, 0, 0, 1, 1, 2, 3, 0x7f, 0x80, 0xff];

fn telling(rng: &mut StdRng) -> u8 {
    *TELLING.choose(rng).expect("there are some")
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    let at = rng.random_range(0..bytes.len());
    match rng.random_range(0..8) {
        0 => bytes.truncate(at + 1),
        1 => bytes.insert(at, telling(rng)),
        2 | 3 => bytes[at] = telling(rng),
        _ => bytes[at] ^= 1 << rng.random_range(0..8),
    }
}

#[test]
fn mutated_batches_are_refused_or_readable() {
    let mut rng = StdRng::seed_from_u64(1);
    for codec in Codec::ALL {
        let seed = build(codec, &records(4));
        let accepted = (0..3000).filter(|_| {
            let mut input = seed.to_vec();
            input[15] = rng.random();
            for _ in 0..rng.random_range(1..4) {
                mutate(&mut input, &mut rng);
            }
            targets::batch(&input)
        });
        assert!((30..2900).contains(&accepted.count()), "both outcomes are explored for {codec}");
    }
}

#[test]
fn generated_requests_of_every_api_and_version_never_panic() {
    let mut rng = StdRng::seed_from_u64(2);
    let mut decoded = 0;
    for api in ApiKey::iter() {
        for version in -1..=api.valid_versions().max + 1 {
            for _ in 0..100 {
                let mut input = Vec::new();
                input.put_i16(api as i16);
                input.put_i16(version);
                input.put_bytes(0, 6);
                input.extend((0..rng.random_range(0..120)).map(|_| telling(&mut rng)));
                decoded += usize::from(targets::request(&input));
            }
        }
    }
    assert!(decoded > 100, "only {decoded} requests got through their decoders");
}
