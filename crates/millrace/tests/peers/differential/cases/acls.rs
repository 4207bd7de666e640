//! The APIs for ACLs where there is no authorizer. `guarded` compares them where there is one.

use kafka_protocol::messages::ApiKey;
use millrace_harness::acls::{self, On, Op};

use crate::differential::probe::Probe;
use crate::differential::run::Case;

pub const CASES: &[Case] = &[Case::written(
    "acls without an authorizer",
    &[ApiKey::DescribeAcls, ApiKey::CreateAcls, ApiKey::DeleteAcls],
    without_an_authorizer,
)];

fn without_an_authorizer(p: &mut Probe) {
    p.ask("create", &acls::create(&[acls::allow("alice", Op::Read, On::Topic("orders"))]));
    p.ask("describe", &acls::describe(acls::everything()));
    p.ask("delete", &acls::delete(acls::everything()));
}
