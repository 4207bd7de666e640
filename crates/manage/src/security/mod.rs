//! The routes for users, policies, ACLs and the audit log.
//!
//! Looking at any of them needs `Read` on the cluster, and changing one `Alter`.

mod acls;
mod audit;
mod keywords;
mod policies;
mod users;

use crate::endpoints::{Endpoints, endpoints};

pub(crate) fn router() -> Endpoints {
    endpoints![
        users::list_users,
        users::create_user,
        users::describe_user,
        users::change_user,
        users::delete_user,
        users::issue_token,
        users::revoke_token,
        policies::list_policies,
        policies::describe_policy,
        policies::put_policy,
        policies::delete_policy,
        policies::explain_access,
        acls::list_acls,
        acls::create_acls,
        acls::delete_acls,
        audit::read_audit_log
    ]
}
