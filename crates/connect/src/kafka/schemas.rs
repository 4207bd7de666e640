//! Copies a schema registry, with its ids, versions and settings, and names what cannot be kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_broker::{Broker, Caller};
use millrace_registry::{Config, Registry, SchemaVersion, is_blank};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::findings::Findings;
use crate::Failure;
use crate::web::Target;

/// Fields of a version or a configuration that change what clients write. A rule may encrypt a field.
const BINDING: [&str; 4] = ["ruleSet", "defaultRuleSet", "overrideRuleSet", "alias"];
/// Those that only describe, or check.
const DESCRIPTIVE: [&str; 4] =
    ["metadata", "defaultMetadata", "overrideMetadata", "compatibilityGroup"];

/// What is known to be here already.
#[derive(Default)]
pub struct Imported {
    /// By subject, version, and whether that is softly deleted.
    versions: BTreeMap<(String, u32, bool), Unkept>,
    /// By subject, or for all.
    configs: BTreeMap<Option<String>, Config>,
}

/// The fields of an answer that are in use, and that this registry has no place for.
#[derive(Default, Deserialize)]
#[serde(from = "Map<String, Value>")]
struct Unkept(Vec<String>);

impl From<Map<String, Value>> for Unkept {
    fn from(fields: Map<String, Value>) -> Self {
        let is_known = |name: &str| BINDING.contains(&name) || DESCRIPTIVE.contains(&name);
        let used = fields.into_iter().filter(|(name, value)| is_known(name) && !is_blank(value));
        Self(used.map(|(name, _)| name).collect())
    }
}

impl Unkept {
    fn report(&self, whose: &str, findings: &mut Findings) {
        for field in &self.0 {
            let text = format!("the {field} of {whose} is not copied");
            if BINDING.contains(&field.as_str()) {
                findings.problem(format!(
                    "{text}, and clients would go on without it. Only a forced promotion accepts that"
                ));
            } else {
                findings.note(text);
            }
        }
    }
}

#[derive(Default, Deserialize)]
struct Answer<T> {
    #[serde(flatten)]
    kept: T,
    #[serde(flatten)]
    unkept: Unkept,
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
            let whose = format!("version {version} of subject {subject}");
            if let Some(unkept) = imported.versions.get(&key) {
                findings.schemas += 1;
                unkept.report(&whose, findings);
                continue;
            }
            let number = version.to_string();
            let path = ["subjects", subject, "versions", &number];
            if let Some(mut schema) = get::<Answer<SchemaVersion>>(source, &path, true).await? {
                schema.kept.deleted = key.2;
                // No client is given the rules of a deleted version for what it writes.
                if key.2 {
                    schema.unkept = Unkept::default();
                }
                schema.unkept.report(&whose, findings);
                missing.push((key, schema));
            }
        }
    }
    // What a schema refers to was nearly always registered before it. Another round gets the rest.
    missing.sort_by_key(|(_, schema)| schema.kept.id);
    while !missing.is_empty() {
        let (count, mut refusals) = (missing.len(), Vec::new());
        for (key, schema) in std::mem::take(&mut missing) {
            match registry.import(&caller, schema.kept.clone()).await {
                Ok(()) => {
                    findings.schemas += 1;
                    imported.versions.insert(key, schema.unkept);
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
        let answer = get::<Answer<Config>>(source, &path, false).await?.unwrap_or_default();
        let whose = scope.as_ref().map_or("the registry".to_owned(), |it| format!("subject {it}"));
        answer.unkept.report(&whose, findings);
        let config = Some(answer.kept).filter(|it| *it != Config::default());
        if config != imported.configs.get(&scope).copied() {
            registry.configure(&caller, scope.as_deref(), config).await.map_err(Failure::retry)?;
            imported.configs.remove(&scope);
            imported.configs.extend(config.map(|config| (scope, config)));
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
