//! The `identity` file, which ties a data directory to its cluster and node.
//!
//! One directory of a node, its *home*, holds the quorum's files and lists the others. A new directory
//! gets its own file before the home lists it, so a crash in between never looks like a lost disk.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use millrace_disk::{Disk, DiskError, Op, path};
use millrace_metadata::{ClusterId, DirectoryId};
use millrace_peer::Cluster;
use millrace_wire::NodeId;
use rand::Rng;
use rand::rngs::StdRng;
use uuid::Uuid;

use crate::{IdentityError, StartError, store};

const FORMAT: u32 = 1;
const FILE: &str = "identity";
const DRAFT: &str = "identity.new";
const KAFKA_FILE: &str = "meta.properties";
/// What the partition log keeps in a directory that has been in use.
const LOG_DIRECTORIES: [&str; 2] = ["journal", "segments"];

/// The directory that holds the quorum's files.
#[derive(Clone)]
pub(crate) struct Home {
    pub disk: Arc<dyn Disk>,
    pub cluster: ClusterId,
    pub node: NodeId,
    pub directory: DirectoryId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Identity {
    cluster: ClusterId,
    node: NodeId,
    directory: DirectoryId,
    home: DirectoryId,
    /// In the home, the node's other directories.
    others: BTreeSet<DirectoryId>,
}

/// A node's directories, as they were found.
pub(crate) struct Found<'a> {
    known: Vec<(&'a Arc<dyn Disk>, Identity)>,
    blank: Vec<&'a Arc<dyn Disk>>,
}

pub(crate) async fn survey(disks: &[Arc<dyn Disk>]) -> Result<Found<'_>, IdentityError> {
    let (mut known, mut blank) = (Vec::new(), Vec::new());
    for disk in disks {
        match read(disk).await? {
            Some(identity) => known.push((disk, identity)),
            None => blank.push(disk),
        }
    }
    Ok(Found { known, blank })
}

impl Found<'_> {
    pub fn is_blank(&self) -> bool {
        self.known.is_empty() && !self.blank.is_empty()
    }

    /// Gives blank directories to `node` of the cluster that it is `joining`, or else of a new one.
    ///
    /// The identity takes its name last. So a home that has one but no quorum files has lost them, and
    /// quorum files beside a mere draft hold nothing yet.
    pub async fn begin(
        mut self,
        node: NodeId,
        joining: Option<Cluster>,
        random: &mut StdRng,
    ) -> Result<Home, StartError> {
        let disk = self.blank.remove(0);
        let cluster = joining.map_or_else(|| ClusterId(random_id(random)), |cluster| cluster.id);
        let directory = DirectoryId(random_id(random));
        let identity =
            Identity { cluster, node, directory, home: directory, others: BTreeSet::new() };
        draft(disk, &identity).await.map_err(IdentityError::Disk)?;
        let home = Home { disk: Arc::clone(disk), cluster, node, directory };
        store::create(&home, joining.map(|cluster| cluster.lineage)).await?;
        publish(disk).await.map_err(IdentityError::Disk)?;
        self.known.push((disk, identity));
        Ok(self.claim(Some(node), random).await?)
    }

    /// Checks that these are all of the node's directories, and adopts the new ones. It writes nothing
    /// until every check has passed.
    pub async fn claim(
        self,
        node: Option<NodeId>,
        random: &mut StdRng,
    ) -> Result<Home, IdentityError> {
        let (home_disk, home) = check(&self.known, node)?;
        let mut others = BTreeSet::new();
        for (disk, identity) in self.known {
            // The process that renamed the file into place may have died before it synced the name.
            disk.run(vec![Op::SyncDir(path(""))]).await?;
            others.insert(identity.directory);
        }
        others.remove(&home.directory);
        for disk in self.blank {
            let directory = DirectoryId(random_id(random));
            write(disk, &Identity { directory, others: BTreeSet::new(), ..home }).await?;
            others.insert(directory);
        }
        if others != home.others {
            write(home_disk, &Identity { others, ..home }).await?;
        }
        let Identity { cluster, node, directory, .. } = home;
        Ok(Home { disk: Arc::clone(home_disk), cluster, node, directory })
    }
}

pub(crate) fn random_id(random: &mut impl Rng) -> Uuid {
    let mut bytes = [0; 16];
    random.fill_bytes(&mut bytes);
    // In Kafka's base64 notation an id must not start with '-', which tools take for an option.
    bytes[0] &= 0x7f;
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}

/// Returns the home.
fn check<'a>(
    known: &[(&'a Arc<dyn Disk>, Identity)],
    node: Option<NodeId>,
) -> Result<(&'a Arc<dyn Disk>, Identity), IdentityError> {
    let (_, first) = known.first().ok_or(IdentityError::NoDirectory)?;
    let node = node.unwrap_or(first.node);
    let mut present = BTreeSet::new();
    for (disk, identity) in known {
        let root = disk.root().to_owned();
        if identity.cluster != first.cluster {
            let (found, expected) = (identity.cluster, first.cluster);
            return Err(IdentityError::OtherCluster { root, found, expected });
        }
        if identity.node != node {
            return Err(IdentityError::OtherNode { root, found: identity.node, expected: node });
        }
        if !present.insert(identity.directory) {
            return Err(IdentityError::Duplicate(root));
        }
    }
    let home = known.iter().find(|(_, identity)| identity.directory == first.home);
    let (disk, home) = home.ok_or(IdentityError::Missing(first.home))?;
    match home.others.difference(&present).next() {
        Some(missing) => Err(IdentityError::Missing(*missing)),
        None => Ok((disk, home.clone())),
    }
}

async fn read(disk: &Arc<dyn Disk>) -> Result<Option<Identity>, IdentityError> {
    let names = disk.list(&path("")).await?;
    let has = |name: &str| names.iter().any(|found| found == name);
    if has(KAFKA_FILE) {
        Err(IdentityError::KafkaData(disk.root().to_owned()))
    } else if has(FILE) {
        let bytes = disk.read(&path(FILE), 0, usize::MAX).await?;
        Identity::parse(&String::from_utf8_lossy(&bytes), disk.root()).map(Some)
    } else if LOG_DIRECTORIES.into_iter().any(has) || has(store::DIRECTORY) && !has(DRAFT) {
        Err(IdentityError::Unidentified(disk.root().to_owned()))
    } else {
        Ok(None)
    }
}

async fn write(disk: &Arc<dyn Disk>, identity: &Identity) -> Result<(), IdentityError> {
    draft(disk, identity).await?;
    Ok(publish(disk).await?)
}

async fn draft(disk: &Arc<dyn Disk>, identity: &Identity) -> Result<(), DiskError> {
    disk.run(vec![
        Op::Truncate { file: path(DRAFT), len: 0 },
        Op::write(path(DRAFT), 0, identity.to_string()),
        Op::Sync(path(DRAFT)),
        Op::SyncDir(path("")),
    ])
    .await
}

async fn publish(disk: &Arc<dyn Disk>) -> Result<(), DiskError> {
    disk.run(vec![Op::Rename { from: path(DRAFT), to: path(FILE) }, Op::SyncDir(path(""))]).await
}

impl Identity {
    fn parse(text: &str, root: &Path) -> Result<Self, IdentityError> {
        let lines = Lines { text, root };
        match lines.one("format")? {
            FORMAT => {}
            0 => return Err(lines.malformed("format")),
            format => return Err(IdentityError::NewerFormat { root: root.to_owned(), format }),
        }
        Ok(Self {
            cluster: ClusterId(lines.one("cluster")?),
            node: NodeId(lines.one("node")?),
            directory: DirectoryId(lines.one("directory")?),
            home: DirectoryId(lines.one("home")?),
            others: lines.all("other").map(|id| id.map(DirectoryId)).collect::<Result<_, _>>()?,
        })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster: ClusterId(cluster), node, directory, home, others } = self;
        writeln!(f, "# This is a Millrace data directory. Do not edit this file.")?;
        writeln!(f, "format={FORMAT}\ncluster={cluster}\nnode={node}")?;
        writeln!(f, "directory={directory}\nhome={home}")?;
        others.iter().try_for_each(|other| writeln!(f, "other={other}"))
    }
}

struct Lines<'a> {
    text: &'a str,
    root: &'a Path,
}

impl Lines<'_> {
    fn all<T: FromStr>(&self, key: &'static str) -> impl Iterator<Item = Result<T, IdentityError>> {
        let values =
            self.text.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='));
        values.map(move |value| value.parse().map_err(|_| self.malformed(key)))
    }

    fn one<T: FromStr>(&self, key: &'static str) -> Result<T, IdentityError> {
        self.all(key).next().unwrap_or_else(|| Err(self.malformed(key)))
    }

    fn malformed(&self, key: &'static str) -> IdentityError {
        IdentityError::Malformed { file: self.root.join(FILE), key }
    }
}
