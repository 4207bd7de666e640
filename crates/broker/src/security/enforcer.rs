//! The ACLs that this node enforces, kept in step with the metadata.
//!
//! Every node says in the metadata whether it has an authorizer. One that has none takes another's,
//! so a setting that was forgotten on one node opens no door to the cluster. It says too whether
//! its clients log in, since any node's HTTP port answers for all of them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use millrace_access::acl::{Client, Index, explain};
use millrace_access::{Operation, Resource};
use millrace_metadata::{Acls, FeatureLevel, Image, Request};
use millrace_settings::Authorizer;
use parking_lot::RwLock;

use crate::Broker;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The version while there is no authorizer.
const OPEN: u64 = 0;

pub(crate) struct Enforcer {
    version: AtomicU64,
    state: RwLock<State>,
}

struct State {
    authorizer: Option<Authorizer>,
    index: Index,
    changes: u64,
}

impl Default for Enforcer {
    /// It denies everything until it has seen the metadata.
    fn default() -> Self {
        let state =
            State { authorizer: Some(Authorizer::default()), index: Index::default(), changes: 1 };
        Self { version: AtomicU64::new(state.changes), state: RwLock::new(state) }
    }
}

impl Enforcer {
    /// A decision holds for as long as this is what it was before the decision was made.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub fn is_on(&self) -> bool {
        self.version() != OPEN
    }

    pub fn allows(&self, client: Client<'_>, operation: Operation, resource: Resource<'_>) -> bool {
        self.decide(|index, authorizer| index.allows(authorizer, client, operation, resource))
    }

    pub fn allows_some_write(&self, client: Client<'_>) -> bool {
        self.decide(|index, authorizer| index.allows_some_write(authorizer, client))
    }

    pub fn explain(
        &self,
        acls: &Acls,
        client: Client<'_>,
        operation: Operation,
        resource: Resource<'_>,
    ) -> String {
        let authorizer = self.state.read().authorizer.clone();
        match authorizer {
            Some(authorizer) => explain(&authorizer, acls, client, operation, resource),
            None => "no node has authorizer.class.name, so every client may do anything".to_owned(),
        }
    }

    fn decide(&self, ask: impl FnOnce(&Index, &Authorizer) -> bool) -> bool {
        !self.is_on() || {
            let state = self.state.read();
            state.authorizer.as_ref().is_none_or(|authorizer| ask(&state.index, authorizer))
        }
    }
}

impl Broker {
    /// Puts the ACLs of `image` into force, in place of those of `before`.
    pub(crate) fn adopt_acls(&self, image: &Image, before: &Image) {
        let others = image.acls().authorizers().filter(|(node, _)| *node != self.id());
        let borrowed = others.map(|(_, authorizer)| authorizer).next();
        let authorizer = self.settings().authorizer.as_ref().or(borrowed);
        let state = &mut *self.enforcer.state.write();
        let has_other_acls = state.index.follow(before.acls(), image.acls());
        if has_other_acls || state.authorizer.as_ref() != authorizer {
            state.authorizer = authorizer.cloned();
            state.changes += 1;
            let version = if authorizer.is_some() { state.changes } else { OPEN };
            self.enforcer.version.store(version, Ordering::Release);
        }
    }

    /// Tells the cluster of this node's authorizer and logins, and the log of whatever looks like a mistake.
    pub(crate) async fn declare_guards(&self) {
        let (mut images, mut warned) = (self.images(), None);
        loop {
            let image = images.borrow_and_update().clone();
            let doubt = self.doubt_about_acls(&image);
            if let Some(doubt) = doubt.as_ref().filter(|_| doubt != warned) {
                tracing::warn!("{doubt}");
            }
            warned = doubt;
            if let Some(declaration) = self.due_declaration(&image) {
                if self.propose(declaration).await.is_err() {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            } else if images.changed().await.is_err() {
                return;
            }
        }
    }

    fn due_declaration(&self, image: &Image) -> Option<Request> {
        let (node, acls) = (self.id(), image.acls());
        let (own, has_logins) = (self.settings().authorizer.as_ref(), self.has_logins());
        let declared = acls.authorizers().find(|(it, _)| *it == node).map(|(_, it)| it);
        if image.feature_level() < FeatureLevel(3) {
            None
        } else if declared != own {
            Some(Request::DeclareAuthorizer { node, authorizer: own.cloned() })
        } else {
            let is_stale = acls.nodes_with_logins().any(|it| it == node) != has_logins;
            is_stale.then_some(Request::DeclareLogins { node, has_logins })
        }
    }

    fn doubt_about_acls(&self, image: &Image) -> Option<String> {
        let (settings, acls) = (self.settings(), image.acls());
        let own = settings.authorizer.as_ref();
        let other = acls.authorizers().find(|(node, it)| *node != self.id() && Some(*it) != own);
        let has_logins = settings.listeners.iter().any(|it| it.protocol.has_sasl());
        Some(match (own, other) {
            (Some(_), Some((node, _))) => format!(
                "Node {node} has other super.users or allow.everyone.if.no.acl.found than this one, \
                 so what a client may do depends on the node that it asks"
            ),
            (None, Some((node, _))) => format!(
                "This node has no authorizer.class.name, and enforces ACLs with the settings of \
                 node {node}. They are off only when no node has an authorizer"
            ),
            (Some(_), None) if image.feature_level() < FeatureLevel(3) => {
                "No ACL can be stored, and nodes without an authorizer stay open, until \
                 `millrace cluster upgrade` has been run"
                    .to_owned()
            }
            (None, None) if self.has_logins() && image.feature_level() < FeatureLevel(3) => {
                "Every Kafka client that logs in may do anything, because no node has \
                 authorizer.class.name. HTTP on loopback stays open on nodes without logins \
                 until `millrace cluster upgrade` has been run"
                    .to_owned()
            }
            (None, None) if acls.count() > 0 => {
                "The cluster's ACLs are not enforced, because no node has authorizer.class.name"
                    .to_owned()
            }
            (None, None) if has_logins => {
                "Every Kafka client that logs in may do anything, because no node has \
                 authorizer.class.name"
                    .to_owned()
            }
            _ => return None,
        })
    }
}
