//! How a connector is doing, as any node can tell.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_access::{Operation, Resource};
use millrace_broker::{Caller, Fault, Rows, Table};
use millrace_metadata::{Image, Tags};
use millrace_wire::NodeId;
use serde_json::Value;
use tokio::time::timeout;

use crate::operations::find;
use crate::runtime::works_on;
use crate::store::{self, Definition, EXPIRED, Expired, State, TROUBLE};
use crate::{Connectors, Context, Failure, Keys, Plan, Progress, secrets};

/// After this, the status goes without its lag.
const PATIENCE: Duration = Duration::from_secs(5);
/// A target's refusal may quote the message.
const WITHHELD: &str = "the reason is shown only to those who may read the connector's topics";

pub struct Status {
    pub name: String,
    pub kind: String,
    /// Without its secrets.
    pub config: Keys,
    pub tags: Tags,
    pub state: State,
    /// Why it has failed, or else why some of its work is being retried.
    pub error: Option<String>,
    pub lag: Option<i64>,
    /// Where a sink keeps its positions.
    pub group: Option<String>,
    /// The live nodes that have some of its work.
    pub nodes: Vec<NodeId>,
    pub expired: Vec<Expired>,
    /// A source's own account.
    pub progress: Value,
}

impl Connectors<'_> {
    /// Those that the caller may describe, in order.
    pub async fn names(self) -> Result<Vec<String>, Fault> {
        let rows = self.broker.read_table(Table::Connectors).await?;
        let sees = |name: &String| {
            self.broker.may(self.caller, Operation::Describe, Resource::Connector(name))
        };
        Ok(Definition::all(&rows).map(|it| it.name).filter(sees).collect())
    }

    pub async fn status(self, name: &str) -> Result<Status, Fault> {
        self.broker.authorize(self.caller, Operation::Describe, Resource::Connector(name))?;
        self.outcome(name).await
    }

    /// The status, for a caller who has just changed the connector, and with that perhaps the right
    /// to describe it.
    pub async fn outcome(self, name: &str) -> Result<Status, Fault> {
        let (Self { broker, caller }, resource) = (self, Resource::Connector(name));
        let rows = broker.read_table(Table::Connectors).await?;
        let definition = find(&rows, name)?;
        let nodes = workers(&broker.image(), &definition);
        let mut status = Status {
            name: definition.name.clone(),
            kind: definition.kind.clone(),
            config: secrets::shown(&definition.config),
            tags: broker.tags_of(resource),
            state: definition.state.clone(),
            error: match &definition.state {
                State::Failed(why) => Some(why.clone()),
                _ => trouble(&rows, &definition, &nodes),
            },
            lag: None,
            group: None,
            nodes,
            expired: Vec::from_iter(noted_gaps(&rows, &definition).into_values()),
            progress: Value::Null,
        };
        if let Ok(context) = self.context(definition) {
            let reads = |name: &String| broker.may(caller, Operation::Read, Resource::Topic(name));
            if status.error.is_some() && !context.checked.topics.iter().all(reads) {
                status.error = Some(WITHHELD.to_owned());
            }
            _ = timeout(PATIENCE, status.measure(&context, &rows)).await;
        }
        if status.state != State::Running {
            status.nodes.clear();
        }
        Ok(status)
    }
}

/// The live nodes that may have some of its work.
pub(crate) fn workers(image: &Image, definition: &Definition) -> Vec<NodeId> {
    let live = image.brokers().map(|it| it.id).filter(|id| image.is_active(*id));
    live.filter(|id| works_on(image, definition, *id)).collect()
}

/// Why one of `nodes` is retrying.
pub(crate) fn trouble(rows: &Rows, definition: &Definition, nodes: &[NodeId]) -> Option<String> {
    nodes.iter().find_map(|node| store::get(rows, &definition.note(&format!("{TROUBLE}{node}"))))
}

/// By partition.
fn noted_gaps(rows: &Rows, definition: &Definition) -> BTreeMap<String, Expired> {
    let noted = rows.under(&definition.note(EXPIRED));
    noted
        .filter_map(|(id, json)| Some((id.to_owned(), serde_json::from_slice(json).ok()?)))
        .collect()
}

impl Status {
    async fn measure(&mut self, context: &Context, rows: &Rows) -> Result<(), Failure> {
        if let Plan::Source(source) = &context.checked.plan {
            let Progress { lag, detail } = source.progress(context).await?;
            (self.lag, self.progress) = (lag, detail);
            return Ok(());
        }
        let (broker, node, group) = (context.broker(), &Caller::node(), context.definition.group());
        self.group = Some(group.clone());
        let report = broker.report_group(node, &group).await?;
        let busy = report.consumers.iter().filter(|it| !it.partitions.is_empty());
        let busy = Vec::from_iter(busy.map(|it| it.name.to_string()));
        self.nodes.retain(|id| busy.contains(&format!("node-{id}")));

        let (mut gaps, mut lag) = (noted_gaps(rows, &context.definition), Some(0));
        for name in &context.checked.topics {
            let Ok(topic) = broker.describe_topic(node, name) else {
                self.error.get_or_insert_with(|| format!("topic '{name}' does not exist"));
                continue;
            };
            let place = report.topics.iter().find(|it| it.id == topic.id);
            let ids = Vec::from_iter(topic.partitions_with_ids().map(|(id, _)| id));
            let extents =
                broker.extents(node, topic.id, ids.iter().map(|id| id.index).collect()).await;
            for (id, extent) in ids.into_iter().zip(extents) {
                let Ok(extent) = extent else {
                    lag = None;
                    continue;
                };
                let cursor = place.and_then(|it| it.cursor(id.index)).unwrap_or(extent.earliest);
                lag = lag.map(|sum| sum + (extent.latest - cursor.max(extent.earliest)).max(0));
                // No lane comes to note this while the sink stands still, or if the partition is sealed.
                if cursor < extent.earliest {
                    let (count, end) = (extent.earliest - cursor, extent.earliest.0);
                    let gap = Expired { topic: name.clone(), partition: id.index.0, count, end };
                    let gap = gap.after(gaps.remove(&id.to_string()));
                    gaps.insert(id.to_string(), gap);
                }
            }
        }
        (self.lag, self.expired) = (lag, Vec::from_iter(gaps.into_values()));
        Ok(())
    }
}
