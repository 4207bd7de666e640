//! Selecting ACLs, to list or to delete them.

use std::sync::Arc;

use millrace_metadata::{Acl, AclOperation, AclPattern, AclPermission, AclResource, Acls};

use super::WILDCARD;

/// What is `None` selects all. Anything else must be equal: `*` is no wildcard here.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub resource: Option<AclResource>,
    pub name: Option<String>,
    pub pattern: PatternFilter,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<AclOperation>,
    pub permission: Option<AclPermission>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PatternFilter {
    #[default]
    Any,
    Only(AclPattern),
    /// The ACLs that apply to a resource of the filter's name: by name, by prefix or as `*`.
    Match,
}

impl Filter {
    /// In order of name.
    pub fn select<'a>(&'a self, acls: &'a Acls) -> impl Iterator<Item = &'a Arc<Acl>> {
        let only = self.name.as_deref().filter(|_| self.pattern != PatternFilter::Match);
        acls.starting_at(only.unwrap_or_default())
            .take_while(move |acl| only.is_none_or(|name| *acl.name == *name))
            .filter(move |acl| self.matches(acl))
    }

    fn matches(&self, acl: &Acl) -> bool {
        let name = self.name.as_deref();
        let has_pattern = match (self.pattern, acl.pattern) {
            (PatternFilter::Any, _) => true,
            (PatternFilter::Only(wanted), pattern) => wanted == pattern,
            (PatternFilter::Match, AclPattern::Literal) => {
                name.is_none_or(|name| [name, WILDCARD].contains(&&*acl.name))
            }
            (PatternFilter::Match, AclPattern::Prefixed) => {
                name.is_none_or(|name| name.starts_with(&*acl.name))
            }
        };
        has_pattern
            && self.resource.is_none_or(|it| it == acl.resource)
            && self.principal.as_deref().is_none_or(|it| *it == *acl.principal)
            && self.host.as_deref().is_none_or(|it| *it == *acl.host)
            && self.operation.is_none_or(|it| it == acl.operation)
            && self.permission.is_none_or(|it| it == acl.permission)
    }
}
