//! SASL: both sides of each mechanism, as messages in and messages out.

mod password;

pub use password::{is_password, salted_password, set_password, verifier};
