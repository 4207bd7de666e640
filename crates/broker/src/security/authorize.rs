//! The one check that every operation makes.

use millrace_access::acl::Client;
use millrace_access::policy::{Question, Ruling};
use millrace_access::{Denial, Operation, Principal, Resource};
use millrace_metadata::{AUDIT_TOPIC, TABLE_TOPICS, Tags};
use millrace_range::INLET_PREFIX;

use crate::{AuditEvent, Broker, Caller, Error};

impl Broker {
    /// Refuses what `caller` was not granted. Call it before looking anything up, so that the
    /// answer does not tell whether the resource exists.
    pub fn authorize(
        &self,
        caller: &Caller,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Error> {
        if self.may(caller, operation, resource) {
            return Ok(());
        }
        Err(self.deny(caller, (operation, resource), None))
    }

    /// Decides as [`Self::authorize`] does and leaves no trace, for filtering lists.
    pub fn may(&self, caller: &Caller, operation: Operation, resource: Resource<'_>) -> bool {
        self.allows(caller, (operation, resource), None)
    }

    /// For creating a resource with `tags`, which are what policies see of it.
    pub fn authorize_new(
        &self,
        caller: &Caller,
        resource: Resource<'_>,
        tags: &Tags,
    ) -> Result<(), Error> {
        match self.lacks_to_create(caller, resource, tags) {
            Some(operation) => Err(self.deny(caller, (operation, resource), Some(tags))),
            None => Ok(()),
        }
    }

    /// The operation for whose lack [`Self::authorize_new`] would refuse.
    pub(crate) fn lacks_to_create(
        &self,
        caller: &Caller,
        resource: Resource<'_>,
        tags: &Tags,
    ) -> Option<Operation> {
        let tagging = (!tags.is_empty()).then_some(Operation::Tag);
        let mut needed = [Operation::Create].into_iter().chain(tagging);
        needed.find(|operation| !self.allows(caller, (*operation, resource), Some(tags)))
    }

    /// Whether Kafka's clients must say who they are, or are held to ACLs, on any node.
    pub fn guards_kafka(&self) -> bool {
        self.enforcer.is_on()
            || self.has_logins()
            || self.image().acls().nodes_with_logins().any(|node| node != self.id())
    }

    pub(super) fn has_logins(&self) -> bool {
        self.settings().listeners.iter().any(|it| it.authenticates())
    }

    fn allows(
        &self,
        caller: &Caller,
        asked: (Operation, Resource<'_>),
        new_tags: Option<&Tags>,
    ) -> bool {
        // Tables hold credentials, and each has a service that decides who sees what.
        if let (Operation::Read, Resource::Topic(name)) = asked
            && TABLE_TOPICS.contains(&name)
        {
            return caller.principal == Principal::Node;
        }
        match &caller.principal {
            Principal::Node | Principal::Administrator => true,
            Principal::Kafka(_) if super::sinks::changes_sink_group(asked) => false,
            Principal::Kafka(_) if !self.enforcer.is_on() => true,
            Principal::Kafka(user) => {
                let (operation, resource) = self.in_terms_of_acls(asked.0, asked.1);
                self.enforcer.allows(Client { user, host: caller.host }, operation, resource)
            }
            Principal::Http(user) => {
                self.consult_policies(user, asked, new_tags, |it, _| it.is_allowed()) == Some(true)
            }
        }
    }

    /// Records a denial. A user of HTTP is told the reason.
    #[cold]
    fn deny(
        &self,
        caller: &Caller,
        (operation, resource): (Operation, Resource<'_>),
        new_tags: Option<&Tags>,
    ) -> Error {
        let event =
            AuditEvent::Denied { operation: operation.to_string(), resource: resource.to_string() };
        self.audit(caller, event);
        let explain = |ruling: Ruling, question: &Question<'_>| ruling.explain(question);
        let reason = match &caller.principal {
            Principal::Http(user) => {
                self.consult_policies(user, (operation, resource), new_tags, explain)
            }
            _ => None,
        };
        reason
            .map_or_else(|| Denial { operation, kind: resource.kind() }.into(), Error::Unpermitted)
    }

    /// The audit log is for those who administer the cluster, whoever may read every topic.
    pub(super) fn in_terms_of_acls<'a>(
        &self,
        operation: Operation,
        resource: Resource<'a>,
    ) -> (Operation, Resource<'a>) {
        match (operation, resource) {
            (Operation::Read, Resource::Topic(AUDIT_TOPIC)) => {
                (Operation::Alter, Resource::Cluster)
            }
            _ => (operation, self.governing(resource)),
        }
    }

    /// An inlet is authorized as its topic. So is the name of one that does not exist, or the
    /// answer would tell which range topics there are.
    pub(super) fn governing<'a>(&self, resource: Resource<'a>) -> Resource<'a> {
        let Resource::Topic(name) = resource else { return resource };
        let is_ordinary = || {
            self.partitions
                .topic(crate::TopicKey::Name(name))
                .is_ok_and(|it| !it.metadata.is_inlet())
        };
        name.strip_prefix(INLET_PREFIX).filter(|_| !is_ordinary()).map_or(resource, Resource::Topic)
    }
}
