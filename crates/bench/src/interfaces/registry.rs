//! Registering a schema, checking a successor and reading it back, in each format. Kafka has no registry.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::{Bed, Interface, Sheet, call, check_names};

const REGISTER: &str = "register a schema";
const CHECK: &str = "check a schema";
const READ: &str = "read a schema";

pub(super) fn measure(bed: &Bed, sheet: &mut Sheet) -> Result<()> {
    let Some(web) = bed.web() else { return Ok(()) };
    let formats = ["AVRO", "PROTOBUF", "JSON"];
    for (format, fields) in formats.into_iter().flat_map(|format| [(format, 3), (format, 970)]) {
        let input = &format!("{format}, {fields} fields");
        let mut subject = String::new();
        sheet.repeat(Interface::Http, input, |round| {
            subject = format!("subject-{}", round.number);
            let [first, next] = [fields, fields + 1].map(
                |it| json!({"schemaType": format, "schema": schema(format, round.number, it)}),
            );
            let versions = format!("subjects/{subject}/versions");
            round.time(REGISTER, || call(web, &format!("POST /registry/{versions}"), &first))?;
            let check = format!("POST /registry/compatibility/{versions}/latest");
            let verdict = round.time(CHECK, || call(web, &check, &next))?;
            ensure!(verdict["is_compatible"] == true, "the successor is refused");
            check_names(
                &round.time(READ, || web.get(&format!("/registry/{versions}/1")))?,
                "field2",
            )
        })?;
        sheet.repeat(Interface::Console, input, |round| {
            check_names(&round.time(READ, || web.get(&format!("/schemas/{subject}")))?, "field2")
        })?;
        let file = tempfile::NamedTempFile::new()?;
        sheet.repeat(Interface::Command, input, |round| {
            let (number, kind) = (round.number, format.to_lowercase());
            for (job, verb, fields) in [(REGISTER, "create", fields), (CHECK, "check", fields + 1)]
            {
                fs::write(&file, schema(format, number, fields))?;
                let ours = format!("schema {verb} subject-{number} - --type {kind}");
                round.time(job, || bed.command(&ours, "", Some(file.reopen()?)))?;
            }
            let describe = format!("schema describe subject-{number}");
            check_names(&round.time(READ, || bed.command(&describe, "", None))?, "field2")
        })?;
    }
    Ok(())
}

/// `number` makes it one that the registry has not seen.
fn schema(format: &str, number: usize, fields: usize) -> String {
    let (name, names) = (format!("Order{number}"), (0..fields).map(|n| format!("field{n}")));
    match format {
        "AVRO" => {
            let fields = names.map(|name| json!({"name": name, "type": "string", "default": ""}));
            json!({"type": "record", "name": name, "fields": Value::from_iter(fields)}).to_string()
        }
        "PROTOBUF" => {
            let fields = names.zip(1..).map(|(name, tag)| format!("  string {name} = {tag};\n"));
            format!("syntax = \"proto3\";\nmessage {name} {{\n{}}}\n", String::from_iter(fields))
        }
        _ => {
            let fields = Map::from_iter(names.map(|name| (name, json!({"type": "string"}))));
            json!({"title": name, "type": "object", "properties": fields, "additionalProperties": false})
                .to_string()
        }
    }
}
