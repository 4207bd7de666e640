//! A Kafka Streams application with a windowed join and `exactly_once_v2`: `tests/apps/streams`.

use std::collections::BTreeSet;

use millrace_harness::{BRISK, Cluster, Program, java_app};

const KEYS: u64 = 6;

/// The results so far.
#[derive(Default)]
struct Matches {
    /// Of each key.
    counts: [u64; KEYS as usize],
    pairs: BTreeSet<(u64, u64)>,
}

impl Matches {
    /// Gives the result's order.
    fn take(&mut self, line: &str) -> u64 {
        let numbers: Vec<u64> = line.split(' ').map(|word| word.parse().expect(line)).collect();
        let [key, count, order, payment] = numbers[..] else { panic!("{line} is no result") };
        self.counts[key as usize] += 1;
        assert_eq!(count, self.counts[key as usize], "a step of the count is lost or repeated");
        assert!(self.pairs.insert((order, payment)), "{line} is repeated");
        order
    }

    /// Reads until every key has had results for some dozens of new orders.
    fn advance(&mut self, application: &mut Program) {
        application.read_arrived().iter().for_each(|line| _ = self.take(line));
        let goal = self.pairs.last().map_or(0, |(order, _)| *order) + 50;
        let mut behind: BTreeSet<_> = (0..KEYS).collect();
        while !behind.is_empty() {
            let order = self.take(&application.read_line().expect("the application runs"));
            behind.retain(|key| order < goal || order % KEYS != *key);
        }
    }
}

#[test]
fn streams_joins_and_counts_exactly_once_while_each_node_is_killed() {
    let settings = [BRISK, &[("transaction.state.log.num.partitions", "3")]].concat();
    let mut cluster = Cluster::start(env!("CARGO_BIN_EXE_millrace"), 3, &settings);
    for (topic, partitions) in [("orders", 3), ("payments", 3), ("matches", 1)] {
        cluster.create_topic(topic, partitions, &[]);
    }
    let state = tempfile::tempdir().expect("a temporary directory");
    let mut command = java_app("streams", "Matches");
    command.arg(cluster.bootstrap()).arg(state.path()).arg(KEYS.to_string());
    let (mut application, mut matches) = (Program::start(command), Matches::default());

    matches.advance(&mut application);
    for id in cluster.ids() {
        cluster[id].kill();
        matches.advance(&mut application);
        cluster[id].restart();
        cluster.wait_until_in_sync("__transaction_state");
        matches.advance(&mut application);
    }

    let mut rest = application.finish();
    let orders: u64 = rest.pop().and_then(|line| line.parse().ok()).expect("the number of orders");
    rest.iter().for_each(|line| _ = matches.take(line));
    let near = |order: u64| [order.wrapping_sub(KEYS), order, order + KEYS].map(|it| (order, it));
    let expected = (0..orders).flat_map(near).filter(|(_, payment)| *payment < orders).collect();
    let wrong: Vec<_> = matches.pairs.symmetric_difference(&expected).collect();
    assert!(wrong.is_empty(), "of {orders} orders, these are missing or made up: {wrong:?}");
}
