//! Setting aside what a connector can never pass on.

use bytes::Bytes;
use millrace_broker::Acks;
use millrace_range::inlet_name;
use millrace_wire::{BatchBuilder, Codec, Header, murmur2_partition};

use crate::{Context, Failure, Message};

impl Context {
    /// Stores messages from `origin` in the dead-letter topic, each with its reason. Without such a
    /// topic it gives the failure that stops the connector at the first of them.
    pub async fn reject(&self, origin: &str, bad: &[(Message, String)]) -> Result<(), Failure> {
        let Some((first, reason)) = bad.first() else { return Ok(()) };
        let what = format!("offset {} of {origin} is bad ({reason})", first.offset);
        let Some(name) = &self.checked.dead_letter_topic else {
            return Err(Failure::fatal(format!(
                "{what}. Fix the cause or set dead_letter_topic, and resume the connector"
            )));
        };
        let blocked = |why| format!("{what}, and dead-letter topic '{name}' fails: {why}");
        self.store_letters(name, origin, bad).await.map_err(|failure| match failure {
            Failure::Retry(why) => Failure::Retry(blocked(why)),
            Failure::Fatal(why) => Failure::Fatal(blocked(why)),
        })
    }

    async fn store_letters(
        &self,
        name: &str,
        origin: &str,
        bad: &[(Message, String)],
    ) -> Result<(), Failure> {
        let (broker, caller) = (self.broker(), self.caller());
        let mut topic = broker.describe_topic(caller, name)?;
        if topic.inlet().is_some() {
            topic = broker.describe_topic(caller, &inlet_name(name))?;
        }
        let index = murmur2_partition(origin.as_bytes(), topic.partitions.len() as i32);
        let letters = bad.iter().map(|(message, reason)| self.letter(origin, message, reason));
        let written = broker.write(caller, topic.id, vec![(index, letters.collect())], Acks::All);
        let fault = written.await.into_iter().flatten().find_map(Result::err);
        fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// It is stamped with the present, so that no limit on timestamps refuses it.
    fn letter(&self, origin: &str, message: &Message, reason: &str) -> Bytes {
        let notes = [
            ("millrace.connector", self.name().to_owned()),
            ("millrace.origin", origin.to_owned()),
            ("millrace.offset", message.offset.to_string()),
            ("millrace.timestamp", message.timestamp.0.to_string()),
            ("millrace.reason", self.checked.secrets.scrub(reason)),
        ];
        let own = message.headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
        let added = notes.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        let headers: Vec<Header<'_>> = own.chain(added).collect();
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(self.broker().now(), message.key.as_deref(), message.value.as_deref(), &headers);
        batch.finish()
    }
}
