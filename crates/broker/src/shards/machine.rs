//! What a state machine must offer in order to run on the partitions of an internal topic.

use millrace_coordinator::{FormatError, Ticket};
use millrace_metadata::Image;
use millrace_settings::Settings;
use millrace_wire::{LeaderEpoch, Timestamp};

use super::Shards;
use crate::Broker;

/// A pure state machine whose records are those of one compacted partition.
///
/// Each record must stand alone: any prefix of the log, compacted or not, must load.
pub(crate) trait Machine: Sized + Send + 'static {
    const TOPIC: &'static str;

    /// What the log is folded into.
    type Loader: Default + Send;
    type Record;
    /// The answer to a request that was parked.
    type Reply: Send;
    /// Work outside the machine. It starts once the records before it are committed, and is dropped
    /// with the machine, so a machine that loads must ask again for what is left undone.
    type Errand: Send + Sync;
    type Error: From<Unserved> + Send;

    fn shards(broker: &Broker) -> &Shards<Self>;

    fn layout(settings: &Settings) -> Layout;

    /// A record's key, and its value unless it is a tombstone.
    fn encode(record: &Self::Record) -> (Vec<u8>, Option<Vec<u8>>);

    fn replay(
        loader: &mut Self::Loader,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), FormatError>;

    /// Puts to work what a whole log has left, for the length of a leader epoch.
    fn open(loader: Self::Loader, broker: &Broker, epoch: LeaderEpoch) -> Self;

    /// Called before each input.
    fn prepare(&mut self, _broker: &Broker) {}

    fn take_output(&mut self) -> Output<Self>;

    fn next_deadline(&self) -> Option<Timestamp>;

    fn tick(&mut self, broker: &Broker, now: Timestamp);

    /// The calendar was set, so deadlines that were counted on it mean nothing.
    fn restart_timeouts(&mut self, now: Timestamp);

    /// What is charged to the node's memory budget.
    fn held_bytes(&self) -> usize;

    /// Follows each change of [`Self::held_bytes`].
    fn held_changed(_broker: &Broker) {}

    /// Follows a load, and the deletion of topics.
    fn forget_deleted_topics(&mut self, _now: Timestamp, _image: &Image) {}

    fn run_errand(_broker: &Broker, _errand: &Self::Errand) -> impl Future<Output = ()> + Send {
        async {}
    }

    fn errand_done(&mut self, _now: Timestamp, _errand: Self::Errand) {}
}

/// What a machine's inputs have left to do.
pub(crate) struct Output<M: Machine> {
    pub records: Vec<M::Record>,
    pub replies: Vec<(Ticket, M::Reply)>,
    pub errands: Vec<M::Errand>,
}

/// How a machine's topic is created.
pub(crate) struct Layout {
    pub partitions: i32,
    /// It is lowered to the number of nodes.
    pub replication_factor: i16,
    pub segment_bytes: u64,
    /// `None` leaves it to the cluster's default.
    pub min_in_sync: Option<i32>,
}

/// Why a request got no answer from its machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unserved {
    NotCoordinator,
    Loading,
    Unavailable,
}
