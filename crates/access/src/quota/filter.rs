//! Which quotas a listing shows.

use std::collections::BTreeMap;

use millrace_metadata::{QuotaEntity, QuotaName};

/// What one part of an entity must be.
#[derive(Clone, Debug)]
pub enum Wanted {
    Only(QuotaName),
    /// Any name, or the default.
    Any,
}

#[derive(Clone, Debug, Default)]
pub struct QuotaFilter {
    /// By Kafka's entity type.
    pub parts: BTreeMap<String, Wanted>,
    /// Whether an entity may have no other parts.
    pub is_strict: bool,
}

impl QuotaFilter {
    pub fn admits(&self, entity: &QuotaEntity) -> bool {
        let matching = entity.parts().filter(|(kind, name)| match self.parts.get(*kind) {
            Some(Wanted::Only(wanted)) => wanted == *name,
            Some(Wanted::Any) => true,
            None => false,
        });
        let matching = matching.count();
        matching == self.parts.len() && (!self.is_strict || matching == entity.parts().count())
    }
}
