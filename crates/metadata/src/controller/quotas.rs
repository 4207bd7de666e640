//! Changes to client quotas.

use super::Draft;
use crate::{FeatureLevel, MAX_QUOTAS, QuotaChange, Record, Refusal, Response};

impl Draft {
    pub(super) fn alter_quotas(
        &mut self,
        changes: Vec<QuotaChange>,
        validate_only: bool,
    ) -> Result<Response, Refusal> {
        self.require(FeatureLevel(3))?;
        let outcomes = changes.into_iter().map(|change| self.alter_quota(change)).collect();
        if validate_only {
            self.records.clear();
        }
        Ok(Response::Outcomes(outcomes))
    }

    fn alter_quota(&mut self, QuotaChange { entity, edits }: QuotaChange) -> Result<(), Refusal> {
        let before = self.image.quotas().of(&entity).cloned().unwrap_or_default();
        let mut limits = before.clone();
        for (key, value) in edits {
            match value {
                Some(value) => limits.insert(key, value),
                None => limits.remove(&key),
            };
        }
        if limits == before {
            return Ok(());
        }
        if before.is_empty() && self.image.quotas().iter().len() >= MAX_QUOTAS {
            let reason = format!("at most {MAX_QUOTAS} entities may have quotas");
            return Err(Refusal::InvalidRequest(reason));
        }
        self.emit(Record::QuotaSet { entity, limits });
        Ok(())
    }
}
