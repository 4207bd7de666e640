//! How far each member of the quorum has come. Only the leader knows, so other nodes ask it.

use std::sync::Arc;
use std::time::Duration;

use millrace_peer::{Client, Contact, Service, serve};
use millrace_wire::NodeId;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::member::Member;
use crate::raft;

/// Positions in the log count its entries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Census {
    pub leader: NodeId,
    pub term: u64,
    pub committed: u64,
    /// The registered nodes, in order of id.
    pub members: Vec<Attendance>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attendance {
    pub contact: Contact,
    pub votes: bool,
    /// This and `silence` are `None` until it has answered the present leader.
    pub log_end: Option<u64>,
    pub silence: Option<Duration>,
}

/// `None` if no leader answers.
pub(crate) async fn ask(member: &Member) -> Option<Census> {
    let leader = member.current_leader()?.contact;
    if member.is_own(leader.directory) {
        return take(member);
    }
    let mut client = Client::new(&member.peers, Service::Census);
    timeout(4 * member.election_timeout(), client.call(&leader, &())).await.ok()?.ok()?
}

pub(crate) async fn listen(member: Arc<Member>) {
    let incoming = member.peers.incoming(Service::Census);
    loop {
        let (stream, shared) = (incoming.accept().await.1, Arc::clone(&member));
        member.spawn(async move { serve(stream, |()| std::future::ready(take(&shared))).await });
    }
}

fn take(member: &Member) -> Option<Census> {
    member.current_leader().filter(|leader| member.is_own(leader.contact.directory))?;
    let metrics = raft::metrics(&member.running()?.raft);
    let attendance = |contact: Contact| {
        let id = raft::voter(contact.directory);
        let (last, silence) = if id == metrics.id {
            (metrics.last_log_index, Some(Duration::ZERO))
        } else {
            let matched = metrics.replication.as_ref().and_then(|matched| *matched.get(&id)?);
            let acked = metrics.heartbeat.as_ref().and_then(|acks| *acks.get(&id)?);
            (matched.map(|entry| entry.index), acked.map(raft::age))
        };
        let votes = metrics.membership_config.voter_ids().any(|voter| voter == id);
        Attendance { contact, votes, log_end: last.map(|index| index + 1), silence }
    };
    Some(Census {
        leader: member.own.node,
        term: metrics.current_term,
        committed: metrics.last_applied.map_or(0, |entry| entry.index + 1),
        members: member
            .publisher
            .latest()
            .nodes()
            .map(|node| attendance((&**node).into()))
            .collect(),
    })
}
