use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use millrace_registry::Parsed;
use millrace_registry::SchemaType::Avro;
use serde_json::json;

use super::{assert_refused, assert_verdict, decoded, parsed, source};

const AB: &str = r#"{"type":"enum","name":"E","symbols":["A","B"]}"#;
const A_INT: &str = r#"{"type":"record","name":"R","fields":[{"name":"a","type":"int"}]}"#;

/// A rule of the specification's "Schema Resolution", a writer, data that it wrote, a reader, and the verdict.
#[rustfmt::skip]
const RESOLUTION: &[(&str, &str, &[u8], &str, &str)] = &[
    ("int is promotable to long", r#""int""#, &[2], r#""long""#, ""),
    ("int is promotable to float", r#""int""#, &[2], r#""float""#, ""),
    ("long is promotable to double", r#""long""#, &[2], r#""double""#, ""),
    ("float is promotable to double", r#""float""#, &[0, 0, 128, 63], r#""double""#, ""),
    ("string is promotable to bytes", r#""string""#, &[2, 97], r#""bytes""#, ""),
    ("bytes is promotable to string", r#""bytes""#, &[2, 97], r#""string""#, ""),
    ("long is not promotable to int", r#""long""#, &[128, 128, 128, 128, 128, 2], r#""int""#, "long cannot be read as int"),
    ("float is not promotable to long", r#""float""#, &[0, 0, 128, 63], r#""long""#, "float cannot be read as long"),
    ("other primitives must be the same", r#""boolean""#, &[1], r#""string""#, "boolean cannot"),
    ("arrays resolve their items", r#"{"type":"array","items":"int"}"#, &[2, 2, 0], r#"{"type":"array","items":"long"}"#, ""),
    ("arrays resolve their items", r#"{"type":"array","items":"string"}"#, &[2, 0, 0], r#"{"type":"array","items":"int"}"#, "string cannot"),
    ("maps resolve their values", r#"{"type":"map","values":"string"}"#, &[2, 0, 0, 0], r#"{"type":"map","values":"int"}"#, "string cannot"),
    ("fixed sizes must match", r#"{"type":"fixed","name":"F","size":1}"#, &[1], r#"{"type":"fixed","name":"F","size":2}"#, "F of 1 bytes"),
    ("a symbol may be added", AB, &[2], r#"{"type":"enum","name":"E","symbols":["C","B","A"]}"#, ""),
    ("a missing symbol is an error", AB, &[2], r#"{"type":"enum","name":"E","symbols":["A"]}"#, "E lacks B"),
    ("a missing symbol takes the default", AB, &[2], r#"{"type":"enum","name":"E","symbols":["A"],"default":"A"}"#, ""),
    ("a field that the reader lacks is ignored", A_INT, &[2], r#"{"type":"record","name":"R","fields":[]}"#, ""),
    ("a field that the writer lacks takes its default", A_INT, &[2],
        r#"{"type":"record","name":"R","fields":[{"name":"b","type":"int","default":1},{"name":"a","type":"int"}]}"#, ""),
    ("without a default that is an error", A_INT, &[2],
        r#"{"type":"record","name":"R","fields":[{"name":"b","type":"int"}]}"#, "at R.b: the field is not written"),
    ("fields of one name resolve", A_INT, &[2],
        r#"{"type":"record","name":"R","fields":[{"name":"a","type":"string"}]}"#, "at R.a: int cannot be read as string"),
    ("a reader's union needs a match", r#""int""#, &[2], r#"["null","long"]"#, ""),
    ("a reader's union needs a match", r#""int""#, &[2], r#"["null","string"]"#, "the union lacks int"),
    ("each branch of a writer's union must match", r#"["null","int"]"#, &[0], r#""int""#, "null cannot"),
    ("each branch of a writer's union must match", r#"["int","long"]"#, &[2, 2], r#""long""#, ""),
    ("unions match branch by branch", r#"["null","int"]"#, &[2, 2], r#"["string","int","null"]"#, ""),
    ("unions match branch by branch", r#"["null","int","string"]"#, &[4, 0], r#"["null","int"]"#, "lacks string"),
];

#[test]
fn verdicts_follow_schema_resolution_and_agree_with_really_reading_old_data() {
    for &(rule, writer, mut data, reader, words) in RESOLUTION {
        assert_verdict(rule, [&parsed(Avro, writer), &parsed(Avro, reader)], words);
        parsed(Avro, writer).decode(data).unwrap();
        let [writer, reader] = [writer, reader].map(|it| Schema::parse_str(it).unwrap());
        let library = GenericDatumReader::builder(&writer).reader_schema(&reader).build().unwrap();
        let read = library.read_value(&mut data);
        assert_eq!(read.is_ok(), words.is_empty(), "{rule}: {read:?}");
    }
}

#[test]
fn names_aliases_and_decimals_follow_the_specification() {
    let decimal = |scale| {
        format!(r#"{{"type":"bytes","logicalType":"decimal","precision":9,"scale":{scale}}}"#)
    };
    let list = |kind| {
        format!(
            r#"{{"type":"record","name":"L","fields":[{{"name":"v","type":"{kind}"}},{{"name":"next","type":["null","L"]}}]}}"#
        )
    };
    for (rule, writer, reader, words) in [
        (
            "records need one unqualified name",
            A_INT,
            A_INT.replace(r#""R""#, r#""S""#),
            "R cannot be read as S",
        ),
        ("so namespaces may differ", A_INT, A_INT.replace(r#""R""#, r#""x.R""#), ""),
        ("an alias renames a type", A_INT, A_INT.replace(r#""R""#, r#""S","aliases":["R"]"#), ""),
        ("an alias renames a field", A_INT, A_INT.replace(r#""a""#, r#""b","aliases":["a"]"#), ""),
        ("decimals match by scale and precision", &decimal(2), decimal(3), "decimal(9, 2) cannot"),
        ("resolution is recursive", &list("int"), list("long"), ""),
    ] {
        assert_verdict(rule, [&parsed(Avro, writer), &parsed(Avro, &reader)], words);
    }
}

#[test]
fn spellings_of_one_schema_have_one_normal_form() {
    let [a, b] = [
        r#"{"namespace":"x","name":"R","type":"record","fields":[{"type":[{"type":"null"},"R"],"name":"a"}]}"#,
        r#"{ "type": "record", "name": "x.R", "fields": [{"name": "a", "type": ["null", "x.R"]}] }"#,
    ]
    .map(|text| parsed(Avro, text));
    assert_eq!(a.normal_form(), b.normal_form());
    assert_eq!(parsed(Avro, a.normal_form()).normal_form(), a.normal_form());
}

#[test]
fn an_invalid_schema_is_refused_with_its_fault() {
    assert_refused(Avro, r#""x.Missing""#, "'x.Missing' is not defined");
    assert_refused(Avro, r#"["int","int"]"#, "another int");
    assert_refused(Avro, &A_INT.replace(r#""int""#, A_INT), "defined twice");
    assert_refused(Avro, &AB.replace('B', "A"), "used twice");
    assert_refused(Avro, &"[".repeat(100_000), "recursion limit");
}

#[test]
fn a_default_of_another_type_is_a_flaw_and_counts_as_none() {
    let text = A_INT.replace(r#""int""#, r#""int","default":null"#);
    let (flawed, empty) = (parsed(Avro, &text), r#"{"type":"record","name":"R","fields":[]}"#);
    assert_eq!(flawed.flaw(), Some("the default of R.a is not of its type"));
    assert_verdict("no default", [&parsed(Avro, empty), &flawed], "has no default");
    assert_eq!(Parsed::new(Avro, r#"["R"]"#, &[source("R", &text)]).unwrap().flaw(), None);
}

#[test]
fn a_message_is_decoded_whole_or_not_at_all() {
    let schema = r#"{"type":"record","name":"O","fields":[
        {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
        {"name":"at","type":["null",{"type":"long","logicalType":"timestamp-millis"}]},
        {"name":"ratio","type":"float"}, {"name":"all","type":{"type":"array","items":"E"}}]}"#;
    let schema = Parsed::new(Avro, schema, &[source("E", AB)]).unwrap();
    let data = [4, 0xfb, 0x1e, 2, 20, 0xcd, 0xcc, 0xcc, 0x3d, 3, 4, 2, 0, 0];
    let value = decoded(&schema, &data);
    assert_eq!(value, json!({"price": "-12.50", "at": 10, "ratio": 0.1, "all": ["B", "A"]}));
    assert!((0..data.len()).all(|end| schema.decode(&data[..end]).is_err()));
}

#[test]
fn a_few_bytes_cannot_take_much_memory_or_stack() {
    let huge = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    for (schema, words) in [
        (r#"{"type":"array","items":"null"}"#, "too large"),
        (r#""string""#, "ends too early"),
        (r#"{"type":"record","name":"R","fields":[{"name":"a","type":"R"}]}"#, "nested"),
    ] {
        assert!(parsed(Avro, schema).decode(&huge).unwrap_err().contains(words), "{schema}");
    }
}
