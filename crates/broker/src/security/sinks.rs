//! The groups in which sinks keep their positions. Whoever joined one, or committed to it, would make
//! its sink pass over messages.

use millrace_access::{Operation, Resource};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

const PREFIX: &str = "connector-";

/// It does not tell the connector's name, which a policy may hide.
pub fn sink_group(connector: Uuid) -> String {
    format!("{PREFIX}{connector}")
}

pub fn is_sink_group(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|id| id.parse::<Hyphenated>().is_ok())
}

/// No Kafka client may do this. Over HTTP it needs `Alter` on the cluster.
pub(super) fn changes_sink_group((operation, resource): (Operation, Resource<'_>)) -> bool {
    !matches!(operation, Operation::Describe | Operation::DescribeConfigs)
        && matches!(resource, Resource::Group(name) if is_sink_group(name))
}
