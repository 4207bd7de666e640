//! The scripts. Each sends its requests to one broker, and knows nothing of the right answers.

mod acls;
mod admin;
mod bad_batches;
mod cluster;
mod configs;
mod consumer_groups;
mod fetch;
mod groups;
mod idempotence;
mod isolation;
mod log;
mod offsets;
mod produce;
mod quotas;
mod random;
mod restart;
mod sasl;
mod share;
mod share_groups;
mod static_members;
mod topics;
mod transactions;

use crate::differential::run::Case;

pub fn all() -> impl Iterator<Item = &'static Case> {
    [
        restart::CASES,
        cluster::CASES,
        topics::CASES,
        configs::CASES,
        quotas::CASES,
        admin::CASES,
        sasl::CASES,
        acls::CASES,
        produce::CASES,
        bad_batches::CASES,
        idempotence::CASES,
        fetch::CASES,
        log::CASES,
        groups::CASES,
        static_members::CASES,
        consumer_groups::CASES,
        offsets::CASES,
        transactions::CASES,
        share::CASES,
        share_groups::CASES,
        isolation::CASES,
        random::CASES,
    ]
    .into_iter()
    .flatten()
}
