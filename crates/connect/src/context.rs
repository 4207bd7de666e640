//! What a running connector has of its node.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use millrace_broker::{Broker, Caller, RowEdit, Rows, Table};
use millrace_budget::{Budget, Charge};
use millrace_registry::Registry;
use millrace_wire::PartitionId;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use uuid::Uuid;

use crate::config::Checked;
use crate::store::{self, Definition, EPOCH, SAVED};
use crate::{Failure, Message};

const MAX_SAVED_BYTES: usize = 64 << 10;

/// Why each partition, or with `None` the whole of the work, is being retried.
pub(crate) type Troubles = BTreeMap<Option<PartitionId>, String>;

#[derive(Clone)]
pub struct Context {
    broker: Arc<Broker>,
    caller: Caller,
    /// The part of the node's memory that all connectors may take together.
    share: Budget,
    pub(crate) registry: Registry,
    pub(crate) definition: Arc<Definition>,
    pub(crate) checked: Arc<Checked>,
    pub(crate) troubles: watch::Sender<Troubles>,
    /// `None` outside a source's run.
    epoch: Option<u64>,
}

/// Memory that counts against the node's budget until this drops.
pub struct Reserved([Charge; 2]);

impl Reserved {
    /// Counts `bytes` more that are already in use.
    pub fn add(&mut self, bytes: usize) {
        self.0.iter_mut().for_each(|charge| charge.add(bytes));
    }
}

impl Context {
    pub(crate) fn new(
        broker: &Arc<Broker>,
        share: &Budget,
        definition: Definition,
    ) -> Result<Self, String> {
        Ok(Self {
            broker: Arc::clone(broker),
            caller: Caller::node(),
            registry: Registry::new(Arc::clone(broker)),
            share: share.clone(),
            checked: Arc::new(Checked::new(&definition.kind, &definition.config)?),
            definition: Arc::new(definition),
            troubles: watch::Sender::default(),
            epoch: None,
        })
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// The node itself. Rights were checked when the connector was made.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// A connector that is deleted and made again has another.
    pub fn id(&self) -> Uuid {
        self.definition.id
    }

    /// The number of this run of a source, above that of every earlier one. Outside a run it is 0.
    pub fn epoch(&self) -> u64 {
        self.epoch.unwrap_or_default()
    }

    /// Whether the connector's filter lets `message` pass.
    pub fn admits(&self, message: &Message) -> bool {
        self.checked.filter.as_ref().is_none_or(|filter| filter.admits(message))
    }

    /// Waits until `bytes` fit in the connectors' quarter of the node's memory. Wait for no more
    /// while holding some.
    pub async fn reserve(&self, bytes: usize) -> Reserved {
        Reserved([self.share.reserve(bytes).await, self.broker.budget().charge(bytes)])
    }

    /// Counts `bytes` that are already in use, or that must not wait.
    pub(crate) fn charge(&self, bytes: usize) -> Reserved {
        Reserved([self.share.charge(bytes), self.broker.budget().charge(bytes)])
    }

    pub(crate) fn share(&self) -> &Budget {
        &self.share
    }

    /// A source calls it whenever it gets on, which ends the shown error and the back-off.
    pub fn healthy(&self) {
        self.recovered(None);
    }

    /// What a source last saved.
    pub async fn saved<T: DeserializeOwned>(&self) -> Result<Option<T>, Failure> {
        let rows = self.broker.read_table(Table::Connectors).await?;
        let saved = rows.get(&self.definition.note(SAVED)).map(|it| serde_json::from_slice(it));
        saved.transpose().map_err(|why| Failure::fatal(format!("its state is unreadable: {why}")))
    }

    /// Stores a source's state, unless a later run has begun. Outside a run it deposes the present
    /// one, and another starts.
    pub async fn save(&self, state: &impl Serialize) -> Result<(), Failure> {
        let json = serde_json::to_vec(state).map_err(Failure::fatal)?;
        if json.len() > MAX_SAVED_BYTES {
            return Err(Failure::fatal(format!("its state is over {MAX_SAVED_BYTES} bytes")));
        }
        let row: RowEdit = (self.definition.note(SAVED), Some(json.into()));
        self.change(|rows, definition| {
            let (key, latest) = self.latest_epoch(rows);
            let mut edits = match self.epoch {
                Some(own) if own == latest => Vec::new(),
                Some(_) => return Err(Failure::retry("another node has taken over")),
                None => [definition.revised(rows), vec![store::put(key, &(latest + 1))]].concat(),
            };
            edits.push(row.clone());
            Ok((edits, ()))
        })
        .await
    }

    /// Changes a source's notes, unless a later run has begun or the connector has changed.
    pub(crate) async fn change_in_run(
        &self,
        edits: impl Fn(&Rows) -> Vec<RowEdit>,
    ) -> Result<(), Failure> {
        self.change(|rows, now| {
            let is_current = now.revision == self.definition.revision
                && self.epoch == Some(self.latest_epoch(rows).1);
            let edits = is_current.then(|| (edits(rows), ()));
            edits.ok_or_else(|| Failure::retry("another run has taken over"))
        })
        .await
    }

    /// The context of a source's new run, which deposes all before it.
    pub(crate) async fn take_over(&self) -> Result<Self, Failure> {
        let epoch = self.change(|rows, definition| {
            if definition.revision != self.definition.revision {
                return Err(Failure::retry("the connector has changed"));
            }
            let (key, latest) = self.latest_epoch(rows);
            Ok((vec![store::put(key, &(latest + 1))], latest + 1))
        });
        Ok(Self { epoch: Some(epoch.await?), ..self.clone() })
    }

    fn latest_epoch(&self, rows: &Rows) -> (String, u64) {
        let key = self.definition.note(EPOCH);
        let latest = store::get(rows, &key).unwrap_or_default();
        (key, latest)
    }

    /// Changes the table, while the connector exists. `decide` gets its newest definition.
    pub(crate) async fn change<T>(
        &self,
        decide: impl Fn(&Rows, Definition) -> Result<(Vec<RowEdit>, T), Failure>,
    ) -> Result<T, Failure> {
        let decide = |rows: Rows| {
            let definition = self.definition.latest(&rows);
            let definition = definition.ok_or_else(|| Failure::retry("the connector was deleted"));
            ready(definition.and_then(|it| decide(&rows, it)))
        };
        self.broker.change_table(Table::Connectors, decide).await
    }
}
