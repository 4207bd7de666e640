//! A topic, and the connections that load it.

use std::ops::ControlFlow;

use mio::{Poll, Token};

use crate::alarm::Alarm;
use crate::consumer::Consumer;
use crate::ledger::Ledger;
use crate::payload::Payload;
use crate::producer::Producer;
use crate::round::Round;
use crate::topic::Topic;
use crate::{Limits, LoadError, Plan, Progress, Report};

/// Connections, producer ids and fetch sessions last from round to round, so only the first round
/// pays for them. After an error, all that is left to do is to finish. Dropping it deletes the topic too.
pub struct Load {
    pub(crate) poll: Poll,
    pub(crate) alarm: Alarm,
    /// Their tokens come first, then those of the producers.
    pub(crate) consumers: Vec<Consumer>,
    pub(crate) producers: Vec<Producer>,
    pub(crate) payload: Payload,
    pub(crate) ledger: Ledger,
    pub(crate) topic: Topic,
}

impl Load {
    /// Creates a topic with a unique name, waits until it is served, and connects to its leaders.
    pub fn prepare(plan: &Plan) -> Result<Self, LoadError> {
        let shape = &plan.shape;
        let topic = Topic::create(plan)?;
        let leaders = &topic.entrance.1;
        let partitions = leaders.iter().map(|leader| leader.partitions.len()).sum();
        let poll = Poll::new()?;
        let consumers = Consumer::connect_all(&topic, poll.registry())?;
        let count = shape.connections.max(leaders.len());
        let producers = (0..count).map(|n| {
            let leader = &leaders[n % leaders.len()];
            let first = n * leader.partitions.len() / count;
            Producer::connect(&topic, leader, first, poll.registry(), Token(consumers.len() + n))
        });
        Ok(Self {
            producers: producers.collect::<Result<_, _>>()?,
            consumers,
            alarm: Alarm::new(poll.registry())?,
            poll,
            payload: Payload::new(shape, plan.is_ranged()),
            ledger: Ledger::new(partitions, shape.records_per_batch(), plan.is_ranged()),
            topic,
        })
    }

    /// Sends until a limit is reached or `watch` breaks, then waits until all that was sent is
    /// acknowledged and fetched back. `watch` is called about twenty times a second.
    pub fn round(
        &mut self,
        limits: Limits,
        watch: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Report, LoadError> {
        Round::new(self, limits).run(watch)
    }

    /// Closes the connections and deletes the topic.
    pub fn finish(mut self) -> Result<(), LoadError> {
        self.producers.clear();
        self.consumers.clear();
        self.topic.delete()
    }
}
