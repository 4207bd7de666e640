//! The one table of users. It holds hashes, and nothing that anybody could log in with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use imbl::OrdMap;
use kafka_protocol::ResponseError;
use millrace_wire::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Record;

const MAX_USERS: usize = 100_000;
const MAX_NAME_BYTES: usize = 255;
const MAX_TOKENS: usize = 100;
const MAX_SESSIONS: usize = 16;
const MAX_SALT_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// With any of these the user can log in by SASL.
    pub verifiers: BTreeMap<Scram, Verifier>,
    pub roles: BTreeSet<Role>,
    /// For HTTP, oldest first.
    pub tokens: Vec<Token>,
    /// Only a password that was set over HTTP does. Were it otherwise, whoever may set passwords by
    /// Kafka's protocol could take any user's roles.
    pub password_opens_console: bool,
    /// Logins to the console, oldest first.
    pub sessions: Vec<Session>,
}

/// The hash function of a SCRAM mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scram {
    Sha256,
    Sha512,
}

impl Scram {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];
}

/// What RFC 5802 has a server keep of a password.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verifier {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

impl Verifier {
    pub const MIN_ITERATIONS: u32 = 4096;
    pub const MAX_ITERATIONS: u32 = 16_384;
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// Names it in lists and for revoking. It is no secret.
    pub id: String,
    /// The SHA-256 of the token.
    pub hash: [u8; 32],
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// Covers the cookie and the credential that opened the session, which so ends with that.
    pub hash: [u8; 32],
    pub expires: Timestamp,
}

/// One step of a change to a user. All but the first two need the user to exist.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UserChange {
    /// Refused if the user exists.
    Create,
    /// Creates the user if need be, as Kafka's API does.
    SetVerifier(Scram, Verifier),
    /// A user that is left with nothing goes too.
    RemoveVerifier(Scram),
    SetRoles(BTreeSet<Role>),
    /// Drops the user's tokens that had expired when this one was created.
    AddToken(Token),
    /// By its id.
    RemoveToken(String),
    Remove,
    /// Lets the present password open the console.
    AdmitPassword,
    /// Ends the oldest session if the user has too many.
    OpenSession(Session),
    CloseSession([u8; 32]),
    /// Changes nothing, and so only insists that the user exists.
    Require,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum UserFault {
    #[error("a user's name must have 1 to {MAX_NAME_BYTES} bytes, and no control character")]
    Name,
    #[error("the user exists already")]
    Exists,
    #[error("there is no such user")]
    Unknown,
    #[error("the user has no such credential")]
    NoVerifier,
    #[error("the user has no such token")]
    NoToken,
    #[error(
        "a credential must have {} to {} iterations",
        Verifier::MIN_ITERATIONS,
        Verifier::MAX_ITERATIONS
    )]
    Iterations,
    #[error("a credential's salt must have 1 to {MAX_SALT_BYTES} bytes")]
    Salt,
    #[error("the cluster may hold at most {MAX_USERS} users")]
    TooManyUsers,
    #[error("a user may have at most {MAX_TOKENS} tokens: revoke one first")]
    TooManyTokens,
    #[error("the mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512")]
    Mechanism,
    #[error("one request may name a user only once")]
    Repeated,
}

impl UserFault {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::Name | Self::Iterations | Self::Salt => ResponseError::UnacceptableCredential,
            Self::Exists | Self::Repeated => ResponseError::DuplicateResource,
            Self::Unknown | Self::NoVerifier | Self::NoToken => ResponseError::ResourceNotFound,
            Self::TooManyUsers | Self::TooManyTokens => ResponseError::PolicyViolation,
            Self::Mechanism => ResponseError::UnsupportedSaslMechanism,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Users {
    by_name: OrdMap<Arc<str>, Arc<User>>,
    names_by_token: OrdMap<[u8; 32], Arc<str>>,
}

impl Users {
    pub fn get(&self, name: &str) -> Option<&Arc<User>> {
        self.by_name.get(name)
    }

    /// In order of name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &Arc<User>)> {
        self.by_name.iter()
    }

    /// The token with this hash, expired or not, and its user.
    pub fn by_token(&self, hash: &[u8; 32]) -> Option<(&Arc<str>, &User, &Token)> {
        let name = self.names_by_token.get(hash)?;
        let user = self.get(name)?;
        Some((name, user, user.tokens.iter().find(|token| token.hash == *hash)?))
    }

    /// Whether the two share their storage, which says at no cost that no user differs.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.by_name.ptr_eq(&other.by_name)
    }

    /// What `changes` make of the user.
    pub(crate) fn changed(
        &self,
        name: &str,
        changes: Vec<UserChange>,
    ) -> Result<Option<User>, UserFault> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(UserFault::Name);
        }
        let before = self.get(name).map(|user| User::clone(user));
        let is_full = before.is_none() && self.by_name.len() >= MAX_USERS;
        match changes.into_iter().try_fold(before, |user, change| change.applied_to(user))? {
            Some(_) if is_full => Err(UserFault::TooManyUsers),
            after => Ok(after),
        }
    }

    pub(crate) fn set(&mut self, name: &Arc<str>, user: Option<&Arc<User>>) {
        let before = match user {
            Some(user) => self.by_name.insert(Arc::clone(name), Arc::clone(user)),
            None => self.by_name.remove(name),
        };
        for token in before.iter().flat_map(|user| &user.tokens) {
            self.names_by_token.remove(&token.hash);
        }
        for token in user.iter().flat_map(|user| &user.tokens) {
            self.names_by_token.insert(token.hash, Arc::clone(name));
        }
    }

    pub(crate) fn to_records(&self) -> impl Iterator<Item = Record> {
        self.iter().map(|(name, user)| Record::UserChanged {
            name: Arc::clone(name),
            user: Some(Arc::clone(user)),
        })
    }
}

impl UserChange {
    fn applied_to(self, user: Option<User>) -> Result<Option<User>, UserFault> {
        let mut user = match (&self, user) {
            (Self::Create, Some(_)) => return Err(UserFault::Exists),
            (_, Some(user)) => user,
            (Self::Create | Self::SetVerifier(..), None) => User::default(),
            (_, None) => return Err(UserFault::Unknown),
        };
        match self {
            Self::Create | Self::Require => {}
            Self::SetVerifier(scram, verifier) => {
                let iterations = Verifier::MIN_ITERATIONS..=Verifier::MAX_ITERATIONS;
                if !iterations.contains(&verifier.iterations) {
                    return Err(UserFault::Iterations);
                }
                if !(1..=MAX_SALT_BYTES).contains(&verifier.salt.len()) {
                    return Err(UserFault::Salt);
                }
                user.verifiers.insert(scram, verifier);
                user.password_opens_console = false;
            }
            Self::RemoveVerifier(scram) => {
                user.verifiers.remove(&scram).ok_or(UserFault::NoVerifier)?;
                user.password_opens_console = false;
                return Ok(Some(user).filter(|user| *user != User::default()));
            }
            Self::SetRoles(roles) => user.roles = roles,
            Self::AddToken(token) => {
                user.tokens.retain(|old| old.expires.is_none_or(|at| at > token.created));
                if user.tokens.len() >= MAX_TOKENS {
                    return Err(UserFault::TooManyTokens);
                }
                user.tokens.push(token);
            }
            Self::RemoveToken(id) => {
                let place = user.tokens.iter().position(|token| token.id == id);
                user.tokens.remove(place.ok_or(UserFault::NoToken)?);
            }
            Self::Remove => return Ok(None),
            Self::AdmitPassword => user.password_opens_console = true,
            Self::OpenSession(session) => {
                user.sessions.drain(..user.sessions.len().saturating_sub(MAX_SESSIONS - 1));
                user.sessions.push(session);
            }
            Self::CloseSession(hash) => user.sessions.retain(|session| session.hash != hash),
        }
        Ok(Some(user))
    }
}
