use std::collections::BTreeMap;
use std::path::Path;

use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use millrace_wire::{PartitionId, PartitionIndex};

use super::Call;
use crate::Broker;

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    // Of two directories for one replica, the later counts.
    let mut wanted = BTreeMap::<_, BTreeMap<_, _>>::new();
    for directory in &request.dirs {
        let path = Path::new(directory.path.as_str());
        for topic in directory.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
            let partitions = topic.partitions.iter().map(|index| (*index, path));
            wanted.entry(&topic.name).or_default().extend(partitions);
        }
    }
    let image = broker.image();
    let results = wanted.into_iter().map(|(name, partitions)| {
        let topic = image.topic(name).map(|topic| topic.id);
        let partitions = partitions.into_iter().map(|(index, path)| {
            let id = topic.map(|topic| PartitionId { topic, index: PartitionIndex(index) });
            let outcome = broker.place_replica(&call.caller, id, path);
            AlterReplicaLogDirPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(outcome.map_or_else(|error| error.code().code(), |()| 0))
        });
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(name.clone())
            .with_partitions(partitions.collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(results.collect())
}
