//! What a type of source provides. The runtime runs it on one node at a time, and again after a failure.

use futures_util::future::BoxFuture;
use millrace_access::{Operation, Resource};
use millrace_broker::{Broker, Caller};
use serde_json::Value;

use crate::{Context, Failure};

/// A checked configuration. Making one does no I/O.
pub trait Source: Send + Sync {
    /// What whoever creates or changes the connector must be allowed. It then runs as the node.
    fn needs(&self) -> Vec<(Operation, Resource<'_>)>;

    /// Refuses a configuration that does not suit this cluster, when it is given.
    fn admit(&self, _broker: &Broker) -> Result<(), String> {
        Ok(())
    }

    /// Copies until it is dropped, which may be at any point. `Ok` says that nothing will ever be
    /// left to do. A deposed run may go on for a while, but [`Context::save`] refuses it.
    fn run<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<(), Failure>>;

    /// Asked on any node, whenever somebody wants the connector's status.
    fn progress<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Progress, Failure>>;

    /// Asked on any node, for a caller who has what [`Self::needs`]. Its context can save.
    fn promote<'a>(
        &'a self,
        _context: &'a Context,
        _caller: &'a Caller,
        _force: bool,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async { Err(Failure::fatal("only a kafka-source can be promoted")) })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// What is still to be copied, in the source's own unit.
    pub lag: Option<i64>,
    /// Shown as it is, as the status's `progress`.
    pub detail: Value,
}
