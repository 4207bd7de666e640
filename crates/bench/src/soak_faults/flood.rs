//! A client that floods in bursts, and a consumer that fetches and never reads an answer.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use millrace_harness::requests::{self, EARLIEST};
use millrace_harness::{Client, Cluster, Topic, batch_of};

use super::link::Link;
use super::work::{Progress, Work};

const PARTITIONS: usize = 3;
const CONFIG: &[(&str, &str)] = &[("retention.bytes", "16000000"), ("segment.bytes", "4194304")];
/// It does not divide a minute, so bursts meet every stage of a fault.
const BURST_EVERY: Duration = Duration::from_secs(47);
/// For each partition. Every node has a replica of each, so a burst exceeds its memory budget.
const MEGABYTES: usize = 24;
const SMALL_REQUESTS: usize = 200;
const UNREAD_FETCHES: usize = 32;

pub(super) struct Flood {
    link: Link,
    topic: Topic,
    megabyte: Bytes,
    /// The consumer's connection for each partition, and the node that it goes to.
    deaf: [Option<(i32, Client)>; PARTITIONS],
    last_burst: Instant,
    probes: u64,
    acknowledged: usize,
    unread: usize,
}

impl Flood {
    pub(super) fn start(cluster: &Cluster) -> Self {
        let topic = cluster.create_topic("flood", PARTITIONS as i32, CONFIG);
        let (link, megabyte) = (Link::new(cluster), batch_of(&[vec![7_u8; 1_000_000]]));
        let (deaf, probes, acknowledged, unread) = Default::default();
        Self {
            link,
            topic,
            megabyte,
            deaf,
            last_burst: Instant::now(),
            probes,
            acknowledged,
            unread,
        }
    }

    /// Sends all before it reads any answer.
    fn burst(&mut self, leaders: &[i32]) -> io::Result<()> {
        let clients = leaders.iter().map(|&node| self.link.connect(node));
        let mut clients = clients.collect::<io::Result<Vec<_>>>()?;
        let batches = [(self.megabyte.clone(), MEGABYTES), (batch_of(&["small"]), SMALL_REQUESTS)];
        for (batch, count) in batches {
            for _ in 0..count {
                for (partition, client) in (0..).zip(&mut clients) {
                    client
                        .try_send(12, &requests::produce(&self.topic, partition, batch.clone()))?;
                }
            }
        }
        // It hangs up on the answers to the small ones.
        for client in &mut clients {
            for _ in 0..MEGABYTES {
                let answer = client.try_receive::<ProduceRequest>(12)?;
                let code = answer.responses[0].partition_responses[0].error_code;
                self.acknowledged += usize::from(code == 0);
            }
        }
        Ok(())
    }

    /// Keeps its connection for as long as the leader does.
    fn fetch_unread(&mut self, at: usize, leader: i32) -> Option<()> {
        let start = self.link.offset_at(&self.topic, at as i32, EARLIEST)?;
        let request = requests::fetch(&self.topic, at as i32, start);
        let ask = |mut client: Client| {
            (0..UNREAD_FETCHES).try_for_each(|_| client.try_send(12, &request)).ok()?;
            Some((leader, client))
        };
        let kept = self.deaf[at].take().filter(|it| it.0 == leader).and_then(|it| ask(it.1));
        self.deaf[at] = Some(kept.or_else(|| ask(self.link.connect(leader).ok()?))?);
        self.unread += UNREAD_FETCHES;
        Some(())
    }

    /// Writes to each partition, and gives their leaders.
    fn probe(&mut self) -> Option<Vec<i32>> {
        let write = |partition| {
            let request = requests::produce(&self.topic, partition, batch_of(&["probe"]));
            self.link.produce(&self.topic, 12, &request)?;
            self.link.leader(&self.topic, partition)
        };
        (0..PARTITIONS as i32).map(write).collect()
    }
}

impl Work for Flood {
    fn pace(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn step(&mut self) -> Result<Progress> {
        if let Some(leaders) = self.probe() {
            self.probes += 1;
            if self.last_burst.elapsed() > BURST_EVERY {
                self.last_burst = Instant::now();
                for (at, &leader) in leaders.iter().enumerate() {
                    self.fetch_unread(at, leader);
                }
                if let Err(error) = self.burst(&leaders) {
                    self.link.trouble = format!("a burst: {error}");
                }
            }
        }
        let hindrance = self.link.trouble.clone();
        Ok(Progress { begun: self.probes, completed: self.probes, hindrance })
    }

    fn tally(&self) -> String {
        format!("{} MB acknowledged; {} fetches never read", self.acknowledged, self.unread)
    }
}
