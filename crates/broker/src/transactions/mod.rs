//! The operations on transactions, each put to the coordinator that `shards` runs for its id.
//!
//! Two things pass between nodes. A partition's leader asks the coordinator before it takes a
//! transaction's first write (`enlist`), and the coordinator has the leaders write the markers
//! (`ending`). Where lost data has broken that chain, the leaders ask again (`orphans`).

mod admin;
mod ending;
mod enlist;
mod machine;
mod orphans;
mod producing;

use std::sync::Arc;
use std::time::Duration;

use millrace_access::Operation;
use millrace_coordinator::Allowance;
use millrace_coordinator::transactions::{Config, Coordinator, Fate, TransactionError};
use millrace_metadata::Node;
use millrace_settings::Settings;
use millrace_wire::{PartitionId, ProducerId, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use self::ending::Marking;
use self::enlist::Enlistment;
use self::orphans::Inquiry;
use crate::features::TRANSACTION_VERSION;
use crate::shards::Shards;
use crate::{Broker, Caller};

/// How long a request waits for its id's previous transaction to end. That takes one round of
/// markers, while a client that is told to retry sleeps for tens of milliseconds.
const ENDING_PATIENCE: Duration = Duration::from_secs(1);
/// How long an answer waits for the records behind it.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// The most partitions in one transaction. Each record of an id names them all.
const MAX_PARTITIONS: usize = 100_000;

/// A node's transaction coordinators.
pub(crate) struct Transactions {
    config: Config,
    allowance: Allowance,
    shards: Shards<Coordinator>,
}

impl Transactions {
    pub(crate) fn new(settings: &Settings) -> Self {
        let config = Config {
            max_timeout_ms: settings.transaction_max_timeout_ms,
            expiration_ms: settings.transactional_id_expiration_ms,
            max_partitions: MAX_PARTITIONS,
        };
        Self {
            config,
            allowance: Allowance::new(settings.memory_max_bytes / 4),
            shards: Shards::default(),
        }
    }

    fn watch_memory(&self) {
        if self.allowance.take_warning() {
            let (used, limit) = (self.allowance.used_bytes(), self.allowance.limit_bytes());
            tracing::warn!(
                "transactional ids hold {used} of the {limit} bytes that they may, and new ones will \
                 soon be refused; lower transactional.id.expiration.ms or raise memory.max.bytes"
            );
        }
    }
}

/// What one node asks of another for a transaction.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Enlist(Enlistment),
    Mark(Marking),
    Inquire(Inquiry),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Enlisted(Result<(), TransactionError>),
    /// The partitions in which the transaction is over.
    Marked(Vec<PartitionId>),
    Fates(Option<Vec<Fate>>),
}

impl Call {
    pub async fn serve(self, broker: &Broker) -> Answer {
        match self {
            Self::Enlist(enlistment) => Answer::Enlisted(enlistment.serve(broker).await),
            Self::Mark(marking) => Answer::Marked(marking.serve(broker).await),
            Self::Inquire(inquiry) => Answer::Fates(inquiry.serve(broker).await),
        }
    }
}

impl Broker {
    /// The node that coordinates each transactional id.
    pub async fn find_transaction_coordinators(
        &self,
        caller: &Caller,
        ids: &[&str],
    ) -> Vec<Result<Arc<Node>, TransactionError>> {
        let admit = |id: &str| {
            self.authorize_transaction(caller, Operation::Describe, id)?;
            self.check_transactions()
        };
        self.find_coordinators::<Coordinator>(ids, admit).await
    }

    fn check_transactions(&self) -> Result<(), TransactionError> {
        let is_finalized = TRANSACTION_VERSION.is_finalized(&self.image());
        if is_finalized { Ok(()) } else { Err(TransactionError::NeedsUpgrade) }
    }

    /// Puts a request to an id's coordinator, and returns the answer once it is safe to tell. It is
    /// put again when the previous transaction has ended, or with the producer id that it needs.
    async fn ask_transaction<T>(
        &self,
        caller: &Caller,
        id: &str,
        request: impl Fn(&mut Coordinator, Timestamp, Option<ProducerId>) -> Result<T, TransactionError>,
    ) -> Result<T, TransactionError> {
        self.authorize_transaction(caller, Operation::Write, id)?;
        self.check_transactions()?;
        let shard = self.shard_for::<Coordinator>(id).await?;
        let (mut spare, patience) = (None, Instant::now() + ENDING_PATIENCE);
        loop {
            let progressed = shard.progressed.notified();
            let held = shard.ask(self, |coordinator, now| request(coordinator, now, spare))?;
            let refusal = held.peek().as_ref().err().copied();
            match refusal {
                Some(TransactionError::Concurrent)
                    if timeout_at(patience, progressed).await.is_ok() => {}
                Some(error @ TransactionError::NeedsProducerId) => {
                    spare = Some(self.new_producer_id(&caller.cleared()).await.map_err(|_| error)?);
                }
                _ => return held.release(self, Instant::now() + COMMIT_TIMEOUT).await?,
            }
        }
    }
}
