//! The one check that every operation makes.

use millrace_access::acl::Client;
use millrace_access::{Denial, Operation, Principal, Resource};
use millrace_range::INLET_PREFIX;

use crate::{Broker, Caller, Error};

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
        Err(Denial { operation, kind: resource.kind() }.into())
    }

    /// Decides as [`Self::authorize`] does and leaves no trace, for filtering lists.
    pub fn may(&self, caller: &Caller, operation: Operation, resource: Resource<'_>) -> bool {
        match &caller.principal {
            Principal::Node | Principal::Administrator => true,
            Principal::Kafka(user) => {
                let client = Client { user, host: caller.host };
                !self.enforcer.is_on()
                    || self.enforcer.allows(client, operation, self.governing(resource))
            }
            Principal::Http(_) => false,
        }
    }

    /// An inlet is authorized as its topic. So is the name of one that does not exist, or the
    /// answer would tell which range topics there are.
    fn governing<'a>(&self, resource: Resource<'a>) -> Resource<'a> {
        let Resource::Topic(name) = resource else { return resource };
        let is_ordinary = || {
            self.partitions
                .topic(crate::TopicKey::Name(name))
                .is_ok_and(|it| !it.metadata.is_inlet())
        };
        name.strip_prefix(INLET_PREFIX).filter(|_| !is_ordinary()).map_or(resource, Resource::Topic)
    }
}
