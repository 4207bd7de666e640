//! The node's object store, and how a topic uses it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::node_keys::{
    CLOUD_ACCESS_KEY, CLOUD_CA_FILE, CLOUD_CREDENTIALS, CLOUD_ENDPOINT, CLOUD_REGION,
    CLOUD_SECRET_KEY, CLOUD_SECRET_KEY_FILE, CLOUD_URL,
};
use crate::topic::{is_compacted, parse};
use crate::topic_keys::*;
use crate::values::Values;
use crate::{Secret, SettingError, secret};

/// In `local.retention.*`: the same as the topic's whole retention.
const AS_A_WHOLE: i64 = -2;

/// Each field is named after its `cloud.*` key. The `cloud` crate checks them.
#[derive(Clone, Debug)]
pub struct CloudSettings {
    pub url: Option<String>,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub keys: Option<CloudKeys>,
}

#[derive(Clone, Debug)]
pub struct CloudKeys {
    pub access: String,
    pub secret: Secret,
    pub session_token: Option<Secret>,
}

/// Those of a topic with `storage.engine=cloud`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CloudConfig {
    pub local_retention_ms: Option<i64>,
    pub local_retention_bytes: Option<u64>,
    /// `remote.log.copy.disable` is off.
    pub uploads: bool,
}

impl CloudSettings {
    pub(crate) fn new(values: &Values) -> Result<Self, SettingError> {
        let text = |key| values.given(key).filter(|text| !text.is_empty()).map(str::to_owned);
        let secret = secret::read(values, CLOUD_SECRET_KEY, CLOUD_SECRET_KEY_FILE)?;
        let is_inherited = values.text(CLOUD_CREDENTIALS) == "environment";
        let keys = match (text(CLOUD_ACCESS_KEY), secret) {
            (None, None) if is_inherited => Some(CloudKeys::of_environment().ok_or_else(|| {
                let reason = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set";
                values.invalid(CLOUD_CREDENTIALS, reason)
            })?),
            _ if is_inherited => return Err(values.invalid(CLOUD_CREDENTIALS, "keys are set too")),
            (None, None) => None,
            (Some(access), Some((_, secret))) => {
                Some(CloudKeys { access, secret: Secret(secret), session_token: None })
            }
            (None, Some((key, _))) => {
                return Err(secret::invalid(key, "it needs cloud.access.key"));
            }
            (Some(_), None) => {
                return Err(secret::invalid(CLOUD_ACCESS_KEY, "it needs cloud.secret.key"));
            }
        };
        Ok(Self {
            url: text(CLOUD_URL),
            endpoint: text(CLOUD_ENDPOINT),
            region: text(CLOUD_REGION),
            ca_file: text(CLOUD_CA_FILE).map(PathBuf::from),
            keys,
        })
    }
}

impl CloudKeys {
    fn of_environment() -> Option<Self> {
        let variable = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
        Some(Self {
            access: variable("AWS_ACCESS_KEY_ID")?,
            secret: Secret(variable("AWS_SECRET_ACCESS_KEY")?),
            session_token: variable("AWS_SESSION_TOKEN").map(Secret),
        })
    }
}

impl CloudConfig {
    /// Whether a topic with these overrides uses cloud storage. No node setting has a say in that.
    pub fn is_chosen(overrides: &BTreeMap<String, String>) -> bool {
        is_chosen(&Values::default().with_overrides(overrides, parse))
    }

    pub(crate) fn from_values(values: &Values) -> Option<Self> {
        let limit = |own, whole| match values.get::<i64>(own) {
            AS_A_WHOLE => values.get(whole),
            own => own,
        };
        is_chosen(values).then(|| Self {
            local_retention_ms: Some(limit(LOCAL_RETENTION_MS, RETENTION_MS)).filter(|ms| *ms >= 0),
            local_retention_bytes: limit(LOCAL_RETENTION_BYTES, RETENTION_BYTES).try_into().ok(),
            uploads: !values.get::<bool>(REMOTE_COPY_DISABLE),
        })
    }
}

fn is_chosen(values: &Values) -> bool {
    values.text(STORAGE_ENGINE) == "cloud" || values.get::<bool>(REMOTE_STORAGE_ENABLE)
}

pub(crate) fn check(values: &Values) -> Result<(), SettingError> {
    if !is_chosen(values) {
        return Ok(());
    }
    if values.given(STORAGE_ENGINE) == Some("local") {
        return Err(values.invalid(REMOTE_STORAGE_ENABLE, "it contradicts storage.engine=local"));
    }
    if is_compacted(values) {
        return Err(values.invalid(CLEANUP_POLICY, "compaction needs storage.engine=local"));
    }
    for key in [REMOTE_COPY_LAG_BYTES, REMOTE_COPY_LAG_MS] {
        if values.text(key) != key.default {
            return Err(SettingError::unsupported(key.name, "delayed uploads"));
        }
    }
    Ok(())
}
