//! Verifiers: what is kept of a password (RFC 5802, section 3).
//!
//! As in Kafka, a password's bytes are used as they are, without SASLprep.

use hmac::{Hmac, KeyInit, Mac};
use millrace_metadata::{ClusterId, Scram, UserChange, Users, Verifier};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use super::Credential;

pub(super) const SALT_BYTES: usize = 16;

/// The changes that give a user this password, for PLAIN and both SCRAMs. `seed` must be random.
///
/// It takes milliseconds.
pub fn set_password(password: &str, seed: [u8; 16]) -> Vec<UserChange> {
    let change = |scram| {
        let (hashed, iterations) = (hash(scram, &seed), Verifier::MIN_ITERATIONS);
        let salt = &hashed[..SALT_BYTES];
        let salted = salted_password(scram, password.as_bytes(), salt, iterations);
        UserChange::SetVerifier(scram, verifier(scram, &salted, salt, iterations))
    };
    Scram::ALL.map(change).into()
}

/// From a password that was salted elsewhere, as Kafka's admin clients send it.
pub fn verifier(scram: Scram, salted_password: &[u8], salt: &[u8], iterations: u32) -> Verifier {
    Verifier {
        salt: salt.to_vec(),
        iterations,
        stored_key: hash(scram, &client_key(scram, salted_password)),
        server_key: hmac(scram, salted_password, b"Server Key"),
    }
}

/// The stored credential that `password` fits. It takes milliseconds, for an unknown user too.
pub fn check_password(
    users: &Users,
    cluster: ClusterId,
    user: &str,
    password: &str,
) -> Option<Credential> {
    let stored = users.get(user).and_then(|user| user.verifiers.keys().next());
    let scram = stored.copied().unwrap_or(Scram::Sha256);
    let credential = Credential::or_decoy(users, cluster, user, scram);
    let Verifier { salt, iterations, stored_key, .. } = &credential.verifier;
    let salted = salted_password(scram, password.as_bytes(), salt, *iterations);
    bool::from(hash(scram, &client_key(scram, &salted)).ct_eq(stored_key)).then_some(credential)
}

pub fn salted_password(scram: Scram, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
    match scram {
        Scram::Sha256 => pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password, salt, iterations).into(),
        Scram::Sha512 => pbkdf2::pbkdf2_hmac_array::<Sha512, 64>(password, salt, iterations).into(),
    }
}

pub(super) fn client_key(scram: Scram, salted_password: &[u8]) -> Vec<u8> {
    hmac(scram, salted_password, b"Client Key")
}

pub(super) fn hash(scram: Scram, bytes: &[u8]) -> Vec<u8> {
    match scram {
        Scram::Sha256 => Sha256::digest(bytes).to_vec(),
        Scram::Sha512 => Sha512::digest(bytes).to_vec(),
    }
}

pub(super) fn hmac(scram: Scram, key: &[u8], message: &[u8]) -> Vec<u8> {
    fn of<M: KeyInit + Mac>(key: &[u8], message: &[u8]) -> Vec<u8> {
        let mac = <M as KeyInit>::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.chain_update(message).finalize().into_bytes().to_vec()
    }
    match scram {
        Scram::Sha256 => of::<Hmac<Sha256>>(key, message),
        Scram::Sha512 => of::<Hmac<Sha512>>(key, message),
    }
}
