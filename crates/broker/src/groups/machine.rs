//! The group coordinator as a [`Machine`] on `__consumer_offsets`.

use std::convert::Infallible;

use millrace_coordinator::{Coordinator, FormatError, GroupError, Loader, Record, Reply};
use millrace_metadata::{Image, OFFSETS_TOPIC};
use millrace_settings::Settings;
use millrace_wire::{LeaderEpoch, Timestamp};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::Broker;
use crate::shards::{Layout, Machine, Output, Shards, Unserved};

impl Machine for Coordinator {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    type Loader = Loader;
    type Record = Record;
    type Reply = Reply;
    type Errand = Infallible;
    type Error = GroupError;

    fn shards(broker: &Broker) -> &Shards<Self> {
        &broker.groups.shards
    }

    fn layout(settings: &Settings) -> Layout {
        Layout {
            partitions: settings.offsets_topic_num_partitions,
            replication_factor: settings.offsets_topic_replication_factor,
            segment_bytes: settings.offsets_topic_segment_bytes,
            min_in_sync: None,
        }
    }

    fn encode(record: &Record) -> (Vec<u8>, Option<Vec<u8>>) {
        record.encode()
    }

    fn replay(loader: &mut Loader, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError> {
        Record::decode(key, value)?.iter().for_each(|record| loader.replay(record));
        Ok(())
    }

    fn open(loader: Loader, broker: &Broker, _: LeaderEpoch) -> Self {
        let (config, allowance) = (broker.groups.config.clone(), broker.groups.allowance.clone());
        loader.finish(broker.now(), config, allowance, StdRng::seed_from_u64(broker.random()))
    }

    fn prepare(&mut self, broker: &Broker) {
        self.observe(broker.image());
    }

    fn take_output(&mut self) -> Output<Self> {
        let output = self.take_output();
        Output { records: output.records, replies: output.replies, errands: Vec::new() }
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.next_deadline()
    }

    fn tick(&mut self, _: &Broker, now: Timestamp) {
        self.tick(now);
    }

    fn restart_timeouts(&mut self, now: Timestamp) {
        self.restart_timeouts(now);
    }

    fn held_bytes(&self) -> usize {
        self.held_bytes()
    }

    fn held_changed(broker: &Broker) {
        broker.groups.watch_memory();
    }

    /// A topic that the image lacks is deleted, not yet to come: an offset on it was committed by a
    /// leader that knew the topic, and this node has seen the later record that made it the leader.
    fn forget_deleted_topics(&mut self, now: Timestamp, image: &Image) {
        self.forget_deleted_topics(now, |id| image.topic_by_id(id).is_some());
    }
}

impl From<Unserved> for GroupError {
    fn from(unserved: Unserved) -> Self {
        match unserved {
            Unserved::NotCoordinator => Self::NotCoordinator,
            Unserved::Loading => Self::Loading,
            Unserved::Unavailable => Self::Unavailable,
        }
    }
}
