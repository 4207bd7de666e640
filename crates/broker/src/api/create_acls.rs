//! CreateAcls.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};
use millrace_metadata::{Acl, AclOperation, AclPattern, AclPermission, AclResource};

use super::Call;
use super::acls::{each, known};
use super::admin::code_and_message;
use crate::topics::sift;
use crate::{Broker, Error};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: CreateAclsRequest,
) -> CreateAclsResponse {
    let (acls, parsed) = sift(request.creations.iter().map(acl));
    let results = each(parsed, broker.create_acls(&call.caller, acls).await);
    let results = results.iter().map(code_and_message).map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

fn acl(asked: &AclCreation) -> Result<Acl, Error> {
    Ok(Acl {
        name: asked.resource_name.as_str().into(),
        resource: known("resource type", asked.resource_type, AclResource::from_code)?,
        pattern: known("pattern type", asked.resource_pattern_type, AclPattern::from_code)?,
        principal: asked.principal.as_str().into(),
        host: asked.host.as_str().into(),
        operation: known("operation", asked.operation, AclOperation::from_code)?,
        permission: known("permission", asked.permission_type, AclPermission::from_code)?,
    })
}
