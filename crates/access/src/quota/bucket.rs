//! A token bucket that may be overdrawn: work is done first, and paid for by waiting.
//!
//! Whoever waits as long as it is told uses, over any span, at most the rate for that span and one
//! second more, plus its last request. Waits queue up, so those who share a bucket take turns.

use std::time::Duration;

/// So long's worth can be saved up.
const BURST_SECONDS: f64 = 1.0;
/// A read may overdraw by so long's worth.
const READ_AHEAD_SECONDS: f64 = 0.25;

/// Times are counted from any one moment. The rate, per second, may differ from call to call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    /// What it lacks of being full.
    spent: f64,
    at: Duration,
    /// When it will be full again, at the last rate.
    full_at: Duration,
}

impl Bucket {
    /// Takes `amount`, and gives the wait until that is paid for. A debt past `longest` is forgiven.
    pub fn charge(&mut self, now: Duration, amount: f64, rate: f64, longest: Duration) -> Duration {
        let most_seconds = BURST_SECONDS + longest.as_secs_f64();
        self.spent = (self.spent_at(now, rate) + amount).min(rate * most_seconds);
        self.at = self.at.max(now);
        let refill = Duration::try_from_secs_f64(self.spent / rate).unwrap_or_default();
        self.full_at = self.at + refill;
        refill.saturating_sub(Duration::from_secs_f64(BURST_SECONDS))
    }

    /// Takes one unit, unless that would overdraw.
    pub fn take_one(&mut self, now: Duration, rate: f64) -> bool {
        let has_room = self.spent_at(now, rate) + 1.0 <= rate * BURST_SECONDS;
        if has_room {
            self.charge(now, 1.0, rate, Duration::ZERO);
        }
        has_room
    }

    /// How much a read should take now. Small reads keep the waits short, however many share them.
    pub fn allowance(&self, now: Duration, rate: f64) -> usize {
        (rate * (BURST_SECONDS + READ_AHEAD_SECONDS) - self.spent_at(now, rate)).max(1.0) as usize
    }

    /// A full bucket is as good as a new one.
    pub fn is_full(&self, now: Duration) -> bool {
        now >= self.full_at
    }

    fn spent_at(&self, now: Duration, rate: f64) -> f64 {
        (self.spent - rate * now.saturating_sub(self.at).as_secs_f64()).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: Duration = Duration::from_secs(300);
    const SPAN: Duration = Duration::from_secs(30);
    const ROUND_TRIP: Duration = Duration::from_micros(100);

    /// What each of `connections` gets in `SPAN`, if it asks again as soon as it may.
    fn play(connections: usize, rate: f64, size: impl Fn(&Bucket, Duration) -> f64) -> Vec<f64> {
        let (mut bucket, mut all) = (Bucket::default(), vec![(Duration::ZERO, 0.0); connections]);
        loop {
            let (now, got) = all.iter_mut().min_by_key(|(next, _)| *next).unwrap();
            if *now >= SPAN {
                return all.into_iter().map(|(_, got)| got).collect();
            }
            let amount = size(&bucket, *now);
            let wait = bucket.charge(*now, amount, rate, LONGEST);
            // The protocol has whole milliseconds.
            *now += ROUND_TRIP + Duration::from_millis(wait.as_millis() as u64);
            *got += amount;
        }
    }

    fn assert_within_a_tenth(got: f64, wanted: f64) {
        assert!((0.9..=1.1).contains(&(got / wanted)), "{got} for {wanted}");
    }

    #[test]
    fn producers_stay_within_a_tenth_of_their_quota_and_share_it_evenly() {
        for (connections, rate, size) in
            [(1, 1e3, 100.0), (1, 1e6, 1e6), (1, 1e8, 16e3), (20, 1e6, 16e3), (200, 1e6, 1e3)]
        {
            let got = play(connections, rate, |_, _| size);
            let total: f64 = got.iter().sum();
            assert_within_a_tenth(total, rate * SPAN.as_secs_f64());
            got.iter().for_each(|own| assert_within_a_tenth(*own, total / connections as f64));
        }
    }

    #[test]
    fn consumers_with_a_backlog_stay_within_a_tenth_of_their_quota() {
        const BATCH: f64 = 16e3;
        for connections in [1, 3, 50] {
            let fetch = |bucket: &Bucket, now| (bucket.allowance(now, 1e6) as f64).max(BATCH);
            let got = play(connections, 1e6, fetch);
            assert_within_a_tenth(got.iter().sum(), 1e6 * SPAN.as_secs_f64());
        }
    }

    #[test]
    fn a_client_below_its_quota_never_waits_and_saves_up_only_a_second() {
        let mut bucket = Bucket::default();
        for tenth in 0..100 {
            let now = Duration::from_millis(100 * tenth);
            assert_eq!(bucket.charge(now, 99.0, 1000.0, LONGEST), Duration::ZERO);
        }
        let later = Duration::from_secs(3600);
        assert!(bucket.is_full(later));
        assert_eq!(bucket.charge(later, 3000.0, 1000.0, LONGEST), Duration::from_secs(2));
    }

    #[test]
    fn a_wait_is_bounded_and_a_raised_quota_shortens_it() {
        let mut bucket = Bucket::default();
        assert_eq!(bucket.charge(Duration::ZERO, 1e9, 10.0, LONGEST), LONGEST);
        assert_eq!(bucket.charge(Duration::ZERO, 0.0, 1e6, LONGEST), Duration::ZERO);
    }

    #[test]
    fn connections_past_the_rate_are_refused_and_cost_nothing() {
        let mut bucket = Bucket::default();
        let mut taken = |now| (0..100).filter(|_| bucket.take_one(now, 5.0)).count();
        assert_eq!(taken(Duration::ZERO), 5);
        assert_eq!(taken(Duration::from_millis(500)), 2);
    }
}
