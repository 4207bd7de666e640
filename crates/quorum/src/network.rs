//! Raft's messages, over the node-to-node port.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_metadata::{DirectoryId, Image, decode, encode};
use millrace_peer::{Client, Contact, PeerError, Peers, Service, serve};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{EmptyNode, EntryPayload, RaftNetworkFactory, RaftNetworkV2};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use uuid::Uuid;

use crate::machine::Publisher;
use crate::member::Member;
use crate::raft::{Raft, Snapshot, Types, VoterId};

/// A call gets this much more time for each byte that it carries.
const TIME_PER_BYTE: Duration = Duration::from_micros(2);

#[derive(Serialize, Deserialize)]
enum Message {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot { vote: VoteOf<Types>, meta: SnapshotMetaOf<Types>, records: Bytes },
    Transfer(TransferLeaderRequest<Types>),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Appended(Option<LogIdOf<Types>>),
    Conflict(LogIdOf<Types>),
    Outvoted(VoteOf<Types>),
    Voted(VoteResponse<Types>),
    Installed(SnapshotResponse<Types>),
    Transferred(TransferLeaderResponse<Types>),
    /// The node's log has failed.
    Unavailable,
}

/// Where the other members are. Raft's own membership holds no addresses.
#[derive(Clone)]
pub(crate) struct AddressBook {
    pub peers: Peers,
    pub publisher: Publisher,
    /// What this node's log said at its start. Nothing of that is applied until there is a leader.
    pub stored: Arc<[Contact]>,
}

impl AddressBook {
    pub fn find(&self, id: VoterId) -> Option<Contact> {
        let directory = DirectoryId(Uuid::from_u128(id));
        let known = self.registered().into_iter().find(|contact| contact.directory == directory);
        known.or_else(|| self.peers.met(directory))
    }

    /// Every node that this one has heard of, some of them more than once.
    pub fn all(&self) -> Vec<Contact> {
        [self.registered(), self.peers.all_met()].concat()
    }

    fn registered(&self) -> Vec<Contact> {
        let image = self.publisher.latest();
        let stored = self.stored.iter().filter(|contact| image.node(contact.node).is_none());
        image.nodes().map(|node| Contact::from(&**node)).chain(stored.cloned()).collect()
    }
}

pub(crate) struct Links {
    book: AddressBook,
    patience: Duration,
}

impl Links {
    pub fn new(member: &Member) -> Self {
        Self { book: member.book.clone(), patience: 2 * member.election_timeout() }
    }
}

impl RaftNetworkFactory<Types> for Links {
    type Network = Link;

    /// Raft asks for one for a node's heartbeats, and another for its entries.
    async fn new_client(&mut self, target: VoterId, _: &EmptyNode) -> Link {
        let client = Client::new(&self.book.peers, Service::Quorum);
        Link { book: self.book.clone(), patience: self.patience, target, client }
    }
}

pub(crate) struct Link {
    book: AddressBook,
    patience: Duration,
    target: VoterId,
    client: Client<Message, Reply>,
}

impl Link {
    async fn call<T, E: From<Unreachable<Types>>>(
        &mut self,
        message: Message,
        bytes: usize,
        expected: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<T, E> {
        let patience = self.patience + TIME_PER_BYTE * u32::try_from(bytes).unwrap_or(u32::MAX);
        let call = async {
            let contact = self.book.find(self.target).ok_or(PeerError::NoCluster)?;
            let reply = timeout(patience, self.client.call(&contact, &message)).await;
            expected(reply.map_err(|_| PeerError::TimedOut)??).ok_or(PeerError::Malformed)
        };
        call.await.map_err(|error| Unreachable::new(&error).into())
    }

    async fn canvass(&mut self, message: Message) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(message, 0, |reply| if let Reply::Voted(it) = reply { Some(it) } else { None })
            .await
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let sizes = request.entries.iter().map(|entry| match &entry.payload {
            EntryPayload::Normal(change) => change.records.len(),
            _ => 0,
        });
        let bytes = sizes.sum();
        let expected = |reply| match reply {
            Reply::Appended(last) => Some(Ok(last)),
            Reply::Conflict(log_id) => Some(Err(AppendError::Conflict { log_id, hint: None })),
            Reply::Outvoted(vote) => Some(Err(AppendError::HigherVote(vote))),
            _ => None,
        };
        self.call(Message::Append(request), bytes, expected).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Message::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Message::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot: image }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let records = Bytes::from(encode(&image.to_records()));
        let bytes = records.len();
        let expected = |reply| if let Reply::Installed(it) = reply { Some(it) } else { None };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.call(Message::Snapshot { vote, meta, records }, bytes, expected) => sent,
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let expected = |reply| if let Reply::Transferred(it) = reply { Some(it) } else { None };
        self.call(Message::Transfer(request), 0, expected).await
    }
}

/// Hands other nodes' messages to Raft.
pub(crate) async fn listen(member: Arc<Member>) {
    let incoming = member.peers.incoming(Service::Quorum);
    loop {
        let (stream, running) = (incoming.accept().await.1, member.running.subscribe());
        member.spawn(serve(stream, move |message| {
            let running = running.borrow().clone();
            async move {
                let reply = async { deliver(&running?.raft, message).await };
                reply.await.unwrap_or(Reply::Unavailable)
            }
        }));
    }
}

async fn deliver(raft: &Raft, message: Message) -> Option<Reply> {
    Some(match message {
        Message::Append(request) => match raft.append_entries(request).await.ok()? {
            Ok(last) => Reply::Appended(last),
            Err(AppendError::Conflict { log_id, .. }) => Reply::Conflict(log_id),
            Err(AppendError::HigherVote(vote)) => Reply::Outvoted(vote),
        },
        Message::PreVote(request) => Reply::Voted(raft.pre_vote(request).await.ok()?),
        Message::Vote(request) => Reply::Voted(raft.vote(request).await.ok()?),
        Message::Snapshot { vote, meta, records } => {
            let snapshot = Snapshot { meta, snapshot: decode(&records).ok()?.iter().collect() };
            Reply::Installed(raft.install_full_snapshot(vote, snapshot).await.ok()?)
        }
        Message::Transfer(request) => {
            Reply::Transferred(raft.handle_transfer_leader(request).await.ok()?)
        }
    })
}
