//! Repeats and times jobs, and lists them from the worst ratio to the best.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::figures::{Metric, Rounded, summarize};
use crate::machine::Watched;
use crate::system::System;

/// Rounds are discarded for this long, and at least one is.
const KAFKA_WARM_UP: Duration = Duration::from_millis(1500);
const WARM_UP: Duration = Duration::from_millis(50);
/// Rounds count for this long.
const COUNTED: Duration = Duration::from_millis(250);
const FEWEST_ROUNDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Interface {
    Protocol,
    Http,
    Command,
    Console,
}

/// What was done, and to what input.
type Job = (&'static str, String);

pub(super) struct Sheet<'a> {
    interrupted: &'a AtomicBool,
    system: System,
    watched: Option<Watched>,
    rounds: usize,
    /// Medians.
    millis: BTreeMap<(System, Job, Interface), f64>,
}

/// One pass through some jobs that belong together.
pub(super) struct Round {
    /// No other round has it, so it makes names unique.
    pub(super) number: usize,
    millis: Vec<(&'static str, f64)>,
}

impl Round {
    pub(super) fn time<T>(
        &mut self,
        job: &'static str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        let outcome = work().context(job)?;
        self.note(job, start.elapsed());
        Ok(outcome)
    }

    pub(super) fn note(&mut self, job: &'static str, time: Duration) {
        self.millis.push((job, time.as_secs_f64() * 1e3));
    }
}

impl<'a> Sheet<'a> {
    pub(super) fn new(interrupted: &'a AtomicBool) -> Self {
        Self {
            interrupted,
            system: System::Millrace,
            watched: None,
            rounds: 0,
            millis: BTreeMap::new(),
        }
    }

    pub(super) fn turn_to(&mut self, system: System, pids: &[u32]) -> Result<()> {
        (self.system, self.watched) = (system, Some(Watched::new(pids)?));
        Ok(())
    }

    pub(super) fn carry_on(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Relaxed), "interrupted");
        Ok(())
    }

    pub(super) fn repeat(
        &mut self,
        interface: Interface,
        input: &str,
        mut jobs: impl FnMut(&mut Round) -> Result<()>,
    ) -> Result<()> {
        self.watched.iter().try_for_each(|it| it.finish_work(Duration::from_secs(2)))?;
        let mut rounds = |sheet: &mut Self, fewest, time| {
            let (start, mut millis) = (Instant::now(), Vec::new());
            while millis.len() < fewest || start.elapsed() < time {
                sheet.carry_on()?;
                sheet.rounds += 1;
                let mut round = Round { number: sheet.rounds, millis: Vec::new() };
                jobs(&mut round).with_context(|| format!("{interface:?}, {input}"))?;
                millis.push(round.millis);
            }
            anyhow::Ok(millis.concat())
        };
        let counted = if (self.system, interface) == (System::Kafka, Interface::Command) {
            // Each of its tools starts a JVM, which takes too long to repeat and never gets warm.
            rounds(self, 1, Duration::ZERO)?
        } else {
            let warm_up = if self.system == System::Kafka { KAFKA_WARM_UP } else { WARM_UP };
            rounds(self, 1, warm_up)?;
            rounds(self, FEWEST_ROUNDS, COUNTED)?
        };
        let mut samples = BTreeMap::<_, Vec<_>>::new();
        for (job, millis) in counted {
            samples.entry(job).or_default().push(vec![(Metric::P50Millis, millis)]);
        }
        for (job, samples) in samples {
            let median = summarize(samples)[&Metric::P50Millis].median;
            self.millis.insert((self.system, (job, input.to_owned()), interface), median);
        }
        Ok(())
    }
}

impl fmt::Display for Sheet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ours = self.millis.iter().filter(|((system, ..), _)| *system == System::Millrace);
        let rows = ours.map(|((_, job, interface), &ours)| {
            // Kafka has neither HTTP nor a console, so those are held against its protocol.
            let beside =
                if *interface == Interface::Command { *interface } else { Interface::Protocol };
            (job, interface, self.millis.get(&(System::Kafka, job.clone(), beside)).copied(), ours)
        });
        let mut rows: Vec<_> = rows.collect();
        let ratio = |theirs: Option<f64>, ours: f64| theirs.map_or(f64::INFINITY, |it| it / ours);
        rows.sort_by(|a, b| ratio(a.2, a.3).total_cmp(&ratio(b.2, b.3)).then(b.3.total_cmp(&a.3)));
        writeln!(f, "| job | input | interface | Kafka ms | Millrace ms | times better |")?;
        writeln!(f, "|---|---|---|--:|--:|--:|")?;
        for ((job, input), interface, theirs, ours) in rows {
            let [theirs, ratio] = [theirs, theirs.map(|theirs| theirs / ours)]
                .map(|figure| figure.map(|it| Rounded(it).to_string()).unwrap_or_default());
            writeln!(
                f,
                "| {job} | {input} | {interface:?} | {theirs} | {} | {ratio} |",
                Rounded(ours)
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Interface::*, System::*, *};

    #[test]
    fn the_worst_ratio_comes_first_and_what_kafka_lacks_comes_last() {
        let interrupted = AtomicBool::new(false);
        let mut sheet = Sheet::new(&interrupted);
        let figures = [
            (Millrace, "alone", Http, 9.0),
            (Kafka, "read", Command, 1000.0),
            (Kafka, "read", Protocol, 4.0),
            (Millrace, "read", Command, 10.0),
            (Millrace, "read", Http, 8.0),
            (Millrace, "read", Protocol, 2.0),
        ];
        for (system, job, interface, millis) in figures {
            sheet.millis.insert((system, (job, "all".to_owned()), interface), millis);
        }
        let shown = sheet.to_string();
        let expected = [
            "| read | all | Http | 4.00 | 8.00 | 0.500 |",
            "| read | all | Protocol | 4.00 | 2.00 | 2.00 |",
            "| read | all | Command | 1000 | 10.0 | 100 |",
            "| alone | all | Http |  | 9.00 |  |",
        ];
        assert_eq!(Vec::from_iter(shown.lines().skip(2)), expected);
    }
}
