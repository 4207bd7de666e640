//! `millrace schema`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::bail;
use millrace_registry::{Level, Mode, Reference, Schema, SchemaType, SchemaVersion};
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, path_segment};
use crate::{key_value, output, read_text};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the subjects with their latest versions, or every version of one
    List {
        #[arg(value_parser = path_segment)]
        subject: Option<String>,
        /// Also what is soft deleted
        #[arg(long)]
        deleted: bool,
    },
    /// Print a schema
    Describe {
        #[arg(value_parser = path_segment, required_unless_present = "id")]
        subject: Option<String>,
        #[arg(long, default_value = "latest", value_parser = path_segment)]
        version: String,
        /// The schema with this id, in place of a subject's
        #[arg(long, conflicts_with = "subject")]
        id: Option<u32>,
    },
    /// Register a schema as a subject's next version
    #[command(visible_alias = "register")]
    Create {
        #[command(flatten)]
        draft: Draft,
        /// Store its normal form
        #[arg(long)]
        normalize: bool,
        /// In import mode, its id
        #[arg(long)]
        id: Option<u32>,
        /// In import mode, its version
        #[arg(long)]
        version: Option<u32>,
    },
    /// Say whether a schema could be registered, and fail with the reasons if not
    Check(Draft),
    /// Find the version of a subject that is this schema
    Find(Draft),
    /// Show or set the compatibility level of a subject, or of the registry
    Compatibility(Setting<Level>),
    /// Show or set the mode of a subject, or of the registry
    Mode {
        #[command(flatten)]
        setting: Setting<Mode>,
        /// Enter import mode although there are schemas
        #[arg(long)]
        force: bool,
    },
    /// Show a subject's tags, or replace them
    Tag {
        #[arg(value_parser = path_segment)]
        subject: String,
        #[arg(value_name = "KEY=VALUE", value_parser = key_value)]
        tags: Vec<(String, String)>,
        /// Remove them all
        #[arg(long, conflicts_with = "tags")]
        clear: bool,
    },
    /// Soft delete a subject, or one version
    Delete {
        #[arg(value_parser = path_segment)]
        subject: String,
        #[arg(long, value_parser = path_segment)]
        version: Option<String>,
        /// Remove for good what is soft deleted
        #[arg(long)]
        permanent: bool,
    },
}

#[derive(clap::Args)]
pub struct Draft {
    #[arg(value_parser = path_segment)]
    subject: String,
    /// The schema's file, or - for standard input
    file: PathBuf,
    /// avro, protobuf or json [default: protobuf for a .proto file, and otherwise avro]
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<SchemaType>,
    /// A schema that it refers to; repeatable
    #[arg(long, value_name = "NAME=SUBJECT:VERSION")]
    reference: Vec<Reference>,
}

#[derive(clap::Args)]
pub struct Setting<
    T: Clone + Send + Sync + std::str::FromStr<Err = millrace_registry::Error> + 'static,
> {
    #[arg(value_parser = path_segment)]
    subject: Option<String>,
    /// The new value
    #[arg(long, value_name = "VALUE", value_parser = |text: &str| text.parse::<T>())]
    set: Option<T>,
    /// Make the subject follow the registry again
    #[arg(long, conflicts_with = "set", requires = "subject")]
    reset: bool,
}

impl Draft {
    fn body(&self) -> anyhow::Result<Value> {
        let is_proto = self.file.extension().is_some_and(|it| it.eq_ignore_ascii_case("proto"));
        let schema_type =
            self.kind.unwrap_or(if is_proto { SchemaType::Protobuf } else { SchemaType::Avro });
        Ok(json!(Schema {
            schema_type,
            schema: read_text(&self.file)?,
            references: self.reference.clone()
        }))
    }
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    let report = |answer: &Value, words: String| {
        if client.json { output::json(answer) } else { output::line(words) }
    };
    let placed = |it: &Value| report(it, format!("Version {}, id {}.", it["version"], it["id"]));
    match verb {
        Verb::List { subject, deleted } => list(client, subject, deleted).await,
        Verb::Describe { subject, version, id } => {
            let request = match id {
                Some(id) => client.to_registry(Method::GET, &["schemas", "ids", &id.to_string()]),
                None => client.to_registry(
                    Method::GET,
                    &["subjects", &subject.unwrap_or_default(), "versions", &version],
                ),
            };
            let found: Value = client.call(request).await?;
            // Tabs and carriage returns would be printed as escapes.
            let text = found["schema"]
                .as_str()
                .unwrap_or_default()
                .replace("\r\n", "\n")
                .replace('\t', "  ");
            report(&found, text.trim_end().to_owned())
        }
        Verb::Create { draft, normalize, id, version } => {
            let mut body = draft.body()?;
            (body["id"], body["version"]) = (json!(id), json!(version));
            let request =
                client.to_registry(Method::POST, &["subjects", &draft.subject, "versions"]);
            placed(&client.call(request.query(&[("normalize", normalize)]).json(&body)).await?)
        }
        Verb::Find(draft) => {
            let request = client.to_registry(Method::POST, &["subjects", &draft.subject]);
            placed(&client.call(request.json(&draft.body()?)).await?)
        }
        Verb::Check(draft) => {
            let request = client.to_registry(
                Method::POST,
                &["compatibility", "subjects", &draft.subject, "versions"],
            );
            let verdict: Value =
                client.call(request.query(&[("verbose", true)]).json(&draft.body()?)).await?;
            let reasons =
                verdict["messages"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if verdict["is_compatible"] != true {
                bail!(
                    "the schema is incompatible:\n{}",
                    Vec::from_iter(reasons.map(output::inline)).join("\n")
                );
            }
            report(&verdict, "Compatible.".to_owned())
        }
        Verb::Compatibility(Setting { subject, set, reset }) => {
            let change = set.map(|level| json!({"compatibility": level}));
            let now = adjust(client, ("config", subject), (change, reset), false).await?;
            report(&now, now["compatibilityLevel"].as_str().unwrap_or_default().to_owned())
        }
        Verb::Mode { setting: Setting { subject, set, reset }, force } => {
            let change = set.map(|mode| json!({"mode": mode}));
            let now = adjust(client, ("mode", subject), (change, reset), force).await?;
            report(&now, now["mode"].as_str().unwrap_or_default().to_owned())
        }
        Verb::Tag { subject, tags, clear } => {
            let request = |method| client.to_registry(method, &["subjects", &subject, "tags"]);
            let request = match tags.is_empty() && !clear {
                true => request(Method::GET),
                false => request(Method::PUT).json(&BTreeMap::from_iter(tags)),
            };
            let tags: BTreeMap<String, String> = client.call(request).await?;
            report(&json!(tags), output::tags(&tags))
        }
        Verb::Delete { subject, version, permanent } => {
            let mut path = vec!["subjects", subject.as_str()];
            path.extend(version.iter().flat_map(|version| ["versions", version.as_str()]));
            let request =
                client.to_registry(Method::DELETE, &path).query(&[("permanent", permanent)]);
            let versions: Value = client.call(request).await?;
            report(
                &versions,
                format!("Deleted version {versions} of {}.", output::inline(&subject)),
            )
        }
    }
}

async fn list(client: &Client, subject: Option<String>, deleted: bool) -> anyhow::Result<()> {
    let flags = [("deleted", deleted), ("latestOnly", subject.is_none())];
    let request = client.to_registry(Method::GET, &["schemas"]).query(&flags);
    let mut all: Vec<SchemaVersion> =
        client.call(request.query(&[("subjectPrefix", &subject)])).await?;
    all.retain(|it| subject.as_ref().is_none_or(|subject| *subject == it.subject));
    if client.json {
        return output::json(&all);
    }
    let rows = all.into_iter().map(|it| {
        let version = format!("{}{}", it.version, if it.deleted { " (deleted)" } else { "" });
        [it.subject, version, it.id.to_string(), it.schema_type.to_string()]
    });
    output::table(["SUBJECT", "VERSION", "ID", "TYPE"], rows)
}

/// Makes the change, if there is one, and gives what is in force.
async fn adjust(
    client: &Client,
    (setting, subject): (&str, Option<String>),
    (change, reset): (Option<Value>, bool),
    force: bool,
) -> anyhow::Result<Value> {
    let path = Vec::from_iter([setting].into_iter().chain(subject.as_deref()));
    if let Some(change) = change {
        client
            .send(client.to_registry(Method::PUT, &path).query(&[("force", force)]).json(&change))
            .await?;
    } else if reset {
        client.send(client.to_registry(Method::DELETE, &path)).await?;
    }
    client.call(client.to_registry(Method::GET, &path).query(&[("defaultToGlobal", true)])).await
}
