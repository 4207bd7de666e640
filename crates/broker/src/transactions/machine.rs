//! The transaction coordinator as a [`Machine`] on `__transaction_state`.

use std::convert::Infallible;

use millrace_coordinator::FormatError;
use millrace_coordinator::transactions::{Coordinator, Ending, Loader, Record, TransactionError};
use millrace_metadata::TRANSACTIONS_TOPIC;
use millrace_settings::Settings;
use millrace_wire::{LeaderEpoch, Timestamp};

use crate::Broker;
use crate::shards::{Layout, Machine, Output, Shards, Unserved};

impl Machine for Coordinator {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    type Loader = Loader;
    type Record = Record;
    type Reply = Infallible;
    type Errand = Ending;
    type Error = TransactionError;

    fn shards(broker: &Broker) -> &Shards<Self> {
        &broker.transactions.shards
    }

    fn layout(settings: &Settings) -> Layout {
        Layout {
            partitions: settings.transaction_log_num_partitions,
            replication_factor: settings.transaction_log_replication_factor,
            segment_bytes: settings.transaction_log_segment_bytes,
            min_in_sync: settings.transaction_log_min_isr,
        }
    }

    fn encode(record: &Record) -> (Vec<u8>, Option<Vec<u8>>) {
        record.encode()
    }

    fn replay(loader: &mut Loader, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError> {
        Record::decode(key, value)?.into_iter().for_each(|record| loader.replay(record));
        Ok(())
    }

    fn open(loader: Loader, broker: &Broker, epoch: LeaderEpoch) -> Self {
        let own = &broker.transactions;
        loader.finish(broker.now(), epoch, own.config.clone(), own.allowance.clone())
    }

    fn take_output(&mut self) -> Output<Self> {
        let output = self.take_output();
        Output { records: output.records, replies: Vec::new(), errands: output.endings }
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
        broker.transactions.watch_memory();
    }

    async fn run_errand(broker: &Broker, ending: &Ending) {
        broker.carry_out(ending).await;
    }

    fn errand_done(&mut self, now: Timestamp, ending: Ending) {
        self.ended(now, ending);
    }
}

impl From<Unserved> for TransactionError {
    fn from(unserved: Unserved) -> Self {
        match unserved {
            Unserved::NotCoordinator => Self::NotCoordinator,
            Unserved::Loading => Self::Loading,
            Unserved::Unavailable => Self::Unavailable,
        }
    }
}
