//! Fetching from many partitions at once: long polling, and sessions that remember what a consumer reads.

mod cache;
mod gather;
mod session;

pub(crate) use cache::Sessions;
pub(crate) use gather::{Answer, FetchTerms};
pub(crate) use session::{Bounds, Cursor, Session};
