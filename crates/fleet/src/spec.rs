//! What an instance is to be: its checked specification, and the size that follows from it.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::driver::{BrokerId, Exposure};
use crate::model::{DiskFullPolicy, InstanceChange, Network};

/// These brokers vote in the quorum, make up the endpoints, and are never removed.
pub(crate) const CORE_BROKERS: BrokerId = 3;
const REPLICAS: u64 = 3;
const MAX_NAME_BYTES: usize = 32;
const MB: u64 = 1_000_000;
const GB: u64 = 1000 * MB;
const BASE_MEMORY_BYTES: u64 = 256 << 20;
/// A broker's memory holds this much of its traffic.
const MEMORY_SECONDS: u64 = 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub traffic_mb_per_second: u32,
    pub brokers: BrokerId,
    pub disk_gb: u32,
    pub disk_is_fixed: bool,
    pub network: Network,
    pub vpc_cidr: Option<String>,
    pub domain: Option<String>,
    pub retention_hours: u32,
    pub max_message_mb: u32,
    pub disk_full_policy: DiskFullPolicy,
    pub version: String,
}

impl Spec {
    /// The defaults, which a new instance changes.
    pub fn initial(version: String) -> Self {
        Self {
            traffic_mb_per_second: 1,
            brokers: CORE_BROKERS,
            disk_gb: 0,
            disk_is_fixed: false,
            network: Network::Vpc,
            vpc_cidr: None,
            domain: None,
            retention_hours: 72,
            max_message_mb: 1,
            disk_full_policy: DiskFullPolicy::Reject,
            version,
        }
    }

    /// `versions` are those that the fleet has.
    pub fn changed(
        &self,
        change: &InstanceChange,
        broker_mb_per_second: u32,
        versions: &[String],
    ) -> Result<Self, String> {
        let mut spec = self.clone();
        if let Some(traffic) = change.traffic_mb_per_second {
            spec.traffic_mb_per_second = within("traffic_mb_per_second", traffic, 1..=100_000)?;
            let brokers = BrokerId::try_from(traffic.div_ceil(broker_mb_per_second));
            spec.brokers = brokers.unwrap_or(BrokerId::MAX).max(CORE_BROKERS);
        }
        if let Some(hours) = change.retention_hours {
            spec.retention_hours = within("retention_hours", hours, 24..=480)?;
        }
        if let Some(size) = change.max_message_mb {
            spec.max_message_mb = within("max_message_mb", size, 1..=10)?;
        }
        if let Some(cidr) = &change.vpc_cidr {
            spec.vpc_cidr = cidr.as_deref().map(network).transpose()?;
        }
        if let Some(name) = &change.domain {
            spec.domain = name.as_deref().map(domain).transpose()?;
        }
        if let Some(version) = change.version.as_ref().filter(|it| **it != self.version) {
            if !versions.contains(version) {
                return Err(format!("version must be one of {}.", versions.join(", ")));
            }
            spec.version = version.clone();
        }
        spec.network = change.network.unwrap_or(spec.network);
        spec.disk_full_policy = change.disk_full_policy.unwrap_or(spec.disk_full_policy);

        spec.disk_is_fixed = change.disk_gb.map_or(spec.disk_is_fixed, |size| size.is_some());
        let asked = change.disk_gb.flatten().unwrap_or(spec.disk_gb);
        // Less traffic does not make the stored messages fewer, so a disk shrinks only on request.
        spec.disk_gb = if spec.disk_is_fixed { asked } else { asked.max(spec.retained_gb()) };
        within("disk_gb", spec.disk_gb, spec.brokers.into()..=1_000_000_000)?;
        Ok(spec)
    }

    fn retained_gb(&self) -> u32 {
        let seconds = u64::from(self.retention_hours) * 3600;
        let bytes = u64::from(self.traffic_mb_per_second) * MB * seconds * REPLICAS;
        u32::try_from(bytes.div_ceil(GB)).unwrap_or(u32::MAX)
    }

    /// A broker's share of the traffic.
    pub fn broker_bytes_per_second(&self) -> u64 {
        (u64::from(self.traffic_mb_per_second) * MB).div_ceil(self.brokers.into())
    }

    pub fn broker_memory_bytes(&self) -> u64 {
        BASE_MEMORY_BYTES + self.broker_bytes_per_second() * MEMORY_SECONDS
    }

    pub fn broker_disk_bytes(&self) -> u64 {
        u64::from(self.disk_gb) * GB / u64::from(self.brokers)
    }

    pub fn exposure(&self) -> Exposure {
        Exposure {
            private: self.vpc_cidr.clone(),
            public: self.network == Network::Internet,
            domain: self.domain.clone(),
        }
    }
}

/// A name becomes part of paths and of host names.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let starts_well = name.starts_with(|first: char| first.is_ascii_lowercase());
    if starts_well && name.len() <= MAX_NAME_BYTES && is_label(name) {
        return Ok(());
    }
    Err(format!(
        "An instance's name has up to {MAX_NAME_BYTES} lower-case letters, digits and hyphens. It \
         starts with a letter, and does not end with a hyphen."
    ))
}

fn is_label(text: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

fn domain(text: &str) -> Result<String, String> {
    let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
    // A driver may put a broker's label in front.
    let is_valid = name.len() <= 200 && name.split('.').all(is_label);
    is_valid.then_some(name).ok_or_else(|| "domain must be a name like kafka.example.com.".into())
}

fn network(text: &str) -> Result<String, String> {
    let network = text.trim().parse::<IpNet>().map(|network| network.trunc().to_string());
    network.map_err(|_| "vpc_cidr must be a network like 10.0.0.0/16.".into())
}

fn within(field: &str, value: u32, range: RangeInclusive<u32>) -> Result<u32, String> {
    let refusal = || format!("{field} must be from {} to {}.", range.start(), range.end());
    range.contains(&value).then_some(value).ok_or_else(refusal)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn change(spec: &Spec, change: Value) -> Result<Spec, String> {
        spec.changed(&serde_json::from_value(change).expect("a change"), 200, &[])
    }

    fn of_traffic(traffic: u32) -> Spec {
        change(&Spec::initial("v".into()), json!({"traffic_mb_per_second": traffic}))
            .expect("valid")
    }

    #[test]
    fn each_200_mb_per_second_above_600_add_a_broker() {
        let brokers = [1, 600, 601, 800, 801, 1000, 100_000].map(|it| of_traffic(it).brokers);
        assert_eq!(brokers, [3, 3, 4, 4, 5, 5, 500]);
        let spec = of_traffic(1000);
        assert_eq!(spec.broker_bytes_per_second(), 200 * MB);
        assert_eq!(spec.broker_memory_bytes(), (256 << 20) + 800 * MB);
        assert_eq!((spec.disk_gb, spec.broker_disk_bytes()), (777_600, 155_520 * GB));
    }

    #[test]
    fn a_disk_shrinks_only_on_request() {
        let lowered =
            change(&of_traffic(1000), json!({"traffic_mb_per_second": 1})).expect("valid");
        assert_eq!(lowered.disk_gb, 777_600);
        let fixed = change(&lowered, json!({"disk_gb": 30})).expect("valid");
        assert_eq!(change(&fixed, json!({"retention_hours": 480})).map(|it| it.disk_gb), Ok(30));
        assert_eq!(change(&fixed, json!({"disk_gb": null})).map(|it| it.disk_gb), Ok(778));
    }

    #[test]
    fn text_that_could_leave_its_setting_or_directory_is_refused() {
        for text in ["", "..", "a/b", "a\nb=c", "a,b", "a b", "-a", "é", &"a".repeat(64)] {
            assert!(check_name(text).is_err(), "{text}");
            for field in ["domain", "vpc_cidr", "version"] {
                let refusal = change(&of_traffic(1), json!({field: text})).expect_err(text);
                assert!(refusal.starts_with(field), "{refusal}");
            }
        }
    }
}
