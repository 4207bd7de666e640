//! What a script talks to: one broker, at one set of versions, with every answer written down.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::marker::PhantomData;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse};
use kafka_protocol::protocol::Request;
use millrace_harness::{Client, Topic};
use serde_json::Value;
use uuid::Uuid;

use crate::differential::answer::Normalizer;
use crate::differential::batches;
use crate::differential::broker::Broker;

/// The version in which each API, by key, is spoken.
pub type Versions = BTreeMap<i16, i16>;

/// One answer, under the script's name for the question.
pub struct Step {
    pub label: String,
    pub answer: Value,
}

/// A request that waits for its answer on a connection of its own.
pub struct Pending<R> {
    client: Client,
    request: PhantomData<R>,
}

pub struct Probe<'a> {
    /// For setting the scene: nothing that goes through it directly is compared.
    pub client: Client,
    pub seed: u64,
    broker: &'a Broker,
    prefix: &'a str,
    versions: &'a Versions,
    normalizer: Normalizer,
    steps: Vec<Step>,
}

impl<'a> Probe<'a> {
    pub fn new(broker: &'a Broker, prefix: &'a str, versions: &'a Versions, seed: u64) -> Self {
        let (client, normalizer) =
            (Client::connect(&broker.address), Normalizer::new(prefix, &broker.address));
        Self { client, seed, broker, prefix, versions, normalizer, steps: Vec::new() }
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.steps
    }

    pub fn version<R: Request>(&self) -> i16 {
        self.versions[&R::KEY]
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.broker.address)
    }

    /// To the SASL listener.
    pub fn connect_to_log_in(&self) -> Client {
        Client::connect(&self.broker.sasl_address())
    }

    /// Stops the broker cleanly and starts it again. Only a case that is played alone may.
    pub fn restart(&mut self) {
        self.broker.restart();
        self.client = self.connect();
    }

    /// A topic or group name that no other run of a script uses.
    pub fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn owns(&self, name: &str) -> bool {
        name.starts_with(self.prefix)
    }

    pub fn topic(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let topic = self.client.create_topic(&self.name(name), partitions, configs);
        // Kafka serves a new partition before its coordinators hear of the topic.
        self.broker.after(ApiKey::CreateTopics);
        self.normalizer.learn_topic(&topic.id.to_string(), name);
        topic
    }

    /// A topic whose name and id the broker has never heard of.
    pub fn missing_topic(&self) -> Topic {
        Topic { name: self.name("missing"), id: Uuid::from_u128(0xdead_0000_0000_0000_beef) }
    }

    /// Sends `request` and writes the answer down, or that the connection closed instead.
    /// A request that this version cannot express is left out.
    pub fn ask<R: Request<Response: Debug + Default>>(
        &mut self,
        label: &str,
        request: &R,
    ) -> R::Response {
        self.ask_with(label, request, |_, _| {})
    }

    /// Like `ask`, but `trim` first takes out what belongs to other scripts or is rightly different.
    pub fn ask_with<R: Request<Response: Debug + Default>>(
        &mut self,
        label: &str,
        request: &R,
        trim: impl FnOnce(&Self, &mut R::Response),
    ) -> R::Response {
        if request.compute_size(self.version::<R>()).is_err() {
            return R::Response::default();
        }
        let mut answer = self.exchange(request);
        if let Ok(response) = &mut answer {
            trim(self, response);
        }
        self.note_answer(label, answer)
    }

    /// `ask` for Fetch, whose records are written down batch by batch.
    pub fn fetch(&mut self, label: &str, request: &FetchRequest) -> FetchResponse {
        self.ask_with(label, request, Self::summarize_records)
    }

    pub fn summarize_records(&self, response: &mut FetchResponse) {
        for partition in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.records = partition.records.take().map(|records| self.summary(records));
        }
    }

    pub fn summary(&self, records: Bytes) -> Bytes {
        batches::summary(records, &self.normalizer).into()
    }

    /// Sends `request` without writing the answer down.
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.exchange(request).expect("an answer")
    }

    fn exchange<R: Request>(&mut self, request: &R) -> io::Result<R::Response> {
        let api = ApiKey::try_from(R::KEY).expect("a known API");
        self.broker.before(api);
        let answer = self.client.try_call(self.version::<R>(), request);
        self.broker.after(api);
        answer
    }

    /// Sends a request whose answer has to wait for what the script does next.
    pub fn start<R: Request>(&mut self, request: &R) -> Pending<R> {
        let mut client = self.connect();
        client.send(self.version::<R>(), request);
        Pending { client, request: PhantomData }
    }

    pub fn finish<R: Request<Response: Debug + Default>>(
        &mut self,
        label: &str,
        pending: Pending<R>,
    ) -> R::Response {
        self.finish_with(label, pending, |_, _| {})
    }

    pub fn finish_with<R: Request<Response: Debug + Default>>(
        &mut self,
        label: &str,
        mut pending: Pending<R>,
        trim: impl FnOnce(&Self, &mut R::Response),
    ) -> R::Response {
        let mut answer = pending.client.try_receive::<R>(self.version::<R>());
        if let Ok(response) = &mut answer {
            trim(self, response);
        }
        self.note_answer(label, answer)
    }

    /// Writes down an answer or the lack of one, after which the script goes on with a new connection.
    pub fn note_answer<T: Debug + Default>(&mut self, label: &str, answer: io::Result<T>) -> T {
        match &answer {
            Ok(response) => self.note(label, response),
            Err(error) => {
                use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
                let closed = matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe);
                assert!(closed, "{label}: {error}");
                self.note(label, &format_args!("closed"));
                self.client = self.connect();
            }
        }
        answer.unwrap_or_default()
    }

    /// Writes down anything that both brokers must agree on.
    pub fn note(&mut self, label: &str, fact: &impl Debug) {
        let answer = self.normalizer.tree(fact);
        self.steps.push(Step { label: label.to_owned(), answer });
    }
}
