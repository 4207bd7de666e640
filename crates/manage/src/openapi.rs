//! What the OpenAPI document needs beyond the handlers' own descriptions.

use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};

use crate::error::PROBLEM_JSON;
use crate::model::Problem;

#[derive(OpenApi)]
#[openapi(info(title = "Millrace"), components(schemas(Problem)), security((), ("bearer" = []), ("basic" = [])))]
struct Frame;

/// Adds the title, the credentials, and the problem document that any operation may answer with.
pub(crate) fn complete(operations: openapi::OpenApi) -> openapi::OpenApi {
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
    document
}
