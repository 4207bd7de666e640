//! Share groups, whose members take records from the same partitions one by one (KIP-932).
//!
//! A [`SharePartition`] lives at its partition's leader, and decides who gets which record. Its
//! [`Progress`] is kept by the group's coordinator, in the `ledger`, which fences former leaders.
//! Locks are not stored, and end with the leader.

mod acknowledgement;
mod error;
mod ledger;
mod partition;
mod progress;
mod quota;
mod window;

pub use acknowledgement::{Acknowledgements, Verdict};
pub use error::{Declined, ShareError};
pub(crate) use ledger::Ledger;
pub use partition::{Acquired, Holder, Offer, Rules, SharePartition};
pub use progress::{Account, Lineage, Posting, Progress, Span, Stamp, Update};
pub use quota::Quota;
