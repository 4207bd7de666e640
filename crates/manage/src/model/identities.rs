//! Users, their tokens, and policies.

use std::collections::BTreeSet;

use jiff::Timestamp;
pub use millrace_metadata::Role;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: String,
    /// For SASL and the console.
    pub password: Option<String>,
    /// Of `viewer`, `operator` and `admin`.
    #[serde(default, deserialize_with = "super::or_empty")]
    #[schema(value_type = Vec<String>)]
    pub roles: BTreeSet<Role>,
    /// Of its first token. By default 90 days; with 0 it never expires.
    pub lifetime_seconds: Option<u32>,
}

/// What is left out stays as it is.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserChange {
    /// Ends the connections and sessions that the old one opened.
    pub password: Option<String>,
    /// Replaces all of its roles.
    #[schema(value_type = Option<Vec<String>>)]
    pub roles: Option<BTreeSet<Role>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub name: String,
    #[schema(value_type = Vec<String>)]
    pub roles: BTreeSet<Role>,
    /// Whether it can log in by SASL.
    pub has_password: bool,
    /// False for a password that was set by Kafka's protocol.
    pub password_opens_console: bool,
    /// Oldest first.
    pub tokens: Vec<Token>,
}

/// Users in order of name.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UserPage {
    pub users: Vec<User>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// By default 90 days; with 0 it never expires.
    pub lifetime_seconds: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    /// Names it for revoking, and in the audit log. It is no secret.
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    /// It is not stored, and never shown again.
    pub token: String,
    pub id: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyText {
    /// One or more `permit` and `forbid` statements.
    pub cedar: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Policy {
    pub name: String,
    pub cedar: String,
    /// A role's policy, which cannot be changed.
    pub built_in: bool,
}

/// Policies in order of name.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyPage {
    pub policies: Vec<Policy>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}
