//! PLAIN (RFC 4616), for the users of the JAAS entry and the stored ones.

use millrace_metadata::Scram;
use subtle::ConstantTimeEq;

use super::password::{check_password, hash};
use super::{Identity, Realm, Reason, Rejection};

pub(super) fn check(realm: &Realm, message: &str) -> Result<Identity, Rejection> {
    let [acting_as, user, password] = message.splitn(4, '\0').collect::<Vec<_>>()[..] else {
        return Err(Reason::Malformed.into());
    };
    if user.is_empty() || password.is_empty() {
        return Err(Reason::Credentials.of(user));
    }
    if !acting_as.is_empty() && acting_as != user {
        return Err(Reason::OtherIdentity.of(user));
    }
    let identity = |credential| Identity { user: user.into(), credential, expires_ms: None };
    // Digests are compared, so that not even a length shows.
    let digest = |text: &str| hash(Scram::Sha256, text.as_bytes());
    let listed = realm.sasl.plain_users.get(user);
    if listed.is_some_and(|listed| digest(listed.reveal()).ct_eq(&digest(password)).into()) {
        return Ok(identity(None));
    }
    let credential = check_password(&realm.users, realm.cluster, user, password);
    Ok(identity(Some(credential.ok_or_else(|| Reason::Credentials.of(user))?)))
}
