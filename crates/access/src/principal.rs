//! Whom an operation is done for.

use std::sync::Arc;

/// It says which rules decide, too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Principal {
    /// The cluster's own work, or a request that another node has authorized. It may do anything.
    #[default]
    Node,
    /// A Kafka client, by its name in ACLs without `User:`. ACLs govern it.
    Kafka(Arc<str>),
    /// A user of the HTTP API or the console. Policies govern it.
    Http(Arc<str>),
    /// The bearer of `http.admin.token`, or anybody where HTTP needs no credentials.
    Administrator,
}

impl Principal {
    /// A Kafka client that has not authenticated.
    pub fn anonymous() -> Self {
        Self::Kafka("ANONYMOUS".into())
    }
}
