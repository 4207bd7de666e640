//! Changes to the Cedar policies. Whoever proposes one has checked that it compiles.

use std::sync::Arc;

use super::Draft;
use crate::{FeatureLevel, MAX_POLICIES, Record, Refusal, Response};

const MAX_NAME_BYTES: usize = 128;

impl Draft {
    pub(super) fn set_policy(
        &mut self,
        name: String,
        cedar: Option<String>,
    ) -> Result<Response, Refusal> {
        self.require(FeatureLevel(3))?;
        // Without a colon, no name passes for that of a role's policy.
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(legal) {
            return Err(Refusal::InvalidRequest(format!(
                "a policy's name must have 1 to {MAX_NAME_BYTES} ASCII letters, digits, '.', '_' or '-'"
            )));
        }
        let policies = self.image.access_policies();
        if !policies.contains_key(name.as_str()) {
            if cedar.is_none() {
                return Err(Refusal::UnknownPolicy);
            } else if policies.len() >= MAX_POLICIES {
                let fault = format!("the cluster may hold at most {MAX_POLICIES} policies");
                return Err(Refusal::InvalidRequest(fault));
            }
        }
        self.emit(Record::AccessPolicySet { name: name.into(), cedar: cedar.map(Arc::from) });
        Ok(Response::Done)
    }
}
