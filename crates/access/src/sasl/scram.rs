//! A node's side of SCRAM (RFC 5802), without channel binding, which Kafka's clients lack.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_metadata::Scram;
use subtle::ConstantTimeEq;

use super::password::{hash, hmac};
use super::{Credential, Identity, Realm, Reason, Rejection};

/// A client that has been sent its challenge.
#[derive(Clone)]
pub(super) struct Challenged {
    user: String,
    credential: Credential,
    nonce: String,
    /// The messages so far, which both sides sign.
    transcript: String,
}

impl Challenged {
    pub fn start(realm: &Realm, scram: Scram, message: &str) -> Result<(Self, String), Rejection> {
        let (acting_as, bare) = split_header(message)?;
        let mut fields = bare.split(',');
        let user = unescape(field(&mut fields, "n=")?)?;
        let theirs = field(&mut fields, "r=")?;
        if fields.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err(Reason::DelegationToken.of(&user));
        }
        if acting_as.is_some_and(|other| other != user) {
            return Err(Reason::OtherIdentity.of(&user));
        }
        let credential = Credential::or_decoy(&realm.users, realm.cluster, &user, scram);
        let nonce = format!("{theirs}{}", STANDARD.encode(realm.nonce));
        let salt = STANDARD.encode(&credential.verifier.salt);
        let challenge = format!("r={nonce},s={salt},i={}", credential.verifier.iterations);
        let transcript = format!("{bare},{challenge}");
        Ok((Self { user, credential, nonce, transcript }, challenge))
    }

    /// Checks the client's proof, and gives the node's own.
    pub fn finish(self, message: &str) -> Result<(Identity, String), Rejection> {
        let Self { user, credential, nonce, transcript } = self;
        let (signed, proof) = split_proof(message, &nonce).map_err(|reason| reason.of(&user))?;
        let (scram, verifier) = (credential.scram, &credential.verifier);
        let transcript = format!("{transcript},{signed}");
        let signature = hmac(scram, &verifier.stored_key, transcript.as_bytes());
        let is_proved: bool =
            hash(scram, &xor(&proof, &signature)).ct_eq(&verifier.stored_key).into();
        if !is_proved || proof.len() != signature.len() {
            return Err(Reason::Credentials.of(&user));
        }
        let own = STANDARD.encode(hmac(scram, &verifier.server_key, transcript.as_bytes()));
        let identity =
            Identity { user: user.into(), credential: Some(credential), expires_ms: None };
        Ok((identity, format!("v={own}")))
    }
}

/// The authorization id of a GS2 header (RFC 5801), and what follows the header.
pub(super) fn split_header(message: &str) -> Result<(Option<String>, &str), Reason> {
    match message.splitn(3, ',').collect::<Vec<_>>()[..] {
        ["n" | "y", "", rest] => Ok((None, rest)),
        ["n" | "y", id, rest] => {
            Ok((Some(unescape(id.strip_prefix("a=").ok_or(Reason::Malformed)?)?), rest))
        }
        _ => Err(Reason::Malformed),
    }
}

fn split_proof<'a>(message: &'a str, nonce: &str) -> Result<(&'a str, Vec<u8>), Reason> {
    let (signed, proof) = message.rsplit_once(",p=").ok_or(Reason::Malformed)?;
    let mut fields = signed.split(',');
    field(&mut fields, "c=")?;
    // Older librdkafka puts its own nonce in front once more.
    if !field(&mut fields, "r=")?.ends_with(nonce) {
        return Err(Reason::Malformed);
    }
    Ok((signed, STANDARD.decode(proof).map_err(|_| Reason::Malformed)?))
}

/// The value of the next field, which must start with `name` and not be empty.
pub(super) fn field<'a>(
    fields: &mut impl Iterator<Item = &'a str>,
    name: &str,
) -> Result<&'a str, Reason> {
    let value = fields.next().and_then(|field| field.strip_prefix(name));
    value.filter(|value| !value.is_empty()).ok_or(Reason::Malformed)
}

pub(super) fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

pub(super) fn escape(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

fn unescape(escaped: &str) -> Result<String, Reason> {
    let name = escaped.replace("=2C", ",").replace("=3D", "=");
    if escape(&name) == escaped { Ok(name) } else { Err(Reason::Malformed) }
}
