//! The audit log: who logged in, who was refused, and who changed what.

use crate::{Broker, Caller};

/// What the audit log records. No field may hold a secret.
#[derive(Clone, Debug)]
pub enum AuditEvent {
    /// The caller proved who it is.
    LoggedIn { mechanism: String },
    /// `user` is who the caller claimed to be, or empty.
    LoginFailed { mechanism: String, user: String, reason: String },
    /// `operation` is such as `Read`, and `resource` such as `Topic:orders`.
    Denied { operation: String, resource: String },
    /// An administrative change that took effect.
    Changed { action: &'static str, resource: String, detail: String },
}

impl Broker {
    /// Records `event`. It never waits and never fails.
    pub fn audit(&self, caller: &Caller, event: AuditEvent) {
        tracing::debug!(principal = ?caller.principal, host = %caller.host, ?event, "Audited");
    }
}
