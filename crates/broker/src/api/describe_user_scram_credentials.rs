use std::collections::BTreeSet;

use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use millrace_metadata::{Refusal, User, UserFault};

use super::Call;
use super::admin::{code_and_message, repeated, text};
use super::alter_user_scram_credentials::MECHANISMS;
use crate::{Broker, Error};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let named: Vec<&str> = request.users.iter().flatten().map(|user| user.name.as_str()).collect();
    let users = broker.scram_users(&call.caller).await;
    let response = DescribeUserScramCredentialsResponse::default();
    let Ok(users) = &users else {
        let (code, message) = code_and_message(&users);
        let results = named.iter().map(|name| {
            let result = DescribeUserScramCredentialsResult::default().with_user(text(*name));
            result.with_error_code(code).with_error_message(message.clone())
        });
        let response = response.with_results(results.collect());
        return response.with_error_code(code).with_error_message(message);
    };
    if named.is_empty() {
        let holders = users.iter().filter(|(_, user)| !user.verifiers.is_empty());
        return response
            .with_results(holders.map(|(name, user)| describe(name, Ok(&**user))).collect());
    }
    let twice = repeated(named.iter().copied());
    let results = BTreeSet::from_iter(named).into_iter().map(|name| match users.get(name) {
        _ if twice.contains(name) => describe(name, Err(UserFault::Repeated)),
        Some(user) if !user.verifiers.is_empty() => describe(name, Ok(&**user)),
        _ => describe(name, Err(UserFault::NoVerifier)),
    });
    response.with_results(results.collect())
}

fn describe(name: &str, user: Result<&User, UserFault>) -> DescribeUserScramCredentialsResult {
    let user = user.map_err(|fault| Error::from(Refusal::User(fault)));
    let (code, message) = code_and_message(&user);
    let info = |(mechanism, scram)| {
        let iterations = user.as_ref().ok()?.verifiers.get(&scram)?.iterations.cast_signed();
        Some(CredentialInfo::default().with_mechanism(mechanism).with_iterations(iterations))
    };
    DescribeUserScramCredentialsResult::default()
        .with_user(text(name))
        .with_error_code(code)
        .with_error_message(message)
        .with_credential_infos(MECHANISMS.into_iter().filter_map(info).collect())
}
