//! The loop that keeps one instance: observe, decide, store, act.
//!
//! A decision is stored only over the very record that it was made of, and acted on only once it
//! is stored. So no step is taken for a specification that a user has changed meanwhile, or by a
//! node that another has replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::time::Duration;

use futures_util::future::join_all;
use millrace_access::Resource;
use millrace_broker::{Broker, Caller, Fault, Rows, Table};
use millrace_metadata::Tags;
use tokio::time::{Instant, sleep};

use crate::Fleet;
use crate::driver::{BrokerId, Presence, Workload};
use crate::model::DiskFullPolicy;
use crate::reconcile::{Observation, Sighting, Step, decide};
use crate::record::{Goal, Record, Task};
use crate::remote::Remote;
use crate::workload::{Sites, endpoints, workloads};

const BUSY_PAUSE: Duration = Duration::from_millis(200);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);

type Attempt<T> = Result<T, Box<dyn Error + Send + Sync>>;
type Workloads = BTreeMap<BrokerId, Workload>;

pub(crate) struct Keeper<'a> {
    fleet: &'a Fleet,
    broker: &'a Broker,
    name: &'a str,
    /// When brokers may next be revived, and the pause after that. It doubles until all serve.
    revival: Option<(Instant, Duration)>,
}

impl<'a> Keeper<'a> {
    pub fn new(fleet: &'a Fleet, broker: &'a Broker, name: &'a str) -> Self {
        Self { fleet, broker, name, revival: None }
    }

    /// Returns when the instance is gone, or is another node's.
    pub async fn run(mut self) {
        while let Ok(Some(mut record)) = self.read().await {
            if record.manager != self.broker.id().0 {
                return;
            }
            let pause = match self.advance(&mut record).await {
                Ok(Step::Reconsider) => continue,
                Ok(Step::Rest) => IDLE_PAUSE,
                Ok(_) => BUSY_PAUSE,
                Err(error) => {
                    let mut next = record.clone();
                    next.status.error = Some(error.to_string());
                    // If it cannot be stored, the next attempt meets it again.
                    _ = self.store(&mut record, next).await;
                    IDLE_PAUSE
                }
            };
            sleep(pause).await;
        }
    }

    async fn read(&self) -> Result<Option<Record>, Fault> {
        Record::find(&self.broker.read_table(Table::Instances).await?, self.name)
    }

    /// `record` follows what is stored.
    async fn advance(&mut self, record: &mut Record) -> Attempt<Step> {
        let (driver, mut next) = (&self.fleet.driver, record.clone());
        let present = driver.observe(&record.id).await?;
        let brokers = BTreeSet::from_iter(1..=record.progress.brokers);
        let sites = match record.is_deleted() {
            true => Sites::new(),
            false => driver.sites(&record.id, &brokers, &record.spec.exposure()).await?,
        };
        let public = sites.values().filter_map(|site| site.internet.as_ref());
        let hosts = public.map(|port| port.reach.host.clone()).collect();
        next.credentials.certify(&record.id, hosts, self.broker.now().0)?;
        let plan = workloads(&next, &sites);
        let seen = self.observe(&mut next, present, &plan).await;
        let step = decide(&mut next, &seen);
        if next.progress.is_founded && !seen.brokers.is_empty() {
            next.status.endpoints = endpoints(&sites);
        }
        note(&mut next, &step, &seen, &plan);
        if !self.store(record, next).await? {
            return Ok(Step::Reconsider);
        }
        if plan.keys().all(|id| seen.brokers.get(id).is_some_and(|it| it.is_ready)) {
            self.revival = None;
        }
        self.take(&step, record, &plan).await.map(|()| step)
    }

    async fn observe(
        &self,
        record: &mut Record,
        present: BTreeMap<BrokerId, Presence>,
        plan: &Workloads,
    ) -> Observation {
        let (http, token) = (&self.fleet.http, record.credentials.admin_token.as_str());
        let remote = move |id: BrokerId| {
            plan.get(&id).map(|it| Remote { http, address: &it.site.http.reach, token })
        };
        let sightings = present.into_iter().map(|(id, presence)| async move {
            let (mut is_outdated, mut is_ready, mut is_safe_to_stop) = (false, false, false);
            if let (Presence::Running { revision }, Some(remote)) = (&presence, remote(id)) {
                is_outdated = plan.get(&id).is_some_and(|it| it.revision() != *revision);
                is_ready = remote.passes("ready").await;
                is_safe_to_stop = is_ready && remote.passes("safe-to-stop").await;
            }
            (id, Sighting { presence, is_outdated, is_ready, is_safe_to_stop })
        });
        let brokers = BTreeMap::from_iter(join_all(sightings).await);
        let start_timeout_ms = self.broker.settings().fleet.start_timeout.as_millis() as i64;
        let mut seen = Observation { brokers, start_timeout_ms, ..Observation::default() };
        let ready = seen.brokers.iter().find(|(_, it)| it.is_ready).map(|(id, _)| *id);
        if let Some(remote) = ready.and_then(remote) {
            // The task first, so that the cluster is not seen as it was before that ended.
            if let Some(task) = &record.progress.task {
                seen.task = remote.task(&task.id).await;
            }
            if let Ok(cluster) = remote.cluster().await {
                seen.replicas = Some(cluster.replicas());
                let deletes = record.spec.disk_full_policy == DiskFullPolicy::DeleteOldest;
                let gains = |it: &&Workload| {
                    let full = cluster.full_disk_bytes(it.broker);
                    full.is_some_and(|bytes| deletes || bytes < it.disk_bytes)
                };
                seen.cramped = plan.values().filter(gains).map(|it| it.broker).collect();
                record.status.feature_level = Some(cluster.feature_level);
                record.status.supported_level = cluster.supported_feature_level;
            }
        }
        Observation { now_ms: self.broker.now().0, ..seen }
    }

    async fn take(&mut self, step: &Step, record: &mut Record, plan: &Workloads) -> Attempt<()> {
        let (driver, id) = (&self.fleet.driver, record.id.clone());
        let brokers = match step {
            Step::Start(broker) => std::slice::from_ref(broker),
            Step::Revive(brokers) if self.may_revive() => brokers.as_slice(),
            _ => &[],
        };
        for workload in brokers.iter().filter_map(|broker| plan.get(broker)) {
            driver.start(&id, workload).await?;
        }
        match step {
            Step::Stop(broker) => driver.stop(&id, *broker).await?,
            Step::Remove(broker) => driver.remove(&id, *broker).await?,
            Step::Report(_) => sleep(IDLE_PAUSE).await,
            Step::Begin(goal) => {
                let task = Task { id: self.fleet.remote(record)?.begin(*goal).await?, goal: *goal };
                let mut next = record.clone();
                next.progress.task = Some(task);
                self.store(record, next).await?;
            }
            Step::Destroy => {
                driver.destroy(&id).await?;
                // Before the name is free, or they could be a successor's.
                let resource = Resource::Instance(self.name);
                self.broker.replace_tags(&Caller::node(), resource, Tags::new()).await?;
                replace(self.broker, self.name, record, None).await?;
                tracing::info!("Instance {} is deleted", self.name);
            }
            _ => {}
        }
        Ok(())
    }

    fn may_revive(&mut self) -> bool {
        let now = Instant::now();
        let (at, pause) = self.revival.unwrap_or((now, IDLE_PAUSE));
        let is_due = at <= now;
        if is_due {
            self.revival = Some((now + pause, LONGEST_RETRY_PAUSE.min(pause * 2)));
        }
        is_due
    }

    /// Says whether `next` is what the table now holds, as far as this node knows.
    async fn store(&self, record: &mut Record, next: Record) -> Result<bool, Fault> {
        if next != *record && !replace(self.broker, self.name, record, Some(&next)).await? {
            return Ok(false);
        }
        let (name, old, new) = (self.name, &record.status, &next.status);
        if let Some(activity) = new.activity.as_ref().filter(|_| new.activity != old.activity) {
            tracing::info!("Instance {name}: {activity}");
        }
        if let Some(error) = new.error.as_ref().filter(|_| new.error != old.error) {
            tracing::warn!("Instance {name}: {error}");
        }
        if let Some(failed) = new.failed_update.as_ref().filter(|_| old.failed_update.is_none()) {
            tracing::warn!("Instance {name} goes back from {}: {}", failed.version, failed.reason);
        }
        *record = next;
        Ok(true)
    }
}

/// Compare and set. `None` deletes the row.
pub(crate) async fn replace(
    broker: &Broker,
    name: &str,
    old: &Record,
    new: Option<&Record>,
) -> Result<bool, Fault> {
    let decide = |rows: Rows| async move {
        if Record::find(&rows, name)?.as_ref() != Some(old) {
            return Ok((Vec::new(), false));
        }
        let edit = new.map_or_else(|| Ok((name.to_owned(), None)), |new| new.edit(name))?;
        Ok::<_, Fault>((vec![edit], true))
    };
    broker.change_table(Table::Instances, decide).await
}

/// Tells users what is going on.
fn note(record: &mut Record, step: &Step, seen: &Observation, plan: &Workloads) {
    let turn = record.progress.turn.map(|turn| turn.broker);
    let serves = |id: &BrokerId| seen.brokers.get(id).is_some_and(|it| it.is_ready);
    let serving = plan.values().filter(|it| serves(&it.broker) && Some(it.broker) != turn);
    let status = &mut record.status;
    status.apis = serving.map(|it| it.site.http.reach.clone()).collect();
    status.activity = Some(match step {
        Step::Rest => {
            (status.activity, status.error) = (None, None);
            return;
        }
        Step::Reconsider => return,
        Step::Report(error) => {
            status.error = Some(error.clone());
            "about to try again".to_owned()
        }
        Step::Wait(what) => format!("waiting for {what}"),
        Step::Revive(brokers) => {
            let failure = brokers.iter().find_map(|id| seen.failure_of(*id));
            status.error = failure.or(status.error.take());
            format!("starting brokers {brokers:?}")
        }
        Step::Start(broker) => format!("starting broker {broker}"),
        Step::Stop(broker) => format!("stopping broker {broker}"),
        Step::Begin(Goal::Rebalance) => "rebalancing".to_owned(),
        Step::Begin(Goal::Drain { .. }) => "draining brokers".to_owned(),
        Step::Begin(Goal::Unregister(broker)) | Step::Remove(broker) => {
            format!("removing broker {broker}")
        }
        Step::Destroy => "deleting what is left".to_owned(),
    });
}
