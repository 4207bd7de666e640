use millrace_registry::Parsed;
use millrace_registry::SchemaType::Protobuf;
use serde_json::json;

use super::{assert_refused, assert_verdict, decoded, parsed, source};

/// A rule of the language guide's "Updating A Message Type", the fields of a writer and a reader, and the verdict.
#[rustfmt::skip]
const UPDATING: &[(&str, &str, &str, &str)] = &[
    ("adding a field is safe", "", "optional int32 a = 1;", ""),
    ("removing a field is safe", "optional int32 a = 1;", "reserved 1;", ""),
    ("only numbers are on the wire", "optional int32 a = 1;", "optional int32 b = 1;", ""),
    ("int32, uint32, int64, uint64 and bool are compatible", "optional int32 a = 1;", "optional uint64 a = 1;", ""),
    ("enum is compatible with them", "optional int32 a = 1;", "enum E { Z = 0; } optional E a = 1;", ""),
    ("sint32 and sint64 are compatible", "optional sint32 a = 1;", "optional sint64 a = 1;", ""),
    ("but not with other integers", "optional sint32 a = 1;", "optional int32 a = 1;", "at M.a: sint32 cannot be read as int32"),
    ("string and bytes are compatible", "optional string a = 1;", "optional bytes a = 1;", ""),
    ("fixed32 is compatible with sfixed32", "optional fixed32 a = 1;", "optional sfixed32 a = 1;", ""),
    ("but not with fixed64", "optional fixed32 a = 1;", "optional fixed64 a = 1;", "fixed32 cannot"),
    ("nor float with double", "optional float a = 1;", "optional double a = 1;", "float cannot"),
    ("a singular string is compatible with repeated", "optional string a = 1;", "repeated string a = 1;", ""),
    ("which is not safe for numbers", "repeated int32 a = 1;", "optional int32 a = 1;", "repeated int32 cannot"),
    ("a map is compatible with its repeated entries", "map<string, int32> a = 1;",
        "message P { optional string k = 1; optional int32 v = 2; } repeated P a = 1;", ""),
    ("a map's values follow the same rules", "map<string, int32> a = 1;", "map<string, string> a = 1;", "int32 cannot"),
    ("a required field must be written", "optional int32 a = 1;", "required int32 a = 1;", "is required"),
    ("a single field may move into a new oneof", "optional int32 a = 1;", "oneof o { int32 a = 1; int32 b = 2; }", ""),
    ("several may not", "optional int32 a = 1; optional int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", "at M.o"),
    ("nor one into an existing oneof", "oneof o { int32 a = 1; } optional int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", "at M.o"),
    ("a oneof with an unknown field reads as unset", "oneof o { int32 a = 1; int32 b = 2; }", "oneof o { int32 a = 1; }", "at M.b"),
    ("a message that is written needs a reader", "message N {}", "", "at M.N: the message is missing"),
    ("embedded messages follow the same rules", "optional M a = 1; optional int32 b = 2;",
        "message N { optional string b = 2; } optional N a = 1;", "at M.N.b"),
];

const ORDER: &str = r#"syntax = "proto3"; package shop;
    import "google/protobuf/timestamp.proto"; import "confluent/meta.proto"; import "item.proto";
    option java_package = "x.\"y";
    message Other {}
    message Order {
      map<string, int32> counts = 2;
      string id = 1 [deprecated = true, (confluent.field_meta) = { doc: "d", tags: ["PII"] }];
      repeated sint32 sizes = 3; optional bytes note = 4 [json_name = "n"];
      oneof pay { uint64 card = 5; Item voucher = 6; }
      google.protobuf.Timestamp at = 7; State state = 8;
      enum State { NEW = 0; PAID = 1; reserved 5 to 7; }
      reserved 20, 30 to max; reserved "old";
    }
    service Shop { rpc Place(stream Order) returns (Other); }"#;

fn with_item(text: &str) -> Parsed {
    let item =
        source("item.proto", r#"syntax = "proto3"; package shop; message Item { int32 n = 1; }"#);
    Parsed::new(Protobuf, text, &[item]).unwrap_or_else(|why| panic!("{text}: {why}"))
}

#[test]
fn verdicts_follow_the_rules_for_updating_a_message() {
    let file =
        |fields| parsed(Protobuf, &format!(r#"syntax = "proto2"; message M {{ {fields} }}"#));
    for &(rule, writer, reader, words) in UPDATING {
        assert_verdict(rule, [&file(writer), &file(reader)], words);
    }
}

#[test]
fn text_and_descriptor_and_normal_form_are_one_schema() {
    let old = r#"message M { optional string a = 1 [default = "é\n"]; repeated group G = 2 { required int32 b = 1; }
        extensions 10 to 20; } extend M { optional bytes c = 10 [default = "\001"]; }"#;
    for text in [ORDER, old] {
        let schema = with_item(text);
        for spelling in
            [schema.normal_form(), &schema.serialized().unwrap(), &text.replace('\n', "\r\n")]
        {
            assert_eq!(with_item(spelling).normal_form(), schema.normal_form());
        }
    }
    assert_ne!(
        with_item(&ORDER.replace("PII", "none")).normal_form(),
        with_item(ORDER).normal_form()
    );
}

#[test]
fn a_message_is_decoded_as_the_type_that_it_names() {
    let data = [
        2, 2, 0x0a, 1, b'a', 0x12, 5, 0x0a, 1, b'k', 0x10, 7, 0x1a, 2, 1, 4, 0x18, 6, 0x28, 9,
        0x32, 2, 8, 3, 0x3a, 4, 8, 60, 0x10, 1, 0x78, 1,
    ];
    let expected = json!({"id": "a", "counts": {"k": 7}, "sizes": [-1, 2, 3], "note": null, "card": null,
        "voucher": {"n": 3}, "at": "1970-01-01T00:01:00.000000001Z", "state": "NEW"});
    assert_eq!(decoded(&with_item(ORDER), &data), expected);
    assert_eq!(decoded(&with_item(ORDER), &[0]), json!({}));
    assert!(with_item(ORDER).decode(&[2, 8]).unwrap_err().contains("does not have"));
    let groups = [&[0][..], &[0x0b; 100_000]].concat();
    assert!(with_item(ORDER).decode(&groups).unwrap_err().contains("nested"));
}

#[test]
fn an_import_never_opens_a_file_and_nesting_is_bounded() {
    let path = std::env::temp_dir().join(format!("millrace-{}.proto", std::process::id()));
    std::fs::write(&path, "message M {}").unwrap();
    let outcome = Parsed::new(Protobuf, &format!("import {path:?};"), &[]);
    std::fs::remove_file(&path).unwrap();
    assert!(outcome.is_err());
    assert_refused(Protobuf, r#"import "Cargo.toml";"#, "not found");
    assert_refused(Protobuf, &"message M {".repeat(100_000), "nested");
    assert_refused(Protobuf, &format!("option (a) = {};", "{a:".repeat(100_000)), "nested");
    assert_refused(Protobuf, &format!("option (a){} = 1;", ".a".repeat(100_000)), "nested");
    assert_refused(Protobuf, &format!("message {} {{", "M".repeat(250)).repeat(5), "full name");
    assert_refused(Protobuf, "message M { option map_entry = true; }", "map_entry");
}

#[test]
fn a_damaged_descriptor_is_refused_or_compiled_and_never_panics() {
    let good = with_item(ORDER).serialized().unwrap();
    let item = [source("item.proto", "package shop; message Item {}")];
    let damaged =
        (0..good.len()).step_by(13).map(|at| format!("{}B{}", &good[..at], &good[at + 1..]));
    assert!(damaged.filter(|text| Parsed::new(Protobuf, text, &item).is_err()).count() > 10);
}
