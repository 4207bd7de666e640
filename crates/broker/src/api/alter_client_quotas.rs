use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::EntryData as Asked;
use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};
use millrace_metadata::{QuotaChange, QuotaEntity};

use super::Call;
use super::admin::{code_and_message, text};
use crate::{Broker, Error};

type Parts<'a> = BTreeMap<&'a str, Option<&'a str>>;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let mut by_entity = BTreeMap::<Parts<'_>, Vec<&Asked>>::new();
    for asked in &request.entries {
        let parts = asked.entity.iter().map(|it| (&*it.entity_type, it.entity_name.as_deref()));
        by_entity.entry(parts.collect()).or_default().push(asked);
    }
    let changes = by_entity.iter().map(|(parts, asked)| change(parts, asked)).collect();
    let outcomes = broker.alter_quotas(&call.caller, changes, request.validate_only).await;
    let entries = by_entity.into_keys().zip(outcomes).map(|(parts, outcome)| {
        let (code, message) = code_and_message(&outcome);
        let parts = parts.into_iter().map(|(kind, name)| {
            EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
        });
        let entry = EntryData::default().with_error_code(code).with_error_message(message);
        entry.with_entity(parts.collect())
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn change(parts: &Parts<'_>, asked: &[&Asked]) -> Result<QuotaChange, Error> {
    let [asked] = asked else {
        return Err(Error::invalid("the request names this entity more than once"));
    };
    let edits = asked.ops.iter().map(|op| (&*op.key, (!op.remove).then_some(op.value)));
    Ok(QuotaChange::new(QuotaEntity::new(parts.clone())?, edits)?)
}
