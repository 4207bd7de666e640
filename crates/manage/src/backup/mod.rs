//! `/cluster/backup` and `/cluster/restore`.
//!
//! `entries.rs` says what the cluster holds, as entries. A restore compares each entry of a backup with
//! its counterpart there, in `restore.rs`, and `store.rs` writes it by the ordinary operations.
//!
//! Both need `Alter` on the cluster, with which a caller could grant itself anything else.

mod entries;
mod restore;
mod store;

use axum::{Extension, Json};
use millrace_access::{Operation, Resource};
use millrace_broker::Change;

use crate::endpoints::{Endpoints, endpoints};
use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params};
use crate::model::{BACKUP_FORMAT, Backup, BackupOutcomes, BackupRestoration};
use crate::routes::Session;
use crate::time::calendar;

pub(crate) fn router() -> Endpoints {
    endpoints![back_up_cluster, restore_cluster]
}

/// Take a backup of settings, topics' definitions, groups' offsets, schemas, quotas, ACLs, users and policies
#[utoipa::path(post, path = "/api/v1/cluster/backup", tag = "cluster", responses((status = OK, body = Backup)))]
async fn back_up_cluster(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
) -> Result<Json<Backup>, ApiError> {
    let Session { broker, caller } = &session;
    broker.authorize(caller, Operation::Read, Resource::Cluster)?;
    let image = broker.fresh_image(caller, Operation::Alter).await?;
    let audit =
        broker.begin_changes(caller, |_| vec![Change::new("Backup", Resource::Cluster, "")]);
    let entries = audit.conclude(entries::all(broker, &image).await)?;
    let (cluster, taken) = (image.cluster_id().to_string(), calendar(broker.now()));
    Ok(Json(Backup { format: BACKUP_FORMAT, cluster, taken, entries }))
}

/// Restore a backup, or preview that
///
/// Each entry succeeds or fails by itself. Nothing is deleted, and nothing is replaced without `overwrite`.
#[utoipa::path(post, path = "/api/v1/cluster/restore", tag = "cluster",
    request_body = BackupRestoration, responses((status = OK, body = BackupOutcomes)))]
async fn restore_cluster(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<BackupRestoration>,
) -> Result<Json<BackupOutcomes>, ApiError> {
    session.broker.fresh_image(&session.caller, Operation::Alter).await?;
    let BackupRestoration { backup, dry_run, overwrite } = body.json;
    if backup.format != BACKUP_FORMAT {
        return Err(ApiError::bad_request(format!(
            "The backup has format {}, and this release reads only format {BACKUP_FORMAT}.",
            backup.format
        )));
    }
    let (restorer, mut entries) = (restore::Restorer { session, dry_run, overwrite }, Vec::new());
    for entry in backup.entries {
        entries.push(restorer.restore(entry).await);
        tokio::task::coop::consume_budget().await;
    }
    Ok(Json(BackupOutcomes { entries }))
}
