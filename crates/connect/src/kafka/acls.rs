//! Copies the source's ACLs, but for those that name a topic which is not selected.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeAclsRequest;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use millrace_access::acl::{Filter, PatternFilter};
use millrace_broker::{Broker, Caller};
use millrace_metadata::{
    Acl, AclOperation, AclPattern, AclPermission, AclResource, MAX_ACL_CHANGES,
};
use regex::RegexSet;

use super::findings::Findings;
use super::link::accepted;
use super::remote::Remote;
use crate::Failure;

const ANY: i8 = 1;

/// `copied` is what the last pass found at the source. What has gone from there since goes here too.
pub async fn reconcile(
    broker: &Broker,
    remote: &mut Remote,
    topics: &RegexSet,
    copied: &mut BTreeSet<Acl>,
    findings: &mut Findings,
) -> Result<(), Failure> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let answer = remote.call_any(&request).await?;
    if answer.error_code == ResponseError::SecurityDisabled.code() {
        return Ok(());
    }
    accepted(answer.error_code, "its ACLs, which `acls: false` would leave out")?;
    let mut theirs = BTreeSet::new();
    for resource in &answer.resources {
        for entry in &resource.acls {
            match acl(resource, entry) {
                Some(acl) => theirs.extend(concerns(&acl, topics).then_some(acl)),
                None => findings.note(format!(
                    "an ACL of {} on {} is of a kind that Millrace lacks",
                    entry.principal.as_str(),
                    resource.resource_name.as_str()
                )),
            }
        }
    }
    let caller = Caller::node();
    let revoked: Vec<_> = copied.difference(&theirs).map(exactly).collect();
    for filters in revoked.chunks(MAX_ACL_CHANGES) {
        broker.delete_acls(&caller, filters).await?;
    }
    *copied = theirs;
    if copied.is_empty() {
        return Ok(());
    }
    let ours = broker.list_acls(&caller, &Filter::default()).map_err(|why| {
        Failure::retry(format!("the source has ACLs, which `acls: false` would leave out: {why}"))
    })?;
    let ours: BTreeSet<Acl> = ours.into_iter().map(Arc::unwrap_or_clone).collect();
    let missing: Vec<Acl> = copied.difference(&ours).cloned().collect();
    findings.acls = copied.len();
    for acls in missing.chunks(MAX_ACL_CHANGES) {
        let outcomes = broker.create_acls(&caller, acls.to_vec()).await?;
        for (acl, outcome) in acls.iter().zip(outcomes) {
            if let Err(why) = outcome {
                findings.acls -= 1;
                findings.problem(format!("the ACL `{acl}` is refused: {why}"));
            }
        }
    }
    // It may have been revoked while the connector was not running.
    for acl in ours.difference(copied).filter(|it| concerns(it, topics)) {
        findings.note(format!("the ACL `{acl}` exists here, and not at the source"));
    }
    Ok(())
}

fn concerns(acl: &Acl, topics: &RegexSet) -> bool {
    let names_a_topic = acl.resource == AclResource::Topic && acl.pattern == AclPattern::Literal;
    !names_a_topic || &*acl.name == "*" || topics.is_match(&acl.name)
}

fn acl(resource: &DescribeAclsResource, entry: &AclDescription) -> Option<Acl> {
    Some(Acl {
        name: resource.resource_name.as_str().into(),
        resource: AclResource::from_code(resource.resource_type)?,
        pattern: AclPattern::from_code(resource.pattern_type)?,
        principal: entry.principal.as_str().into(),
        host: entry.host.as_str().into(),
        operation: AclOperation::from_code(entry.operation)?,
        permission: AclPermission::from_code(entry.permission_type)?,
    })
}

fn exactly(acl: &Acl) -> Filter {
    Filter {
        resource: Some(acl.resource),
        name: Some(acl.name.to_string()),
        pattern: PatternFilter::Only(acl.pattern),
        principal: Some(acl.principal.to_string()),
        host: Some(acl.host.to_string()),
        operation: Some(acl.operation),
        permission: Some(acl.permission),
    }
}
