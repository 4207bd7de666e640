//! Acknowledging records, on its own or as the first part of a fetch.

use std::collections::BTreeMap;

use millrace_access::Operation;
use millrace_coordinator::share::{Acknowledgements, ShareError};
use millrace_wire::PartitionId;

use super::session::{CLOSING, Session};
use super::table::Promise;
use super::{ShareAnswer, ShareRequest};
use crate::{Broker, Caller, Error, TopicKey};

/// Acknowledgements that have taken effect or were refused, and are not yet known to be stored.
pub(super) struct Acknowledging(Vec<(PartitionId, Result<Promise, Error>)>);

impl Acknowledging {
    pub async fn stored(self, session: &Session) -> BTreeMap<PartitionId, Result<(), Error>> {
        session.pool.stirred.notify_one();
        let mut outcomes = BTreeMap::new();
        for (id, promise) in self.0 {
            outcomes.insert(id, async { promise?.kept().await }.await);
        }
        outcomes
    }
}

impl Broker {
    /// Accepts, releases, rejects or renews records that a member holds, and returns once that is
    /// committed. Each partition's verdicts take effect together or not at all.
    pub async fn share_acknowledge(
        &self,
        caller: &Caller,
        request: ShareRequest<'_>,
    ) -> Result<ShareAnswer, ShareError> {
        self.authorize_group(caller, Operation::Read, request.group)
            .map_err(|_| ShareError::Denied)?;
        let rules = self.shares.rules(&self.group_config(request.group).sharing);
        let session = self.shares.resume(caller, &request, rules)?;
        let acknowledged =
            self.start_acknowledging(caller, &session, request).stored(&session).await;
        Ok(ShareAnswer { lock_ms: rules.lock_ms, acknowledged, fetched: BTreeMap::new() })
    }

    /// It also closes the session, if the request says so.
    pub(super) fn start_acknowledging(
        &self,
        caller: &Caller,
        session: &Session,
        request: ShareRequest<'_>,
    ) -> Acknowledging {
        let each = request.acknowledgements.into_iter();
        let promises =
            each.map(|(id, verdicts)| (id, self.apply(caller, session, id, verdicts))).collect();
        if request.epoch == CLOSING {
            session.close();
        }
        Acknowledging(promises)
    }

    fn apply(
        &self,
        caller: &Caller,
        session: &Session,
        id: PartitionId,
        verdicts: Result<Acknowledgements, ShareError>,
    ) -> Result<Promise, Error> {
        self.authorize_topic(caller, Operation::Read, TopicKey::Id(id.topic))?;
        let epoch = self.partitions.led(TopicKey::Id(id.topic), id.index, None)?.epoch;
        let (verdicts, table) = (verdicts?, &mut session.pool.state.lock().table);
        let token = table.token(id).ok_or(ShareError::NotOpen)?;
        table.is_open_in(token, epoch);
        let outcome = table.change(token, |partition, now, rules| {
            let outcome = partition.acknowledge(now, rules, session.holder, &verdicts);
            (outcome, outcome.is_ok())
        });
        outcome.ok_or(ShareError::NotOpen)??;
        Ok(table.post(token))
    }
}
