//! Carries what the replicas of this node and of the others say to each other.
//!
//! A node opens one link to each other node. It pushes over it all the partitions that it leads and
//! the other follows, and reads the confirmations from it. Each end of a link is one task on a
//! network thread, which takes the partition table's lock once for a frame.
//!
//! No rule of replication is here: those are in `millrace_replica`. Start reading at `outbound.rs`.

mod catch_up;
mod chores;
mod frame;
mod inbound;
mod mending;
mod outbound;
mod reports;

use std::collections::BTreeMap;

use millrace_peer::Service;
use millrace_wire::NodeId;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Broker;

/// What a leader may have sent that its follower has not yet stored.
fn window_bytes(broker: &Broker) -> u64 {
    (broker.budget.limit() / 16).min(16 << 20) as u64
}

impl Broker {
    pub(crate) fn start_replication(&self) {
        self.spawn(|broker| async move { broker.open_links().await });
        self.spawn(|broker| async move { broker.accept_links().await });
        self.spawn(|broker| async move { broker.run_chores().await });
        self.spawn(|broker| async move { broker.change_isrs().await });
        self.spawn(|broker| async move { broker.report_logs().await });
        self.spawn(|broker| async move { broker.run_mending().await });
        self.spawn(|broker| async move { broker.serve_loans().await });
    }

    /// Links are there before they are needed, so that a failover does not wait for one.
    async fn open_links(&self) {
        let (mut images, mut links) = (self.images(), BTreeMap::new());
        loop {
            let image = images.borrow_and_update().clone();
            links.retain(|node, _| image.node(*node).is_some());
            for follower in image.nodes().map(|node| node.id).filter(|&node| node != self.id()) {
                links.entry(follower).or_insert_with(|| self.open_link(follower));
            }
            if images.changed().await.is_err() {
                return;
            }
        }
    }

    /// Keeps a link until the guard drops.
    fn open_link(&self, follower: NodeId) -> DropGuard {
        let removed = CancellationToken::new();
        let guard = removed.clone().drop_guard();
        self.spawn_on(self.directories.runtime_for(follower), |broker| async move {
            removed.run_until_cancelled(outbound::run(&broker, follower)).await;
        });
        guard
    }

    async fn accept_links(&self) {
        let incoming = self.peers.incoming(Service::Replication);
        loop {
            let (leader, stream) = incoming.accept().await;
            // A process that was replaced, and has not noticed, must not displace its successor's link.
            if self.image().node(leader.node).is_none_or(|node| node.directory != leader.directory)
            {
                continue;
            }
            let link = self.partitions.accept_link(leader.node);
            self.spawn_on(self.directories.runtime_for(leader.node), |broker| async move {
                let serve = inbound::serve(&broker, &link, stream);
                if let Some(Err(error)) = link.ended.run_until_cancelled(serve).await {
                    tracing::debug!("the link from {leader} ended: {error}");
                }
                broker.partitions.close_link(&link);
            });
        }
    }
}
