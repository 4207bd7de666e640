//! A node's part in the fleet: its driver, and a keeper for each instance that it manages.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use millrace_broker::{Broker, Fault, FaultKind, Table};
use tokio::time::sleep;

use crate::driver::{Driver, DriverError};
use crate::keeper::{Keeper, replace};
use crate::record::Record;
use crate::remote::{self, Remote};

const SURVEY_PAUSE: Duration = Duration::from_millis(500);

pub struct Fleet {
    pub(crate) driver: Box<dyn Driver>,
    pub(crate) http: reqwest::Client,
    broker: Arc<Broker>,
}

impl Fleet {
    pub async fn open(broker: Arc<Broker>) -> Result<Self, DriverError> {
        let driver = crate::open_driver(&broker.settings().fleet).await?;
        Ok(Self { driver, http: remote::client().map_err(DriverError)?, broker })
    }

    /// Never returns. Dropping it leaves the instances running.
    pub async fn run(&self) {
        let (mut kept, mut keepers) = (BTreeSet::new(), FuturesUnordered::new());
        let mut survey = Box::pin(self.survey());
        loop {
            tokio::select! {
                biased;
                Some(name) = keepers.next() => drop(kept.remove::<String>(&name)),
                names = &mut survey => {
                    survey.set(self.survey());
                    let new = names.into_iter().filter(|name| kept.insert(name.clone()));
                    keepers.extend(new.map(|name| self.keep(name)));
                }
            }
        }
    }

    async fn keep(&self, name: String) -> String {
        Keeper::new(self, &self.broker, &name).run().await;
        name
    }

    async fn survey(&self) -> Vec<String> {
        sleep(SURVEY_PAUSE).await;
        let names = self.own_instances().await;
        names
            .inspect_err(|fault| tracing::debug!("cannot list the instances: {fault}"))
            .unwrap_or_default()
    }

    /// It takes over those of a node that is down, if the driver reaches them. Otherwise it takes only
    /// the deleted ones of a node that has left the cluster, which nobody else would ever forget.
    async fn own_instances(&self) -> Result<Vec<String>, Fault> {
        let (broker, mut names) = (&*self.broker, Vec::new());
        let own = broker.id().0;
        for (name, record) in Record::all(&broker.read_table(Table::Instances).await?)? {
            let is_orphan = match record.manager_is_alive(&broker.image()) {
                Some(true) => false,
                None if record.is_deleted() => true,
                _ => !self.driver.is_local(),
            };
            if record.manager == own {
                names.push(name);
            } else if is_orphan && broker.check_ready().is_ok() {
                let taken = Record { manager: own, ..record.clone() };
                replace(broker, &name, &record, Some(&taken)).await?;
            }
        }
        Ok(names)
    }

    /// The API of one of the instance's brokers that served a moment ago.
    pub(crate) fn remote<'a>(&'a self, record: &'a Record) -> Result<Remote<'a>, Fault> {
        if self.driver.is_local() && record.manager != self.broker.id().0 {
            let message = format!("The instance runs beside node {}. Ask that.", record.manager);
            return Err(Fault::new(FaultKind::Conflict, message));
        }
        let message = "No broker of the instance serves now.";
        let address = record.status.apis.first();
        let address = address.ok_or_else(|| Fault::new(FaultKind::Unavailable, message))?;
        Ok(Remote { http: &self.http, address, token: &record.credentials.admin_token })
    }
}
