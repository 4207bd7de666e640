//! Changes to ACLs, and to the nodes that enforce them.

use std::sync::Arc;

use millrace_settings::Authorizer;
use millrace_wire::NodeId;

use super::Draft;
use crate::{Acl, FeatureLevel, MAX_ACLS, Record, Refusal, Response};

impl Draft {
    pub(super) fn create_acls(&mut self, acls: Vec<Arc<Acl>>) -> Result<Response, Refusal> {
        self.require(FeatureLevel(3))?;
        for acl in acls {
            if !self.image.acls().rules.contains(&acl) {
                self.emit(Record::AclCreated(acl));
            }
        }
        let fits = self.image.acls().count() <= MAX_ACLS;
        if fits { Ok(Response::Done) } else { Err(Refusal::TooManyAcls) }
    }

    pub(super) fn delete_acls(&mut self, acls: Vec<Arc<Acl>>) -> Response {
        for acl in acls {
            if self.image.acls().rules.contains(&acl) {
                self.emit(Record::AclDeleted(acl));
            }
        }
        Response::Done
    }

    pub(super) fn declare_logins(
        &mut self,
        node: NodeId,
        has_logins: bool,
    ) -> Result<Response, Refusal> {
        self.require(FeatureLevel(3))?;
        self.image.node(node).ok_or(Refusal::UnknownNode(node))?;
        self.emit(Record::LoginsDeclared { node, has_logins });
        Ok(Response::Done)
    }

    pub(super) fn declare_authorizer(
        &mut self,
        node: NodeId,
        authorizer: Option<Authorizer>,
    ) -> Result<Response, Refusal> {
        self.require(FeatureLevel(3))?;
        self.image.node(node).ok_or(Refusal::UnknownNode(node))?;
        self.emit(Record::AuthorizerDeclared { node, authorizer });
        Ok(Response::Done)
    }
}
