//! A node's buckets: one for each holder of each quota, up to a limit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_metadata::{QuotaEntity, QuotaKey};
use parking_lot::Mutex;

use super::rules::Holder;
use super::{Bucket, Rule};

/// Past this many, newcomers under one quota share a bucket, so that a flood of names gains nothing.
const MAX_HOLDERS: usize = 50_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Ledger {
    own: BTreeMap<(QuotaKey, Holder), Arc<Mutex<Bucket>>>,
    crowds: BTreeMap<(QuotaKey, QuotaEntity), Arc<Mutex<Bucket>>>,
    swept_at: Duration,
}

impl Ledger {
    /// It is kept while anybody holds it, and until it is full: reconnecting clears no debt.
    pub fn bucket(&mut self, rule: Rule, now: Duration) -> Arc<Mutex<Bucket>> {
        if now >= self.swept_at + SWEEP_EVERY {
            let is_needed = |bucket: &Arc<Mutex<Bucket>>| {
                Arc::strong_count(bucket) > 1 || !bucket.lock().is_full(now)
            };
            self.own.retain(|_, bucket| is_needed(bucket));
            self.crowds.retain(|_, bucket| is_needed(bucket));
            self.swept_at = now;
        }
        let own = (rule.key, rule.holder);
        Arc::clone(if self.own.len() < MAX_HOLDERS || self.own.contains_key(&own) {
            self.own.entry(own).or_default()
        } else {
            self.crowds.entry((rule.key, rule.entity)).or_default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::client_rule;
    use super::super::rules::tests::quotas;
    use super::*;

    const KEY: QuotaKey = QuotaKey::ProduceBytes;

    fn spend(ledger: &mut Ledger, client_id: &str, amount: f64, now: Duration) -> Duration {
        let rule = client_rule(&quotas(KEY, &["client-id"]), KEY, None, client_id).unwrap();
        let rate = rule.per_second;
        ledger.bucket(rule, now).lock().charge(now, amount, rate, Duration::from_secs(300))
    }

    #[test]
    fn a_debt_outlives_its_connection_and_does_not_slow_a_neighbour() {
        let mut ledger = Ledger::default();
        assert_eq!(spend(&mut ledger, "greedy", 1010.0, Duration::ZERO).as_secs(), 100);
        let later = Duration::from_secs(40);
        assert_eq!(spend(&mut ledger, "modest", 10.0, later), Duration::ZERO);
        assert_eq!(spend(&mut ledger, "greedy", 0.0, later).as_secs(), 60);
    }

    #[test]
    fn a_flood_of_client_ids_is_bounded_throttled_and_forgotten() {
        let mut ledger = Ledger::default();
        let waits: Vec<_> = (0..MAX_HOLDERS + 100)
            .map(|number| spend(&mut ledger, &number.to_string(), 10.0, Duration::ZERO))
            .collect();
        assert_eq!((ledger.own.len(), ledger.crowds.len()), (MAX_HOLDERS, 1));
        assert_eq!(waits.last().unwrap().as_secs(), 99);
        spend(&mut ledger, "late", 0.0, Duration::from_secs(101));
        assert_eq!((ledger.own.len(), ledger.crowds.len()), (1, 0));
    }
}
