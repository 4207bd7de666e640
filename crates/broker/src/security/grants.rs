//! [`Broker::authorize`] in the forms that operations need: for a topic's id, with a coordinator's
//! errors, and where Kafka takes either of two grants.

use millrace_access::acl::Client;
use millrace_access::{Operation, Principal, Resource};
use millrace_coordinator::GroupError;
use millrace_coordinator::transactions::TransactionError;

use crate::{Broker, Caller, Error, TopicKey};

impl Caller {
    /// For the steps of an operation that has been authorized as a whole.
    pub(crate) fn cleared(&self) -> Self {
        Self { principal: Principal::Node, ..self.clone() }
    }
}

impl Broker {
    /// Whether anything at all can be denied to `caller`.
    pub(crate) fn restricts(&self, caller: &Caller) -> bool {
        match caller.principal {
            Principal::Node | Principal::Administrator => false,
            Principal::Kafka(_) => self.enforcer.is_on(),
            Principal::Http(_) => true,
        }
    }

    /// An id that is unknown here is refused as that, since its topic could appear at any moment.
    pub(crate) fn authorize_topic(
        &self,
        caller: &Caller,
        operation: Operation,
        topic: TopicKey<'_>,
    ) -> Result<(), Error> {
        let reads_table = || operation == Operation::Read && self.is_table(topic);
        match topic {
            _ if !self.restricts(caller) && !reads_table() => Ok(()),
            TopicKey::Name(name) => self.authorize(caller, operation, Resource::Topic(name)),
            TopicKey::Id(_) => {
                let topic = self.partitions.topic(topic)?;
                self.authorize(caller, operation, Resource::Topic(&topic.metadata.name))
            }
        }
    }

    /// Whether `caller` may know that the topic exists.
    pub(crate) fn shows_topic(&self, caller: &Caller, topic: TopicKey<'_>) -> bool {
        let may = |name: &str| self.may(caller, Operation::Describe, Resource::Topic(name));
        match topic {
            _ if !self.restricts(caller) => true,
            TopicKey::Name(name) => may(name),
            TopicKey::Id(_) => self.partitions.topic(topic).is_ok_and(|it| may(&it.metadata.name)),
        }
    }

    /// In ACLs, some operations on the cluster stand for the same on every topic or group. A policy
    /// says what it means, so this never holds for one.
    pub(crate) fn holds_cluster_acl(&self, caller: &Caller, operation: Operation) -> bool {
        matches!(caller.principal, Principal::Kafka(_))
            && self.may(caller, operation, Resource::Cluster)
    }

    pub(crate) fn authorize_creation(&self, caller: &Caller, topic: &str) -> Result<(), Error> {
        if self.holds_cluster_acl(caller, Operation::Create) {
            return Ok(());
        }
        self.authorize(caller, Operation::Create, Resource::Topic(topic))
    }

    /// Whoever may write to some topic may have a producer id.
    pub(crate) fn authorize_idempotence(&self, caller: &Caller) -> Result<(), Error> {
        if let Principal::Kafka(user) = &caller.principal
            && (self.holds_cluster_acl(caller, Operation::IdempotentWrite)
                || self.enforcer.allows_some_write(Client { user, host: caller.host }))
        {
            return Ok(());
        }
        self.authorize(caller, Operation::IdempotentWrite, Resource::Cluster)
    }

    pub(crate) fn authorize_markers(&self, caller: &Caller) -> Result<(), Error> {
        if self.holds_cluster_acl(caller, Operation::ClusterAction) {
            return Ok(());
        }
        self.authorize(caller, Operation::Alter, Resource::Cluster)
    }

    pub(crate) fn authorize_group(
        &self,
        caller: &Caller,
        operation: Operation,
        group: &str,
    ) -> Result<(), GroupError> {
        self.authorize(caller, operation, Resource::Group(group)).map_err(|_| GroupError::Denied)
    }

    /// For a topic that a request to a group names.
    pub(crate) fn authorize_in_group(
        &self,
        caller: &Caller,
        operation: Operation,
        topic: &str,
    ) -> Result<(), GroupError> {
        self.authorize(caller, operation, Resource::Topic(topic))
            .map_err(|_| GroupError::TopicDenied)
    }

    pub(crate) fn authorize_transaction(
        &self,
        caller: &Caller,
        operation: Operation,
        id: &str,
    ) -> Result<(), TransactionError> {
        self.authorize(caller, operation, Resource::TransactionalId(id))
            .map_err(|_| TransactionError::Denied)
    }
}
