//! How fast a client may go.
//!
//! `rules` says which quota holds for a client and who shares it, `bucket` turns use into a wait,
//! `ledger` keeps a bounded set of buckets, and `filter` picks quotas for whoever lists them.

mod bucket;
mod filter;
mod ledger;
mod rules;

pub use bucket::Bucket;
pub use filter::{QuotaFilter, Wanted};
pub use ledger::Ledger;
pub use rules::{Rule, address_rule, client_rule};
