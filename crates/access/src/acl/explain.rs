//! Says which ACLs, or which setting, a decision rests on.

use std::sync::Arc;

use millrace_metadata::{Acl, AclPermission, Acls};
use millrace_settings::Authorizer;

use super::rules::Rules;
use super::{Client, Filter, PatternFilter, bit, kind_of};
use crate::{Operation, Resource};

/// It searches all ACLs, and so is not for deciding.
pub fn explain(
    authorizer: &Authorizer,
    acls: &Acls,
    client: Client<'_>,
    operation: Operation,
    resource: Resource<'_>,
) -> String {
    if authorizer.super_users.contains(client.user) {
        return "the user is in super.users".to_owned();
    }
    let filter = Filter {
        resource: Some(kind_of(resource)),
        name: Some(resource.name().to_owned()),
        pattern: PatternFilter::Match,
        ..Filter::default()
    };
    let of_resource = Vec::from_iter(filter.select(acls));
    let applies = |acl: &&Arc<Acl>| {
        let mut alone = Rules::default();
        alone.insert(acl);
        let verdict = alone.verdict(client);
        (verdict.allowed | verdict.denied) & bit(operation) != 0
    };
    let applying = of_resource.iter().copied().filter(applies);
    match applying.min_by_key(|acl| acl.permission == AclPermission::Allow) {
        Some(acl) => format!("the ACL \"{acl}\" decides"),
        None if of_resource.is_empty() => format!(
            "the resource has no ACL, and allow.everyone.if.no.acl.found is {}",
            authorizer.allows_everyone
        ),
        None => "no ACL of the resource allows that to this user at this address".to_owned(),
    }
}
