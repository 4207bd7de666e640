use millrace_registry::Parsed;
use millrace_registry::SchemaType::Json;
use serde_json::{Value, json};

use super::{assert_refused, assert_verdict, parsed, source};

/// The keyword whose definition decides, a writer, a reader, and the verdict. Where that is a refusal,
/// the last is an instance that shows it.
#[rustfmt::skip]
const VALIDATION: &[(&str, &str, &str, &str, &str)] = &[
    ("type: an integer is a number", r#"{"type":"integer"}"#, r#"{"type":"number"}"#, "", "1"),
    ("type", r#"{"type":"number"}"#, r#"{"type":"integer"}"#, "#/type: number may be written", "1.5"),
    ("type: any of a list", r#"{"type":"string"}"#, r#"{"type":["string","null"]}"#, "", r#""a""#),
    ("enum", r#"{"enum":[1]}"#, r#"{"enum":[1,2]}"#, "", "1"),
    ("enum", r#"{"enum":[1,2]}"#, r#"{"const":1}"#, "2 may be written", "2"),
    ("maxLength", r#"{"maxLength":1}"#, r#"{"maxLength":2}"#, "", r#""a""#),
    ("maxLength", r#"{"type":"string"}"#, r#"{"maxLength":1}"#, "maxLength", r#""ab""#),
    ("maxLength: only for strings", r#"{"type":"integer"}"#, r#"{"maxLength":1}"#, "", "10"),
    ("minItems", r#"{"minItems":1}"#, r#"{"minItems":2}"#, "minItems", "[1]"),
    ("maximum", r#"{"exclusiveMaximum":5}"#, r#"{"maximum":5}"#, "", "4"),
    ("exclusiveMinimum", r#"{"minimum":5}"#, r#"{"exclusiveMinimum":5}"#, "exclusiveMinimum", "5"),
    ("multipleOf", r#"{"multipleOf":4}"#, r#"{"multipleOf":2}"#, "", "8"),
    ("multipleOf", r#"{"multipleOf":2}"#, r#"{"multipleOf":4}"#, "multipleOf", "2"),
    ("maximum: past what a float holds", r#"{"maximum":9007199254740993}"#, r#"{"maximum":9007199254740992}"#, "maximum", "9007199254740993"),
    ("minimum: likewise", r#"{"minimum":-9007199254740993}"#, r#"{"minimum":-9007199254740992}"#, "minimum", "-9007199254740993"),
    ("multipleOf: likewise", r#"{"multipleOf":100000000000000000}"#, r#"{"multipleOf":3}"#, "multipleOf", "100000000000000000"),
    ("pattern", r#"{"pattern":"a"}"#, r#"{"pattern":"b"}"#, "pattern", r#""a""#),
    ("uniqueItems", "{}", r#"{"uniqueItems":true}"#, "uniqueItems", "[1,1]"),
    ("required", r#"{"required":["a","b"]}"#, r#"{"required":["a"]}"#, "", r#"{"a":1,"b":1}"#),
    ("required", "{}", r#"{"required":["a"]}"#, "'a' may not be written", "{}"),
    ("properties: an open object may hold anything", "{}", r#"{"properties":{"a":{"type":"string"}}}"#, "#/properties/a/type", r#"{"a":1}"#),
    ("properties: a closed one may not", r#"{"additionalProperties":false}"#, r#"{"properties":{"a":{"type":"string"}},"additionalProperties":false}"#, "", "{}"),
    ("additionalProperties", r#"{"properties":{"a":{}},"additionalProperties":false}"#, r#"{"additionalProperties":false}"#, "additionalProperties/a", r#"{"a":1}"#),
    ("additionalProperties: by default anything", r#"{"properties":{"a":{"type":"null"}}}"#, "{}", "", r#"{"a":null}"#),
    ("patternProperties", r#"{"properties":{"ab":{}},"additionalProperties":false}"#, r#"{"patternProperties":{"a":{"type":"null"}}}"#, "patternProperties", r#"{"ab":1}"#),
    ("items", r#"{"items":{"type":"integer"}}"#, r#"{"items":{"type":"number"}}"#, "", "[1]"),
    ("items: by position", r#"{"items":[{"type":"null"}]}"#, r#"{"items":{"type":"null"}}"#, "items", "[null,1]"),
    ("anyOf", r#"{"type":["string","null"]}"#, r#"{"anyOf":[{"type":"null"},{"type":"string"}]}"#, "", "null"),
    ("anyOf", r#"{"anyOf":[{"type":"null"},{"type":"string"}]}"#, r#"{"type":"string"}"#, "null may be written", "null"),
    ("oneOf", r#"{"oneOf":[{"type":"null"},{"type":"integer"}]}"#, r#"{"oneOf":[{"type":"null"},{"type":"number"},{"type":"string"}]}"#, "", "1"),
    ("oneOf: exactly one", r#"{"type":"integer"}"#, r#"{"oneOf":[{"type":"integer"},{"type":"number"}]}"#, "more than one", "1"),
    ("oneOf: told apart by a property", r#"{"type":"object","required":["k"],"properties":{"k":{"const":1}}}"#,
        r#"{"oneOf":[{"properties":{"k":{"const":1}}},{"properties":{"k":{"const":2}}}]}"#, "", r#"{"k":1}"#),
    ("allOf", r#"{"allOf":[{"type":"integer"},{"minimum":1}]}"#, r#"{"type":"number","minimum":0}"#, "", "1"),
    ("not", r#"{"not":{"type":"integer"}}"#, r#"{"not":{"type":"number"}}"#, "#/not", "1.5"),
    ("dependencies", "{}", r#"{"dependencies":{"a":["b"]}}"#, "dependencies", r#"{"a":1}"#),
    ("if and then", r#"{"if":{"type":"null"},"then":false}"#, r#"{"if":{"type":"string"},"then":false}"#, "#/if", r#""a""#),
    ("$ref", r##"{"items":{"$ref":"#/definitions/a"},"definitions":{"a":{"type":"number"}}}"##,
        r##"{"items":{"$ref":"#/definitions/a"},"definitions":{"a":{"type":"integer"}}}"##, "#/items/$ref/type", "[1.5]"),
    ("$ref: recursion", r##"{"items":{"$ref":"#"},"maxItems":1}"##, r##"{"items":{"$ref":"#"},"maxItems":2}"##, "", "[[]]"),
    ("annotations assert nothing", r#"{"title":"a"}"#, r#"{"title":"b","default":1}"#, "", "1"),
];

#[test]
fn verdicts_follow_the_validation_keywords_and_agree_with_a_validator() {
    for &(rule, writer, reader, words, instance) in VALIDATION {
        assert_verdict(rule, [&parsed(Json, writer), &parsed(Json, reader)], words);
        let [writer, reader, instance] =
            [writer, reader, instance].map(|it| it.parse::<Value>().unwrap());
        assert!(jsonschema::draft7::is_valid(&writer, &instance), "{rule}");
        assert_eq!(jsonschema::draft7::is_valid(&reader, &instance), words.is_empty(), "{rule}");
    }
}

#[test]
fn no_pair_is_called_compatible_that_an_instance_tells_apart() {
    let instances = Vec::from_iter(VALIDATION.iter().map(|row| row.4.parse::<Value>().unwrap()));
    let all = Vec::from_iter(VALIDATION.iter().flat_map(|row| [row.1, row.2]).map(|text| {
        let validator = jsonschema::draft7::new(&text.parse::<Value>().unwrap()).unwrap();
        (
            text,
            parsed(Json, text),
            Vec::from_iter(instances.iter().map(|it| validator.is_valid(it))),
        )
    }));
    for (writer, reader) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
        let is_told_apart = writer.2.iter().zip(&reader.2).any(|(sent, taken)| *sent && !taken);
        let is_refused = !reader.1.cannot_read(&writer.1).is_empty();
        assert!(is_refused || !is_told_apart, "{} reads {}", reader.0, writer.0);
    }
}

#[test]
fn a_keyword_counts_only_in_the_drafts_that_have_it() {
    let drafts = [
        "http://json-schema.org/draft-04/schema#",
        "http://json-schema.org/draft-06/schema#",
        "http://json-schema.org/draft-07/schema#",
        "https://json-schema.org/draft/2019-09/schema",
        "https://json-schema.org/draft/2020-12/schema",
    ];
    let any = "#/definitions/any";
    for (schema, instance) in [
        (json!({"const": 1}), json!(2)),
        (json!({"if": {}, "then": {"type": "null"}}), json!(2)),
        (json!({"dependentRequired": {"a": ["b"]}}), json!({"a": 1})),
        (json!({"prefixItems": [{"type": "null"}]}), json!([1])),
        (json!({"items": {"$ref": any, "type": "null"}, "definitions": {"any": {}}}), json!([1])),
    ] {
        let all = drafts.map(|draft| {
            let mut schema = schema.clone();
            schema["$schema"] = draft.into();
            (draft, parsed(Json, &schema.to_string()), jsonschema::is_valid(&schema, &instance))
        });
        assert!(all[0].2 && !all[4].2, "{schema}");
        for (writer, reader) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            let is_refused = !reader.1.cannot_read(&writer.1).is_empty();
            assert_eq!(is_refused, writer.2 && !reader.2, "{schema}: {} to {}", writer.0, reader.0);
        }
    }
}

#[test]
fn a_ref_leads_only_to_a_reference() {
    let schema = r#"{"properties":{"a":{"$ref":"a.json"}}}"#;
    assert_refused(Json, schema, "$ref 'a.json'");
    assert_refused(
        Json,
        &json!({"$ref": format!("file://{}", file!())}).to_string(),
        "$ref 'file:",
    );
    assert_refused(Json, r#"{"type":"text"}"#, "/type");
    let [wide, narrow] = ["{}", r#"{"type":"null"}"#]
        .map(|it| Parsed::new(Json, schema, &[source("a.json", it)]).unwrap());
    assert_verdict("references are compared", [&wide, &narrow], "#/properties/a/$ref/type");
}

#[test]
fn definitions_that_double_at_each_step_are_compared_once_each() {
    let tower = |leaf: &str| {
        let step = |at: u32| json!({"$ref": format!("#/definitions/{at}")});
        let mut schema = json!({"allOf": [step(0)], "definitions": {"40": {"type": leaf}}});
        for at in 0..40 {
            schema["definitions"][at.to_string()] =
                json!({"properties": {"a": step(at + 1), "b": step(at + 1)}});
        }
        parsed(Json, &schema.to_string())
    };
    assert_verdict("a tower", [&tower("integer"), &tower("number")], "");
}

#[test]
fn a_decoded_message_is_one_line_with_every_digit_of_its_numbers() {
    let schema = parsed(Json, "{}");
    let sent =
        "{\"z\": [12345678901234567890123, 10.50, 1e400],\r\n \"a \\\" ]\": \"\\u00e9 ü\\n\"}\n";
    let line = r#"{"z":[12345678901234567890123,10.50,1e400],"a \" ]":"é ü\n"}"#;
    assert_eq!(schema.decode(sent.as_bytes()).unwrap(), line);
    let deep = "[".repeat(101) + &"]".repeat(101);
    for (body, words) in [("{} {}", "not JSON"), (r#""\ud800""#, "not JSON"), (&*deep, "nested")] {
        assert!(schema.decode(body.as_bytes()).unwrap_err().contains(words), "{body}");
    }
}
