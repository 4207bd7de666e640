//! Measures the cluster, and has the planner work on that.

use std::sync::Arc;

use millrace_balance::{Aim, Host, HostState, Layout, Obstacle, Placed, Plan};
use millrace_metadata::{Goal, Image, Node};

use super::recent::Recent;
use crate::{Broker, Caller, Fault, FaultKind, Focus, Overview};

/// A plan fills at most this part of a node's free space, since its partitions grow meanwhile.
const USABLE_PERCENT: u64 = 80;

impl From<Obstacle> for Fault {
    fn from(obstacle: Obstacle) -> Self {
        Self::new(FaultKind::Conflict, obstacle)
    }
}

impl Broker {
    pub(super) async fn plan(
        &self,
        image: Arc<Image>,
        goal: &Goal,
        recent: &mut Recent,
    ) -> Result<Plan, Obstacle> {
        let aim = match goal {
            Goal::Rebalance => Aim::Rebalance,
            Goal::Drain(node) | Goal::Remove(node) => Aim::Drain(*node),
            Goal::Resize { topic, replicas } => {
                let topics =
                    image.topic(topic).into_iter().flat_map(|it| [Some(it.id), it.inlet()]);
                Aim::Resize { topics: topics.flatten().collect(), replicas: (*replicas).into() }
            }
            Goal::Restore { .. } => return Ok(Plan::default()),
        };
        let mut overview = self.overview(&Caller::node(), Focus::Partitions).await;
        recent.correct(&mut overview);
        let planning = move || (millrace_balance::plan(&layout(&image, &overview), &aim), overview);
        // That thread ends only when this node stops.
        let (plan, overview) =
            self.on_upkeep_thread(planning).await.ok_or(Obstacle::Down(self.id()))?;
        plan.inspect(|plan| recent.note_planned(&plan.steps, &overview))
    }
}

fn layout(image: &Image, overview: &Overview) -> Layout {
    let mut partitions = Vec::with_capacity(image.partition_count());
    for topic in image.topics() {
        let name = topic.inlet_for().map_or_else(|| Arc::clone(&topic.name), Arc::from);
        partitions.extend(topic.placed().map(|(id, partition)| {
            let moving = image.moves().reassignment(id);
            let stats = overview.partitions.get(&id).cloned().unwrap_or_default();
            Placed {
                id,
                topic_name: Arc::clone(&name),
                replicas: moving.map_or(&partition.replicas, |it| &it.target).clone(),
                leader: partition.leader,
                isr: partition.isr.clone(),
                is_pinned: moving.is_some() || partition.leader.is_none(),
                is_elastic: topic.is_internal(),
                bytes: stats.bytes,
                bytes_in_per_second: stats.rates.bytes_in,
                bytes_out_per_second: stats.rates.bytes_out,
            }
        }));
    }
    Layout { hosts: image.brokers().map(|node| host(image, overview, node)).collect(), partitions }
}

fn host(image: &Image, overview: &Overview, node: &Node) -> Host {
    let directories = overview.nodes.get(&node.id).into_iter().flat_map(|it| &it.directories);
    let free_bytes = directories.filter_map(|it| it.free_bytes).reduce(u64::saturating_add);
    let state = match free_bytes {
        _ if image.tasks().is_draining(node.id) => HostState::Leaving,
        Some(_) if node.is_active() => HostState::Open,
        _ => HostState::Down,
    };
    let room_bytes = free_bytes.unwrap_or(0) / 100 * USABLE_PERCENT;
    Host { id: node.id, rack: node.rack.clone(), state, room_bytes }
}
