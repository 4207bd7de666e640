//! A broker that enforces ACLs, and the requests that manage them.

use std::ops::DerefMut;
use std::path::Path;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use crate::{Client, Kafka, Node, Port, Server, text};

/// The setting that turns ACLs on.
pub const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");

/// In a filter: any type, pattern, operation or permission.
pub const ANY: i8 = 1;
pub const DENY: i8 = 2;
pub const ALLOW: i8 = 3;
pub const LITERAL: i8 = 3;
pub const PREFIXED: i8 = 4;

/// Operations, by Kafka's codes.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

#[derive(Clone, Copy, Debug)]
pub enum On<'a> {
    Topic(&'a str),
    Group(&'a str),
    Transaction(&'a str),
    Cluster,
}

/// A literal ACL for every host.
pub fn allow(user: &str, operation: Op, resource: On<'_>) -> AclCreation {
    let (kind, name) = match resource {
        On::Topic(name) => (2, name),
        On::Group(name) => (3, name),
        On::Cluster => (4, "kafka-cluster"),
        On::Transaction(name) => (5, name),
    };
    AclCreation::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_resource_pattern_type(LITERAL)
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(operation as i8)
        .with_permission_type(ALLOW)
}

pub fn create(acls: &[AclCreation]) -> CreateAclsRequest {
    CreateAclsRequest::default().with_creations(acls.to_vec())
}

/// The filter that selects just this ACL.
pub fn exactly(acl: &AclCreation) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(acl.resource_type)
        .with_resource_name_filter(Some(acl.resource_name.clone()))
        .with_pattern_type_filter(acl.resource_pattern_type)
        .with_principal_filter(Some(acl.principal.clone()))
        .with_host_filter(Some(acl.host.clone()))
        .with_operation(acl.operation)
        .with_permission_type(acl.permission_type)
}

pub fn everything() -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

pub fn delete(filter: DeleteAclsFilter) -> DeleteAclsRequest {
    DeleteAclsRequest::default().with_filters(vec![filter])
}

pub fn describe(filter: DeleteAclsFilter) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource_type_filter)
        .with_resource_name_filter(filter.resource_name_filter)
        .with_pattern_type_filter(filter.pattern_type_filter)
        .with_principal_filter(filter.principal_filter)
        .with_host_filter(filter.host_filter)
        .with_operation(filter.operation)
        .with_permission_type(filter.permission_type)
}

impl Client {
    #[track_caller]
    pub fn create_acls(&mut self, acls: &[AclCreation]) {
        let results = self.call(3, &create(acls)).results;
        assert!(results.iter().all(|result| result.error_code == 0), "{results:?}");
    }

    #[track_caller]
    pub fn delete_acl(&mut self, acl: &AclCreation) {
        let results = self.call(3, &delete(exactly(acl))).filter_results;
        assert_eq!(results[0].matching_acls.len(), 1, "{results:?}");
    }
}

/// A broker whose usual listener is a super user's. Others log in on a second one.
pub struct Guarded {
    pub server: Box<dyn DerefMut<Target = Server>>,
    logins: Port,
}

impl Guarded {
    #[track_caller]
    pub fn millrace(binary: impl AsRef<Path>, users: &[&str], settings: &[(&str, &str)]) -> Self {
        let (mut node, logins) =
            (Node::new(&crate::Host::loopback(), binary.as_ref()), Port::reserve());
        let (own, jaas) = (node.bootstrap(), jaas(users));
        node.set("listeners", &format!("PLAINTEXT://{own},SASL_PLAINTEXT://{}", logins.address()));
        node.set("http.admin.token", "a-token-for-the-harness");
        node.set_all(&[&guarding(&jaas)[..], settings].concat());
        node.restart();
        Self { server: Box::new(node), logins }
    }

    #[track_caller]
    pub fn kafka(users: &[&str], settings: &[(&str, &str)]) -> Self {
        let (logins, jaas) = (Port::reserve(), jaas(users));
        let listeners = format!("$LISTENERS,SASL_PLAINTEXT://{}", logins.address());
        let protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT";
        let own =
            [("listeners", listeners.as_str()), ("listener.security.protocol.map", protocols)];
        let kafka = Kafka::start(&[&guarding(&jaas)[..], &own[..], settings].concat());
        Self { server: Box::new(kafka), logins }
    }

    /// `HOST:PORT` of the listener that needs a login.
    pub fn address(&self) -> String {
        self.logins.address().to_string()
    }

    #[track_caller]
    pub fn user(&self, name: &str) -> Client {
        let mut client = Client::connect(&self.address());
        client.log_in("PLAIN", name, "password");
        client
    }
}

fn jaas(users: &[&str]) -> String {
    let users: Vec<_> = users.iter().map(|user| format!("user_{user}=\"password\"")).collect();
    format!("org.apache.kafka.common.security.plain.PlainLoginModule required {};", users.join(" "))
}

fn guarding(jaas: &str) -> [(&str, &str); 4] {
    [
        AUTHORIZER,
        ("super.users", "User:ANONYMOUS"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("listener.name.sasl_plaintext.plain.sasl.jaas.config", jaas),
    ]
}
