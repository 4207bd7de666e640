//! Ids for idempotent producers, from blocks that the controller gives this node.

use std::ops::Range;

use millrace_metadata::{Request, Response};
use millrace_wire::ProducerId;
use tokio::sync::Mutex;

use crate::{Broker, Caller, Error};

/// What is left of the latest block.
#[derive(Default)]
pub(crate) struct ProducerIds(Mutex<Range<ProducerId>>);

impl Broker {
    /// An id that the cluster has never given out, across restarts too.
    pub async fn new_producer_id(&self, caller: &Caller) -> Result<ProducerId, Error> {
        self.authorize_idempotence(caller)?;
        let mut block = self.producer_ids.0.lock().await;
        if block.is_empty() {
            *block = match self.quorum.propose(Request::AllocateProducerIds).await? {
                Response::ProducerIds(ids) => ids,
                other => unreachable!("a request for producer ids is not answered with {other:?}"),
            };
        }
        let id = block.start;
        block.start = ProducerId(id.0 + 1);
        Ok(id)
    }
}
