//! The quorum through its public interface, on simulated disks and a simulated network.

#![allow(clippy::unwrap_used)]

mod directories;
mod leaders;
mod membership;
mod nodes;
mod recovery;
mod storage;
mod turns;

use std::cell::Cell;
use std::sync::Arc;

use millrace_metadata::{NewTopic, Request, Response, TopicDefaults, TopicRef};
use millrace_peer::{NoNetwork, Peers};
use millrace_quorum::{Applicant, ProposeError, Quorum, StartError};
use millrace_settings::Settings;
use millrace_sim::{Random, SimDisk};
use millrace_wire::NodeId;
use rand::SeedableRng;
use rand::rngs::StdRng;

async fn start_as(node: i32, disks: &[&SimDisk]) -> Result<Quorum, StartError> {
    thread_local!(static STARTS: Cell<u64> = const { Cell::new(0) });
    let random = Random::seed_from_u64(STARTS.replace(STARTS.get() + 1));
    let disks: Vec<_> = disks.iter().map(|disk| disk.handle()).collect();
    let cluster = Settings::load::<&str, &str>([]).unwrap().0.cluster;
    let peers = Peers::bind(Arc::new(NoNetwork), &cluster, StdRng::seed_from_u64(0)).await.unwrap();
    let applicant = Applicant { id: Some(NodeId(node)), rack: None, endpoints: vec![], cluster };
    Quorum::start(&disks, peers, applicant, random).await
}

async fn start(disks: &[&SimDisk]) -> Quorum {
    let quorum = start_as(1, disks).await.unwrap_or_else(|error| panic!("{error}"));
    let activation = quorum.image().node(NodeId(1)).unwrap().activation(Default::default());
    quorum.propose(activation).await.unwrap();
    quorum
}

/// Why the node does not start. It must not have written anything.
async fn refusal(node: i32, disks: &[&SimDisk]) -> String {
    let steps = || Vec::from_iter(disks.iter().map(|disk| disk.traffic().written_bytes));
    let before = steps();
    let error = start_as(node, disks).await.err().expect("a refusal");
    assert_eq!(steps(), before);
    error.to_string()
}

async fn create(
    quorum: &Quorum,
    name: &str,
    partition_count: i32,
) -> Result<Response, ProposeError> {
    let defaults = TopicDefaults { partition_count, replication_factor: None };
    let topics = vec![NewTopic::named(name)];
    quorum.propose(Request::CreateTopics { topics, defaults, validate_only: false }).await
}

async fn delete(quorum: &Quorum, name: &str) -> Result<Response, ProposeError> {
    quorum.propose(Request::DeleteTopics(vec![TopicRef::Name(name.into())])).await
}

fn names(quorum: &Quorum) -> Vec<String> {
    quorum.image().topics().map(|topic| topic.name.to_string()).collect()
}
