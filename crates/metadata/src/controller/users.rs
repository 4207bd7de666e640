//! Changes to users.

use std::sync::Arc;

use super::Draft;
use crate::{FeatureLevel, Record, Refusal, Response, UserChange};

impl Draft {
    pub(super) fn change_users(
        &mut self,
        changes: Vec<(String, Vec<UserChange>)>,
    ) -> Result<Response, Refusal> {
        self.require(FeatureLevel(3))?;
        let outcomes = changes.into_iter().map(|(name, changes)| {
            let user = self.image.users().changed(&name, changes)?.map(Arc::new);
            self.emit(Record::UserChanged { name: name.into(), user });
            Ok(())
        });
        Ok(Response::Outcomes(outcomes.collect()))
    }
}
