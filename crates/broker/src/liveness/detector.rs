//! Decides, for the quorum's leader, which nodes are dead and which have earned their partitions back.
//!
//! It counts only time during which it was itself running, so its own stall is not blamed on others.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_metadata::{Incarnation, Request};
use millrace_wire::NodeId;
use tokio::time::Instant;

/// Heartbeats in one session timeout. The detector looks twice as often.
pub(super) const BEATS: u32 = 8;

pub(super) struct Detector {
    own: NodeId,
    timeout: Duration,
    /// How long a node must be healthy before leadership returns to it.
    probation: Option<Duration>,
    looked_at: Instant,
    /// False until the first heartbeats of the term have arrived.
    had_majority: bool,
    /// The latest heartbeat of each node, fenced or not.
    heard_at: BTreeMap<NodeId, Instant>,
    watched: BTreeMap<NodeId, Watched>,
    /// The former leader of the quorum, and how long it had been silent when it was replaced.
    predecessor: Option<(NodeId, Duration)>,
}

struct Watched {
    incarnation: Incarnation,
    silent: Duration,
    healthy: Duration,
}

impl Detector {
    pub fn new(own: NodeId, timeout: Duration, probation: Option<Duration>, now: Instant) -> Self {
        let (heard_at, watched) = Default::default();
        Self {
            own,
            timeout,
            probation,
            looked_at: now,
            had_majority: false,
            heard_at,
            watched,
            predecessor: None,
        }
    }

    /// The election that replaced `node` has used up most of its timeout. The rest is for it to find
    /// the new leader, if it lives.
    pub fn succeed(&mut self, node: NodeId, heard_at: Instant) {
        let silent = self.looked_at.saturating_duration_since(heard_at);
        self.predecessor = Some((node, silent.min(self.timeout * 3 / 4)));
    }

    pub fn heard(&mut self, node: NodeId, incarnation: Incarnation, now: Instant) {
        self.heard_at.insert(node, now);
        if let Some(watched) =
            self.watched.get_mut(&node).filter(|it| it.incarnation == incarnation)
        {
            watched.silent = Duration::ZERO;
        }
    }

    /// Without a majority it is this node that is cut off.
    pub fn hears_majority(&self, voters: &[NodeId], now: Instant) -> bool {
        let is_recent = |at: &Instant| now.saturating_duration_since(*at) < self.timeout / 2;
        let is_heard =
            |node: &&NodeId| **node == self.own || self.heard_at.get(node).is_some_and(is_recent);
        voters.iter().filter(is_heard).count() > voters.len() / 2
    }

    /// What to ask of the controller. `alive` has the nodes that are not fenced.
    pub fn look(
        &mut self,
        alive: &[(NodeId, Incarnation)],
        voters: &[NodeId],
        now: Instant,
    ) -> Option<Request> {
        let since = std::mem::replace(&mut self.looked_at, now);
        self.pass(now.saturating_duration_since(since).min(self.timeout / BEATS), alive);
        if !self.hears_majority(voters, now) {
            // When the network is back, each node gets time to say so.
            if self.had_majority {
                self.watched.values_mut().for_each(|watched| watched.silent = Duration::ZERO);
            }
            return None;
        }
        self.had_majority = true;
        let dead = self.watched.iter().filter(|(_, watched)| watched.silent > self.timeout);
        let dead: Vec<_> = dead.map(|(node, watched)| (*node, watched.incarnation)).collect();
        if !dead.is_empty() {
            return Some(Request::Fence(dead));
        }
        let probation = self.probation?;
        let (node, proven) = self.watched.iter_mut().find(|(_, it)| it.healthy >= probation)?;
        proven.healthy = Duration::ZERO;
        Some(Request::ReturnLeadership(*node))
    }

    /// These nodes were fenced. They may be active again before the next look, with a full timeout.
    pub fn forget(&mut self, nodes: &[(NodeId, Incarnation)]) {
        nodes.iter().for_each(|(node, _)| _ = self.watched.remove(node));
    }

    fn pass(&mut self, time: Duration, alive: &[(NodeId, Incarnation)]) {
        let (mut before, predecessor) =
            (std::mem::take(&mut self.watched), self.predecessor.take());
        for &(node, incarnation) in alive {
            let mut watched = before
                .remove(&node)
                .filter(|it| it.incarnation == incarnation)
                .unwrap_or_else(|| {
                    let unheard = predecessor
                        .filter(|(it, _)| *it == node && !self.heard_at.contains_key(it));
                    let silent = unheard.map_or(Duration::ZERO, |(_, silent)| silent);
                    Watched { incarnation, silent, healthy: Duration::ZERO }
                });
            if node != self.own {
                watched.silent += time;
            }
            let falters = watched.silent > self.timeout / 2;
            watched.healthy = if falters { Duration::ZERO } else { watched.healthy + time };
            self.watched.insert(node, watched);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VOTERS: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];
    const FIRST: Incarnation = Incarnation(1);

    /// Node 1 leads the quorum. The timeout is a second, and the probation ten.
    struct Scenario {
        detector: Detector,
        now: Instant,
        third: Incarnation,
    }

    impl Scenario {
        fn new() -> Self {
            let (now, probation) = (Instant::now(), Some(Duration::from_secs(10)));
            let detector = Detector::new(NodeId(1), Duration::from_secs(1), probation, now);
            Self { detector, now, third: FIRST }
        }

        /// What is decided in `ms`, while `beating` send heartbeats.
        fn run(&mut self, ms: u64, beating: &[i32]) -> Vec<String> {
            let alive = [(NodeId(1), FIRST), (NodeId(2), FIRST), (NodeId(3), self.third)];
            let step = |_| {
                self.now += Duration::from_millis(50);
                beating.iter().for_each(|node| self.detector.heard(NodeId(*node), FIRST, self.now));
                Some(match self.detector.look(&alive, &VOTERS, self.now)? {
                    Request::Fence(nodes) => format!("fence {}", nodes[0].0),
                    Request::ReturnLeadership(node) => format!("return to {node}"),
                    other => panic!("{other:?}"),
                })
            };
            (0..ms / 50).filter_map(step).collect()
        }
    }

    #[test]
    fn a_silent_node_is_fenced_after_the_timeout_and_not_before() {
        let mut scenario = Scenario::new();
        assert!(scenario.run(1000, &[2]).is_empty());
        assert_eq!(scenario.run(50, &[2]), ["fence 3"]);
    }

    #[test]
    fn the_controllers_own_stall_is_not_blamed_on_others() {
        let mut scenario = Scenario::new();
        scenario.run(500, &[2, 3]);
        scenario.now += Duration::from_secs(60);
        assert!(scenario.run(500, &[2]).is_empty());
    }

    #[test]
    fn a_controller_that_is_cut_off_fences_nobody() {
        let mut scenario = Scenario::new();
        scenario.run(500, &[2, 3]);
        scenario.run(150, &[2]);
        assert!(scenario.run(5000, &[]).is_empty());
        // The others come back one after the other.
        assert!(scenario.run(500, &[2]).is_empty());
    }

    #[test]
    fn the_former_leader_of_the_quorum_gets_no_second_timeout() {
        for (beating, decided) in [(&[2][..], &["fence 3"][..]), (&[2, 3], &[])] {
            let mut scenario = Scenario::new();
            scenario.detector.succeed(NodeId(3), scenario.now - Duration::from_millis(700));
            scenario.run(100, &[1]);
            assert_eq!(scenario.run(250, beating), decided);
        }
    }

    #[test]
    fn heartbeats_of_an_earlier_start_keep_nobody_alive() {
        let mut scenario = Scenario { third: Incarnation(2), ..Scenario::new() };
        assert_eq!(scenario.run(1050, &[2, 3]), ["fence 3"]);
    }

    #[test]
    fn leadership_does_not_return_to_a_node_that_faltered() {
        let mut scenario = Scenario::new();
        scenario.run(8000, &[2, 3]);
        scenario.run(700, &[2]);
        assert_eq!(scenario.run(9000, &[2, 3]), ["return to 1", "return to 2"]);
        assert_eq!(scenario.run(1000, &[2, 3]), ["return to 3"]);
    }
}
