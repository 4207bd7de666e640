//! From the cluster's times to those that the API shows.

use millrace_wire::Timestamp;

pub(crate) fn calendar(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.0).unwrap_or_default()
}

pub(crate) fn to_the_second(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_second(time.0 / 1000).unwrap_or_default()
}
