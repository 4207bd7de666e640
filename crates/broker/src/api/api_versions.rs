use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{APIS, Api, Call, produce};
use crate::Broker;
use crate::features::{FEATURES, Feature};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: ApiVersionsRequest,
) -> ApiVersionsResponse {
    let refuse =
        |error: ResponseError| ApiVersionsResponse::default().with_error_code(error.code());
    let software = [&request.client_software_name, &request.client_software_version];
    if call.version >= 3 && !software.into_iter().all(|text| is_software_name(text)) {
        return refuse(ResponseError::InvalidRequest);
    }
    // A client may say whom it takes this node to be, and starts over if it is wrong (KIP-1242).
    match (&request.cluster_id, request.node_id) {
        (None, -1) => {}
        (None, _) | (_, -1) => return refuse(ResponseError::InvalidRequest),
        (Some(cluster), node)
            if **cluster == broker.image().cluster_id().to_string() && node == broker.id().0 => {}
        _ => return refuse(ResponseError::RebootstrapRequired),
    }
    let mut apis: Vec<_> = APIS.iter().map(|api| describe(api.key, &api.versions)).collect();
    apis.push(describe(ApiKey::Produce, &produce::ADVERTISED));
    apis.sort_by_key(|api| api.api_key);
    let image = broker.image();
    let finalized = FEATURES.iter().filter(|feature| feature.is_finalized(&image));
    ApiVersionsResponse::default()
        .with_api_keys(apis)
        .with_supported_features(FEATURES.iter().map(as_supported).collect())
        .with_finalized_features(finalized.map(as_finalized).collect())
        .with_finalized_features_epoch(image.feature_level().0.into())
}

fn as_supported(feature: &Feature) -> SupportedFeatureKey {
    let entry = SupportedFeatureKey::default().with_name(feature.name.into());
    entry.with_min_version(feature.level).with_max_version(feature.level)
}

fn as_finalized(feature: &Feature) -> FinalizedFeatureKey {
    let entry = FinalizedFeatureKey::default().with_name(feature.name.into());
    entry.with_min_version_level(feature.level).with_max_version_level(feature.level)
}

/// Tells a client that is too new which versions of this very API it may try.
pub(super) fn refuse_version(api: &Api) -> ApiVersionsResponse {
    ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![describe(api.key, &api.versions)])
}

fn describe(key: ApiKey, versions: &RangeInclusive<i16>) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(key as i16)
        .with_min_version(*versions.start())
        .with_max_version(*versions.end())
}

/// Letters and digits, with dots and dashes between them.
fn is_software_name(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_word)
        && text.ends_with(is_word)
        && text.chars().all(|c| is_word(c) || ".-".contains(c))
}
