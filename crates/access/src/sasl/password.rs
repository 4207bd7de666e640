//! Verifiers: what is kept of a password (RFC 5802, section 3).
//!
//! As in Kafka, a password's bytes are used as they are, without SASLprep.

use hmac::{Hmac, KeyInit, Mac};
use millrace_metadata::{Scram, UserChange, Verifier};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

/// The changes that give a user this password, for PLAIN and both SCRAMs. `salt` must be random.
///
/// It takes milliseconds.
pub fn set_password(password: &str, salt: [u8; 16]) -> Vec<UserChange> {
    let change = |scram| {
        let iterations = Verifier::MIN_ITERATIONS;
        let salted = salted_password(scram, password.as_bytes(), &salt, iterations);
        UserChange::SetVerifier(scram, verifier(scram, &salted, &salt, iterations))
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

/// It takes milliseconds.
pub fn is_password(scram: Scram, verifier: &Verifier, password: &[u8]) -> bool {
    let salted = salted_password(scram, password, &verifier.salt, verifier.iterations);
    hash(scram, &client_key(scram, &salted)).ct_eq(&verifier.stored_key).into()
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
