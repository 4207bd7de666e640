//! Client quotas, in Kafka's terms. These types are stored: see `record.rs` before changing one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{Record, Refusal};

/// The most entities that have quotas.
pub const MAX_QUOTAS: usize = 10_000;
const MAX_NAME_BYTES: usize = 512;
/// A limit of Kafka's that Millrace does not have.
const MUTATION_RATE: &str = "controller_mutation_rate";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaName {
    /// Each of those that have no quota under their own name.
    Default,
    Is(Arc<str>),
}

/// Whom a quota is for: a user, a client id or both, or else an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Option<QuotaName>,
    pub client_id: Option<QuotaName>,
    /// In the form in which an [`IpAddr`] prints.
    pub ip: Option<QuotaName>,
}

/// What a quota limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaKey {
    ProduceBytes,
    FetchBytes,
    /// Percent of one thread's time.
    RequestTime,
    Connections,
}

/// Finite and above zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuotaValue(pub f64);

impl Eq for QuotaValue {}

pub type QuotaLimits = BTreeMap<QuotaKey, QuotaValue>;

/// Sets some of an entity's limits, removes those that are `None`, and leaves the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuotaChange {
    pub entity: QuotaEntity,
    pub edits: BTreeMap<QuotaKey, Option<QuotaValue>>,
}

/// No entity's limits are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas(OrdMap<QuotaEntity, QuotaLimits>);

impl QuotaName {
    /// How the default is written where a name would be. No entity may have this name.
    pub const DEFAULT: &str = "<default>";

    pub fn given(&self) -> Option<&str> {
        match self {
            Self::Default => None,
            Self::Is(name) => Some(name),
        }
    }

    pub fn as_str(&self) -> &str {
        self.given().unwrap_or(Self::DEFAULT)
    }
}

impl QuotaEntity {
    pub const USER: &str = "user";
    pub const CLIENT_ID: &str = "client-id";
    pub const IP: &str = "ip";

    /// Takes Kafka's entity types, each with a name, or with none for the default.
    pub fn new<'a>(
        parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Self, Refusal> {
        let mut entity = Self::default();
        for (kind, name) in parts {
            let part = match kind {
                Self::USER => &mut entity.user,
                Self::CLIENT_ID => &mut entity.client_id,
                Self::IP => &mut entity.ip,
                _ => return invalid(format!("'{kind}' is none of user, client-id and ip")),
            };
            *part = Some(name.map_or(Ok(QuotaName::Default), |name| check_name(kind, name))?);
        }
        match (entity.user.is_some() || entity.client_id.is_some(), entity.ip.is_some()) {
            (false, false) => invalid("a quota needs a user, a client id or an ip"),
            (true, true) => invalid("a quota for an ip cannot name a user or a client id too"),
            _ => Ok(entity),
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = (&'static str, &QuotaName)> {
        [(Self::USER, &self.user), (Self::CLIENT_ID, &self.client_id), (Self::IP, &self.ip)]
            .into_iter()
            .filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(kind, name)| format!("{kind} {:?}", name.as_str()));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

fn check_name(kind: &str, name: &str) -> Result<QuotaName, Refusal> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name == QuotaName::DEFAULT {
        let reserved = QuotaName::DEFAULT;
        return invalid(format!(
            "the name of a {kind} must have 1 to {MAX_NAME_BYTES} bytes, and cannot be {reserved}"
        ));
    }
    if kind != QuotaEntity::IP {
        return Ok(QuotaName::Is(name.into()));
    }
    match name.parse::<IpAddr>() {
        Ok(address) => Ok(QuotaName::Is(address.to_canonical().to_string().into())),
        Err(_) => invalid(format!("'{name}' is not an IP address")),
    }
}

impl QuotaKey {
    pub const ALL: [Self; 4] =
        [Self::ProduceBytes, Self::FetchBytes, Self::RequestTime, Self::Connections];

    pub fn name(self) -> &'static str {
        match self {
            Self::ProduceBytes => "producer_byte_rate",
            Self::FetchBytes => "consumer_byte_rate",
            Self::RequestTime => "request_percentage",
            Self::Connections => "connection_creation_rate",
        }
    }

    fn check(self, entity: &QuotaEntity, value: f64) -> Result<QuotaValue, Refusal> {
        let name = self.name();
        let most = match self {
            Self::ProduceBytes | Self::FetchBytes | Self::RequestTime => i64::MAX as f64,
            Self::Connections => i32::MAX.into(),
        };
        if entity.ip.is_some() != (self == Self::Connections) {
            invalid(format!("{name} cannot be set for {entity}"))
        } else if !(value > 0.0 && value <= most) {
            invalid(format!("{name} must be above 0, and at most {most}"))
        } else if self != Self::RequestTime && value.fract() != 0.0 {
            invalid(format!("{name} must be a whole number"))
        } else {
            Ok(QuotaValue(value))
        }
    }
}

impl QuotaChange {
    /// Takes Kafka's keys. As there, removing a key that is unknown does nothing.
    pub fn new<'a>(
        entity: QuotaEntity,
        edits: impl IntoIterator<Item = (&'a str, Option<f64>)>,
    ) -> Result<Self, Refusal> {
        let (mut seen, mut checked) = (BTreeSet::new(), BTreeMap::new());
        for (name, value) in edits {
            if !seen.insert(name) {
                return invalid(format!("{name} is changed twice"));
            }
            match (QuotaKey::ALL.into_iter().find(|key| key.name() == name), value) {
                (Some(key), value) => {
                    checked.insert(key, value.map(|it| key.check(&entity, it)).transpose()?);
                }
                (None, None) => {}
                (None, Some(_)) if name == MUTATION_RATE => {
                    return invalid(format!("Millrace does not provide {MUTATION_RATE}"));
                }
                (None, Some(_)) => return invalid(format!("there is no quota named '{name}'")),
            }
        }
        Ok(Self { entity, edits: checked })
    }
}

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, entity: &QuotaEntity) -> Option<&QuotaLimits> {
        self.0.get(entity)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&QuotaEntity, &QuotaLimits)> {
        self.0.iter()
    }

    /// Replaces an entity's limits.
    pub fn set(&mut self, entity: &QuotaEntity, limits: &QuotaLimits) {
        if limits.is_empty() {
            self.0.remove(entity);
        } else {
            self.0.insert(entity.clone(), limits.clone());
        }
    }

    pub(crate) fn to_records(&self) -> impl Iterator<Item = Record> {
        self.iter().map(|(entity, limits)| Record::QuotaSet {
            entity: entity.clone(),
            limits: limits.clone(),
        })
    }
}

fn invalid<T>(reason: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::InvalidRequest(reason.into()))
}
