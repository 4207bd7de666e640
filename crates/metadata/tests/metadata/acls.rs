//! ACLs and the nodes that enforce them.

use std::sync::Arc;

use millrace_metadata::{
    Acl, AclOperation, AclPattern, AclPermission, AclResource, MAX_ACLS, Refusal, Request,
};
use millrace_settings::Authorizer;
use millrace_wire::NodeId;

use crate::scenario::Cluster;

pub fn acl(name: &str) -> Arc<Acl> {
    Arc::new(Acl {
        name: name.into(),
        resource: AclResource::TransactionalId,
        pattern: AclPattern::Prefixed,
        principal: "User:a".into(),
        host: "*".into(),
        operation: AclOperation::Write,
        permission: AclPermission::Allow,
    })
}

#[test]
fn an_acl_is_kept_once_and_an_authorizer_goes_with_its_node() {
    let mut cluster = Cluster::on_racks("abc");
    cluster.done(Request::CreateAcls(vec![acl("a"), acl("b"), acl("a")]));
    cluster.done(Request::DeleteAcls(vec![acl("b"), acl("c")]));
    assert_eq!(Vec::from_iter(cluster.image.acls().starting_at("")), [&acl("a")]);

    let (node, authorizer) = (NodeId(3), Some(Authorizer::default()));
    cluster.done(Request::DeclareAuthorizer { node, authorizer });
    cluster.done(Request::DeclareLogins { node, has_logins: true });
    assert_eq!(cluster.image.acls().authorizers().count(), 1);
    assert_eq!(Vec::from_iter(cluster.image.acls().nodes_with_logins()), [node]);
    assert_eq!(
        cluster.image.to_records().iter().collect::<millrace_metadata::Image>(),
        cluster.image
    );
    cluster.crash(&[3]);
    cluster.done(Request::RemoveNode(node));
    assert_eq!(cluster.image.acls().nodes_with_logins().count(), 0);
    assert_eq!(cluster.image.acls().authorizers().count(), 0);
}

#[test]
fn acls_past_the_limit_are_refused_together() {
    let mut cluster = Cluster::on_racks("a");
    let too_many = (0..=MAX_ACLS).map(|number| acl(&number.to_string())).collect();
    assert_eq!(cluster.send(Request::CreateAcls(too_many)), Err(Refusal::TooManyAcls));
    assert_eq!(cluster.image.acls().count(), 0);
}

#[test]
fn a_leader_of_the_last_release_is_known_not_to_read_acls() {
    assert!(Request::RemoveNode(NodeId(3)).is_known_at_level_2());
    assert!(!Request::CreateAcls(vec![acl("a")]).is_known_at_level_2());
}
