//! Operations on what this node's data directories hold.

use std::path::{Path, PathBuf};

use millrace_access::{Operation, Resource};
use millrace_log::Log;
use millrace_metadata::FeatureLevel;
use millrace_wire::PartitionId;

use crate::audit::Change;
use crate::{Broker, Caller, Error, TopicKey};

/// An earlier release cannot read the record of a replica that is moving.
const MOVES_SINCE: FeatureLevel = FeatureLevel(3);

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
    /// The same for what has been copied of those that are to move here.
    pub arriving: Vec<(PartitionId, u64)>,
}

impl Broker {
    pub fn describe_directories(&self, caller: &Caller) -> Result<Vec<DirectoryReport>, Error> {
        self.authorize(caller, Operation::Describe, Resource::Cluster)?;
        let shows_all = self.holds_cluster_acl(caller, Operation::Describe);
        let is_shown =
            |id: &PartitionId| shows_all || self.shows_topic(caller, TopicKey::Id(id.topic));
        let relocations = self.relocations.all();
        let contents = |log: &Log, place: usize, total_bytes| {
            let arriving = (relocations.iter())
                .filter(|&(id, it)| it.directory == place && !log.holds(*id) && is_shown(id))
                .map(|(&id, it)| (id, it.copied_bytes))
                .collect();
            let sized = |id| Some((id, log.extent(id).filter(|_| log.holds(id))?.bytes));
            let mut replicas: Vec<_> =
                log.partitions().into_iter().filter(is_shown).filter_map(sized).collect();
            replicas.sort_unstable();
            DirectoryContents { total_bytes, usable_bytes: log.free_bytes(), replicas, arriving }
        };
        let reports = self.directories().enumerate().map(|(place, (root, total_bytes, log))| {
            DirectoryReport {
                path: absolute(root),
                contents: log.map(|log| contents(&log, place, total_bytes)),
            }
        });
        Ok(reports.collect())
    }

    /// Starts to move this node's replica to that directory. If it is there, any move of it ends.
    pub fn place_replica(
        &self,
        caller: &Caller,
        partition: Option<PartitionId>,
        path: &Path,
    ) -> Result<(), Error> {
        self.authorize(caller, Operation::Alter, Resource::Cluster)?;
        let named = self.directories().enumerate().find(|(_, (root, ..))| absolute(root) == path);
        let (place, (_, _, log)) = named.ok_or(Error::UnknownDirectory)?;
        let log = log.ok_or(Error::Offline)?;
        let id = partition.ok_or(Error::UnknownPartition)?;
        let image = self.image();
        if !image.partition(id).ok_or(Error::UnknownPartition)?.replicas.contains(&self.id()) {
            return Err(Error::NoReplicaHere);
        }
        if !log.holds(id) && image.feature_level() < MOVES_SINCE {
            return Err(Error::OtherDirectory);
        }
        self.relocations.ask(id, place);
        self.record_change(caller, |image| {
            Change::of_partition("PlaceReplica", image, id, path.display())
        });
        Ok(())
    }
}

pub(crate) fn absolute(root: &Path) -> PathBuf {
    std::path::absolute(root).unwrap_or_else(|_| root.to_owned())
}
