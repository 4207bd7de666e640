//! A client's side of one login.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_metadata::{Scram, Verifier};
use millrace_settings::Mechanism;
use subtle::ConstantTimeEq;

use super::password::{client_key, hmac, salted_password, verifier};
use super::scram::{escape, field, xor};
use super::{Reason, Rejection};

/// A server may not make a client hash for longer than this.
const MAX_ITERATIONS: u32 = 1_000_000;
const HEADER: &str = "n,,";

pub struct Login {
    first: String,
    awaited: Awaited,
}

enum Awaited {
    /// An empty message.
    Consent,
    Challenge {
        scram: Scram,
        password: String,
        nonce: String,
    },
    Signature(Vec<u8>),
}

impl Login {
    /// For OAUTHBEARER, `password` is the token, which names the user. `nonce` must be random.
    pub fn new(
        mechanism: Mechanism,
        user: &str,
        password: &str,
        nonce: [u8; 16],
    ) -> Result<Self, Rejection> {
        if user.contains('\0') || password.contains(['\0', '\x01']) {
            return Err(Reason::Malformed.of(user));
        }
        let at_once = |first| Self { first, awaited: Awaited::Consent };
        let scram = |scram| {
            let nonce = STANDARD.encode(nonce);
            let first = format!("{HEADER}n={},r={nonce}", escape(user));
            Self { first, awaited: Awaited::Challenge { scram, password: password.into(), nonce } }
        };
        Ok(match mechanism {
            Mechanism::Plain => at_once(format!("\0{user}\0{password}")),
            Mechanism::OAuthBearer => {
                at_once(format!("{HEADER}\x01auth=Bearer {password}\x01\x01"))
            }
            Mechanism::ScramSha256 => scram(Scram::Sha256),
            Mechanism::ScramSha512 => scram(Scram::Sha512),
        })
    }

    /// The message to send after the handshake.
    pub fn first(&self) -> Vec<u8> {
        self.first.clone().into_bytes()
    }

    /// The next message to send, or `None` when the client is in. It may take milliseconds.
    pub fn answer(&mut self, message: &[u8]) -> Result<Option<Vec<u8>>, Rejection> {
        let message = str::from_utf8(message).map_err(|_| Reason::Malformed)?;
        match &self.awaited {
            Awaited::Consent if message.is_empty() => Ok(None),
            Awaited::Consent => Err(Reason::Token("was refused").into()),
            Awaited::Challenge { scram, password, nonce } => {
                let bare = &self.first[HEADER.len()..];
                let (proof, signature) = prove(*scram, password, nonce, bare, message)?;
                self.awaited = Awaited::Signature(signature);
                Ok(Some(proof.into_bytes()))
            }
            Awaited::Signature(expected) => {
                let given = STANDARD.decode(field(&mut message.split(','), "v=")?);
                let is_right = given.is_ok_and(|given| given.ct_eq(expected).into());
                if is_right { Ok(None) } else { Err(Reason::Server.into()) }
            }
        }
    }
}

/// The client's last message, and the signature that the server must answer with.
fn prove(
    scram: Scram,
    password: &str,
    own_nonce: &str,
    bare: &str,
    challenge: &str,
) -> Result<(String, Vec<u8>), Reason> {
    let mut fields = challenge.split(',');
    let nonce = field(&mut fields, "r=")?;
    let salt = STANDARD.decode(field(&mut fields, "s=")?).map_err(|_| Reason::Malformed)?;
    let iterations: u32 = field(&mut fields, "i=")?.parse().map_err(|_| Reason::Malformed)?;
    let is_sound = (Verifier::MIN_ITERATIONS..=MAX_ITERATIONS).contains(&iterations);
    if !is_sound || !nonce.starts_with(own_nonce) {
        return Err(Reason::Malformed);
    }
    let salted = salted_password(scram, password.as_bytes(), &salt, iterations);
    let keys = verifier(scram, &salted, &salt, iterations);
    let signed = format!("c={},r={nonce}", STANDARD.encode(HEADER));
    let transcript = format!("{bare},{challenge},{signed}");
    let signature = hmac(scram, &keys.stored_key, transcript.as_bytes());
    let proof = STANDARD.encode(xor(&client_key(scram, &salted), &signature));
    Ok((format!("{signed},p={proof}"), hmac(scram, &keys.server_key, transcript.as_bytes())))
}
