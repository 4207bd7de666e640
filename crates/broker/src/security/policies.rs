//! Deciding by Cedar policies, changing them, and saying why something is denied.

use std::net::IpAddr;
use std::sync::Arc;

use millrace_access::acl::Client;
use millrace_access::policy::{Policies, Question, Ruling, check_policy};
use millrace_access::{Operation, Principal, Resource};
use millrace_metadata::{AccessPolicies, Image, Refusal, Request, Tags, UserFault};
use parking_lot::Mutex;

use crate::{Broker, Caller, Error};

/// Compiled when a user of HTTP first needs them, so they cost nothing where there is none.
#[derive(Default)]
pub(crate) struct CompiledPolicies(Mutex<Arc<Policies>>);

impl CompiledPolicies {
    fn of(&self, image: &Image) -> Arc<Policies> {
        let mut policies = self.0.lock();
        if !policies.are_of(image.access_policies()) {
            *policies = Arc::new(policies.following(image.access_policies()));
        }
        Arc::clone(&policies)
    }
}

/// Whether somebody may do something, and what decides that.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub is_allowed: bool,
    pub reason: String,
}

impl Broker {
    /// Gives `then` what the policies say, or returns `None` if the user is gone. With `new_tags`, it
    /// is about a resource that is being created.
    pub(super) fn consult_policies<T>(
        &self,
        user: &str,
        asked: (Operation, Resource<'_>),
        new_tags: Option<&Tags>,
        then: impl FnOnce(Ruling, &Question<'_>) -> T,
    ) -> Option<T> {
        let ((operation, resource), new_tags) = match super::sinks::changes_sink_group(asked) {
            true => ((Operation::Alter, Resource::Cluster), None),
            false => (asked, new_tags),
        };
        let (image, none, resource) = (self.image(), Tags::new(), self.governing(resource));
        let roles = &image.users().get(user)?.roles;
        let tags = new_tags
            .unwrap_or_else(|| crate::tags::bearer(resource).map_or(&none, |it| image.tags(&it)));
        let creating = new_tags.is_some() || operation == Operation::Create;
        let question = Question { user, roles, operation, resource, tags, creating };
        Some(then(self.policies.of(&image).decide(&question), &question))
    }

    pub fn list_policies(&self, caller: &Caller) -> Result<AccessPolicies, Error> {
        self.authorize(caller, Operation::Read, Resource::Cluster)?;
        Ok(self.image().access_policies().clone())
    }

    /// Creates or replaces a policy, or with `None` deletes it.
    pub async fn set_policy(
        &self,
        caller: &Caller,
        name: String,
        cedar: Option<String>,
    ) -> Result<(), Error> {
        self.authorize(caller, Operation::Alter, Resource::Cluster)?;
        if let Some(cedar) = &cedar {
            check_policy(cedar).map_err(|why| Error::invalid(why.to_string()))?;
        }
        Ok(self.administer(caller, Request::SetAccessPolicy { name, cedar }).await.map(drop)?)
    }

    /// What the policies say of `user`. Users may always ask about themselves.
    pub fn explain_policies(
        &self,
        caller: &Caller,
        user: &str,
        asked: (Operation, Resource<'_>),
    ) -> Result<Explanation, Error> {
        if caller.principal != Principal::Http(user.into()) {
            self.authorize(caller, Operation::Read, Resource::Cluster)?;
        }
        let explanation = self.consult_policies(user, asked, None, |ruling, question| {
            Explanation { is_allowed: ruling.is_allowed(), reason: ruling.explain(question) }
        });
        Ok(explanation.ok_or(Refusal::User(UserFault::Unknown))?)
    }

    /// What the ACLs say of a Kafka client.
    pub fn explain_acls(
        &self,
        caller: &Caller,
        (user, host): (&str, IpAddr),
        (operation, resource): (Operation, Resource<'_>),
    ) -> Result<Explanation, Error> {
        self.authorize(caller, Operation::Read, Resource::Cluster)?;
        let (operation, resource) = self.in_terms_of_acls(operation, resource);
        let client = Client { user, host: host.to_canonical() };
        let is_allowed = self.enforcer.allows(client, operation, resource);
        let why = self.enforcer.explain(self.image().acls(), client, operation, resource);
        let may = if is_allowed { "may" } else { "may not" };
        let reason = format!("User:{user} at {host} {may} {operation} {resource}: {why}.");
        Ok(Explanation { is_allowed, reason })
    }
}
