//! Operations and resources, as people write them.

use std::fmt::Debug;

use millrace_metadata::{AclResource, Image, Tags};

use crate::error::ApiError;

/// Takes `DescribeConfigs`, `describe-configs` and `DESCRIBE_CONFIGS` alike.
pub(super) fn keyword<T: Copy + Debug>(field: &str, text: &str, all: &[T]) -> Result<T, ApiError> {
    let plain = text.trim().replace(['_', '-'], "");
    let found = all.iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(&plain));
    found.copied().ok_or_else(|| ApiError::bad_request(format!("{field} must be one of {all:?}.")))
}

/// `TYPE:NAME`, or only `TYPE`.
pub(super) fn resource(text: &str) -> Result<(AclResource, Option<&str>), ApiError> {
    let (kind, name) = text.split_once(':').map_or((text, None), |(kind, name)| (kind, Some(name)));
    Ok((keyword("The type of resource", kind, AclResource::ALL)?, name))
}

/// Those of the resource that is written so, if it is of a type that has any.
pub(super) fn tags_of<'a>(image: &'a Image, resource: &str) -> &'a Tags {
    static NONE: Tags = Tags::new();
    match resource.split_once(':') {
        Some(("Topic", name)) => image.topic_tags(name),
        Some(("Group", name)) => image.group_tags(name),
        Some(("Subject", name)) => image.tags(&millrace_metadata::Tagged::Subject(name.into())),
        Some(("Connector", name)) => image.tags(&millrace_metadata::Tagged::Connector(name.into())),
        Some(("Instance", name)) => image.tags(&millrace_metadata::Tagged::Instance(name.into())),
        _ => &NONE,
    }
}
