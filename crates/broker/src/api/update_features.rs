use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::Call;
use super::admin::code_and_message;
use crate::Broker;

const UPGRADE: i8 = 1;
const UNSAFE_DOWNGRADE: i8 = 3;
const LAST_WITH_RESULTS: i16 = 1;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: UpdateFeaturesRequest,
) -> UpdateFeaturesResponse {
    let updates = request.feature_updates;
    let outcome =
        match updates.iter().find(|it| !(UPGRADE..=UNSAFE_DOWNGRADE).contains(&it.upgrade_type)) {
            Some(update) => Err(crate::Error::Feature(format!(
                "there is no upgrade type {}",
                update.upgrade_type
            ))),
            None => {
                let levels: Vec<_> =
                    updates.iter().map(|it| (it.feature.as_str(), it.max_version_level)).collect();
                broker.finalize_features(&call.caller, &levels, request.validate_only).await
            }
        };
    let (code, message) = code_and_message(&outcome);
    let results =
        updates.into_iter().filter(|_| outcome.is_ok() && call.version <= LAST_WITH_RESULTS);
    let results = results.map(|update| {
        UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None)
    });
    UpdateFeaturesResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results.collect())
}
