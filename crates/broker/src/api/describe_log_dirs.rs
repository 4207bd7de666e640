use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::Call;
use super::admin::{by_topic, chosen, text};
use crate::{Broker, Error};

pub(super) async fn handle(
    broker: &Broker,
    call: &Call,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let (image, asked) = (broker.image(), request.topics.as_ref());
    let is_wanted =
        chosen(&image, asked.map(|all| all.iter().map(|it| (&it.topic, &it.partitions))));
    let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
    let directories = match broker.describe_directories(&call.caller) {
        Ok(directories) => directories,
        Err(error) => {
            return DescribeLogDirsResponse::default().with_error_code(error.code().code());
        }
    };
    let results = directories.into_iter().map(|directory| {
        let result =
            DescribeLogDirsResult::default().with_log_dir(text(directory.path.to_string_lossy()));
        let Some(contents) = directory.contents else {
            return result.with_error_code(Error::Offline.code().code());
        };
        let present = contents.replicas.into_iter().map(|replica| (replica, false));
        let arriving = contents.arriving.into_iter().map(|replica| (replica, true));
        let mut replicas =
            Vec::from_iter(present.chain(arriving).filter(|((id, _), _)| is_wanted(*id)));
        replicas.sort_unstable();
        let entries = replicas.into_iter().map(|((id, bytes), is_future)| {
            let entry = DescribeLogDirsPartition::default().with_partition_index(id.index.0);
            (id, entry.with_partition_size(signed(bytes)).with_is_future_key(is_future))
        });
        let topics = by_topic(&image, entries).map(|(name, partitions)| {
            DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions)
        });
        result
            .with_topics(topics.collect())
            .with_total_bytes(signed(contents.total_bytes))
            .with_usable_bytes(signed(contents.usable_bytes))
    });
    DescribeLogDirsResponse::default().with_results(results.collect())
}
