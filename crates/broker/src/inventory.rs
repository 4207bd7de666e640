//! Operations on what this node's data directories hold.

use std::path::{Path, PathBuf};

use millrace_access::{Operation, Resource};
use millrace_log::Log;
use millrace_wire::PartitionId;

use crate::{Broker, Caller, Error, TopicKey};

pub struct DirectoryReport {
    /// Absolute.
    pub path: PathBuf,
    /// `None` while it is out of service.
    pub contents: Option<DirectoryContents>,
}

pub struct DirectoryContents {
    pub total_bytes: u64,
    pub usable_bytes: u64,
    /// Each replica's bytes, in order of id.
    pub replicas: Vec<(PartitionId, u64)>,
}

impl Broker {
    pub fn describe_directories(&self, caller: &Caller) -> Result<Vec<DirectoryReport>, Error> {
        self.authorize(caller, Operation::Describe, Resource::Cluster)?;
        let shows_all = self.holds_cluster_acl(caller, Operation::Describe);
        let is_shown =
            |id: &PartitionId| shows_all || self.shows_topic(caller, TopicKey::Id(id.topic));
        let contents = |log: &Log, total_bytes| {
            let sized = |id| Some((id, log.extent(id)?.bytes));
            let mut replicas: Vec<_> =
                log.partitions().into_iter().filter(is_shown).filter_map(sized).collect();
            replicas.sort_unstable();
            DirectoryContents { total_bytes, usable_bytes: log.free_bytes(), replicas }
        };
        let reports = self.directories().map(|(root, total_bytes, log)| DirectoryReport {
            path: absolute(root),
            contents: log.map(|log| contents(&log, total_bytes)),
        });
        Ok(reports.collect())
    }

    /// Succeeds only if the replica is in that directory already: none moves within a node.
    pub fn place_replica(
        &self,
        caller: &Caller,
        partition: Option<PartitionId>,
        path: &Path,
    ) -> Result<(), Error> {
        self.authorize(caller, Operation::Alter, Resource::Cluster)?;
        let named = self.directories().find(|(root, ..)| absolute(root) == path);
        let log = named.ok_or(Error::UnknownDirectory)?.2.ok_or(Error::Offline)?;
        let id = partition.ok_or(Error::UnknownPartition)?;
        let image = self.image();
        if !image.partition(id).ok_or(Error::UnknownPartition)?.replicas.contains(&self.id()) {
            return Err(Error::NoReplicaHere);
        }
        log.holds(id).then_some(()).ok_or(Error::OtherDirectory)
    }
}

fn absolute(root: &Path) -> PathBuf {
    std::path::absolute(root).unwrap_or_else(|_| root.to_owned())
}
