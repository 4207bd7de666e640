//! Takes the progress of share-partitions from their leader to their group's coordinator.

use std::sync::Arc;

use millrace_access::Operation as Grant;
use millrace_coordinator::share::{Account, Declined, Posting};
use millrace_coordinator::{GroupError, partition_for};
use millrace_metadata::OFFSETS_TOPIC;
use serde::{Deserialize, Serialize};

use super::link::{Job, Request, Step};
use super::operations::Operation;
use crate::{Broker, Caller, Fault, FaultKind};

/// It may be repeated, since a posting's stamp keeps it from undoing a later one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Post {
    group: Arc<str>,
    postings: Vec<Posting>,
}

impl Operation for Post {
    const NEEDS: Option<Grant> = None;
    type Output = Vec<Result<Option<Account>, Declined>>;

    fn request(job: Job<Self>) -> Request {
        Request::Post(job)
    }

    async fn perform(broker: &Broker, job: Job<Self>) -> Vec<Result<Self::Output, Fault>> {
        let mut outcomes = Vec::new();
        for Step { operation: Self { group, postings }, .. } in job.steps {
            outcomes.push(broker.take_postings(&group, postings).await.map_err(
                |error| match error {
                    GroupError::NotCoordinator => Fault::new(FaultKind::Moving, error),
                    _ => Fault::new(FaultKind::Unavailable, error),
                },
            ));
        }
        outcomes
    }
}

impl Broker {
    /// Gives one outcome for each posting, once it is committed. It follows the coordinator through a
    /// failover.
    pub(crate) async fn post_to_coordinator(
        &self,
        caller: &Caller,
        group: &Arc<str>,
        postings: Vec<Posting>,
    ) -> Vec<Result<Option<Account>, Declined>> {
        let count = postings.len();
        let Some(topic) = self.image().topic(OFFSETS_TOPIC).cloned() else {
            return vec![Err(Declined::NoGroup); count];
        };
        let home = partition_for(group, topic.partitions.len());
        let step = (home, Post { group: Arc::clone(group), postings });
        let outcome = self.at_leaders(caller, topic.id, vec![step]).await.remove(0);
        outcome.unwrap_or_else(|_| vec![Err(Declined::Unavailable); count])
    }
}
