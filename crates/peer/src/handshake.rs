//! Mutual challenge and response.
//!
//! 1. Each end sends a greeting: `MLRC`, the oldest and newest version that it speaks, and a nonce.
//! 2. The caller sends its introduction with one HMAC-SHA256 for each of its secrets, over its role,
//!    both greetings, the callee's certificate if it has one, and the introduction.
//!    So a proof is of no use on another connection, or sent back.
//! 3. If any proof holds under any of the callee's secrets, the callee answers in kind. Otherwise it
//!    answers with no introduction and no proof: a stranger learns nothing that depends on a secret.
//!
//! The greeting never changes. Any other change here, or to a service's messages, needs a new version.

use std::ops::RangeInclusive;

use hmac::{Hmac, KeyInit, Mac};
use millrace_settings::Secret;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Identity, PeerError, Service, Stream, receive, send};

const MAGIC: &[u8; 4] = b"MLRC";
const VERSIONS: RangeInclusive<u16> = 1..=1;

/// The most that a stranger can make this node read.
const MAX_FRAME_BYTES: usize = 1024;

pub(crate) type Nonce = [u8; 32];

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Introduction {
    pub service: Service,
    pub identity: Option<Identity>,
}

#[derive(Default, Serialize, Deserialize)]
struct Signed {
    introduction: Vec<u8>,
    proofs: Vec<[u8; 32]>,
}

#[derive(Clone, Copy)]
enum Role {
    Caller,
    Callee,
}

/// What both ends sign.
struct Challenge<'a> {
    secrets: &'a [Secret],
    /// The caller's, then the callee's.
    greetings: [Vec<u8>; 2],
    certificate: &'a [u8],
}

/// Returns the callee's introduction.
pub(crate) async fn call(
    stream: &mut Stream,
    certificate: &[u8],
    secrets: &[Secret],
    nonce: Nonce,
    own: &Introduction,
) -> Result<Introduction, PeerError> {
    let challenge = Challenge { secrets, certificate, greetings: greet(stream, nonce).await? };
    send(stream, &challenge.sign(Role::Caller, own)?).await?;
    challenge.check(Role::Callee, &receive(stream, MAX_FRAME_BYTES).await?)
}

/// Returns the caller's introduction.
pub(crate) async fn answer(
    stream: &mut Stream,
    certificate: &[u8],
    secrets: &[Secret],
    nonce: Nonce,
    identity: Option<Identity>,
) -> Result<Introduction, PeerError> {
    let [own, callers] = greet(stream, nonce).await?;
    let challenge = Challenge { secrets, certificate, greetings: [callers, own] };
    let checked = challenge.check(Role::Caller, &receive(stream, MAX_FRAME_BYTES).await?);
    let reply = match checked {
        Ok(Introduction { service, .. }) => {
            challenge.sign(Role::Callee, &Introduction { service, identity })?
        }
        Err(_) => Signed::default(),
    };
    send(stream, &reply).await?;
    checked
}

/// Returns this end's greeting, then the other's.
async fn greet(stream: &mut Stream, nonce: Nonce) -> Result<[Vec<u8>; 2], PeerError> {
    let versions = [VERSIONS.start().to_be_bytes(), VERSIONS.end().to_be_bytes()];
    let own = [MAGIC, versions.as_flattened(), &nonce].concat();
    stream.write_all(&own).await?;
    stream.flush().await?;

    let mut other = vec![0; own.len()];
    let (magic, rest) = other.split_at_mut(MAGIC.len());
    stream.read_exact(magic).await?;
    if magic != MAGIC {
        return Err(PeerError::Foreign);
    }
    stream.read_exact(rest).await?;
    let [oldest, newest] = [0, 2].map(|at| u16::from_be_bytes([rest[at], rest[at + 1]]));
    if oldest > *VERSIONS.end() || newest < *VERSIONS.start() {
        return Err(PeerError::Version { oldest, newest });
    }
    Ok([own, other])
}

impl Challenge<'_> {
    fn sign(&self, role: Role, introduction: &Introduction) -> Result<Signed, PeerError> {
        let introduction = postcard::to_stdvec(introduction).map_err(|_| PeerError::Malformed)?;
        let macs = self.macs(role, &introduction);
        let proofs = macs.map(|mac| mac.finalize().into_bytes().into()).collect();
        Ok(Signed { introduction, proofs })
    }

    fn check(&self, role: Role, signed: &Signed) -> Result<Introduction, PeerError> {
        // `verify_slice` takes the same time wherever a proof goes wrong.
        let proven = self
            .macs(role, &signed.introduction)
            .any(|mac| signed.proofs.iter().any(|proof| mac.clone().verify_slice(proof).is_ok()));
        if !proven {
            return Err(PeerError::Secret);
        }
        postcard::from_bytes(&signed.introduction).map_err(|_| PeerError::Malformed)
    }

    /// A node without secrets signs with the empty key, which no node with a secret accepts.
    fn macs(&self, role: Role, introduction: &[u8]) -> impl Iterator<Item = Hmac<Sha256>> {
        let keys = self.secrets.iter().map(Secret::reveal);
        keys.chain(self.secrets.is_empty().then_some("")).map(move |key| {
            Hmac::<Sha256>::new_from_slice(key.as_bytes())
                .expect("HMAC takes a key of any length")
                .chain_update([role as u8])
                .chain_update(&self.greetings[0])
                .chain_update(&self.greetings[1])
                .chain_update(self.certificate)
                .chain_update(introduction)
        })
    }
}
