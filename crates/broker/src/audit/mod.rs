//! The audit log: who logged in, who was refused, and who changed what.
//!
//! An event enters this node's [`Backlog`] at once, and `writer.rs` stores it in an internal topic a
//! moment later. `changes.rs` says what a change is, and `reader.rs` reads the topic back.

mod changes;
pub(crate) mod details;
mod reader;
mod writer;

use std::sync::atomic::{AtomicBool, Ordering};

use millrace_access::Principal;
use millrace_access::audit::{AuditEntry, AuditKind, Backlog};
use millrace_metadata::AUDIT_TOPIC;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::changes::{Change, Underway};
pub use self::reader::{AuditPage, AuditPosition};
use crate::{Broker, Caller};

/// What the audit log records beside changes. No field may hold a secret.
#[derive(Clone, Debug)]
pub enum AuditEvent {
    /// The caller proved who it is.
    LoggedIn { mechanism: String },
    /// `user` is who the caller claimed to be, or empty.
    LoginFailed { mechanism: String, user: String, reason: String },
    /// `operation` is such as `Read`, and `resource` such as `Topic:orders`.
    Denied { operation: String, resource: String },
}

#[derive(Default)]
pub(crate) struct Audit {
    is_wanted: AtomicBool,
    backlog: Mutex<Backlog>,
    added: Notify,
    drained: Notify,
}

impl Broker {
    /// Records `event`. It never waits and never fails.
    pub fn audit(&self, caller: &Caller, event: AuditEvent) {
        if !self.keeps_audit_log() {
            return;
        }
        let entry = self.entry_of(caller);
        self.enter(match event {
            AuditEvent::LoggedIn { mechanism } => {
                AuditEntry { kind: AuditKind::Login, action: mechanism, ..entry }
            }
            AuditEvent::LoginFailed { mechanism, user, reason } => AuditEntry {
                kind: AuditKind::FailedLogin,
                principal: if user.is_empty() { user } else { format!("User:{user}") },
                action: mechanism,
                detail: reason,
                ..entry
            },
            AuditEvent::Denied { operation, resource } => {
                AuditEntry { kind: AuditKind::Denial, action: operation, resource, ..entry }
            }
        });
    }

    /// Says that HTTP needs credentials, which is reason enough to keep the log.
    pub fn want_audit_log(&self) {
        self.audit.is_wanted.store(true, Ordering::Relaxed);
    }

    /// Where nobody has to say who they are, there is nothing to record, and no topic is made.
    fn keeps_audit_log(&self) -> bool {
        self.audit.is_wanted.load(Ordering::Relaxed)
            || self.guards_kafka()
            || self.image().topic(AUDIT_TOPIC).is_some()
    }

    fn entry_of(&self, caller: &Caller) -> AuditEntry {
        AuditEntry {
            time_ms: self.now().0,
            node: self.id().0,
            principal: match &caller.principal {
                Principal::Kafka(user) | Principal::Http(user) => format!("User:{user}"),
                Principal::Administrator => "Administrator".to_owned(),
                Principal::Node => "Node".to_owned(),
            },
            host: caller.host.to_string(),
            listener: caller.listener.to_string(),
            ..AuditEntry::default()
        }
    }

    fn enter(&self, entry: AuditEntry) {
        let mut backlog = self.audit.backlog.lock();
        backlog.add(entry);
        if !backlog.is_empty() {
            self.audit.added.notify_one();
        }
    }
}
