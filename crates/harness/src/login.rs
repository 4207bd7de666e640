//! Logging a connection in by SASL, and the requests that manage SCRAM credentials.

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest,
};
use millrace_access::sasl::{Login, salted_password};
use millrace_metadata::Scram;
use millrace_settings::Mechanism;
use uuid::Uuid;

use crate::{Client, text};

/// The client's side of a login. For OAUTHBEARER, `password` is the token.
#[track_caller]
pub fn login(mechanism: &str, user: &str, password: &str) -> Login {
    let mechanism = Mechanism::named(mechanism).expect("a mechanism");
    Login::new(mechanism, user, password, Uuid::new_v4().into_bytes()).expect("credentials")
}

pub fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

pub fn authenticate(message: impl Into<Vec<u8>>) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(message.into().into())
}

/// `mechanism` is Kafka's code: 1 for SCRAM-SHA-256, and 2 for SCRAM-SHA-512.
pub fn set_credential(
    user: &str,
    mechanism: i8,
    password: &str,
) -> AlterUserScramCredentialsRequest {
    let (salt, iterations) = (Uuid::new_v4().into_bytes(), 4096);
    let scram = if mechanism == 2 { Scram::Sha512 } else { Scram::Sha256 };
    let salted = salted_password(scram, password.as_bytes(), &salt, iterations);
    let upsertion = ScramCredentialUpsertion::default()
        .with_name(text(user))
        .with_mechanism(mechanism)
        .with_iterations(iterations.cast_signed())
        .with_salt(salt.to_vec().into())
        .with_salted_password(salted.into());
    AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])
}

pub fn remove_credential(user: &str, mechanism: i8) -> AlterUserScramCredentialsRequest {
    let deletion = ScramCredentialDeletion::default().with_name(text(user));
    AlterUserScramCredentialsRequest::default()
        .with_deletions(vec![deletion.with_mechanism(mechanism)])
}

impl Client {
    /// Logs in, or logs in again. Returns the session's lifetime in milliseconds, or 0 for none.
    #[track_caller]
    pub fn log_in(&mut self, mechanism: &str, user: &str, password: &str) -> i64 {
        let last = self.try_log_in(mechanism, user, password);
        assert_eq!(last.error_code, 0, "{user} by {mechanism}: {:?}", last.error_message);
        last.session_lifetime_ms
    }

    /// Returns the last answer of the exchange.
    #[track_caller]
    pub fn try_log_in(
        &mut self,
        mechanism: &str,
        user: &str,
        password: &str,
    ) -> SaslAuthenticateResponse {
        assert_eq!(self.call(1, &handshake(mechanism)).error_code, 0, "{mechanism} is not enabled");
        let mut login = login(mechanism, user, password);
        let mut message = login.first();
        loop {
            let answer = self.call(2, &authenticate(message));
            if answer.error_code != 0 {
                return answer;
            }
            message = match login.answer(&answer.auth_bytes) {
                Ok(Some(next)) => next,
                Ok(None) => return answer,
                // The client acknowledges that its token was refused.
                Err(_) if mechanism == "OAUTHBEARER" => vec![1],
                Err(rejection) => panic!("the broker's side of the login is wrong: {rejection}"),
            };
        }
    }

    /// Gives `user` this password for both SCRAM mechanisms.
    #[track_caller]
    pub fn set_password(&mut self, user: &str, password: &str) {
        for mechanism in [1, 2] {
            let answer = self.call(0, &set_credential(user, mechanism, password));
            assert_eq!(answer.results[0].error_code, 0, "{answer:?}");
        }
    }
}
