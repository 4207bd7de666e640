//! All connectors at a glance, for metrics and the list of risks. Those are needed most in an outage,
//! so what cannot be found out quickly is left out.

use std::time::Duration;

use futures_util::future::join_all;
use millrace_access::{Operation, Resource};
use millrace_broker::Table;
use tokio::time::timeout;

use crate::Connectors;
use crate::status::{trouble, workers};
use crate::store::{Definition, State};

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Running,
    Retrying,
    Paused,
    Failed,
}

impl Condition {
    pub const ALL: [(Self, &str); 4] = [
        (Self::Running, "running"),
        (Self::Retrying, "retrying"),
        (Self::Paused, "paused"),
        (Self::Failed, "failed"),
    ];
}

pub struct Health {
    pub name: String,
    pub kind: String,
    pub condition: Condition,
    /// This and `expired` are known only after [`Connectors::measure`].
    pub lag: Option<i64>,
    /// Offsets that were deleted before they were delivered.
    pub expired: Option<i64>,
}

impl Connectors<'_> {
    /// Of those that the caller may describe, in order of name.
    pub async fn health(self) -> Vec<Health> {
        let Self { broker, caller } = self;
        let Ok(Ok(rows)) = timeout(PATIENCE, broker.read_table(Table::Connectors)).await else {
            return Vec::new();
        };
        let image = broker.image();
        let is_troubled = |it: &Definition| trouble(&rows, it, &workers(&image, it)).is_some();
        let seen = Definition::all(&rows)
            .filter(|it| broker.may(caller, Operation::Describe, Resource::Connector(&it.name)));
        seen.map(|it| {
            let condition = match it.state {
                State::Running if is_troubled(&it) => Condition::Retrying,
                State::Running => Condition::Running,
                State::Paused => Condition::Paused,
                State::Failed(_) => Condition::Failed,
            };
            Health { name: it.name, kind: it.kind, condition, lag: None, expired: None }
        })
        .collect()
    }

    pub async fn measure(self, all: &mut [Health]) {
        let asked = Vec::from_iter(all.iter().map(|it| timeout(PATIENCE, self.status(&it.name))));
        let answers = join_all(asked).await;
        for (health, answer) in all.iter_mut().zip(answers) {
            if let Ok(Ok(status)) = answer {
                health.lag = status.lag;
                health.expired = Some(status.expired.iter().map(|it| it.count).sum());
            }
        }
    }
}
