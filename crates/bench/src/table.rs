//! The results, as Markdown, as JSON and as a chart.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::chart::{self, Bar};
use crate::figures::{Figures, Metric, Rounded, Spread};
use crate::goal::{Goal, Medians, Verdict};
use crate::suite::{Case, Job, LOADED_MEMORY};
use crate::system::System;
use crate::{Options, machine};

const SYSTEMS: [System; 3] = [System::Kafka, System::Millrace, System::Limit];

/// What all systems made of one case.
#[derive(Serialize)]
pub(crate) struct Outcome {
    #[serde(flatten)]
    pub(crate) case: Case,
    pub(crate) figures: BTreeMap<System, Figures>,
    pub(crate) failures: BTreeMap<System, String>,
}

#[derive(Serialize)]
struct Judgement {
    row: &'static str,
    point: String,
    metric: Metric,
    kafka: Option<Spread>,
    millrace: Option<Spread>,
    /// How many times better than Kafka, whether the metric is a rate or a cost.
    ratio: Option<f64>,
    share_of_limit: Option<f64>,
    goal: Goal,
    verdict: Verdict,
}

#[derive(Serialize)]
pub(crate) struct Results {
    machine: String,
    nodes: usize,
    rounds: u32,
    most_discarded: u32,
    round_seconds: f64,
    round_bytes: u64,
    total_seconds: u64,
    goals: Vec<Judgement>,
    cases: Vec<Outcome>,
}

impl Outcome {
    pub(crate) fn new(case: Case) -> Self {
        Self { case, figures: BTreeMap::new(), failures: BTreeMap::new() }
    }

    fn spread(&self, system: System, metric: Metric) -> Option<Spread> {
        self.figures.get(&system)?.get(&metric).copied()
    }

    fn judge(&self, metric: Metric, goal: Goal) -> Judgement {
        let spreads = SYSTEMS.map(|system| self.spread(system, metric));
        let [kafka, millrace, limit] = spreads.map(|spread| spread.map(|spread| spread.median));
        let limit = limit.map(|rate| rate / self.case.limit_divisor);
        let medians = Medians { kafka, millrace, limit };
        Judgement {
            row: self.case.row,
            point: self.case.point.clone(),
            metric,
            kafka: spreads[0],
            millrace: spreads[1],
            ratio: medians.over_kafka(metric),
            share_of_limit: medians
                .of_limit(metric)
                .filter(|_| matches!(goal, Goal::TimesOrLimit(_))),
            goal,
            verdict: goal.judge(metric, medians),
        }
    }
}

fn worst_memory_under_load(outcomes: &[Outcome]) -> Option<Judgement> {
    let loaded = outcomes.iter().filter(|outcome| !matches!(outcome.case.job, Job::Idle));
    let judged = loaded.map(|outcome| outcome.judge(Metric::ResidentMegabytes, LOADED_MEMORY));
    let scored = judged.filter_map(|it| Some((it.ratio.unwrap_or(-it.millrace?.median), it)));
    let (_, worst) = scored.min_by(|(a, _), (b, _)| a.total_cmp(b))?;
    let point = format!("under load, at its worst ({} {})", worst.row, worst.point);
    Some(Judgement { row: "memory", point, ..worst })
}

impl Results {
    pub(crate) fn new(options: &Options, cases: Vec<Outcome>, elapsed: Duration) -> Result<Self> {
        let goals = cases.iter().flat_map(|outcome| {
            outcome.case.goals.iter().map(|&(metric, goal)| outcome.judge(metric, goal))
        });
        Ok(Self {
            machine: machine::describe()?,
            nodes: options.nodes,
            rounds: options.rounds,
            most_discarded: options.warm_up,
            round_seconds: options.round_time.as_secs_f64(),
            round_bytes: options.round_bytes,
            total_seconds: elapsed.as_secs(),
            goals: goals.chain(worst_memory_under_load(&cases)).collect(),
            cases,
        })
    }

    pub(crate) fn has_failures(&self) -> bool {
        self.cases.iter().any(|outcome| !outcome.failures.is_empty())
    }

    pub(crate) fn chart(&self) -> String {
        let bars = self.goals.iter().filter_map(|it| {
            let (Goal::Times(goal) | Goal::TimesOrLimit(goal)) = it.goal else { return None };
            let point = it.point.split(',').next()?;
            let label = format!("{} {point}, {}", it.row, it.metric);
            let is_met = matches!(it.verdict, Verdict::Met | Verdict::MetAtTheLimit);
            Some(Bar { label, ratio: it.ratio?, goal, is_met })
        });
        let nodes = if self.nodes > 1 { "three nodes" } else { "one node" };
        chart::draw(&format!("Millrace on {nodes}: times better than Apache Kafka"), bars.collect())
    }

    fn write_goals(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| case | measure | Kafka | Millrace | times better | of the limit | goal | |"
        )?;
        writeln!(f, "|---|---|---|---|---|---|---|---|")?;
        for it in &self.goals {
            let Judgement { row, point, metric, verdict, .. } = it;
            let (kafka, millrace, goal) =
                (cell(it.kafka), cell(it.millrace), it.goal.describe(*metric));
            let ratio = cell(it.ratio.map(Rounded));
            let share =
                cell(it.share_of_limit.map(|share| format!("{:.0} %", (share * 100.0).floor())));
            writeln!(
                f,
                "| {row} {point} | {metric} | {kafka} | {millrace} | {ratio} | {share} | {goal} | {verdict} |"
            )?;
        }
        Ok(())
    }

    fn write_figures(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| case | measure | Kafka | Millrace | limit |\n|---|---|---|---|---|")?;
        for outcome in &self.cases {
            let Case { row, point, .. } = &outcome.case;
            let metrics: BTreeSet<_> = outcome.figures.values().flat_map(Figures::keys).collect();
            for &metric in metrics {
                let cells = SYSTEMS.map(|system| cell(outcome.spread(system, metric)));
                writeln!(f, "| {row} {point} | {metric} | {} |", cells.join(" | "))?;
            }
        }
        Ok(())
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { machine, rounds, most_discarded, round_seconds, total_seconds, .. } = self;
        let megabytes = self.round_bytes / 1_000_000;
        writeln!(f, "{machine}. The run took {total_seconds} s.")?;
        writeln!(
            f,
            "Median and range of {rounds} rounds, each of {round_seconds} s or {megabytes} MB, \
             after discarding up to {most_discarded}."
        )?;
        if self.nodes > 1 {
            writeln!(
                f,
                "Three nodes and three replicas. The least-work server is one node, so the goals of \
                 `typical`, `typical-syncing` and `bulk` take a third of its figure."
            )?;
        }
        writeln!(f, "\n### All figures\n")?;
        self.write_figures(f)?;
        writeln!(f, "\n### Goals\n")?;
        self.write_goals(f)?;
        for Outcome { case, failures, .. } in &self.cases {
            for (system, failure) in failures {
                writeln!(f, "\n**{system} failed {} {}:** {failure}", case.row, case.point)?;
            }
        }
        Ok(())
    }
}
