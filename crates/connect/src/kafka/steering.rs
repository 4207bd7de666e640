//! A run: passes over the source, and the pumps that follow what they find.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::time::Duration;

use futures_util::future::try_join_all;
use millrace_metadata::Acl;
use millrace_wire::{Offset, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::findings::Findings;
use super::pump::{Journal, Pump};
use super::remote::{Brokers, Pair, Remote};
use super::{Mirror, acls, groups, schemas, topics};
use crate::{Context, Failure};

/// The pause after a pass is this, and twice the time that the pass took.
const PAUSE: Duration = Duration::from_secs(1);
/// How often the compacted topics' lag is timed.
const LAP_MS: i64 = 60_000;
const MIN_FETCH_BYTES: usize = 256 << 10;
const MAX_FETCH_BYTES: usize = 8 << 20;
/// A pump holds an answer, its copy, and the copy before that. All pumps get an eighth of the memory.
const FETCHES_IN_MEMORY: usize = 3 * 8;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub promoted: bool,
    pub findings: Findings,
    /// The compacted topics have all that the source had at this time.
    level_at: Timestamp,
    longest_lag_ms: i64,
}

impl Saved {
    /// No tombstone waited longer to be copied, so none that the source keeps for longer was missed.
    pub fn longest_lag_ms(&self, now: Timestamp) -> i64 {
        self.longest_lag_ms.max(now.ms_since(self.level_at))
    }
}

/// What spares a pass the work of the one before.
#[derive(Default)]
pub struct Memory {
    acls: BTreeSet<Acl>,
    schemas: schemas::Imported,
}

/// Where the source's compacted partitions ended, and when.
struct Lap {
    began: Timestamp,
    pairs: Vec<Pair>,
    ends: Vec<Offset>,
}

type Assignment = (Brokers, Vec<Pair>);

impl Mirror {
    pub(super) async fn mirror(&self, context: &Context) -> Result<(), Failure> {
        context.broker().require_mirrors()?;
        let (journal, (assignment, assignments)) =
            (Mutex::new(Journal::default()), watch::channel(Assignment::default()));
        tokio::select! {
            biased;
            ended = self.steer(context, &journal, &assignment) => ended,
            ended = self.pump(context, &journal, assignments) => ended,
        }
    }

    async fn steer(
        &self,
        context: &Context,
        journal: &Mutex<Journal>,
        assignment: &watch::Sender<Assignment>,
    ) -> Result<(), Failure> {
        let (broker, name) = (context.broker(), context.name());
        let mut remote = self.remote(context, Brokers::new());
        let (mut memory, mut lap) = (Memory::default(), None);
        loop {
            let (began, image) = (Instant::now(), broker.image());
            let before = context.saved::<Saved>().await?;
            let mut saved = before.clone().unwrap_or_else(|| Saved {
                level_at: broker.now(),
                // Nothing is known of how a predecessor kept up.
                longest_lag_ms: topics::mirrors_of(&image, name).first().map_or(0, |_| i64::MAX),
                ..Saved::default()
            });
            if saved.promoted {
                context.healthy();
                return topics::release(broker, name).await;
            }
            let mut findings = Findings::default();
            let selected = self.selected(context, &mut remote).await?;
            topics::reconcile(broker, &image, name, &mut remote, &selected, &mut findings).await?;
            let mut pairs = topics::pairs(broker, name, &selected);
            pairs.retain(Pair::has_copy);
            let next = (remote.brokers.clone(), pairs.clone());
            if *assignment.borrow() != next {
                assignment.send_replace(next);
            }
            for pattern in self.unmatched(&selected) {
                findings.note(format!("no topic that the source shows matches {pattern}"));
            }
            self.copy_the_rest(context, &mut remote, &pairs, &mut memory, &mut findings).await;
            lap = time_lag(context, &mut remote, &pairs, lap, &mut saved).await;
            tell(journal, &mut findings);
            saved.findings = findings.scrubbed(context);
            if before.as_ref() != Some(&saved) {
                context.save(&saved).await?;
            }
            match saved.findings.problems.first() {
                None => context.healthy(),
                Some(why) => context.troubles.send_modify(|all| _ = all.insert(None, why.clone())),
            }
            sleep(PAUSE + 2 * began.elapsed()).await;
        }
    }

    fn unmatched(&self, selected: &[super::SourceTopic]) -> Vec<&str> {
        let matched = selected.iter().flat_map(|it| self.topics.matches(&it.name));
        let (matched, patterns) = (BTreeSet::from_iter(matched), self.patterns.iter().enumerate());
        patterns.filter(|(place, _)| !matched.contains(place)).map(|(_, it)| it.as_str()).collect()
    }

    /// Groups, ACLs and schemas. None of them holds up the messages, or the others.
    pub(super) async fn copy_the_rest(
        &self,
        context: &Context,
        remote: &mut Remote,
        pairs: &[Pair],
        memory: &mut Memory,
        findings: &mut Findings,
    ) {
        let broker = context.broker();
        if !self.groups.is_empty()
            && let Err(why) = groups::reconcile(broker, remote, &self.groups, pairs, findings).await
        {
            findings.problem(format!("groups: {why}"));
        }
        if self.copies_acls
            && let Err(why) =
                acls::reconcile(broker, remote, &self.topics, &mut memory.acls, findings).await
        {
            findings.problem(format!("ACLs: {why}"));
        }
        if let Some(source) = &self.registry
            && let Err(why) =
                schemas::reconcile(broker, source, &mut memory.schemas, findings).await
        {
            findings.problem(format!("schemas: {why}"));
        }
    }

    /// Runs a pump for each leader, and starts them anew when the assignment changes.
    async fn pump(
        &self,
        context: &Context,
        journal: &Mutex<Journal>,
        mut assignments: watch::Receiver<Assignment>,
    ) -> Result<(), Failure> {
        let broker = context.broker();
        loop {
            let (brokers, pairs) = assignments.borrow_and_update().clone();
            journal.lock().keep_only(&pairs);
            let mut by_leader = BTreeMap::<i32, Vec<Pair>>::new();
            for pair in pairs {
                by_leader.entry(pair.leader).or_default().push(pair);
            }
            let share = broker.budget().limit() / FETCHES_IN_MEMORY / by_leader.len().max(1);
            let fetch_bytes = share.clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES) as i32;
            let mut pumps = Vec::new();
            for pairs in by_leader.into_values() {
                let remote = self.remote(context, brokers.clone());
                pumps.push(Pump::new(broker, remote, journal, pairs, fetch_bytes).run());
            }
            let pumping = async {
                try_join_all(pumps).await?;
                pending::<Result<(), Failure>>().await
            };
            tokio::select! {
                biased;
                changed = assignments.changed() => changed.map_err(Failure::retry)?,
                failed = pumping => return failed,
            }
        }
    }
}

fn tell(journal: &Mutex<Journal>, findings: &mut Findings) {
    let mut journal = journal.lock();
    std::mem::take(&mut journal.troubles).into_iter().for_each(|it| findings.problem(it));
    for partition in &journal.overtaken {
        findings
            .note(format!("the source deleted messages of {partition} before they were copied"));
    }
}

/// Begins a lap when it is time, or ends one that the copies have completed.
async fn time_lag(
    context: &Context,
    remote: &mut Remote,
    pairs: &[Pair],
    lap: Option<Lap>,
    saved: &mut Saved,
) -> Option<Lap> {
    let (broker, now) = (context.broker(), context.broker().now());
    let pairs: Vec<Pair> = pairs.iter().filter(|it| it.compacted).cloned().collect();
    let Some(lap) = lap.filter(|it| it.pairs == pairs) else {
        if now.ms_since(saved.level_at) < LAP_MS {
            return None;
        }
        let spans = remote.spans(&pairs).await;
        let ends = spans.into_iter().map(|it| Some(it.ok()?.stable)).collect::<Option<_>>()?;
        return Some(Lap { began: now, pairs, ends });
    };
    let extents = topics::extents(broker, &pairs).await;
    if !extents.iter().zip(&lap.ends).all(|(it, end)| it.as_ref().is_ok_and(|it| it.latest >= *end))
    {
        return Some(lap);
    }
    (saved.longest_lag_ms, saved.level_at) = (saved.longest_lag_ms(broker.now()), lap.began);
    None
}
