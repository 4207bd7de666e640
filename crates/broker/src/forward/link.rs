//! Carries operations to another node and their outcomes back, one at a time on a connection.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_metadata::{Image, Incarnation, Node, Overrides};
use millrace_peer::{Contact, MAX_MESSAGE_BYTES, PeerError, Service, Stream, receive, send};
use millrace_wire::{LeaderEpoch, NodeId, PartitionId, PartitionIndex, TopicId};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};

use super::RETRY_PAUSE;
use super::groups::GroupJob;
use super::mirror::Stretch;
use super::operations::{Append, Await, Describe, FindTime, Operation, Read};
use super::own::AppendOwn;
use super::ranges::{Deliver, Survey};
use super::share::Post;
use super::trunk::Opening;
use crate::{Broker, Caller};

/// Idle connections that are kept to each node. Every round of a router needs one.
const MAX_IDLE: usize = 48;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    DiskBytes,
    Describe(Job<Describe>),
    FindTime(Job<FindTime>),
    Read(Job<Read>),
    Await(Job<Await>),
    Append(Job<Append>),
    /// The rest of the connection is a trunk.
    Trunk(Opening),
    Group(GroupJob),
    Deliver(Job<Deliver>),
    Survey(Job<Survey>),
    Writers(TopicId),
    Post(Job<Post>),
    AppendOwn(Job<AppendOwn>),
    Disks,
    /// Under these changes for the cluster and for the node.
    Settings([Overrides; 2]),
    Question(crate::observe::Question),
    AppendAt(Job<super::own::AppendAt>),
    Mirror(Job<Stretch>),
}

/// One operation on some partitions of a topic. It is answered with an outcome for each.
#[derive(Serialize, Deserialize)]
pub(super) struct Job<O> {
    pub caller: Caller,
    pub topic: TopicId,
    pub steps: Vec<Step<O>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Step<O> {
    pub index: PartitionIndex,
    /// The epoch in which the sender saw the receiver lead.
    pub epoch: LeaderEpoch,
    pub operation: O,
}

#[derive(Debug, thiserror::Error)]
#[error("node {node} does not answer")]
pub(super) struct Lost {
    node: NodeId,
    pub was_sent: bool,
}

/// Idle connections, with the start of the node that they lead to.
#[derive(Default)]
pub(crate) struct Links(Mutex<BTreeMap<NodeId, (Incarnation, Vec<Stream>)>>);

impl Links {
    fn with_idle<T>(
        &self,
        node: NodeId,
        start: Incarnation,
        act: impl FnOnce(&mut Vec<Stream>) -> T,
    ) -> T {
        let mut links = self.0.lock();
        let (incarnation, idle) = links.entry(node).or_default();
        if std::mem::replace(incarnation, start) != start {
            idle.clear();
        }
        act(idle)
    }
}

/// Whether this start of a node has ended, as far as the cluster knows.
pub(super) fn is_gone(image: &Image, node: &Node) -> bool {
    !image.node(node.id).is_some_and(|now| now.is_alive() && now.incarnation == node.incarnation)
}

impl Broker {
    /// Waits for the answer for as long as the node is known to be alive.
    pub(super) async fn ask<A: DeserializeOwned>(
        &self,
        id: NodeId,
        request: &Request,
    ) -> Result<A, Lost> {
        self.ask_within(id, request, self.patience()).await
    }

    /// [`Self::ask`], which goes on for `patience` once this node is cut off.
    pub(super) async fn ask_within<A: DeserializeOwned>(
        &self,
        id: NodeId,
        request: &Request,
        patience: Duration,
    ) -> Result<A, Lost> {
        let mut was_sent = false;
        let node = self.image().node(id).cloned().ok_or(Lost { node: id, was_sent })?;
        let exchange = async {
            let mut stream = match self.links.with_idle(id, node.incarnation, Vec::pop) {
                Some(stream) => stream,
                None => self.peers.connect(&Contact::from(&*node), Service::Operations).await?,
            };
            was_sent = true;
            send(&mut stream, request).await?;
            let answer = receive(&mut stream, MAX_MESSAGE_BYTES).await?;
            self.links.with_idle(id, node.incarnation, |idle| {
                idle.truncate(MAX_IDLE - 1);
                idle.push(stream);
            });
            Ok::<_, PeerError>(answer)
        };
        let gone = async {
            while !is_gone(&self.image(), &node) {
                sleep(RETRY_PAUSE).await;
                // Without the quorum, nobody would say that it is gone.
                if self.is_cut_off() {
                    return sleep(patience).await;
                }
            }
        };
        let answer = tokio::select! {
            biased;
            () = gone => None,
            answer = exchange => answer.ok(),
        };
        answer.ok_or_else(|| {
            self.links.0.lock().remove(&id);
            Lost { node: id, was_sent }
        })
    }

    pub(crate) async fn serve_forwarded(&self) {
        let incoming = self.peers.incoming(Service::Operations);
        loop {
            let (_, stream) = incoming.accept().await;
            // The caller learns of a failure when the connection closes.
            self.spawn(|broker| async move { _ = broker.serve_link(stream).await });
        }
    }

    async fn serve_link(&self, stream: Stream) -> Result<(), PeerError> {
        let stream = &mut stream.rehome()?;
        loop {
            match receive(stream, MAX_MESSAGE_BYTES).await? {
                Request::DiskBytes => send(stream, &self.disk_bytes()).await?,
                Request::Disks => send(stream, &self.disks()).await?,
                Request::Settings(changes) => send(stream, &self.settings_under(&changes)).await?,
                Request::Describe(job) => self.serve_job(stream, job).await?,
                Request::FindTime(job) => self.serve_job(stream, job).await?,
                Request::Read(job) => self.serve_job(stream, job).await?,
                Request::Await(job) => self.serve_job(stream, job).await?,
                Request::Post(job) => self.serve_job(stream, job).await?,
                Request::Append(job) => self.serve_job(stream, job).await?,
                Request::AppendOwn(job) => self.serve_job(stream, job).await?,
                Request::AppendAt(job) => self.serve_job(stream, job).await?,
                Request::Mirror(job) => Box::pin(self.serve_job(stream, job)).await?,
                Request::Trunk(opening) => return self.serve_trunk(stream, opening).await,
                Request::Group(job) => Box::pin(self.serve_group_job(stream, job)).await?,
                Request::Deliver(job) => self.serve_job(stream, job).await?,
                Request::Survey(job) => self.serve_job(stream, job).await?,
                Request::Question(question) => {
                    send(stream, &Box::pin(self.reply(question)).await).await?
                }
                Request::Writers(topic) => {
                    send(stream, &self.observer.clients.writers(topic)).await?
                }
            }
        }
    }

    pub(super) async fn serve_job<O: Operation>(
        &self,
        stream: &mut Stream,
        job: Job<O>,
    ) -> Result<(), PeerError> {
        let perform = async {
            // The sender may have heard of a new topic or leader first.
            let knows = |image: &Image, step: &Step<O>| {
                let partition =
                    image.partition(PartitionId { topic: job.topic, index: step.index });
                partition.is_some_and(|partition| partition.leader_epoch >= step.epoch)
            };
            let mut images = self.images();
            let known = images.wait_for(|image| job.steps.iter().all(|step| knows(image, step)));
            _ = timeout(self.patience(), known).await;
            O::perform(self, job).await
        };
        let outcomes = tokio::select! {
            biased;
            outcomes = perform => outcomes,
            // A sender says nothing while it waits, so it has left or is at fault.
            read = stream.read_u8() => return Err(read.map_or_else(Into::into, |_| PeerError::Malformed)),
        };
        send(stream, &outcomes).await
    }
}
