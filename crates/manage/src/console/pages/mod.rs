//! Every page, by its path. A form's handler shows it on `GET`, and acts on `POST`.

mod access;
mod acls;
mod audit;
mod charts;
mod connectors;
mod group;
mod group_forms;
mod incident;
mod instance_forms;
mod instances;
mod lineage;
mod lists;
mod message;
mod messages;
mod migration;
mod nodes;
mod overview;
mod quotas;
mod reshaping;
mod schemas;
mod settings;
mod tasks;
mod topic;
mod topic_forms;
mod users;

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, get, on};

use super::page::Page;
use crate::error::ApiError;
use crate::routes::Api;

type Reply<T = Page> = Result<T, ApiError>;

/// Forms that create are under `/new`, where no name can be in their way.
pub(super) fn router() -> Router<Arc<Api>> {
    Router::new()
        .route("/", get(overview::show))
        .route("/risks", get(overview::risks))
        .route("/tags", get(lists::tags))
        .route("/topics", get(lists::topics))
        .route("/new/topic", form(topic_forms::create))
        .route("/restore", form(topic_forms::restore))
        .route("/topics/{name}", get(topic::partitions))
        .route("/topics/{name}/groups", get(topic::groups))
        .route("/topics/{name}/traffic", get(topic::traffic))
        .route("/topics/{name}/settings", get(settings::of_topic))
        .route("/topics/{name}/settings/edit", form(settings::edit_of_topic))
        .route("/topics/{name}/grow", form(topic_forms::grow))
        .route("/topics/{name}/replicas", form(tasks::replicas))
        .route("/topics/{name}/tags", form(topic_forms::tag))
        .route("/topics/{name}/protect", form(topic_forms::protect))
        .route("/topics/{name}/delete", form(topic_forms::delete))
        .route("/topics/{name}/split", form(reshaping::split))
        .route("/topics/{name}/merge", form(reshaping::merge))
        .route("/topics/{name}/convert", form(reshaping::convert))
        .route("/topics/{name}/messages", get(messages::browse))
        .route("/topics/{name}/send", form(messages::send))
        .route("/topics/{name}/message", get(message::show))
        .route("/topics/{name}/value", get(message::download))
        .route("/groups", get(lists::groups))
        .route("/new/group", form(group_forms::create))
        .route("/groups/{name}", get(group::show))
        .route("/groups/{name}/skip", form(group_forms::skip))
        .route("/groups/{name}/reset", form(group_forms::reset))
        .route("/groups/{name}/settings", form(group_forms::configure))
        .route("/groups/{name}/delete", form(group_forms::delete))
        .route("/connectors", get(connectors::list))
        .route("/new/connector", form(connectors::create))
        .route("/connectors/{name}", get(connectors::show))
        .route("/connectors/{name}/edit", form(connectors::edit))
        .route("/connectors/{name}/pause", form(connectors::pause))
        .route("/connectors/{name}/promote", form(migration::promote))
        .route("/connectors/{name}/resume", form(connectors::resume))
        .route("/connectors/{name}/delete", form(connectors::delete))
        .route("/instances", get(instances::list))
        .route("/new/instance", form(instance_forms::create))
        .route("/instances/{name}", get(instances::show))
        .route("/instances/{name}/edit", form(instance_forms::edit))
        .route("/instances/{name}/tags", form(instance_forms::tag))
        .route("/instances/{name}/upgrade", form(instance_forms::upgrade))
        .route("/instances/{name}/delete", form(instance_forms::delete))
        .route("/schemas", get(schemas::list))
        .route("/new/schema", form(schemas::register))
        .route("/schemas/{name}", get(schemas::show))
        .route("/schemas/{name}/tags", form(schemas::tag))
        .route("/schemas/{name}/delete", form(schemas::delete))
        .route("/registry-settings", form(schemas::settings))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{id}", get(nodes::show))
        .route("/nodes/{id}/drain", form(tasks::drain))
        .route("/nodes/{id}/readmit", form(tasks::readmit))
        .route("/nodes/{id}/remove", form(tasks::remove))
        .route("/tasks", get(tasks::list))
        .route("/new/rebalance", form(tasks::rebalance))
        .route("/tasks/{name}", get(tasks::show))
        .route("/tasks/{name}/throttle", form(tasks::throttle))
        .route("/tasks/{name}/cancel", form(tasks::cancel))
        .route("/settings", get(settings::of_nodes))
        .route("/settings/edit", form(settings::edit_of_nodes))
        .route("/quotas", get(quotas::list))
        .route("/quotas/edit", form(quotas::edit))
        .route("/quotas/delete", form(quotas::delete))
        .route("/users", get(users::list))
        .route("/new/user", form(users::create))
        .route("/users/{name}", get(users::show))
        .route("/users/{name}/edit", form(users::edit))
        .route("/users/{name}/token", form(users::issue_token))
        .route("/users/{name}/revoke", form(users::revoke_token))
        .route("/users/{name}/delete", form(users::delete))
        .route("/policies", get(access::policies))
        .route("/new/policy", form(access::create_policy))
        .route("/policies/{name}/edit", form(access::edit_policy))
        .route("/policies/{name}/delete", form(access::delete_policy))
        .route("/access", get(access::check))
        .route("/acls", get(acls::list))
        .route("/new/acl", form(acls::create))
        .route("/acls/delete", form(acls::delete))
        .route("/audit", get(audit::list))
}

fn form<T: 'static>(handler: impl Handler<T, Arc<Api>>) -> MethodRouter<Arc<Api>> {
    on(MethodFilter::GET.or(MethodFilter::POST), handler)
}
