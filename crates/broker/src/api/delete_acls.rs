//! DeleteAcls.

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};
use millrace_access::acl::Filter;
use millrace_metadata::Acl;

use super::Call;
use super::acls::{each, filter};
use super::admin::{code_and_message, text};
use crate::topics::sift;
use crate::{Broker, Error};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DeleteAclsRequest,
) -> DeleteAclsResponse {
    let (filters, parsed) = sift(request.filters.iter().map(selection));
    let deleted = broker.delete_acls(&call.caller, &filters).await;
    let results = each(parsed, deleted.map(|all| all.into_iter().map(Ok).collect()));
    let results = results.iter().map(|result| {
        let (code, message) = code_and_message(result);
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(result.iter().flatten().map(|acl| entry(acl)).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn selection(it: &DeleteAclsFilter) -> Result<Filter, Error> {
    let codes = [it.resource_type_filter, it.pattern_type_filter, it.operation, it.permission_type];
    filter(codes, [&it.resource_name_filter, &it.principal_filter, &it.host_filter])
}

fn entry(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource.code())
        .with_resource_name(text(&*acl.name))
        .with_pattern_type(acl.pattern.code())
        .with_principal(text(&*acl.principal))
        .with_host(text(&*acl.host))
        .with_operation(acl.operation.code())
        .with_permission_type(acl.permission.code())
}
