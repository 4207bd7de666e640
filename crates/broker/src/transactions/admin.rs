//! Listing and describing transactional ids.

use millrace_coordinator::compile_pattern;
use millrace_coordinator::transactions::{Coordinator, Entry, Filter, Summary, TransactionError};

use super::COMMIT_TIMEOUT;
use crate::{Broker, Caller};

impl Broker {
    /// The ids that this node coordinates. With a `pattern`, those that it matches whole.
    pub async fn list_transactions(
        &self,
        _caller: &Caller,
        filter: &Filter<'_>,
        pattern: Option<&str>,
    ) -> Result<Vec<Summary>, TransactionError> {
        let pattern = pattern.map(compile_pattern).transpose();
        let pattern = pattern.map_err(|_| TransactionError::InvalidPattern)?;
        let list = |coordinator: &mut Coordinator| coordinator.list(self.now(), filter);
        let mut matched = Vec::new();
        for summary in self.ask_all(COMMIT_TIMEOUT, list).await?.into_iter().flatten() {
            if pattern.as_ref().is_none_or(|pattern| pattern.is_match(summary.id.as_bytes())) {
                matched.push(summary);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(matched)
    }

    pub async fn describe_transactions(
        &self,
        _caller: &Caller,
        ids: &[&str],
    ) -> Vec<Result<Entry, TransactionError>> {
        // Once something has not fitted, nothing does.
        let mut room = Some(self.max_answer_bytes());
        let describe = |coordinator: &mut Coordinator, _, id: &&str| {
            let entry = coordinator.describe(id)?;
            room = room.and_then(|room| room.checked_sub(entry.weight(id)));
            room.map(|_| entry.clone()).ok_or(TransactionError::AnswerTooLarge)
        };
        self.ask_each(ids, |id| id, COMMIT_TIMEOUT, describe).await
    }
}
