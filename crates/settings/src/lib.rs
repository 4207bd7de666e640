//! Node and topic settings, under Kafka's names.
//!
//! Tables of node keys (`node_keys`), topic keys (`topic_keys`) and group keys (`group`) feed parsing,
//! DescribeConfigs and `docs/settings.md`. Text is checked once, on the way in; [`Settings`] and [`TopicConfig`] are plain
//! typed values. A key that asks for protection or a feature that Millrace lacks is an error, never ignored.
//!
//! Start reading at [`Settings::load`].

mod address;
mod allow;
mod authorizer;
mod changes;
mod client;
mod cloud;
mod cluster;
mod connections;
mod describe;
#[cfg(test)]
mod docs;
mod error;
mod fleet;
mod foreign_keys;
mod group;
mod jaas;
mod key;
mod kubernetes;
mod listeners;
mod node;
mod node_keys;
mod protocol;
mod range;
mod rates;
mod sasl;
mod scopes;
mod secret;
mod share;
mod sources;
mod throttle;
mod tls;
mod topic;
mod topic_keys;
mod values;

pub use address::Address;
pub use allow::AllowList;
pub use authorizer::Authorizer;
pub use changes::check_node_overrides;
pub use client::{Account, ClientSecurity};
pub use cloud::{CloudConfig, CloudKeys, CloudSettings};
pub use cluster::{ClusterSettings, Roles, Seed};
pub use connections::{Capacity, ConnectionLimits};
pub use describe::{Description, Source, Synonym};
pub use error::{Notice, SettingError};
pub use fleet::FleetSettings;
pub use group::{GroupConfig, MemberTimes, check_group_overrides};
pub use jaas::jaas_options;
pub use key::ValueType;
pub use kubernetes::KubernetesSettings;
pub use listeners::Listener;
pub use node::{DiskFullPolicy, Settings};
pub use protocol::SecurityProtocol;
pub use range::{RangeConfig, is_range_key};
pub use rates::NodeRates;
pub use sasl::{KeySource, Mechanism, OAuth, Sasl};
pub use secret::Secret;
pub use share::{ShareConfig, ShareStart};
pub use sources::{read_environment, read_properties};
pub use throttle::{ThrottleSide, ThrottledReplicas};
pub use tls::{ClientAuth, Material, TlsSettings};
pub use topic::{
    Compression, Durability, MIRROR_KEY, TopicConfig, check_internal_override,
    check_topic_overrides, topic_key_type,
};
