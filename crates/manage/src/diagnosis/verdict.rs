//! From what can be seen of a partition to the reason why its group is behind. It does no I/O.

use millrace_coordinator::{Rebalance, Trigger};
use millrace_wire::Timestamp;

use crate::model::Cause;

/// Shorter delays are normal: this is three of the intervals at which clients commit by default.
pub(crate) const PATIENCE_SECONDS: i64 = 15;
const RESTLESS_WINDOW_MS: i64 = 10 * 60_000;
/// So many rounds in that time are no coincidence.
const RESTLESS_ROUNDS: usize = 3;
/// A consumer that keeps crashing is back by then.
const RESTART_SECONDS: i64 = 60;

/// Of a partition in which a group has messages to read.
#[derive(Clone, Debug, Default)]
pub(super) struct Signs {
    /// How long the next message has been stored.
    pub waited_seconds: i64,
    pub blocked_by: Vec<i32>,
    pub awaits_transaction: bool,
    pub consumers: usize,
    pub has_owner: bool,
    pub is_shared: bool,
    pub is_rebalancing: bool,
    /// See [`rounds`].
    pub rounds: usize,
    /// Since the last rebalance, if one is known.
    pub calm_seconds: Option<i64>,
    /// Since the cursor last moved, if there is one.
    pub still_seconds: Option<i64>,
    pub read_per_second: Option<f64>,
    pub written_per_second: f64,
}

/// How often of late a consumer came after one had gone, or rebalances were asked for in a row.
/// Many that start or stop together make no round, and a reset or a skip starts the count again.
pub(super) fn rounds(newest_first: &[Rebalance], now: Timestamp) -> usize {
    use Trigger::*;
    let is_recent = |it: &Rebalance| {
        now.ms_since(it.at) < RESTLESS_WINDOW_MS && !matches!(it.trigger, Reset | Skip)
    };
    let recent = newest_first.windows(2).take_while(|pair| pair.iter().all(is_recent));
    let is_round = |pair: &&[Rebalance]| {
        matches!(
            (pair[1].trigger, pair[0].trigger),
            (Left | SessionTimeout | RebalanceTimeout, Joined)
                | (Asked, Asked)
                | (PlanRefused, PlanRefused)
        )
    };
    recent.filter(is_round).count()
}

impl Signs {
    /// `None` if the group keeps up.
    pub fn cause(&self) -> Option<Cause> {
        let within = |seconds: Option<i64>, limit| seconds.is_some_and(|seconds| seconds < limit);
        // A consumer that assigns partitions to itself is no member, but it moves cursors.
        let is_moving =
            within(self.still_seconds, PATIENCE_SECONDS) && self.read_per_second > Some(0.0);
        let is_restless = self.rounds >= RESTLESS_ROUNDS
            && (self.consumers > 0 || within(self.calm_seconds, RESTART_SECONDS));
        let is_calm = !within(self.calm_seconds, PATIENCE_SECONDS);
        Some(if !self.blocked_by.is_empty() {
            Cause::Gate
        } else if self.consumers == 0 && !is_moving && !is_restless {
            Cause::NoConsumers
        } else if self.waited_seconds < PATIENCE_SECONDS {
            return None;
        } else if self.awaits_transaction {
            Cause::OpenTransaction
        } else if is_restless || self.is_rebalancing && !is_moving && (is_calm || !self.has_owner) {
            Cause::Rebalancing
        } else if is_moving && self.read_per_second < Some(self.written_per_second) {
            Cause::Slow
        } else if is_moving || self.has_owner && !is_calm {
            Cause::CatchingUp
        } else if !self.has_owner {
            Cause::NoConsumers
        } else if self.is_shared {
            // Its consumers pass over a message that they cannot handle.
            Cause::Slow
        } else {
            Cause::Stuck
        })
    }

    /// What is going on, and what to do about it.
    pub fn describe(&self, cause: Cause) -> (String, &'static str) {
        let (read, written) = (self.read_per_second, self.written_per_second);
        match cause {
            Cause::NoConsumers if self.consumers == 0 => (
                "The group has no consumers.".to_owned(),
                "Start its consumers. If the backlog is not wanted, reset the group to latest.",
            ),
            Cause::NoConsumers => (
                "None of the group's consumers has this partition.".to_owned(),
                "Check that they still subscribe to the topic.",
            ),
            Cause::Stuck => (
                "A consumer has this partition and is alive, but commits nothing past this message.".to_owned(),
                "Look in the consumer's log. If it cannot handle this message, skip it. One that commits \
                 whole batches may be failing on a later message: reset it to the offset after that.",
            ),
            Cause::Rebalancing if self.rounds >= RESTLESS_ROUNDS => (
                format!("The group rebalances again and again: {} rounds in ten minutes.", self.rounds),
                "The rebalances say who causes them. If a consumer crashes on this message, skip it. \
                 If it is too slow, raise max.poll.interval.ms or lower max.poll.records.",
            ),
            Cause::Rebalancing => (
                "The group is in a rebalance that has not ended.".to_owned(),
                "It waits for a consumer that does not poll. Restart that one, or wait for its timeout.",
            ),
            Cause::Gate => {
                let ancestors: Vec<_> = self.blocked_by.iter().map(i32::to_string).collect();
                (
                    format!(
                        "To keep each key in order, this partition waits until the group has finished partition {}.",
                        ancestors.join(" and ")
                    ),
                    "See why the group is behind there. If order does not matter, set the group's order to false.",
                )
            }
            Cause::OpenTransaction => (
                "This message is in a transaction that has not ended, and read_committed consumers wait for that.".to_owned(),
                "Restart the producer, or wait for its transaction.timeout.ms. Kafka's transactions tool names it.",
            ),
            Cause::Slow => (
                match read {
                    Some(read) => format!(
                        "The group reads {read:.1} messages a second here, and producers write {written:.1}."
                    ),
                    None => "The consumers do not keep up with the producers.".to_owned(),
                },
                "Add consumers, or make them faster. Outside share groups, no more can work than there are partitions.",
            ),
            Cause::CatchingUp => (
                "A consumer is working off the backlog.".to_owned(),
                "Wait. If the backlog is not wanted, reset the group to latest.",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use Cause::*;
    use Trigger::*;

    use super::*;

    fn cause(change: impl FnOnce(&mut Signs)) -> Option<Cause> {
        let mut signs =
            Signs { waited_seconds: 60, consumers: 1, has_owner: true, ..Signs::default() };
        change(&mut signs);
        signs.cause()
    }

    fn reading(signs: &mut Signs, read: f64) {
        (signs.still_seconds, signs.read_per_second) = (Some(1), Some(read));
        signs.written_per_second = 10.0;
    }

    #[test]
    fn each_cause_is_told_from_its_neighbours() {
        assert_eq!(cause(|_| {}), Some(Stuck));
        assert_eq!(cause(|it| it.waited_seconds = 5), None);
        assert_eq!(cause(|it| it.calm_seconds = Some(2)), Some(CatchingUp));
        assert_eq!(cause(|it| it.has_owner = false), Some(NoConsumers));
        assert_eq!(cause(|it| (it.consumers, it.waited_seconds) = (0, 0)), Some(NoConsumers));
        assert_eq!(cause(|it| it.blocked_by = vec![0]), Some(Gate));
        assert_eq!(cause(|it| it.awaits_transaction = true), Some(OpenTransaction));
        assert_eq!(cause(|it| it.is_rebalancing = true), Some(Rebalancing));
        assert_eq!(cause(|it| reading(it, 5.0)), Some(Slow));
        assert_eq!(cause(|it| reading(it, 50.0)), Some(CatchingUp));
    }

    #[test]
    fn an_empty_group_may_be_between_crashes_or_read_by_a_consumer_that_is_no_member() {
        let empty = |it: &mut Signs, rounds, calm| {
            (it.consumers, it.has_owner, it.rounds, it.calm_seconds) =
                (0, false, rounds, Some(calm));
        };
        assert_eq!(cause(|it| empty(it, 3, 5)), Some(Rebalancing));
        assert_eq!(cause(|it| empty(it, 3, 300)), Some(NoConsumers));
        let self_assigned = |it: &mut Signs| {
            empty(it, 0, 300);
            reading(it, 5.0);
        };
        assert_eq!(cause(self_assigned), Some(Slow));
    }

    #[test]
    fn a_start_of_many_consumers_is_no_round_and_a_crash_loop_is_many() {
        let count = |oldest_first: &[Trigger], now| {
            let event = |&trigger: &Trigger| Rebalance {
                at: Timestamp(0),
                trigger,
                by: None,
                reason: None,
            };
            rounds(&Vec::from_iter(oldest_first.iter().rev().map(event)), Timestamp(now))
        };
        assert_eq!(count(&[Joined, Joined, Joined, Left, Left], 0), 0);
        let crashes = [Joined, Left, Joined, SessionTimeout, Joined];
        assert_eq!([count(&crashes, 0), count(&crashes, RESTLESS_WINDOW_MS)], [2, 0]);
        assert_eq!(count(&[Left, Joined, Skip, Joined], 0), 0);
    }
}
