//! A coordinator with a clock and a log, whose markers are written when a test says so.

use millrace_coordinator::Allowance;
use millrace_coordinator::transactions::{
    Config, Coordinator, End, Ending, Init, Loader, Partition, Producer, Record, State,
    TransactionError,
};
use millrace_wire::{
    LeaderEpoch, Outcome, PartitionId, PartitionIndex, ProducerId, Timestamp, TopicId,
};
use uuid::Uuid;

pub const ID: &str = "payments";
pub const TIMEOUT_MS: i64 = 60_000;
pub const EXPIRATION_MS: i64 = 1_000_000;
pub const MAX_PARTITIONS: usize = 100;

pub type Answer<T> = Result<T, TransactionError>;

pub struct Scenario {
    pub coordinator: Coordinator,
    pub allowance: Allowance,
    pub now: Timestamp,
    pub log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Those that are under way.
    pub endings: Vec<Ending>,
    loads: i32,
    producer_ids: i64,
}

impl Scenario {
    pub fn new() -> Self {
        Self::with_memory(1 << 30)
    }

    pub fn with_memory(bytes: usize) -> Self {
        let (now, allowance) = (Timestamp(1_000_000), Allowance::new(bytes));
        let coordinator =
            Loader::default().finish(now, LeaderEpoch(0), config(), allowance.clone());
        let (log, endings) = Default::default();
        Self { coordinator, allowance, now, log, endings, loads: 0, producer_ids: 0 }
    }

    /// With a producer whose transaction has partition 0.
    pub fn ongoing() -> (Self, Producer) {
        Self::ongoing_in(0)
    }

    pub fn ongoing_in(epoch: i16) -> (Self, Producer) {
        let mut scenario = Self::new();
        let producer = (0..=epoch).map(|_| scenario.start()).last().expect("an epoch");
        assert_eq!(scenario.add(producer, &[0]), Ok(()));
        (scenario, producer)
    }

    /// Another coordinator takes over, in the next epoch.
    pub fn restart(&mut self) {
        let mut loader = Loader::default();
        for (key, value) in &self.log {
            loader
                .replay(Record::decode(key, value.as_deref()).expect("it decodes").expect("known"));
        }
        self.loads += 1;
        self.endings.clear();
        self.coordinator =
            loader.finish(self.now, LeaderEpoch(self.loads), config(), self.allowance.clone());
        self.call(|_, _| ());
    }

    /// Lets time pass, waking the coordinator only when it asks to be.
    pub fn pass(&mut self, ms: i64) {
        let end = self.now.plus_ms(ms);
        while let Some(at) = self.coordinator.next_deadline().filter(|at| *at <= end) {
            self.now = self.now.max(at);
            self.call(Coordinator::tick);
        }
        self.now = end;
    }

    /// Completes the endings, and gives each one's epoch and outcome.
    pub fn write_markers(&mut self) -> Vec<(i16, Outcome)> {
        let endings = std::mem::take(&mut self.endings);
        let written = endings.iter().map(|it| (it.marker.epoch, it.marker.outcome)).collect();
        endings.into_iter().for_each(|ending| self.call(|it, now| it.ended(now, ending)));
        written
    }

    pub fn start(&mut self) -> Producer {
        self.init(None).expect("no transaction is open")
    }

    pub fn init(&mut self, current: Option<Producer>) -> Answer<Producer> {
        self.init_as(Init { id: ID, timeout_ms: TIMEOUT_MS as i32, current })
    }

    pub fn init_as(&mut self, init: Init) -> Answer<Producer> {
        self.with_spare(|it, now, spare| it.init(now, init, spare))
    }

    pub fn add(&mut self, producer: Producer, indexes: &[i32]) -> Answer<()> {
        self.call(|it, now| it.add(now, ID, producer, &partitions(indexes)))
    }

    pub fn verify(&self, producer: Producer, indexes: &[i32]) -> Answer<()> {
        self.coordinator.verify(ID, producer, &partitions(indexes))
    }

    /// In the first protocol.
    pub fn end(&mut self, producer: Producer, outcome: Outcome) -> Answer<Producer> {
        let end = End { id: ID, producer, outcome, bump: false };
        self.with_spare(|it, now, spare| it.end(now, end, spare))
    }

    /// In the second protocol.
    pub fn bump(&mut self, producer: Producer, outcome: Outcome) -> Answer<Producer> {
        let end = End { id: ID, producer, outcome, bump: true };
        self.with_spare(|it, now, spare| it.end(now, end, spare))
    }

    pub fn state(&self) -> Option<State> {
        self.coordinator.describe(ID).ok().map(|entry| entry.state)
    }

    pub fn call<T>(&mut self, act: impl FnOnce(&mut Coordinator, Timestamp) -> T) -> T {
        let answer = act(&mut self.coordinator, self.now);
        let output = self.coordinator.take_output();
        self.log.extend(output.records.iter().map(Record::encode));
        self.endings.extend(output.endings);
        answer
    }

    fn with_spare(
        &mut self,
        act: impl Fn(&mut Coordinator, Timestamp, Option<ProducerId>) -> Answer<Producer>,
    ) -> Answer<Producer> {
        match self.call(|it, now| act(it, now, None)) {
            Err(TransactionError::NeedsProducerId) => {
                self.producer_ids += 1;
                let spare = ProducerId(self.producer_ids);
                self.call(|it, now| act(it, now, Some(spare)))
            }
            answer => answer,
        }
    }
}

fn config() -> Config {
    Config { max_timeout_ms: 900_000, expiration_ms: EXPIRATION_MS, max_partitions: MAX_PARTITIONS }
}

pub fn producer(id: i64, epoch: i16) -> Producer {
    Producer { id: ProducerId(id), epoch }
}

pub fn partitions(indexes: &[i32]) -> Vec<Partition> {
    let id =
        |index| PartitionId { topic: TopicId(Uuid::from_u128(7)), index: PartitionIndex(index) };
    indexes.iter().map(|index| Partition { topic: "orders".into(), id: id(*index) }).collect()
}
