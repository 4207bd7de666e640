use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use millrace_metadata::TopicRef;
use millrace_wire::TopicId;
use parking_lot::Mutex;

use super::Call;
use super::admin::{code_and_message, once_each, put, put_length, text};
use super::decode::decode;
use crate::net::{Close, Outbox};
use crate::topics::on_accepted;
use crate::{Broker, Error, TopicKey, TopicResult};

/// The oldest version that kafka-protocol has. It only added the throttle time.
const OLDEST_GENERATED: i16 = 1;
const FIRST_WITH_DELETION_DISABLED: i16 = 3;

/// The topics that a connection's last request of this kind deleted, and that it has not asked for since.
#[derive(Clone, Default)]
pub(crate) struct JustDeleted(Arc<Mutex<BTreeSet<Arc<str>>>>);

impl JustDeleted {
    pub(super) fn take(&self, name: &str) -> bool {
        self.0.lock().remove(name)
    }
}

pub(super) async fn answer(
    broker: &Broker,
    call: &Call,
    body: Bytes,
    out: &mut Outbox,
) -> Result<(), Close> {
    let (request, _held) = decode(broker, body, call.version.max(OLDEST_GENERATED))?;
    let response = handle(broker, call, request).await;
    if call.version >= OLDEST_GENERATED {
        return out.answer(call.correlation_id, call.version, &response);
    }
    out.frame(call.correlation_id, false, |out| {
        put_length(out.buffer(), response.responses.len(), false);
        response.responses.iter().try_for_each(|entry| put(out.buffer(), entry, OLDEST_GENERATED))
    })
}

async fn handle(
    broker: &Broker,
    call: &Call,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let named = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut asked: Vec<_> = named.chain(request.topics).collect();
    merge_ids_into_names(broker, call, &mut asked);
    let key = |topic: &DeleteTopicState| (topic.name.clone(), topic.topic_id);
    let topics = once_each(&mut asked, key, |topic| match (&topic.name, topic.topic_id) {
        (Some(name), id) if id.is_nil() => Ok(TopicRef::Name(name.to_string())),
        (None, id) if !id.is_nil() => Ok(TopicRef::Id(TopicId(id))),
        _ => Err(Error::invalid("give either a topic's name or its id")),
    });
    let results = on_accepted(topics, |topics| broker.delete_topics(&call.caller, topics)).await;
    *call.deleted.0.lock() = results.iter().flatten().map(|it| Arc::clone(&it.name)).collect();
    let entries = asked.into_iter().zip(results).map(|(mut asked, result)| {
        let id = TopicId(asked.topic_id);
        if matches!(result, Err(Error::Denied(_)))
            && broker.shows_topic(&call.caller, TopicKey::Id(id))
        {
            asked.name = broker.partitions.metadata(id).map(|topic| text(&*topic.name));
        }
        entry(call.version, asked, result)
    });
    DeleteTopicsResponse::default().with_responses(entries.collect())
}

/// Where one entry names a topic and another has its id, makes them one with both, which is refused.
fn merge_ids_into_names(broker: &Broker, call: &Call, asked: &mut Vec<DeleteTopicState>) {
    let by_id = asked.iter().filter(|entry| entry.name.is_none());
    let ids: BTreeSet<_> = by_id.map(|entry| entry.topic_id).collect();
    let (image, mut merged) = (broker.image(), BTreeSet::new());
    for entry in asked.iter_mut().filter(|entry| entry.topic_id.is_nil()) {
        let named = entry.name.as_ref().and_then(|name| image.topic(name));
        let named = named.filter(|it| broker.shows_topic(&call.caller, TopicKey::Id(it.id)));
        if let Some(topic) = named.filter(|topic| ids.contains(&topic.id.0)) {
            entry.topic_id = topic.id.0;
            merged.insert(topic.id.0);
        }
    }
    asked.retain(|entry| entry.name.is_some() || !merged.contains(&entry.topic_id));
}

fn entry(version: i16, asked: DeleteTopicState, result: TopicResult) -> DeletableTopicResult {
    let result = result.map_err(|error| match error {
        Error::DeletionDisabled if version < FIRST_WITH_DELETION_DISABLED => {
            Error::invalid(error.to_string())
        }
        error => error,
    });
    let (code, message) = code_and_message(&result);
    let (name, id) =
        result.map_or((asked.name, asked.topic_id), |topic| (Some(text(&*topic.name)), topic.id.0));
    DeletableTopicResult::default()
        .with_name(name)
        .with_topic_id(id)
        .with_error_code(code)
        .with_error_message(message)
}
