//! Trying again with growing pauses, telling the cluster why, and giving up.

use std::time::Duration;

use millrace_broker::{Broker, Table};
use millrace_wire::PartitionId;
use tokio::time::sleep;

use crate::failure::headline;
use crate::store::{self, Definition, State, TROUBLE};
use crate::{Context, Failure};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Between a worker's writes to the table.
const REPORT_PAUSE: Duration = Duration::from_secs(1);
const MORE: &str = "Its status has the whole reason";

/// The pauses of one partition, or with `None` of a worker as a whole.
pub(crate) struct Backoff {
    part: Option<PartitionId>,
    pause: Duration,
}

impl Backoff {
    pub fn new(part: Option<PartitionId>) -> Self {
        Self { part, pause: FIRST_PAUSE }
    }

    /// Returns when it is time to try again, which after a fatal failure is never.
    pub async fn after(&mut self, context: &Context, failure: Failure) {
        let why = context.checked.secrets.scrub(&failure.to_string());
        if let Failure::Fatal(_) = failure {
            fail(context.broker(), &context.definition, why).await;
            return std::future::pending().await;
        }
        let mut is_new = false;
        context.troubles.send_modify(|all| is_new = all.insert(self.part, why).is_none());
        self.pause = if is_new { FIRST_PAUSE } else { (self.pause * 2).min(LONGEST_PAUSE) };
        sleep(self.pause.mul_f64(rand::random_range(0.5..1.0))).await;
    }
}

/// Marks the connector as failed, unless it has changed since `seen`.
pub(crate) async fn fail(broker: &Broker, seen: &Definition, why: String) {
    tracing::error!("Connector {} has failed: {}. {MORE}", seen.name, headline(&why));
    let decide = |rows| {
        let same = seen.latest(&rows).filter(|now| now.revision == seen.revision);
        let failed = same.map(|it| Definition { state: State::Failed(why.clone()), ..it });
        let edits = failed.map(|it| it.revised(&rows)).unwrap_or_default();
        std::future::ready(Ok::<_, Failure>((edits, ())))
    };
    while broker.change_table(Table::Connectors, decide).await.is_err() {
        sleep(REPORT_PAUSE).await;
    }
}

impl Context {
    pub(crate) fn recovered(&self, part: Option<PartitionId>) {
        self.troubles.send_if_modified(|all| all.remove(&part).is_some());
    }

    /// Keeps one of the troubles in the table, where any node's status finds it.
    pub(crate) async fn report_troubles(&self) {
        let node = self.broker().id();
        let (mut troubles, key) =
            (self.troubles.subscribe(), self.definition.note(&format!("{TROUBLE}{node}")));
        loop {
            let trouble = troubles.borrow_and_update().values().next().cloned();
            let stored = self.change(|rows, now| {
                let is_news = now.revision == self.definition.revision
                    && store::get::<String>(rows, &key) != trouble;
                let edit =
                    trouble.as_ref().map_or((key.clone(), None), |it| store::put(key.clone(), it));
                Ok((Vec::from_iter(is_news.then_some(edit)), is_news))
            });
            let stored = stored.await;
            if let (Ok(true), Some(why)) = (&stored, &trouble) {
                tracing::warn!("Connector {} is retrying: {}. {MORE}", self.name(), headline(why));
            }
            sleep(REPORT_PAUSE).await;
            if stored.is_ok() {
                // It cannot close, since `self` holds a sender.
                _ = troubles.changed().await;
            }
        }
    }
}
