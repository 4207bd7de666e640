//! A few values over time, in a bounded number of points.
//!
//! A point holds the means from the point before it to its own time. So values that stay the same
//! cost one point, and two neighbours can be joined without losing the area under them.

use millrace_wire::Timestamp;
use serde::{Deserialize, Serialize};

/// The most points in an answer.
const STEPS: i64 = 120;

/// Bytes in, bytes out and messages in per second; stored bytes; lag.
pub(super) type Values = [f32; 5];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Series {
    start: Timestamp,
    points: Vec<(Timestamp, Values)>,
}

impl Series {
    pub const POINT_BYTES: usize = size_of::<(Timestamp, Values)>();

    pub fn new(start: Timestamp) -> Self {
        Self { start, points: Vec::new() }
    }

    #[cfg(test)]
    pub fn point_bytes(&self) -> usize {
        self.points.len() * Self::POINT_BYTES
    }

    pub fn end(&self) -> Timestamp {
        self.points.last().map_or(self.start, |(until, _)| *until)
    }

    /// Adds what has held since its end, forgets what is before `first`, and keeps `most` points.
    pub fn push(&mut self, now: Timestamp, values: Values, first: Timestamp, most: usize) {
        match self.points.last_mut() {
            Some((until, last)) if *last == values => *until = now,
            _ => {
                self.points.reserve_exact(1);
                self.points.push((now, values));
            }
        }
        self.points.retain(|(until, _)| *until > first);
        self.start = self.start.max(first);
        while self.points.len() > most.max(2) {
            self.join_two(now);
        }
        self.points.shrink_to(most + 1);
    }

    /// Joins the pair that is shortest for its age, so detail is kept where it is new.
    fn join_two(&mut self, now: Timestamp) {
        let span = |at: usize| {
            let from = if at == 0 { self.start } else { self.points[at - 1].0 };
            (from, self.points[at + 1].0)
        };
        let coarseness = |at: &usize| {
            let (from, until) = span(*at);
            until.ms_since(from) as f64 / (now.ms_since(until).max(1) as f64).sqrt()
        };
        let pairs = 0..self.points.len() - 2;
        let at = pairs.min_by(|a, b| coarseness(a).total_cmp(&coarseness(b))).unwrap_or(0);
        let (from, until) = span(at);
        self.points[at + 1].1 = self.mean(from, until).map(|value| value as f32);
        self.points.remove(at);
    }

    /// Evenly spaced means from `first` on, the oldest first.
    pub fn resample(&self, first: Timestamp, least_step_ms: i64) -> Vec<(Timestamp, [f64; 5])> {
        let (first, end) = (first.max(self.start), self.end());
        let span_ms = end.ms_since(first).max(0);
        let step_ms = least_step_ms.max((span_ms + STEPS - 1) / STEPS).max(1);
        let ends =
            (0..(span_ms + step_ms - 1) / step_ms).rev().map(|back| end.plus_ms(-back * step_ms));
        ends.map(|until| (until, self.mean(until.plus_ms(-step_ms).max(first), until))).collect()
    }

    fn mean(&self, from: Timestamp, until: Timestamp) -> [f64; 5] {
        let (mut sums, mut begin) = ([0.0; 5], self.start);
        for (end, values) in &self.points {
            let shared_ms = (*end).min(until).ms_since(begin.max(from)).max(0) as f64;
            sums.iter_mut().zip(values).for_each(|(sum, it)| *sum += f64::from(*it) * shared_ms);
            begin = *end;
        }
        sums.map(|sum| sum / until.ms_since(from).max(1) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: i64) -> Timestamp {
        Timestamp(60_000 * number)
    }

    fn recorded(minutes: i64, most: usize, value: impl Fn(i64) -> f32) -> Series {
        let mut series = Series::new(minute(0));
        (1..=minutes)
            .for_each(|at| series.push(minute(at), [value(at); 5], minute(at - 360), most));
        series
    }

    #[test]
    fn values_that_stay_the_same_cost_one_point_and_old_ones_are_forgotten() {
        let series = recorded(1000, 50, |at| if at < 500 { 1.0 } else { 7.0 });
        assert_eq!((series.start, series.points.len()), (minute(640), 1));
        let points = series.resample(minute(0), 60_000);
        assert_eq!((points.len(), points[119]), (120, (minute(1000), [7.0; 5])));
    }

    #[test]
    fn a_full_series_keeps_its_area_its_shape_and_its_newest_value() {
        let series = recorded(360, 40, |at| at as f32);
        assert_eq!(series.points.len(), 40);
        assert!((series.mean(minute(0), minute(360))[0] - 180.5).abs() < 0.01);
        assert_eq!(series.resample(minute(359), 60_000), [(minute(360), [360.0; 5])]);
        for (time, [value, ..]) in series.resample(minute(0), 60_000) {
            assert!((value - time.0 as f64 / 60_000.0).abs() < 20.0, "{value} at {time}");
        }
    }
}
