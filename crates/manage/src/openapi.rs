//! What the OpenAPI document needs beyond the handlers' own descriptions.

use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};

use crate::error::PROBLEM_JSON;
use crate::model::Problem;

#[derive(OpenApi)]
#[openapi(info(title = "Millrace"), components(schemas(Problem)), security((), ("bearer" = []), ("basic" = [])))]
struct Frame;

/// Adds the title, the credentials, and the problem document that any operation may answer with.
pub(crate) fn complete(operations: openapi::OpenApi) -> Value {
    let mut document = Frame::openapi().merge_from(operations);
    let components = document.components.get_or_insert_default();
    for (name, scheme) in [("bearer", HttpAuthScheme::Bearer), ("basic", HttpAuthScheme::Basic)] {
        components.add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
    }
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem =
        ResponseBuilder::new().description("An error").content(PROBLEM_JSON, content).build();
    for path in document.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete]
                .into_iter()
                .flatten()
        {
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
        }
    }
    let mut document = json!(document);
    widen(&mut document);
    allow_empty_bodies(&mut document);
    document
}

/// Says what requests may hold that the derived schemas would forbid.
fn widen(node: &mut Value) {
    // Unsigned numbers are derived as signed ones, which end too early.
    let is_unsigned = (node["format"] == "int32" || node["format"] == "int64")
        && node["minimum"].as_f64() >= Some(0.0);
    // Only requests refuse unknown fields. In them, null is an empty list or map.
    if node["additionalProperties"] == false {
        let required = node["required"].as_array().cloned().unwrap_or_default();
        let fields = node.get_mut("properties").and_then(Value::as_object_mut);
        for (name, field) in fields.into_iter().flatten() {
            let is_collection = field["type"] == "array" || field["type"] == "object";
            if is_collection && !required.contains(&json!(name)) {
                field["type"] = json!([field["type"], "null"]);
            }
        }
    }
    match node {
        Value::Object(fields) => {
            fields.retain(|name, _| !(is_unsigned && name == "format"));
            fields.values_mut().for_each(widen);
        }
        Value::Array(items) => items.iter_mut().for_each(widen),
        _ => {}
    }
}

/// No body means `{}`, which will do where no field is required.
fn allow_empty_bodies(document: &mut Value) {
    let schemas = document["components"]["schemas"].clone();
    let paths = document["paths"].as_object_mut().into_iter().flat_map(|it| it.values_mut());
    let operations = paths.filter_map(Value::as_object_mut).flat_map(|it| it.values_mut());
    for body in operations.filter_map(|operation| operation.get_mut("requestBody")) {
        let reference = body["content"]["application/json"]["schema"]["$ref"].as_str();
        let schema = reference.and_then(|it| schemas.get(it.rsplit('/').next()?));
        if schema.is_some_and(|it| it["type"] == "object" && it["required"].is_null()) {
            body["required"] = false.into();
        }
    }
}
