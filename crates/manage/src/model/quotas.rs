//! Client quotas.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// The limits of a user, a client id or both, or else of an address. Each holds on each node.
/// The name `<default>` stands for each of those that have no quota under their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub user: Option<String>,
    pub client_id: Option<String>,
    pub ip: Option<String>,
    /// Bytes per second.
    pub producer_byte_rate: Option<u64>,
    /// Bytes per second.
    pub consumer_byte_rate: Option<u64>,
    /// Percent of one thread's time.
    pub request_percentage: Option<f64>,
    /// New connections per second. Only an `ip` has it, and has no other limit.
    pub connection_creation_rate: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QuotaPage {
    pub quotas: Vec<Quota>,
    pub next_page_token: Option<String>,
}

/// Picks the quotas that have these names among theirs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct QuotaQuery {
    pub user: Option<String>,
    pub client_id: Option<String>,
    pub ip: Option<String>,
    #[param(value_type = Option<usize>, minimum = 1)]
    pub limit: Option<NonZeroUsize>,
    pub page_token: Option<String>,
}

/// Names one quota.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct QuotaOwner {
    pub user: Option<String>,
    pub client_id: Option<String>,
    pub ip: Option<String>,
}

impl Quota {
    pub fn owner(&self) -> QuotaOwner {
        QuotaOwner {
            user: self.user.clone(),
            client_id: self.client_id.clone(),
            ip: self.ip.clone(),
        }
    }
}
