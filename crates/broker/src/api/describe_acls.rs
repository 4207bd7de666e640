//! DescribeAcls.

use std::sync::Arc;

use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use millrace_metadata::Acl;

use super::Call;
use super::acls::filter;
use super::admin::{code_and_message, text};
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    it: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let codes = [it.resource_type_filter, it.pattern_type_filter, it.operation, it.permission_type];
    let listed = filter(codes, [&it.resource_name_filter, &it.principal_filter, &it.host_filter])
        .and_then(|filter| broker.list_acls(&call.caller, &filter));
    let (code, message) = code_and_message(&listed);
    let acls = listed.unwrap_or_default();
    let by_pattern =
        acls.chunk_by(|a, b| (&a.name, a.resource, a.pattern) == (&b.name, b.resource, b.pattern));
    DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(Some(message.unwrap_or_default()))
        .with_resources(by_pattern.map(resource).collect())
}

fn resource(acls: &[Arc<Acl>]) -> DescribeAclsResource {
    let entries = acls.iter().map(|acl| {
        AclDescription::default()
            .with_principal(text(&*acl.principal))
            .with_host(text(&*acl.host))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    });
    DescribeAclsResource::default()
        .with_resource_type(acls[0].resource.code())
        .with_resource_name(text(&*acls[0].name))
        .with_pattern_type(acls[0].pattern.code())
        .with_acls(entries.collect())
}
