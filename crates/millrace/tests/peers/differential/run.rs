//! Plays each case on both brokers, once for each of its versions or seeds.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{env, iter, thread};

use kafka_protocol::messages::ApiKey;
use millrace_harness::Client;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::differential::broker::Broker;
use crate::differential::probe::{Probe, Step, Versions};
use crate::differential::report::{Report, compact};

/// Scripts mostly wait, so several share the processors well.
const WORKERS: usize = 4;
const DEFAULT_SEEDS: u64 = 8;

/// A script, and how often it is played.
pub struct Case {
    pub name: &'static str,
    plays: Plays,
    script: fn(&mut Probe),
}

enum Plays {
    /// Until each of these APIs has been spoken in each of its versions. Others use their newest.
    EveryVersionOf(&'static [ApiKey]),
    /// Once for each seed, which also draws a version for each API.
    EverySeed,
    /// Once, while nothing else is played.
    Alone,
}

impl Case {
    pub const fn written(
        name: &'static str,
        apis: &'static [ApiKey],
        script: fn(&mut Probe),
    ) -> Self {
        Self { name, plays: Plays::EveryVersionOf(apis), script }
    }

    pub const fn generated(name: &'static str, script: fn(&mut Probe)) -> Self {
        Self { name, plays: Plays::EverySeed, script }
    }

    pub const fn alone(name: &'static str, script: fn(&mut Probe)) -> Self {
        Self { name, plays: Plays::Alone, script }
    }

    pub fn sweeps(&self, api: ApiKey) -> bool {
        matches!(self.plays, Plays::EveryVersionOf(apis) if apis.contains(&api))
    }
}

/// The versions of each API, by key.
pub type Ranges = BTreeMap<i16, RangeInclusive<i16>>;

pub fn advertised(address: &str) -> Ranges {
    let apis =
        Client::connect(address).call(3, &crate::differential::build::api_versions()).api_keys;
    apis.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect()
}

/// What `broker` advertises, less the versions that Kafka 4.4 has no schema for.
fn comparable(broker: &Broker) -> Ranges {
    let mut ranges = advertised(&broker.address);
    for (&key, range) in &mut ranges {
        let oldest = ApiKey::try_from(key).map_or(0, |api| api.valid_versions().min);
        *range = oldest.max(*range.start())..=*range.end();
    }
    ranges
}

struct Run<'a> {
    case: &'a Case,
    name: String,
    versions: Versions,
    seed: u64,
}

fn runs_of<'a>(case: &'a Case, ranges: &Ranges) -> Vec<Run<'a>> {
    let pick = |choose: &mut dyn FnMut(i16, &RangeInclusive<i16>) -> i16| -> Versions {
        ranges.iter().map(|(&key, range)| (key, choose(key, range))).collect()
    };
    match case.plays {
        Plays::Alone => vec![Run {
            case,
            name: "once".to_owned(),
            versions: pick(&mut |_, range| *range.end()),
            seed: 0,
        }],
        Plays::EveryVersionOf(apis) => {
            let keys: Vec<_> =
                apis.iter().map(|&api| api as i16).filter(|key| ranges.contains_key(key)).collect();
            let count = keys.iter().map(|key| ranges[key].len()).max().unwrap_or(1) as i16;
            let run = |nth: i16| {
                let versions = pick(&mut |key, range| {
                    if keys.contains(&key) {
                        (range.start() + nth).min(*range.end())
                    } else {
                        *range.end()
                    }
                });
                let name =
                    keys.iter().map(|key| versions[key].to_string()).collect::<Vec<_>>().join("/");
                Run {
                    case,
                    name: if keys.is_empty() { "once".to_owned() } else { format!("v{name}") },
                    versions,
                    seed: 0,
                }
            };
            (0..count).map(run).collect()
        }
        Plays::EverySeed => {
            let seeds = count_in("MILLRACE_DIFF_SEEDS").unwrap_or(DEFAULT_SEEDS);
            let run = |seed| {
                let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
                let versions = pick(&mut |_, range| random.random_range(range.clone()));
                Run { case, name: format!("seed-{seed}"), versions, seed: random.random() }
            };
            (0..seeds).map(run).collect()
        }
    }
}

fn count_in(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|count| count.parse().expect("a count"))
}

pub fn compare(cases: &[&Case], kafka: &Broker, millrace: &Broker) -> Report {
    let (ranges, repeats) = (comparable(millrace), count_in("MILLRACE_DIFF_REPEATS").unwrap_or(1));
    let (alone, together): (Vec<_>, Vec<_>) = cases
        .iter()
        .flat_map(|case| (0..repeats).flat_map(|_| runs_of(case, &ranges)))
        .enumerate()
        .partition(|(_, run)| matches!(run.case.plays, Plays::Alone));
    let report = Mutex::new(Report::default());
    let play_on_both = |(number, run): (usize, Run)| {
        let prefix = format!("run{number:05}-");
        let (expected, complete) = run.play(kafka, &prefix);
        assert!(complete, "{} ({}) fails on Kafka", run.case.name, run.name);
        let (got, _) = run.play(millrace, &prefix);
        run.show(&expected);
        // In a random script, all that follows a difference is its echo.
        let only_first = matches!(run.case.plays, Plays::EverySeed);
        report.lock().unwrap().compare(run.case.name, &run.name, &expected, &got, only_first);
    };
    alone.into_iter().for_each(play_on_both);
    let queue = Mutex::new(together.into_iter());
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| iter::from_fn(|| queue.lock().unwrap().next()).for_each(play_on_both));
        }
    });
    report.into_inner().unwrap()
}

impl Run<'_> {
    /// Returns the transcript, and whether the script reached its end.
    fn play(&self, broker: &Broker, prefix: &str) -> (Vec<Step>, bool) {
        let mut probe = Probe::new(broker, prefix, &self.versions, self.seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.case.script)(&mut probe)));
        if outcome.is_err() {
            probe.note("a panic", &());
        }
        (probe.into_steps(), outcome.is_ok())
    }

    fn show(&self, steps: &[Step]) {
        if env::var_os("MILLRACE_DIFF_SHOW").is_some() {
            for step in steps {
                println!(
                    "{}: {} ({}): {}",
                    self.case.name,
                    step.label,
                    self.name,
                    compact(&step.answer)
                );
            }
        }
    }
}
