//! From messages to rows. SQL holds only the table's name and the names of its columns, quoted.
//! All that a message holds travels as one JSON parameter.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio_postgres::{Client, Error};

use crate::message::Payload;
use crate::{Message, Partition, WriteError};

/// PostgreSQL would cut a longer name short.
const MAX_NAME_BYTES: usize = 63;
/// Columns of these names take the message's parts, whatever fields its value has.
const PARTS: [&str; 7] = ["_topic", "_partition", "_offset", "_time", "_key", "_value", "_headers"];
const DEFAULT_COLUMNS: &str = "_topic text NOT NULL, _partition integer NOT NULL, \
    _offset bigint NOT NULL, _time timestamptz, _key text, _value jsonb, _headers jsonb";
const COLUMNS: &str = "SELECT attname::text, atthasdef OR attidentity <> '', reltype::regtype::text \
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum UnknownFields {
    #[default]
    Refuse,
    Ignore,
}

/// Both parts are quoted.
pub(super) struct TableName {
    /// With its dot, or empty.
    schema: String,
    table: String,
}

impl FromStr for TableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (schema, table) = text.split_once('.').map_or((None, text), |(a, b)| (Some(a), b));
        let is_legal =
            |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0');
        if !is_legal(table) || !schema.is_none_or(is_legal) {
            return Err(format!(
                "table must be NAME or SCHEMA.NAME, each of 1 to {MAX_NAME_BYTES} bytes"
            ));
        }
        Ok(Self {
            schema: schema.map(|it| quoted(it) + ".").unwrap_or_default(),
            table: quoted(table),
        })
    }
}

impl TableName {
    /// The table of positions, in the same schema.
    pub fn positions(&self) -> String {
        format!("{}millrace_positions", self.schema)
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Creates a table that is missing. Where it exists, this needs no right to create one.
pub(super) async fn ensure(client: &mut Client, name: &str, columns: &str) -> Result<(), Error> {
    if client.query_one("SELECT to_regclass($1::text) IS NULL", &[&name]).await?.try_get(0)? {
        // `IF NOT EXISTS` alone fails when two sessions race.
        let transaction = client.transaction().await?;
        transaction.batch_execute(super::GUARD).await?;
        transaction.execute("SELECT pg_advisory_xact_lock(hashtext($1::text))", &[&name]).await?;
        transaction.execute(&format!("CREATE TABLE IF NOT EXISTS {name} ({columns})"), &[]).await?;
        transaction.commit().await?;
    }
    Ok(())
}

pub(super) struct Table {
    name: String,
    /// As PostgreSQL spells it. By its bare name, that of a table `line` would be the built-in type.
    row_type: String,
    /// Each with whether it has a default.
    columns: BTreeMap<String, bool>,
    unknown_fields: UnknownFields,
}

pub(super) struct Insert {
    pub statement: String,
    /// Its parameter: an array of objects.
    pub rows: String,
}

impl Table {
    pub async fn open(
        client: &mut Client,
        TableName { schema, table }: &TableName,
        unknown_fields: UnknownFields,
    ) -> Result<Self, Error> {
        let name = format!("{schema}{table}");
        ensure(client, &name, DEFAULT_COLUMNS).await?;
        Ok(Self { name, row_type: String::new(), columns: BTreeMap::new(), unknown_fields })
    }

    /// Reads which columns it has. Each write does, or a new column's fields would be left out.
    pub async fn look(&mut self, client: &Client) -> Result<(), Error> {
        let rows = client.query(COLUMNS, &[&self.name]).await?;
        let columns = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
        self.columns = columns.collect::<Result<_, Error>>()?;
        self.row_type = rows.first().map(|row| row.try_get(2)).transpose()?.unwrap_or_default();
        Ok(())
    }

    /// One statement for each run of messages that leave the same columns to their defaults.
    pub fn inserts(
        &self,
        from: &Partition,
        messages: &[Message],
    ) -> Result<Vec<Insert>, WriteError> {
        let (mut runs, mut bad) = (Vec::<(Vec<&str>, String)>::new(), Vec::new());
        for message in messages {
            match (self.row(from, message), runs.last_mut()) {
                (Err(why), _) => bad.push((message.offset, why)),
                (Ok((columns, row)), Some((same, rows))) if columns == *same => {
                    rows.extend([",", &row]);
                }
                (Ok(run), _) => runs.push(run),
            }
        }
        let insert = |(columns, rows): (Vec<&str>, String)| {
            let (name, columns) =
                (&self.name, Vec::from_iter(columns.into_iter().map(quoted)).join(", "));
            let statement = format!(
                "INSERT INTO {name} ({columns}) SELECT {columns} \
                 FROM jsonb_populate_recordset(NULL::{}, $1::text::jsonb)",
                self.row_type
            );
            Insert { statement, rows: format!("[{rows}]") }
        };
        if bad.is_empty() {
            Ok(runs.into_iter().map(insert).collect())
        } else {
            Err(WriteError::Bad(bad))
        }
    }

    /// The columns to fill, and an object with their values. The value's own text is passed on, so
    /// that its numbers keep every digit.
    fn row(&self, from: &Partition, message: &Message) -> Result<(Vec<&str>, String), String> {
        let is_field = |name: &str| self.columns.contains_key(name) && !PARTS.contains(&name);
        let (json, keeps_value) = (message.json_value(), self.columns.contains_key("_value"));
        let object = json.filter(|_| !keeps_value || self.columns.keys().any(|it| is_field(it)));
        let fields =
            object.and_then(|it| serde_json::from_str::<BTreeMap<String, IgnoredAny>>(it).ok());
        if !keeps_value {
            let mut names = fields.as_ref().ok_or("its value is no JSON object")?.keys();
            let unknown = names.find(|name| !is_field(name));
            if let Some(name) = unknown.filter(|_| self.unknown_fields == UnknownFields::Refuse) {
                return Err(format!("table {} has no column for its field {name:?}", self.name));
            }
        }
        let fields = fields.unwrap_or_default();
        let own = object.filter(|_| !fields.is_empty()).map(|it| it[1..it.len() - 1].to_owned());
        // Of two members with one name, PostgreSQL takes the last.
        let parts = PARTS.iter().filter(|name| self.columns.contains_key(**name));
        let parts = parts.map(|name| format!("\"{name}\":{}", part(name, from, message, json)));
        let members = Vec::from_iter(own.into_iter().chain(parts)).join(",");
        let filled = self.columns.iter().filter(|(name, has_default)| {
            !**has_default || !is_field(name) || fields.contains_key(*name)
        });
        let filled = Vec::from_iter(filled.map(|(name, _)| name.as_str()));
        if filled.is_empty() {
            return Err(format!("it has nothing for any column of table {}", self.name));
        }
        Ok((filled, format!("{{{members}}}")))
    }
}

/// The JSON for one of [`PARTS`].
fn part(name: &str, from: &Partition, message: &Message, json_value: Option<&str>) -> String {
    let part = match name {
        "_topic" => json!(from.topic),
        "_partition" => json!(from.id.index),
        "_offset" => json!(message.offset),
        "_time" => json!(message.time()),
        "_key" => json!(message.key().map(storable)),
        "_value" => match json_value {
            Some(text) => return text.to_owned(),
            None => json!(message.value().map(storable)),
        },
        _ => (message.headers.iter())
            .map(|(key, value)| json!({"key": storable(key), "value": value.as_deref().map(storable)}))
            .collect(),
    };
    part.to_string()
}

/// PostgreSQL's text cannot hold a zero byte.
fn storable(bytes: &[u8]) -> Payload<'_> {
    if bytes.contains(&0) { Payload::binary(bytes) } else { bytes.into() }
}
