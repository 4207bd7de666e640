//! Clients. They call a broker's operations on its own runtime, and reach every node that runs, so
//! a leader that was cut off and replaced still gets requests.

pub mod admin;
pub mod committer;
pub mod members;
pub mod producer;
pub mod reader;
pub mod sharer;
pub mod subject;
pub mod transactor;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use millrace_broker::{Broker, Caller};
use millrace_coordinator::GroupError;
use millrace_sim::Random;
use millrace_wire::{LeaderEpoch, NodeId, PartitionId};
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use crate::machine::Door;

/// After this a client gives up on a request, which its node may yet carry out.
pub const REQUEST_TIMEOUT: Duration = Duration::from_millis(1500);

pub fn caller() -> Caller {
    Caller {
        host: Ipv4Addr::LOCALHOST.into(),
        listener: "PLAINTEXT".into(),
        principal: millrace_access::Principal::anonymous(),
    }
}

pub struct Client {
    doors: BTreeMap<NodeId, Door>,
    pub random: Random,
}

/// Who leads a partition, as some node said.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub leader: NodeId,
    pub epoch: LeaderEpoch,
}

impl Client {
    pub fn new(doors: BTreeMap<NodeId, Door>, seed: u64) -> Self {
        Self { doors, random: Random::seed_from_u64(seed) }
    }

    pub fn fork(&mut self) -> Self {
        Self::new(self.doors.clone(), self.random.random())
    }

    pub fn any_node(&mut self) -> NodeId {
        *self.doors.keys().choose(&mut self.random).unwrap()
    }

    pub fn any_broker(&mut self) -> Option<Arc<Broker>> {
        let node = self.any_node();
        self.doors[&node].lock().as_ref().map(|(broker, _)| Arc::clone(broker))
    }

    pub async fn rest(&mut self, at_most_ms: u64) {
        sleep(Duration::from_millis(self.random.random_range(1..=at_most_ms))).await;
    }

    /// `None` if no answer came.
    pub async fn call<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        node: NodeId,
        request: impl FnOnce(Arc<Broker>) -> F,
    ) -> Option<T> {
        let (broker, runtime) = self.doors[&node].lock().clone()?;
        timeout(REQUEST_TIMEOUT, runtime.spawn(request(broker))).await.ok()?.ok()
    }

    /// Puts a request to the coordinator that leads `home` in the route's epoch. `None` if it gave no
    /// verdict, and the route is then a new one.
    pub async fn ask_coordinator<T, F>(
        &mut self,
        home: PartitionId,
        route: &mut Route,
        request: impl FnOnce(Arc<Broker>) -> F + Send + 'static,
    ) -> Option<Result<T, GroupError>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, GroupError>> + Send + 'static,
    {
        let Route { leader, epoch } = *route;
        let in_its_epoch = move |broker: Arc<Broker>| async move {
            let is_current =
                || broker.image().partition(home).is_some_and(|it| it.leader_epoch == epoch);
            is_current().then_some(())?;
            Some(request(Arc::clone(&broker)).await).filter(|_| is_current())
        };
        match self.call(leader, in_its_epoch).await.flatten() {
            None
            | Some(Err(
                GroupError::NotCoordinator | GroupError::Loading | GroupError::Unavailable,
            )) => {
                *route = self.route(home, Some(*route)).await;
                None
            }
            verdict => verdict,
        }
    }

    /// Asks around until a node names a leader that is no older than the one in `after`.
    pub async fn route(&mut self, partition: PartitionId, after: Option<Route>) -> Route {
        loop {
            self.rest(120).await;
            let route = self.any_broker().and_then(|broker| {
                let placement = broker.image().partition(partition)?.clone();
                Some(Route { leader: placement.leader?, epoch: placement.leader_epoch })
            });
            if let Some(route) = route.filter(|new| after.is_none_or(|old| old.epoch <= new.epoch))
            {
                return route;
            }
        }
    }
}
