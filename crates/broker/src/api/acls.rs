//! What the handlers for ACLs have in common.

use kafka_protocol::protocol::StrBytes;
use millrace_access::acl::{Filter, PatternFilter};
use millrace_metadata::{AclOperation, AclPattern, AclPermission, AclResource};

use crate::Error;

const ANY: i8 = 1;
const MATCH: i8 = 2;

/// What a code of the request stands for.
pub(super) fn known<T>(what: &str, code: i8, from_code: fn(i8) -> Option<T>) -> Result<T, Error> {
    from_code(code).ok_or_else(|| Error::invalid(format!("an ACL cannot have the {what} {code}")))
}

fn unless_any<T>(what: &str, code: i8, from: fn(i8) -> Option<T>) -> Result<Option<T>, Error> {
    (code != ANY).then(|| known(what, code, from)).transpose()
}

pub(super) fn filter(
    [resource, pattern, operation, permission]: [i8; 4],
    texts: [&Option<StrBytes>; 3],
) -> Result<Filter, Error> {
    let [name, principal, host] = texts.map(|text| text.as_deref().map(str::to_owned));
    Ok(Filter {
        resource: unless_any("resource type", resource, AclResource::from_code)?,
        name,
        pattern: match pattern {
            ANY => PatternFilter::Any,
            MATCH => PatternFilter::Match,
            code => PatternFilter::Only(known("pattern type", code, AclPattern::from_code)?),
        },
        principal,
        host,
        operation: unless_any("operation", operation, AclOperation::from_code)?,
        permission: unless_any("permission", permission, AclPermission::from_code)?,
    })
}

/// Gives each item of a request its result. What fails the operation as a whole comes first.
pub(super) fn each<T: Clone>(
    parsed: Vec<Result<(), Error>>,
    outcome: Result<Vec<Result<T, Error>>, Error>,
) -> Vec<Result<T, Error>> {
    match outcome {
        Ok(results) => crate::topics::merge(parsed, results),
        Err(error) => vec![Err(error); parsed.len()],
    }
}
