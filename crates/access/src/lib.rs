//! Who a caller is, what it may do, and how fast.
//!
//! Every decision here is pure: it takes the cluster's metadata and the time, and does no I/O.

pub mod acl;
mod action;
pub mod audit;
pub mod policy;
mod principal;
pub mod quota;
pub mod sasl;
pub mod tokens;

pub use action::{Denial, Operation, Resource, ResourceKind};
pub use principal::Principal;
