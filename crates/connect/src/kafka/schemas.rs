//! Copies a schema registry, with its ids, versions and compatibility levels.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_broker::{Broker, Caller};
use millrace_registry::{Level, Registry, SchemaVersion};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::findings::Findings;
use crate::Failure;
use crate::web::Target;

/// What is known to be here already.
#[derive(Default)]
pub struct Imported {
    /// Subjects, versions, and whether they are softly deleted.
    versions: BTreeSet<(String, u32, bool)>,
    /// By subject, or for all.
    levels: BTreeMap<Option<String>, Level>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Compatibility {
    compatibility_level: Option<Level>,
}

pub async fn reconcile(
    broker: &Arc<Broker>,
    source: &Target,
    imported: &mut Imported,
    findings: &mut Findings,
) -> Result<(), Failure> {
    let (registry, caller) = (Registry::new(Arc::clone(broker)), Caller::node());
    let subjects: Option<Vec<String>> = get(source, &["subjects"], true).await?;
    let subjects = subjects.ok_or_else(|| Failure::retry("there is no registry at that URL"))?;
    let mut missing = Vec::new();
    for subject in &subjects {
        let path = ["subjects", subject, "versions"];
        let all: Vec<u32> = get(source, &path, true).await?.unwrap_or_default();
        let live: BTreeSet<u32> = get(source, &path, false).await?.unwrap_or_default();
        for version in all {
            let key = (subject.clone(), version, !live.contains(&version));
            if imported.versions.contains(&key) {
                findings.schemas += 1;
                continue;
            }
            let number = version.to_string();
            let path = ["subjects", subject, "versions", &number];
            if let Some(mut schema) = get::<SchemaVersion>(source, &path, true).await? {
                schema.deleted = key.2;
                missing.push((key, schema));
            }
        }
    }
    // What a schema refers to was nearly always registered before it. Another round gets the rest.
    missing.sort_by_key(|(_, schema)| schema.id);
    while !missing.is_empty() {
        let (count, mut refusals) = (missing.len(), Vec::new());
        for (key, schema) in std::mem::take(&mut missing) {
            match registry.import(&caller, schema.clone()).await {
                Ok(()) => {
                    findings.schemas += 1;
                    imported.versions.insert(key);
                }
                Err(why) => {
                    refusals.push(format!("version {} of subject {}: {why}", key.1, key.0));
                    missing.push((key, schema));
                }
            }
        }
        if missing.len() == count {
            refusals.into_iter().for_each(|it| findings.problem(it));
            break;
        }
    }
    let scopes: Vec<Option<String>> = subjects.into_iter().map(Some).chain([None]).collect();
    for scope in scopes {
        let path: Vec<&str> = ["config"].into_iter().chain(scope.as_deref()).collect();
        let level = get::<Compatibility>(source, &path, false).await?;
        let level = level.and_then(|it| it.compatibility_level);
        if level != imported.levels.get(&scope).copied() {
            registry.set_level(&caller, scope.as_deref(), level).await.map_err(Failure::retry)?;
            imported.levels.remove(&scope);
            imported.levels.extend(level.map(|level| (scope, level)));
        }
    }
    Ok(())
}

async fn get<T: DeserializeOwned>(
    source: &Target,
    path: &[&str],
    deleted_too: bool,
) -> Result<Option<T>, Failure> {
    let body = source.get(path, deleted_too.then_some("deleted=true")).await?;
    body.map(|body| serde_json::from_slice(&body)).transpose().map_err(|why| {
        Failure::retry(format!("the answer for /{} is not a registry's: {why}", path.join("/")))
    })
}
