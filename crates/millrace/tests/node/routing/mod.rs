//! Where a cluster sends its clients, and what it tells them while leaders change.
//!
//! No node here is ever taken for dead: leaders move only when one is stopped or comes back.

mod followers;
mod leaders;
mod stand_ins;
mod unclean;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{FetchResponse, ProduceRequest};
use millrace_harness::{Cluster, Host, Node, PATIENT};
use millrace_wire::split_batches;

/// Three nodes, each in a rack of its own.
fn start(settings: &[(&str, &str)]) -> Cluster {
    let (hosts, settings) = (vec![Host::loopback(); 3], [PATIENT, settings].concat());
    let mut cluster = Cluster::prepare(env!("CARGO_BIN_EXE_millrace"), &hosts, &settings);
    for id in cluster.ids() {
        cluster[id].set("broker.rack", &rack_of(id));
    }
    cluster.start_all();
    cluster
}

fn rack_of(id: i32) -> String {
    format!("rack-{id}")
}

/// The two nodes that are not `id`.
fn others(id: i32) -> [i32; 2] {
    [id % 3 + 1, (id + 1) % 3 + 1]
}

fn produce(node: &Node, request: &ProduceRequest) -> PartitionProduceResponse {
    node.client().call(12, request).responses.remove(0).partition_responses.remove(0)
}

fn only(mut response: FetchResponse) -> PartitionData {
    response.responses.remove(0).partitions.remove(0)
}

fn batch_count(partition: &PartitionData) -> usize {
    split_batches(partition.records.clone().unwrap()).count()
}
