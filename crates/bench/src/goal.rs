//! Whether figures meet a goal.

use std::fmt;

use serde::Serialize;

use crate::figures::Metric;

/// A throughput goal is also met at this share of what the least-work server reaches.
const SHARE_OF_LIMIT: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Goal {
    /// This many times better than Kafka.
    Times(f64),
    /// Likewise, or else near the limit.
    TimesOrLimit(f64),
    /// This value, or a better one.
    Value(f64),
}

/// The medians of the systems that ran.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Medians {
    pub(crate) kafka: Option<f64>,
    pub(crate) millrace: Option<f64>,
    pub(crate) limit: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Met,
    MetAtTheLimit,
    Missed,
    /// A system that the goal needs did not run, or failed.
    NotMeasured,
}

impl Medians {
    pub(crate) fn over_kafka(self, metric: Metric) -> Option<f64> {
        Some(metric.advantage(self.millrace?, self.kafka?))
    }

    pub(crate) fn of_limit(self, metric: Metric) -> Option<f64> {
        Some(metric.advantage(self.millrace?, self.limit?))
    }
}

impl Goal {
    pub(crate) fn judge(self, metric: Metric, medians: Medians) -> Verdict {
        let met = match self {
            Self::Times(times) | Self::TimesOrLimit(times) => {
                medians.over_kafka(metric).map(|ratio| ratio >= times)
            }
            Self::Value(bound) => {
                medians.millrace.map(|value| metric.advantage(value, bound) >= 1.0)
            }
        };
        let at_the_limit = match self {
            Self::TimesOrLimit(_) => medians.of_limit(metric).map(|share| share >= SHARE_OF_LIMIT),
            _ => Some(false),
        };
        match (met, at_the_limit) {
            (Some(true), _) => Verdict::Met,
            (_, Some(true)) => Verdict::MetAtTheLimit,
            (Some(false), Some(false)) => Verdict::Missed,
            _ => Verdict::NotMeasured,
        }
    }

    pub(crate) fn describe(self, metric: Metric) -> String {
        match self {
            Self::Times(times) | Self::TimesOrLimit(times) => format!("{times}x"),
            Self::Value(bound) if metric.more_is_better() => format!("at least {bound}"),
            Self::Value(bound) => format!("at most {bound}"),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Met => "met",
            Self::MetAtTheLimit => "met at the limit",
            Self::Missed => "**missed**",
            Self::NotMeasured => "not measured",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn medians(kafka: f64, millrace: f64, limit: f64) -> Medians {
        Medians { kafka: Some(kafka), millrace: Some(millrace), limit: Some(limit) }
    }

    #[test]
    fn throughput_is_met_by_its_ratio_or_near_the_limit() {
        let judge = |medians| Goal::TimesOrLimit(2.0).judge(Metric::MegabytesPerSecond, medians);
        assert_eq!(judge(medians(100.0, 200.0, 900.0)), Verdict::Met);
        assert_eq!(judge(medians(100.0, 160.0, 200.0)), Verdict::MetAtTheLimit);
        assert_eq!(judge(medians(100.0, 159.0, 200.0)), Verdict::Missed);
        assert_eq!(
            judge(Medians { limit: None, ..medians(100.0, 159.0, 0.0) }),
            Verdict::NotMeasured
        );
    }

    #[test]
    fn a_cost_must_be_lower_and_the_limit_does_not_excuse_it() {
        let judge = |goal: Goal, medians| goal.judge(Metric::CpuMicros, medians);
        assert_eq!(judge(Goal::Times(3.0), medians(9.0, 3.0, 1.0)), Verdict::Met);
        assert_eq!(judge(Goal::Times(3.0), medians(3.0, 9.0, 9.0)), Verdict::Missed);
        assert_eq!(judge(Goal::Value(30.0), medians(1.0, 30.0, 1.0)), Verdict::Met);
        assert_eq!(judge(Goal::Value(30.0), medians(99.0, 31.0, 99.0)), Verdict::Missed);
        assert_eq!(judge(Goal::Value(30.0), Medians::default()), Verdict::NotMeasured);
    }
}
