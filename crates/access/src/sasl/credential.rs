//! The stored verifier that a login is checked against, or the decoy for a user without one.

use millrace_metadata::{ClusterId, Scram, Users, Verifier};

use super::password::{SALT_BYTES, hash, hmac};

/// How many users are looked at for a verifier that a decoy can resemble.
const MAX_MODELS: usize = 100;
const BASE_36: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";

#[derive(Clone, Debug)]
pub struct Credential {
    pub(super) scram: Scram,
    pub(super) verifier: Verifier,
}

impl Credential {
    /// The user's own, or else one that no password fits, so that both logins take the same course.
    pub(super) fn or_decoy(users: &Users, cluster: ClusterId, user: &str, scram: Scram) -> Self {
        let decoy = decoy(users, cluster, user, scram);
        Self { scram, verifier: stored(users, user, scram).cloned().unwrap_or(decoy) }
    }

    /// Whether `user` still has it, unchanged.
    pub fn is_held_by(&self, user: &str, users: &Users) -> bool {
        stored(users, user, self.scram) == Some(&self.verifier)
    }
}

fn stored<'a>(users: &'a Users, user: &str, scram: Scram) -> Option<&'a Verifier> {
    users.get(user)?.verifiers.get(&scram)
}

/// SCRAM shows the salt to anybody. So it is the same on every node and at every attempt, and has the
/// shape of a real one, which depends on the tool that made it: Java's are in base 36.
fn decoy(users: &Users, cluster: ClusterId, user: &str, scram: Scram) -> Verifier {
    let model = users.iter().take(MAX_MODELS).find_map(|(_, user)| user.verifiers.get(&scram));
    let block = |number: u8| {
        hmac(scram, cluster.0.as_bytes(), &[[number].as_slice(), user.as_bytes()].concat())
    };
    let len = model.map_or(SALT_BYTES, |model| model.salt.len());
    let mut salt: Vec<u8> = (0..=u8::MAX).flat_map(block).take(len).collect();
    if model.is_some_and(|model| model.salt.iter().all(|byte| BASE_36.contains(byte))) {
        salt.iter_mut().for_each(|byte| *byte = BASE_36[usize::from(*byte) % BASE_36.len()]);
    }
    let iterations = model.map_or(Verifier::MIN_ITERATIONS, |model| model.iterations);
    // Nothing is known to hash to zeros.
    let zeros = vec![0; hash(scram, &[]).len()];
    Verifier { salt, iterations, stored_key: zeros.clone(), server_key: zeros }
}
