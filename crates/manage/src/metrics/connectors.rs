//! The series of connectors. They come from the quorum's leader.

use std::fmt;

use millrace_connect::{Condition, Health};

use super::Out;

pub(super) fn encode(all: &[Health], out: &mut Out<'_>) -> fmt::Result {
    let states = all.iter().flat_map(|it| {
        Condition::ALL.map(|(condition, name)| {
            ((labels(it), [("state", name)]), i64::from(it.condition == condition))
        })
    });
    out.gauge(("millrace_connector_state", "1 for the state that the connector is in"), states)?;
    let lags = all.iter().filter_map(|it| Some((labels(it), it.lag?)));
    out.gauge(("millrace_connector_lag", "What the connector has yet to pass on"), lags)?;
    let expired = all.iter().filter_map(|it| Some((labels(it), it.expired? as f64)));
    out.counter(("millrace_connector_expired", "Offsets deleted before their delivery"), expired)
}

fn labels(health: &Health) -> [(&'static str, &str); 2] {
    [("connector", health.name.as_str()), ("type", health.kind.as_str())]
}
