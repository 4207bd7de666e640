use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
use millrace_access::quota::{QuotaFilter, Wanted};
use millrace_metadata::{QuotaEntity, QuotaLimits, QuotaName};

use super::Call;
use super::admin::{code_and_message, text};
use crate::Broker;

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let (response, filter) = (DescribeClientQuotasResponse::default(), filter(&request));
    // A stranger is refused whatever it asks for.
    let found = broker.describe_quotas(&call.caller, &filter.clone().unwrap_or_default());
    let (code, message) = match (found, filter) {
        (Ok(found), Ok(_)) => {
            return response.with_entries(Some(found.iter().map(entry).collect()));
        }
        (Ok(_), Err((error, why))) => (error.code(), Some(text(why))),
        (refusal, _) => code_and_message(&refusal),
    };
    response.with_error_code(code).with_error_message(message).with_entries(None)
}

fn filter(
    request: &DescribeClientQuotasRequest,
) -> Result<QuotaFilter, (ResponseError, &'static str)> {
    let invalid = |why| Err((ResponseError::InvalidRequest, why));
    let mut filter = QuotaFilter { is_strict: request.strict, ..QuotaFilter::default() };
    for component in &request.components {
        let kind = component.entity_type.as_str();
        if kind.is_empty() || filter.parts.contains_key(kind) {
            return invalid("an entity type is empty, or is named twice");
        }
        if ![QuotaEntity::USER, QuotaEntity::CLIENT_ID, QuotaEntity::IP].contains(&kind) {
            let why = "the entity types are user, client-id and ip";
            return Err((ResponseError::UnsupportedVersion, why));
        }
        let wanted = match (component.match_type, component._match.as_deref()) {
            (EXACT, Some(name)) => Wanted::Only(QuotaName::Is(name.into())),
            (DEFAULT, None) => Wanted::Only(QuotaName::Default),
            (ANY, None) => Wanted::Any,
            _ => {
                return invalid(
                    "a match is exact and has a name, or is of type 1 or 2 without one",
                );
            }
        };
        filter.parts.insert(kind.to_owned(), wanted);
    }
    if filter.parts.contains_key(QuotaEntity::IP) && filter.parts.len() > 1 {
        return invalid("a filter on the ip cannot name a user or a client id too");
    }
    Ok(filter)
}

fn entry((entity, limits): &(QuotaEntity, QuotaLimits)) -> EntryData {
    let parts = entity.parts().map(|(kind, name)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.given().map(text))
    });
    let values = limits
        .iter()
        .map(|(key, value)| ValueData::default().with_key(text(key.name())).with_value(value.0));
    EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}
