//! Going on from one node's copy of the metadata, when a majority of the voters is lost for good.
//!
//! The survivor begins a new [`Lineage`] as its only voter. No connection crosses between two lineages,
//! and a node that meets a later one stops, so the old members cannot undo the recovery. They get back
//! in only by giving up their metadata.

use millrace_metadata::recover_from;
use millrace_peer::{Contact, Identity, Lineage};
use tokio::time::sleep;

use crate::StartError;
use crate::admission::{Enquirer, Status};
use crate::identity::Home;
use crate::store::Store;

/// The election timeouts after which the others have missed this node, and replaced it if they can.
const SETTLING_TIMEOUTS: u32 = 4;

/// Does the cluster's recovery with this `number`, unless it is done: a forgotten option is harmless.
pub(crate) async fn recover(
    enquirer: Enquirer<'_>,
    number: u32,
    home: &Home,
    store: &Store,
    others: &[Contact],
) -> Result<(), StartError> {
    let refuse = |reason: String| Err(StartError::Recovery(reason));
    let outline = store.outline().await;
    let next = outline.lineage.recoveries + 1;
    if number < next {
        tracing::warn!(
            "Ignoring --recover-quorum: recovery {number} is done. Another needs --recover-quorum={next}"
        );
        return Ok(());
    }
    if number > next {
        return refuse(format!("this would be recovery {next}, not {number}"));
    }
    sleep(SETTLING_TIMEOUTS * enquirer.settings.election_timeout).await;
    let survey = enquirer.survey(others).await;
    // A leader that has lost its majority still calls its followers, and only it knows.
    let has_resigned = |leader: &Contact| {
        survey.iter().any(|(_, status)| {
            matches!(status, Ok(Status::Member { cluster, node, leader: None, .. })
                if cluster.id == home.cluster && *node == leader.node)
        })
    };
    for (address, status) in &survey {
        let Ok(Status::Member { cluster, node, leader, log_end }) = status else { continue };
        if cluster.id != home.cluster || cluster.lineage < outline.lineage {
            continue;
        }
        if leader.as_ref().is_some_and(|it| !has_resigned(it)) || cluster.lineage > outline.lineage
        {
            return refuse(format!("the cluster has a quorum, which {address} can be joined for"));
        }
        if *log_end > outline.log_end {
            return refuse(format!("node {node} at {address} has later metadata; recover there"));
        }
    }
    // The entries that are not known to be committed may well be, so all of them count.
    let image = store.projected().await?;
    if image.node(home.node).is_none_or(|node| node.directory != home.directory) {
        return refuse("this node never finished joining, so it has no metadata".to_owned());
    }
    let lineage = Lineage { recoveries: next, survivor: home.directory };
    store.begin_anew(lineage, Some((home.directory, recover_from(&image)))).await?;
    tracing::warn!(
        "Recovered the quorum from this node, which is now its only voter. Start the others with --join {}",
        enquirer.peers.advertised()
    );
    Ok(())
}

/// Gives up this node's metadata, to join the quorum that was recovered without it. Its messages stay.
pub(crate) async fn follow(successor: Identity, store: &Store) -> Result<(), StartError> {
    tracing::warn!(
        "Dropping this node's metadata for the recovered quorum's, from {}",
        successor.contact
    );
    Ok(store.begin_anew(successor.cluster.lineage, None).await?)
}
