//! The routes for users, policies, ACLs and the audit log.
//!
//! Looking at any of them needs `Read` on the cluster, and changing one `Alter`.

mod acls;
mod audit;
mod keywords;
mod policies;
mod users;

use std::sync::Arc;

use millrace_wire::Timestamp;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::routes::Api;

pub(crate) fn router() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(users::list_users, users::create_user))
        .routes(routes!(users::describe_user, users::change_user, users::delete_user))
        .routes(routes!(users::issue_token))
        .routes(routes!(users::revoke_token))
        .routes(routes!(policies::list_policies))
        .routes(routes!(policies::describe_policy, policies::put_policy, policies::delete_policy))
        .routes(routes!(policies::explain_access))
        .routes(routes!(acls::list_acls, acls::create_acls, acls::delete_acls))
        .routes(routes!(audit::read_audit_log))
}

pub(crate) fn calendar(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.0).unwrap_or_default()
}
