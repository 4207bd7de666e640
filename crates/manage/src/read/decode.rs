//! Decoding a page of messages by the registry's schemas.

use millrace_registry::{Error, View, schema_id};
use millrace_wire::Offset;

use super::{ANSWER_BYTES, Cursor};
use crate::error::ApiError;
use crate::model::{Decoding, Message, Payload};
use crate::routes::{Api, Session};

/// What a payload that does not fit its schema counts as: it has cost work, and left no text to count.
const FAILURE_BYTES: usize = 16 << 10;

impl Session {
    /// JSON can be many times the size of its message. So this may drop the page's last messages, and
    /// move `cursors` back to them. It says whether it has kept all.
    pub(super) async fn decode_page(
        &self,
        api: &Api,
        messages: &mut Vec<Message>,
        (cursors, is_backwards): (&mut [Cursor], bool),
    ) -> Result<bool, ApiError> {
        if !messages.iter().any(is_framed) {
            return Ok(true);
        }
        let view = api.ready()?.registry.view(&self.caller).await?;
        let (mut bytes, mut kept) = (0_usize, 0_usize);
        while bytes < ANSWER_BYTES
            && let Some(message) = messages.get_mut(kept)
        {
            message.decoded_key = decode(&view, message.key.as_ref()).await?;
            message.decoded_value = decode(&view, message.value.as_ref()).await?;
            for decoding in [&message.decoded_key, &message.decoded_value].into_iter().flatten() {
                bytes += decoding.json.as_ref().map_or(FAILURE_BYTES, |json| json.len());
            }
            kept += 1;
            tokio::task::coop::consume_budget().await;
        }
        let dropped = messages.split_off(kept);
        for Message { partition, offset, .. } in &dropped {
            for (_, at) in cursors.iter_mut().filter(|(index, _)| index.0 == *partition) {
                *at = Offset(if is_backwards { at.0.max(offset + 1) } else { at.0.min(*offset) });
            }
        }
        Ok(dropped.is_empty())
    }
}

fn is_framed(message: &Message) -> bool {
    message.key.iter().chain(&message.value).any(|payload| schema_id(payload).is_some())
}

async fn decode(view: &View, payload: Option<&Payload>) -> Result<Option<Decoding>, Error> {
    let Some(payload) = payload else { return Ok(None) };
    match view.decode(payload).await {
        Ok(decoded) => Ok(decoded.map(|it| {
            let json = Some(Payload(it.json.into_bytes()));
            Decoding { schema_id: it.id, json, error: None }
        })),
        Err(Error::Undecodable { id, reason }) => {
            Ok(Some(Decoding { schema_id: id, json: None, error: Some(reason) }))
        }
        Err(error) => Err(error),
    }
}
