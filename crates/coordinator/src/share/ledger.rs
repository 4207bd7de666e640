//! The accounts of a share group, as its coordinator keeps them.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_wire::{Offset, PartitionId, PartitionIndex, Timestamp, TopicId};
use rand::Rng;

use super::{Account, Declined, Lineage, Posting, Progress, Span, Update};
use crate::coordinator::check_group_id;
use crate::group::Group;
use crate::turn::Turn;
use crate::{Coordinator, GroupError, GroupKind, GroupState, Record};

/// What an account costs in its map, apart from its spans.
const ACCOUNT_BYTES: usize = 160;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    accounts: BTreeMap<PartitionId, Account>,
    weight: usize,
}

/// It includes the group's id, which is in the key of each record.
fn weight(group: &str, account: Option<&Account>) -> usize {
    let spans = |account: &Account| account.progress.spans.len() * size_of::<Span>();
    account.map_or(0, |account| ACCOUNT_BYTES + group.len() + spans(account))
}

impl Ledger {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn replay(&mut self, group: &str, partition: PartitionId, account: Option<&Account>) {
        let replaced = match account {
            Some(account) => self.accounts.insert(partition, account.clone()),
            None => self.accounts.remove(&partition),
        };
        self.weight = self.weight + weight(group, account) - weight(group, replaced.as_ref());
    }

    /// In each partition of a topic, in order, the first offset that the group is not done with.
    pub fn starts_in(&self, topic: TopicId) -> Vec<(PartitionIndex, Offset)> {
        let at = |index| PartitionId { topic, index: PartitionIndex(index) };
        let accounts = self.accounts.range(at(0)..=at(i32::MAX));
        accounts.map(|(id, account)| (id.index, account.progress.start)).collect()
    }

    pub fn partitions_where(&self, wanted: impl Fn(TopicId) -> bool) -> Vec<PartitionId> {
        self.accounts.keys().copied().filter(|partition| wanted(partition.topic)).collect()
    }
}

impl Coordinator {
    /// Carries out a leader's posting. It gives the account if the posting opens it.
    pub fn post(
        &mut self,
        now: Timestamp,
        group: &str,
        posting: Posting,
    ) -> Result<Option<Account>, Declined> {
        self.share_group_state(group).map_err(|_| Declined::NoGroup)?;
        self.with_group(now, group, |group, turn| group.post(turn, posting))
            .ok_or(Declined::NoGroup)?
    }

    pub fn account(&self, group: &str, partition: PartitionId) -> Option<&Account> {
        self.groups.get(group)?.ledger.accounts.get(&partition)
    }

    /// The partitions in which a share group has an account, by topic and then index.
    pub fn accounted(&self, group: &str) -> Vec<PartitionId> {
        self.groups.get(group).map_or_else(Vec::new, |it| it.ledger.partitions_where(|_| true))
    }

    /// Has a share group that is empty, or new, begin afresh at these offsets. Where there is none, it
    /// begins as if it had never read the partition.
    pub fn set_share_starts(
        &mut self,
        now: Timestamp,
        group: &str,
        starts: &[(PartitionId, Option<Offset>)],
    ) -> Result<(), GroupError> {
        check_group_id(group)?;
        if starts.len() * (ACCOUNT_BYTES + group.len()) > self.config.max_write_bytes {
            return Err(GroupError::CommitTooLarge);
        }
        let found = |group: &mut Group, turn: &mut Turn| {
            group.front.convert(turn, GroupKind::Share, !group.cursors.is_empty())
        };
        self.ensure_group(now, group);
        self.with_group(now, group, found).ok_or(GroupError::GroupFull)??;
        self.with_empty_share_group(now, group, |group, turn| {
            let new = starts.iter().filter(|(id, _)| !group.ledger.accounts.contains_key(id));
            if !turn.allowance.admits_change(0, new.count() * (ACCOUNT_BYTES + group.id.len())) {
                return Err(GroupError::CommitTooLarge);
            }
            for &(partition, start) in starts {
                let before = group.ledger.accounts.get(&partition);
                let account = start.map(|start| Account {
                    lineage: Lineage(turn.rng.next_u64()),
                    stamp: before.map(|account| account.stamp).unwrap_or_default(),
                    progress: Progress::at(start),
                });
                group.write_account(turn, partition, account);
            }
            Ok(())
        })?
    }

    /// Deletes an empty share group's accounts in these topics, and says of each whether it had any.
    pub fn delete_share_starts(
        &mut self,
        now: Timestamp,
        group: &str,
        topics: &[TopicId],
    ) -> Result<Vec<bool>, GroupError> {
        check_group_id(group)?;
        self.with_empty_share_group(now, group, |group, turn| {
            let mut had: BTreeMap<_, _> = topics.iter().map(|topic| (*topic, false)).collect();
            let partitions = group.ledger.partitions_where(|topic| had.contains_key(&topic));
            had.extend(partitions.iter().map(|partition| (partition.topic, true)));
            group.delete_accounts(turn, partitions);
            topics.iter().map(|topic| had[topic]).collect()
        })
    }

    /// Deletes the accounts in topics that are gone.
    pub(crate) fn forget_accounts(&mut self, now: Timestamp, exists: impl Fn(TopicId) -> bool) {
        let stale = self.groups.values().filter_map(|group| {
            let partitions = group.ledger.partitions_where(|topic| !exists(topic));
            (!partitions.is_empty()).then(|| (Arc::clone(&group.id), partitions))
        });
        for (id, partitions) in stale.collect::<Vec<_>>() {
            self.with_group(now, &id, |group, turn| group.delete_accounts(turn, partitions));
        }
    }

    fn share_group_state(&self, group: &str) -> Result<GroupState, GroupError> {
        let summary = self.summary(group).filter(|summary| summary.kind == GroupKind::Share);
        summary.map(|summary| summary.state).ok_or(GroupError::GroupNotFound)
    }

    fn with_empty_share_group<T>(
        &mut self,
        now: Timestamp,
        group: &str,
        act: impl FnOnce(&mut Group, &mut Turn) -> T,
    ) -> Result<T, GroupError> {
        if self.share_group_state(group)? != GroupState::Empty {
            return Err(GroupError::NotEmpty);
        }
        self.with_group(now, group, act).ok_or(GroupError::GroupNotFound)
    }
}

impl Group {
    fn post(&mut self, turn: &mut Turn, posting: Posting) -> Result<Option<Account>, Declined> {
        let Posting { partition, stamp, update } = posting;
        let before = self.ledger.accounts.get(&partition);
        if before.is_some_and(|before| stamp < before.stamp) {
            return Err(Declined::Deposed);
        }
        let opens = matches!(update, Update::Open { .. });
        let (lineage, progress) = match (update, before) {
            (Update::Open { .. }, Some(before)) => (before.lineage, before.progress.clone()),
            (Update::Open { start }, None) => (Lineage(turn.rng.next_u64()), Progress::at(start)),
            (Update::Save { lineage, progress }, Some(before)) if lineage == before.lineage => {
                (lineage, progress)
            }
            (Update::Save { .. }, _) => return Err(Declined::Reset),
        };
        let account = Account { lineage, stamp, progress };
        if !turn.allowance.admits_change(weight(&self.id, before), weight(&self.id, Some(&account)))
        {
            return Err(Declined::Full);
        }
        let answer = opens.then(|| account.clone());
        self.write_account(turn, partition, Some(account));
        Ok(answer)
    }

    pub(crate) fn delete_accounts(&mut self, turn: &mut Turn, partitions: Vec<PartitionId>) {
        for partition in partitions {
            self.write_account(turn, partition, None);
        }
    }

    fn write_account(&mut self, turn: &mut Turn, partition: PartitionId, account: Option<Account>) {
        self.write(turn, Record::Account { group: Arc::clone(&self.id), partition, account });
    }
}
