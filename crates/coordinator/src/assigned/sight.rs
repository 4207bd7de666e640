//! Keeping a member's pattern from the topics that the member may not know of.
//!
//! A member hears of its partitions only in its own heartbeat, and each of those is screened first.
//! So it does not matter that a plan made in between may give it a hidden topic.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::subscription::Subscription;
use super::{Assigned, Terms};
use crate::GroupError;
use crate::progress::Progress;
use crate::turn::Turn;

/// Tells by name whether a member may know of a topic. `None` if it may know of all.
pub type Sight<'a> = Option<&'a dyn Fn(&str) -> bool>;

impl Assigned {
    pub(super) fn screen(
        &mut self,
        turn: &mut Turn,
        progress: Progress,
        id: &Arc<str>,
        sight: Sight<'_>,
    ) -> Result<(), GroupError> {
        let member = self.members.identify(id, None)?;
        let old = &member.state.terms.subscription;
        let mut hidden = BTreeSet::new();
        if let Some(sees) = sight.filter(|_| old.pattern.is_some()) {
            self.needs_plan |= self.interests.refresh(turn, progress, self.owners.len());
            let matched = self.interests.topics_of(old).into_iter().flatten().chain(&old.hidden);
            let topics = matched.filter_map(|id| turn.image.topic_by_id(*id));
            let unseen = topics.filter(|it| !old.names.contains(&it.name) && !sees(&it.name));
            hidden.extend(unseen.map(|topic| topic.id));
        }
        if hidden == old.hidden {
            return Ok(());
        }
        let subscription = Arc::new(Subscription { hidden, ..Subscription::clone(old) });
        let terms = Terms { subscription, ..member.state.terms.clone() };
        let profile = member.profile.clone();
        // The next plan must not be put off, however large it is.
        self.planned_at = None;
        self.enrol(turn, id, profile, terms)
    }
}
