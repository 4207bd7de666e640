//! A node's side of one login.

use std::sync::Arc;

use millrace_metadata::{ClusterId, Scram, Users};
use millrace_settings::{Mechanism, Sasl};

use super::scram::Challenged;
use super::{Credential, KeySet, oauth, plain};

/// How much of a name that somebody claims is kept.
const MAX_CLAIMED_BYTES: usize = 255;

/// All that one step of a login is decided on.
#[derive(Clone)]
pub struct Realm {
    pub sasl: Arc<Sasl>,
    pub users: Users,
    pub keys: Option<Arc<KeySet>>,
    pub cluster: ClusterId,
    pub now_ms: i64,
    /// Must be random.
    pub nonce: [u8; 16],
}

#[derive(Clone)]
pub struct Exchange {
    mechanism: Mechanism,
    challenged: Option<Challenged>,
}

pub enum Step {
    /// Send this, and pass the client's answer to the exchange.
    Challenge(Exchange, Vec<u8>),
    /// Send this, and the client is in.
    Accepted(Identity, Vec<u8>),
}

/// Who a client has proved to be.
#[derive(Debug)]
pub struct Identity {
    pub user: Arc<str>,
    /// The stored credential that the proof rests on.
    pub credential: Option<Credential>,
    /// When the proof ceases to hold.
    pub expires_ms: Option<i64>,
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Rejection {
    /// Who the client claimed to be, or empty.
    pub user: String,
    pub reason: Reason,
}

/// It quotes nothing that the other side sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("the SASL message is malformed")]
    Malformed,
    /// One reason for both, so that no answer can tell them apart.
    #[error("the user is unknown or the password is wrong")]
    Credentials,
    #[error("the authorization id must be the user's own name")]
    OtherIdentity,
    #[error("a connection cannot change its user or its mechanism")]
    Changed,
    #[error("Millrace has no delegation tokens")]
    DelegationToken,
    #[error("the mechanism is not enabled on this listener")]
    Mechanism,
    #[error("the token is signed by no known key")]
    UnknownKey,
    #[error("the token {0}")]
    Token(&'static str),
    #[error("the server does not know the password")]
    Server,
}

impl Reason {
    pub fn of(self, user: &str) -> Rejection {
        let user = user[..user.floor_char_boundary(MAX_CLAIMED_BYTES)].to_owned();
        Rejection { user, reason: self }
    }

    /// What RFC 7628 has a server send about a bad token, before it fails the login.
    pub fn last_challenge(self) -> Option<&'static str> {
        matches!(self, Self::UnknownKey | Self::Token(_)).then_some(r#"{"status":"invalid_token"}"#)
    }
}

impl From<Reason> for Rejection {
    fn from(reason: Reason) -> Self {
        reason.of("")
    }
}

impl Exchange {
    pub fn new(mechanism: Mechanism) -> Self {
        Self { mechanism, challenged: None }
    }

    /// Whether a step may take milliseconds. With SCRAM, that work is the client's.
    pub fn is_slow(&self) -> bool {
        matches!(self.mechanism, Mechanism::Plain | Mechanism::OAuthBearer)
    }

    pub fn step(self, realm: &Realm, message: &[u8]) -> Result<Step, Rejection> {
        let message = str::from_utf8(message).map_err(|_| Reason::Malformed)?;
        let scram = match self.mechanism {
            Mechanism::Plain => return Ok(Step::Accepted(plain::check(realm, message)?, vec![])),
            Mechanism::OAuthBearer => {
                return Ok(Step::Accepted(oauth::check(realm, message)?, vec![]));
            }
            Mechanism::ScramSha256 => Scram::Sha256,
            Mechanism::ScramSha512 => Scram::Sha512,
        };
        if let Some(challenged) = self.challenged {
            let (identity, signature) = challenged.finish(message)?;
            return Ok(Step::Accepted(identity, signature.into_bytes()));
        }
        let (challenged, challenge) = Challenged::start(realm, scram, message)?;
        let exchange = Self { mechanism: self.mechanism, challenged: Some(challenged) };
        Ok(Step::Challenge(exchange, challenge.into_bytes()))
    }
}
