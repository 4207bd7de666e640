//! Logins, decided without a connection.

#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod failures;
mod passwords;
mod tokens;

use millrace_access::sasl::{Exchange, Identity, Login, Realm, Reason, Step};
use millrace_metadata::{ClusterId, Users};
use millrace_settings::{Mechanism, Settings};

/// At second 1000, with no user and no key.
fn realm(settings: &[(&str, &str)]) -> Realm {
    let pairs = [&[("listeners", "SASL_PLAINTEXT://127.0.0.1:1")], settings].concat();
    Realm {
        sasl: Settings::load(pairs).unwrap().0.listeners[0].sasl.clone().unwrap(),
        users: Users::default(),
        keys: None,
        cluster: ClusterId::default(),
        now_ms: 1_000_000,
        nonce: [1; 16],
    }
}

fn log_in(
    realm: &Realm,
    mechanism: Mechanism,
    user: &str,
    password: &str,
) -> Result<Identity, Reason> {
    let mut login = Login::new(mechanism, user, password, [2; 16]).unwrap();
    let (mut exchange, mut message) = (Exchange::new(mechanism), login.first());
    loop {
        match exchange.step(realm, &message).map_err(|rejection| rejection.reason)? {
            Step::Challenge(next, challenge) => {
                (exchange, message) = (next, login.answer(&challenge).unwrap().unwrap());
            }
            Step::Accepted(identity, last) => {
                assert_eq!(login.answer(&last).unwrap(), None);
                return Ok(identity);
            }
        }
    }
}
