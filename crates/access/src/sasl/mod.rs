//! SASL: both sides of each mechanism, as messages in and messages out.
//!
//! A node's side starts at [`Exchange`], and a client's at [`Login`].

mod client;
mod credential;
mod exchange;
mod failures;
mod jwks;
mod oauth;
mod password;
mod plain;
mod scram;

pub use client::Login;
pub use credential::Credential;
pub use exchange::{Exchange, Identity, Realm, Reason, Rejection, Step};
pub use failures::Failures;
pub use jwks::KeySet;
pub use password::{check_password, salted_password, set_password, verifier};
