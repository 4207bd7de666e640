//! Answers the nodes that look for the cluster.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use millrace_metadata::DirectoryId;
use millrace_peer::{Contact, Identity, PeerError, Peers, Service, Stream, receive, send};
use millrace_wire::NodeId;
use openraft::EmptyNode;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::founding::Ballot;
use super::{Admission, MAX_MESSAGE_BYTES, Question, Status};
use crate::member::Member;
use crate::raft;

/// How long a visitor may take.
const VISIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Who is behind the door.
#[derive(Clone)]
pub(crate) enum Host {
    Empty(watch::Receiver<Ballot>),
    /// It has data, and is not running Raft yet.
    Starting(Status),
    Member(Arc<Member>),
}

pub(crate) async fn listen(peers: Peers, host: Host) -> Infallible {
    let (incoming, mut visits) = (peers.incoming(Service::Admission), JoinSet::new());
    // The highest id that this node has handed out, since a joiner registers only later.
    let reserved = Arc::new(AtomicI32::new(0));
    loop {
        let (visitor, stream) = incoming.accept_anyone().await;
        while visits.try_join_next().is_some() {}
        let visit = visit(host.clone(), Arc::clone(&reserved), visitor, stream);
        visits.spawn(timeout(VISIT_TIMEOUT, visit));
    }
}

async fn visit(
    host: Host,
    reserved: Arc<AtomicI32>,
    visitor: Option<Identity>,
    mut stream: Stream,
) -> Result<(), PeerError> {
    let admission = match (receive(&mut stream, MAX_MESSAGE_BYTES).await?, &host) {
        (Question::Status, _) => return send(&mut stream, &status(&host).await).await,
        (Question::Reserve(id), Host::Member(member)) => reserve(member, id, &reserved).await,
        (Question::Enlist, Host::Member(member)) => enlist(member, visitor).await,
        _ => None,
    };
    send(&mut stream, &admission.unwrap_or(Admission::Later)).await
}

async fn status(host: &Host) -> Status {
    match host {
        Host::Empty(ballot) => Status::Empty(ballot.borrow().clone()),
        Host::Starting(status) => status.clone(),
        Host::Member(member) => Status::Member {
            cluster: member.cluster,
            node: member.own.node,
            // What a node last said of itself is newer than what it has registered.
            leader: member
                .current_leader()
                .map(|it| member.peers.met(it.contact.directory).unwrap_or(it.contact)),
            log_end: match member.running() {
                Some(running) => running.store.outline().await.log_end,
                None => None,
            },
        },
    }
}

/// A founder that has not registered yet would give its own id away.
fn leads(member: &Member) -> bool {
    member.current_leader().is_some_and(|leader| member.is_own(leader.contact.directory))
        && member.publisher.latest().is_founded()
}

async fn reserve(member: &Member, id: Option<NodeId>, reserved: &AtomicI32) -> Option<Admission> {
    if !leads(member) {
        return None;
    }
    let Some(id) = id else {
        let known = member.book.all().into_iter().map(|contact| contact.node.0).max();
        let free = reserved.load(Relaxed).max(known?).checked_add(1)?;
        reserved.store(free, Relaxed);
        return Some(Admission::Granted(NodeId(free)));
    };
    reserved.fetch_max(id.0, Relaxed);
    Some(live_holder(member, id, None).await.map_or(Admission::Granted(id), Admission::Taken))
}

async fn enlist(member: &Member, visitor: Option<Identity>) -> Option<Admission> {
    let visitor = visitor.filter(|it| it.cluster == member.cluster && leads(member))?.contact;
    if let Some(holder) = live_holder(member, visitor.node, Some(visitor.directory)).await {
        return Some(Admission::Taken(holder));
    }
    let (raft, id) = (member.running()?.raft, raft::voter(visitor.directory));
    if raft::metrics(&raft).membership_config.get_node(&id).is_none() {
        raft.add_learner(id, EmptyNode {}, false).await.ok()?;
    }
    raft.trigger().reset_backoff([id]).await.ok()?;
    Some(Admission::Granted(visitor.node))
}

/// The node that has `id` with another directory than `claimant`, if it answers. One that does not is
/// replaced only once the controller has fenced it.
async fn live_holder(
    member: &Member,
    id: NodeId,
    claimant: Option<DirectoryId>,
) -> Option<Contact> {
    let holder = Contact::from(&**member.publisher.latest().node(id)?);
    if Some(holder.directory) == claimant {
        return None;
    }
    let call = member.peers.connect(&holder, Service::Admission);
    let is_live = member.is_own(holder.directory)
        || matches!(timeout(2 * member.election_timeout(), call).await, Ok(Ok(_)));
    is_live.then(|| holder.clone())
}
