//! Whether a node enforces ACLs, and whom they do not bind.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::SettingError;
use crate::node_keys::{ALLOW_EVERYONE, AUTHORIZER_CLASS, SUPER_USERS};
use crate::values::Values;

/// Kafka's own authorizers, with KRaft and with ZooKeeper, which decide alike.
const CLASSES: [&str; 2] = [
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
];

/// It is stored in the cluster's metadata, so its fields never change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authorizer {
    /// Their names, without `User:`.
    pub super_users: BTreeSet<String>,
    /// Whether a resource that no ACL names is open to all.
    pub allows_everyone: bool,
}

impl Authorizer {
    pub(crate) fn read(values: &Values) -> Result<Option<Self>, SettingError> {
        match values.text(AUTHORIZER_CLASS) {
            "" => return Ok(None),
            class if CLASSES.contains(&class) => {}
            _ => {
                let reason = format!("Millrace runs no plug-ins; for ACLs give {}", CLASSES[0]);
                return Err(values.invalid(AUTHORIZER_CLASS, reason));
            }
        }
        let entries = values.text(SUPER_USERS).split(';').map(str::trim);
        let names = entries.filter(|entry| !entry.is_empty()).map(|entry| {
            // A certificate's name has commas, so only this one is surely a mistake.
            let is_one = |name: &&str| !name.replace(' ', "").contains(",User:");
            let name = entry.strip_prefix("User:").filter(is_one).map(str::to_owned);
            name.ok_or_else(|| values.invalid(SUPER_USERS, "expected User:NAME;User:NAME"))
        });
        let super_users = names.collect::<Result<_, _>>()?;
        Ok(Some(Self { super_users, allows_everyone: values.get(ALLOW_EVERYONE) }))
    }
}
