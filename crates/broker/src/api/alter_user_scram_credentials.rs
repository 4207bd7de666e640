use std::collections::BTreeMap;

use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};
use millrace_access::sasl::verifier;
use millrace_metadata::{Refusal, Scram, UserChange, UserFault};

use super::Call;
use super::admin::{code_and_message, text};
use crate::topics::on_accepted;
use crate::{Broker, Error};

/// Kafka's code for each mechanism.
pub(super) const MECHANISMS: [(i8, Scram); 2] = [(1, Scram::Sha256), (2, Scram::Sha512)];

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let deletions = request.deletions.iter().map(|deletion| {
        (deletion.name.as_str(), scram(deletion.mechanism).map(UserChange::RemoveVerifier))
    });
    let upsertions = request.upsertions.iter().map(|it| {
        let iterations = u32::try_from(it.iterations).unwrap_or(0);
        let set = |scram| {
            UserChange::SetVerifier(
                scram,
                verifier(scram, &it.salted_password, &it.salt, iterations),
            )
        };
        (it.name.as_str(), scram(it.mechanism).map(set))
    });
    let mut changes = BTreeMap::new();
    for (user, change) in deletions.chain(upsertions) {
        changes.entry(user).and_modify(|first| *first = Err(UserFault::Repeated)).or_insert(change);
    }
    let users: Vec<&str> = changes.keys().copied().collect();
    let screened = changes.into_iter().map(|(user, change)| match change {
        Ok(change) => Ok((user.to_owned(), vec![change])),
        Err(fault) => Err(Error::from(Refusal::User(fault))),
    });
    let screened = screened.collect();
    let outcomes =
        on_accepted(screened, |changes| broker.change_users(&call.caller, changes)).await;
    let results = users.into_iter().zip(outcomes).map(|(user, outcome)| {
        let (code, message) = code_and_message(&outcome);
        let result = AlterUserScramCredentialsResult::default().with_user(text(user));
        result.with_error_code(code).with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn scram(code: i8) -> Result<Scram, UserFault> {
    let known = MECHANISMS.into_iter().find(|(known, _)| *known == code);
    known.map(|(_, scram)| scram).ok_or(UserFault::Mechanism)
}
