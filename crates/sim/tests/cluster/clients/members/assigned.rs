//! A member's step in the consumer protocol (KIP-848).

use millrace_coordinator::Beat;

use super::{Fenced, GROUP, Member, TIMEOUT_MS};
use crate::clients::caller;

impl Member<'_> {
    /// A heartbeat that says everything.
    pub async fn step_assigned(&mut self) -> Result<(), Fenced> {
        let (id, epoch, owned) =
            (self.id.clone(), self.epoch, self.reads.keys().copied().collect());
        let topics: Vec<_> = self.group.partitions.values().cloned().collect();
        let overlaps = self.group.ledger.lock().overlaps();
        let answer = self.ask(async move |broker| {
            let beat = Beat {
                group: GROUP,
                member_id: Some(&id),
                epoch,
                rebalance_timeout_ms: Some(TIMEOUT_MS),
                topics: Some(topics.iter().map(String::as_str).collect()),
                owned: Some(owned),
                ..Beat::default()
            };
            broker.beat(&caller(), beat).await
        });
        let Some(pulse) = answer.await.transpose().map_err(|_| Fenced)? else { return Ok(()) };
        self.group.ledger.lock().belongs(self.life, overlaps, self.route.epoch);
        self.epoch = pulse.epoch;
        self.read(pulse.assignment.unwrap());
        Ok(())
    }
}
