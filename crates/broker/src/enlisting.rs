//! A producer's first write to a partition in each transaction must be known to its coordinator, or
//! no marker would ever follow it (KIP-890).

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use millrace_access::{Operation, Resource};
use millrace_coordinator::transactions::{Producer, TransactionError};
use millrace_wire::{BatchHeader, PartitionId, PartitionIndex, ProducerId, ProducerStamp};

use crate::partitions::Ticket;
use crate::{Broker, Caller, Error, TopicKey};

/// What a coordinator has said of the writes in one request.
pub struct Enlistment {
    /// With its epoch. `None` if no write is transactional.
    producer: Option<(ProducerId, i16)>,
    /// For the partitions that this node led.
    tickets: BTreeMap<PartitionId, Ticket>,
    verdict: Result<(), ResponseError>,
    /// A caller that may not use the transactional id writes nothing of its request.
    pub(crate) granted: Result<(), Error>,
}

impl Enlistment {
    /// Fails if the batch would begin a transaction, and the coordinator has not allowed that.
    pub(crate) fn ticket(
        &self,
        id: PartitionId,
        stamp: Option<ProducerStamp>,
    ) -> Result<Option<Ticket>, Error> {
        self.granted.clone()?;
        if stamp.map(|stamp| (stamp.id, stamp.epoch)) != self.producer {
            return Err(Error::SeveralProducers);
        }
        let ticket = self.tickets.get(&id).copied();
        if ticket.is_some_and(|ticket| ticket.guard.is_some()) {
            self.verdict.map_err(Error::not_enlisted)?;
        }
        Ok(ticket)
    }
}

impl Broker {
    /// Asks the coordinator about those of `writes` that would begin a transaction in their
    /// partition. With `add` it adds them to the transaction; otherwise the producer must have.
    ///
    /// To keep its order, a caller starts no later write of that producer meanwhile.
    pub async fn enlist_writes(
        &self,
        caller: &Caller,
        transactional_id: &str,
        writes: Vec<(TopicKey<'_>, PartitionIndex, &[u8])>,
        add: bool,
    ) -> Enlistment {
        let (mut producer, mut tickets) = (None, BTreeMap::<_, Ticket>::new());
        let is_transactional = |it: &[u8]| BatchHeader::parse(it).is_ok_and(|it| it.transactional);
        let id = Resource::TransactionalId(transactional_id);
        if self.restricts(caller)
            && writes.iter().any(|(.., records)| is_transactional(records))
            && let granted @ Err(_) = self.authorize(caller, Operation::Write, id)
        {
            return Enlistment { producer, tickets, verdict: Ok(()), granted };
        }
        for (topic, index, records) in writes {
            // What is passed over here is refused when it is appended.
            let header = BatchHeader::parse(records).ok().filter(|header| header.transactional);
            let Some(stamp) = header.and_then(|header| header.producer) else { continue };
            let (id, epoch) = *producer.get_or_insert((stamp.id, stamp.epoch));
            if self.writable(caller, topic).is_ok_and(|topic| topic.takes_transactions().is_ok()) {
                tickets.extend(self.partitions.ticket(topic, index, id, epoch));
            }
        }
        let guarded = tickets.iter().filter(|(_, ticket)| ticket.guard.is_some());
        let partitions = Vec::from_iter(guarded.map(|(&id, _)| id));
        let verdict = match producer.filter(|_| !partitions.is_empty()) {
            Some((id, epoch)) => {
                let producer = Producer { id, epoch };
                let enlisted =
                    self.enlist(caller, transactional_id, producer, &partitions, add).await;
                enlisted.map_err(TransactionError::code)
            }
            None => Ok(()),
        };
        Enlistment { producer, tickets, verdict, granted: Ok(()) }
    }
}
