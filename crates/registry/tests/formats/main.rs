//! Each schema language against its specification, and against input that is meant to hurt.

mod avro;
mod json;
mod protobuf;

use millrace_registry::{Parsed, SchemaType, Source};
use serde_json::Value;

#[track_caller]
fn parsed(kind: SchemaType, text: &str) -> Parsed {
    Parsed::new(kind, text, &[]).unwrap_or_else(|why| panic!("{text}: {why}"))
}

#[track_caller]
fn assert_refused(kind: SchemaType, text: &str, words: &str) {
    let why = Parsed::new(kind, text, &[]).err().unwrap_or_default();
    assert!(why.contains(words), "{words:?} is not in {why:?}");
}

#[track_caller]
fn decoded(schema: &Parsed, body: &[u8]) -> Value {
    schema.decode(body).expect("it decodes").parse().expect("it is JSON")
}

fn source(name: &str, text: &str) -> Source {
    Source { name: name.to_owned(), text: text.to_owned() }
}

/// `words` are empty where the reader reads the writer, and otherwise part of the reason.
#[track_caller]
fn assert_verdict(rule: &str, [writer, reader]: [&Parsed; 2], words: &str) {
    let found = reader.cannot_read(writer).join("; ");
    assert!(found.contains(words) && found.is_empty() == words.is_empty(), "{rule}: {found:?}");
    for schema in [writer, reader] {
        assert_eq!(schema.cannot_read(schema), [""; 0], "{rule}");
    }
}

#[test]
fn schemas_of_different_languages_do_not_read_each_other() {
    let (avro, json) = (parsed(SchemaType::Avro, r#""string""#), parsed(SchemaType::Json, "true"));
    assert_verdict("languages", [&avro, &json], "different schema languages");
}
