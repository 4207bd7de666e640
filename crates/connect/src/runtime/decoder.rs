//! Turning what is framed for the schema registry into JSON.

use bytes::Bytes;
use millrace_registry::{Error, View, schema_id};

use crate::config::Decode;
use crate::{Context, Failure, Message};

/// For messages that have been read already, so that its one view of the registry has their schemas.
pub(super) struct Decoder<'a> {
    context: &'a Context,
    view: Option<View>,
}

impl<'a> Decoder<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, view: None }
    }

    /// Gives the reason if the message does not fit its schema.
    pub async fn decode(&mut self, message: &mut Message) -> Result<Option<String>, Failure> {
        let wanted = self.context.checked.decode;
        let parts = [
            ("value", wanted != Decode::None, &message.value, &mut message.decoded_value),
            ("key", wanted == Decode::All, &message.key, &mut message.decoded_key),
        ];
        for (part, is_wanted, stored, decoded) in parts {
            let Some(framed) = stored.as_ref().filter(|it| is_wanted && schema_id(it).is_some())
            else {
                continue;
            };
            match self.json(framed).await {
                Ok(json) => *decoded = json,
                Err(why) if why.is_transient() => {
                    return Err(Failure::retry(format!("the schema registry fails: {why}")));
                }
                Err(why) => return Ok(Some(format!("its {part} cannot be decoded: {why}"))),
            }
        }
        Ok(None)
    }

    async fn json(&mut self, framed: &[u8]) -> Result<Option<Bytes>, Error> {
        let view = match &mut self.view {
            Some(view) => view,
            none => none.insert(self.context.registry.view(self.context.caller()).await?),
        };
        Ok(view.decode(framed).await?.map(|decoded| decoded.value.to_string().into()))
    }
}
