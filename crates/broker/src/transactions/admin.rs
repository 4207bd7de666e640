//! Listing and describing transactional ids.

use millrace_access::{Operation, Resource};
use millrace_coordinator::compile_pattern;
use millrace_coordinator::transactions::{
    Coordinator, Entry, Filter, Partition, Summary, TransactionError,
};

use super::COMMIT_TIMEOUT;
use crate::{Broker, Caller, TopicKey};

impl Broker {
    /// The ids that this node coordinates. With a `pattern`, those that it matches whole.
    pub async fn list_transactions(
        &self,
        caller: &Caller,
        filter: &Filter<'_>,
        pattern: Option<&str>,
    ) -> Result<Vec<Summary>, TransactionError> {
        let pattern = pattern.map(compile_pattern).transpose();
        let pattern = pattern.map_err(|_| TransactionError::InvalidPattern)?;
        let list = |coordinator: &mut Coordinator| coordinator.list(self.now(), filter);
        let mut matched = Vec::new();
        for summary in self.ask_all(COMMIT_TIMEOUT, list).await?.into_iter().flatten() {
            if pattern.as_ref().is_none_or(|pattern| pattern.is_match(summary.id.as_bytes()))
                && self.may(caller, Operation::Describe, Resource::TransactionalId(&summary.id))
            {
                matched.push(summary);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(matched)
    }

    pub async fn describe_transactions(
        &self,
        caller: &Caller,
        ids: &[&str],
    ) -> Vec<Result<Entry, TransactionError>> {
        // Once something has not fitted, nothing does.
        let mut room = Some(self.max_answer_bytes());
        let describe = |coordinator: &mut Coordinator, _, id: &&str| {
            let entry = coordinator.describe(id)?;
            room = room.and_then(|room| room.checked_sub(entry.weight(id)));
            room.ok_or(TransactionError::AnswerTooLarge)?;
            let mut shown = entry.clone();
            let is_shown = |it: &&Partition| self.shows_topic(caller, TopicKey::Name(&it.topic));
            shown.partitions = entry.partitions.iter().filter(is_shown).cloned().collect();
            Ok(shown)
        };
        let admit = |id: &str| self.authorize_transaction(caller, Operation::Describe, id);
        self.ask_each(ids, |id| id, admit, COMMIT_TIMEOUT, describe).await
    }
}
