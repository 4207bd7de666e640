//! Counters that know their recent rate, without a timer.

use std::iter::Sum;
use std::ops::AddAssign;

use millrace_wire::Timestamp;
use serde::{Deserialize, Serialize};

/// Its rates are means over the present window and the one before.
#[derive(Clone, Copy)]
pub(crate) struct Meter<const N: usize, const WINDOW_MS: i64> {
    totals: [u64; N],
    window: i64,
    /// The totals when this window began, and when the one before did.
    at_window: [u64; N],
    at_previous: [u64; N],
}

/// One replica's bytes in, bytes out and messages in.
pub(crate) type TrafficMeter = Meter<3, 10_000>;

/// What clients and routers move. Copying to followers does not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic<T> {
    pub bytes_in: T,
    pub bytes_out: T,
    pub messages_in: T,
}

/// Per second, over the last 10 to 20 s.
pub type Rates = Traffic<f64>;

impl<const N: usize, const WINDOW_MS: i64> Default for Meter<N, WINDOW_MS> {
    fn default() -> Self {
        Self { totals: [0; N], window: 0, at_window: [0; N], at_previous: [0; N] }
    }
}

impl<const N: usize, const WINDOW_MS: i64> Meter<N, WINDOW_MS> {
    #[inline]
    pub fn add(&mut self, now: Timestamp, amounts: [u64; N]) {
        self.roll(now);
        self.totals.iter_mut().zip(amounts).for_each(|(total, amount)| *total += amount);
    }

    pub fn totals(&self) -> [u64; N] {
        self.totals
    }

    pub fn rates(mut self, now: Timestamp) -> [f64; N] {
        self.roll(now);
        let seconds = (WINDOW_MS + now.0.rem_euclid(WINDOW_MS)) as f64 / 1000.0;
        std::array::from_fn(|at| (self.totals[at] - self.at_previous[at]) as f64 / seconds)
    }

    #[inline]
    fn roll(&mut self, now: Timestamp) {
        let window = now.0.div_euclid(WINDOW_MS);
        // Threads read the clock before they take their turn, so it may seem to step back a little.
        if !(self.window - 1..=self.window).contains(&window) {
            self.at_previous = if window == self.window + 1 { self.at_window } else { self.totals };
            (self.window, self.at_window) = (window, self.totals);
        }
    }
}

impl<T> From<[T; 3]> for Traffic<T> {
    fn from([bytes_in, bytes_out, messages_in]: [T; 3]) -> Self {
        Self { bytes_in, bytes_out, messages_in }
    }
}

impl<T: AddAssign> AddAssign for Traffic<T> {
    fn add_assign(&mut self, other: Self) {
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.messages_in += other.messages_in;
    }
}

impl<T: AddAssign + Default> Sum for Traffic<T> {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_follows_steady_traffic_and_falls_to_zero_after_it() {
        let mut meter = Meter::<1, 10_000>::default();
        (0..350).for_each(|tenth| meter.add(Timestamp(100 * tenth), [50]));
        assert_eq!(meter.rates(Timestamp(35_000)), [500.0]);
        assert_eq!(meter.rates(Timestamp(40_000)), [250.0]);
        assert_eq!(meter.rates(Timestamp(50_000)), [0.0]);
        assert_eq!(meter.totals(), [17_500]);
    }
}
