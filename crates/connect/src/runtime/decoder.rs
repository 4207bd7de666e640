//! Turning what is framed for the schema registry into JSON.

use std::collections::BTreeSet;

use bytes::Bytes;
use millrace_registry::{Error, Showing, View, schema_id};

use crate::config::Decode;
use crate::rights::subject_of;
use crate::{Context, Failure, Message};

/// For messages that have been read already, so that its one view of the registry has their schemas.
pub(super) struct Decoder<'a> {
    context: &'a Context,
    topic: &'a str,
    view: Option<View>,
    /// The ids that [`Self::admit`] has passed.
    admitted: BTreeSet<u32>,
}

impl<'a> Decoder<'a> {
    pub fn new(context: &'a Context, topic: &'a str) -> Self {
        Self { context, topic, view: None, admitted: BTreeSet::new() }
    }

    /// Gives the reason if the message does not fit its schema.
    pub async fn decode(&mut self, message: &mut Message) -> Result<Option<String>, Failure> {
        let wanted = self.context.checked.decode;
        let parts = [
            ("value", wanted != Decode::None, &message.value, &mut message.decoded_value),
            ("key", wanted == Decode::All, &message.key, &mut message.decoded_key),
        ];
        for (part, is_wanted, stored, decoded) in parts {
            let Some(framed) = stored.as_ref().filter(|_| is_wanted) else { continue };
            match self.json(part, framed).await {
                Ok(json) => *decoded = json,
                Err(why) if why.is_transient() => {
                    return Err(Failure::retry(format!("the schema registry fails: {why}")));
                }
                Err(why) => return Ok(Some(format!("its {part} cannot be decoded: {why}"))),
            }
        }
        Ok(None)
    }

    async fn json(&mut self, part: &str, framed: &[u8]) -> Result<Option<Bytes>, Error> {
        let Some(id) = schema_id(framed) else { return Ok(None) };
        if self.view.is_none() {
            self.view = Some(self.context.registry.view(self.context.caller()).await?);
        }
        let Some(view) = &self.view else { return Ok(None) };
        if !self.admitted.contains(&id) {
            if !self.admit(view, part, id)? {
                return Ok(None);
            }
            self.admitted.insert(id);
        }
        Ok(view.decode(framed).await?.map(|decoded| decoded.json.into()))
    }

    /// Whether to decode by schema `id`. In a topic without a subject, an unknown one is most likely
    /// plain bytes that start with a zero.
    fn admit(&self, view: &View, part: &str, id: u32) -> Result<bool, Error> {
        let uses = match view.uses(id, Showing::All) {
            Err(Error::NoSchema) => {
                return match view.versions(&subject_of(self.topic, part), Showing::Live) {
                    Ok(_) => Err(Error::NotPermitted(format!("schema {id} is not registered"))),
                    Err(Error::NoSubject(_)) => Ok(false),
                    Err(other) => Err(other),
                };
            }
            uses => uses?,
        };
        let broker = self.context.broker();
        match &self.context.definition.author {
            Some(author) if !uses.iter().any(|(subject, _)| author.describes(broker, subject)) => {
                Err(Error::NotPermitted(format!(
                    "user {}, who configured the connector, may describe no subject of schema {id}",
                    author.user
                )))
            }
            _ => Ok(true),
        }
    }
}
