//! Operations on tags.
//!
//! A topic and its tags are both in the metadata, and come and go together. A group is not. So its tags
//! are written before it and removed after it, and it never lacks them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_access::{Operation, Resource};
use millrace_coordinator::{GroupError, GroupPolicy};
use millrace_metadata::{NewTopic, OFFSETS_TOPIC, Request, TagChange, TagRevision, Tagged, Tags};

use crate::audit::{Change, details};
use crate::shards::home_of;
use crate::{Broker, Caller, Error, Fault, FaultKind, TopicResult};

/// Tags go once their group has been missing for this long, which no creation takes.
const SWEEP_PAUSE: Duration = Duration::from_secs(30);

/// `None` for what cannot have tags.
pub(crate) fn bearer(resource: Resource<'_>) -> Option<Tagged> {
    match resource {
        Resource::Topic(name) => Some(Tagged::Topic(name.into())),
        Resource::Group(name) => Some(Tagged::Group(name.into())),
        Resource::Subject(name) => Some(Tagged::Subject(name.into())),
        Resource::Connector(name) => Some(Tagged::Connector(name.into())),
        Resource::Instance(name) => Some(Tagged::Instance(name.into())),
        Resource::TransactionalId(_) | Resource::Cluster => None,
    }
}

impl Broker {
    pub fn tags_of(&self, resource: Resource<'_>) -> Tags {
        bearer(resource).map(|it| self.image().tags(&it).clone()).unwrap_or_default()
    }

    /// Replaces the tags of what lives in a table, for a `caller` that its service has authorized.
    pub async fn replace_tags(
        &self,
        caller: &Caller,
        resource: Resource<'_>,
        tags: Tags,
    ) -> Result<(), Error> {
        match bearer(resource).filter(|_| self.tags_of(resource) != tags) {
            Some(bearer) => self.tag(caller, bearer, TagChange::Replace(tags), false).await,
            None => Ok(()),
        }
    }

    /// Policies decide on the topic as it would be, with its tags.
    pub async fn create_tagged_topic(
        &self,
        caller: &Caller,
        topic: NewTopic,
        tags: Tags,
    ) -> TopicResult {
        if tags.is_empty() {
            return self.create_topics(caller, vec![topic], false).await.remove(0);
        }
        self.authorize_new(caller, Resource::Topic(&topic.name), &tags)?;
        let defaults = self.topic_defaults();
        let topic = Self::refuse_reserved(topic)?;
        let request = Request::CreateTaggedTopic { topic, defaults, tags };
        self.decide_one(caller, request).await.map_err(|error| self.without_rival(caller, error))
    }

    /// Sets these tags, removes those without a value, and leaves the others.
    pub async fn tag_topic(
        &self,
        caller: &Caller,
        name: &str,
        edits: BTreeMap<String, Option<String>>,
        validate_only: bool,
    ) -> Result<(), Error> {
        self.authorize(caller, Operation::Tag, Resource::Topic(name))?;
        self.tag(caller, Tagged::Topic(name.into()), TagChange::Edit(edits), validate_only).await
    }

    /// Replaces a group's policy, and its tags if they are given. It creates the group if need be.
    pub async fn put_group(
        &self,
        caller: &Caller,
        name: &str,
        policy: GroupPolicy,
        tags: Option<Tags>,
    ) -> Result<(), Fault> {
        let (resource, cleared) = (Resource::Group(name), &caller.cleared());
        let fresh = tags.clone().unwrap_or_default();
        if self.lacks_to_create(caller, resource, &fresh).is_some() {
            self.authorize(caller, Operation::AlterConfigs, resource)?;
        }
        let exists = match self.report_group(cleared, name).await {
            Err(fault) if fault.kind == FaultKind::NotFound => false,
            report => report.map(|_| true)?,
        };
        self.catch_up().await;
        let present = self.image().group_tags(name).clone();
        let retag = |tags, validate_only| {
            self.tag(caller, Tagged::Group(name.into()), TagChange::Replace(tags), validate_only)
        };
        let afterwards = tags.filter(|tags| exists && *tags != present);
        if exists {
            self.authorize(caller, Operation::AlterConfigs, resource)?;
        } else {
            self.authorize_new(caller, resource, &fresh)?;
            if !fresh.is_empty() || !present.is_empty() {
                retag(fresh, false).await?;
            }
        }
        if let Some(tags) = &afterwards {
            self.authorize(caller, Operation::Tag, resource)?;
            retag(tags.clone(), true).await?;
        }
        let change = Change::of_group("PutGroup", name, details::group_policy(&policy));
        let underway = self.begin_changes(caller, |_| vec![change]);
        underway.conclude(self.set_group_policy(cleared, name, policy).await)?;
        match afterwards {
            Some(tags) => Ok(retag(tags, false).await?),
            None => Ok(()),
        }
    }

    async fn tag(
        &self,
        caller: &Caller,
        resource: Tagged,
        change: TagChange,
        validate_only: bool,
    ) -> Result<(), Error> {
        Ok(self
            .administer(caller, Request::Tag { resource, change, validate_only })
            .await
            .map(drop)?)
    }

    /// What [`Self::forget_tags`] needs to remove the tags that a group has now, if it has any.
    pub(crate) fn tags_to_forget(&self, group: &str) -> Option<(Tagged, TagRevision)> {
        let resource = Tagged::Group(group.into());
        let revision = self.image().tag_revision(&resource)?;
        Some((resource, revision))
    }

    /// What fails here is left to [`Self::sweep_group_tags`].
    pub(crate) async fn forget_tags(&self, stale: Vec<(Tagged, TagRevision)>) {
        if !stale.is_empty()
            && let Err(error) = self.propose(Request::ForgetTags(stale)).await
        {
            tracing::debug!("cannot remove the tags of deleted groups: {error}");
        }
    }

    /// Removes the tags of this node's groups that ended by themselves, or were never made.
    pub(crate) async fn sweep_group_tags(&self) {
        let (mut images, mut missing_before) = (self.images(), BTreeMap::new());
        while images.wait_for(|image| image.tagged().len() > 0).await.is_ok() {
            tokio::time::sleep(SWEEP_PAUSE).await;
            let mut missing = BTreeMap::new();
            for group in self.own_tagged_groups() {
                let Some((resource, revision)) = self.tags_to_forget(&group) else { continue };
                let found = self
                    .ask_group(&group, |it, _| it.summary(&group).ok_or(GroupError::GroupNotFound));
                if matches!(found.await, Err(GroupError::GroupNotFound)) {
                    missing.insert(resource, revision);
                }
                tokio::task::coop::consume_budget().await;
            }
            let twice =
                missing.iter().filter(|(group, it)| missing_before.get(*group) == Some(*it));
            let stale = twice.map(|(group, revision)| (group.clone(), *revision)).collect();
            self.forget_tags(stale).await;
            missing_before = missing;
        }
    }

    fn own_tagged_groups(&self) -> Vec<Arc<str>> {
        let image = self.image();
        let homes = image.topic(OFFSETS_TOPIC).map(Arc::as_ref);
        let own = image.tagged().filter_map(|(resource, _)| {
            let Tagged::Group(group) = resource else { return None };
            let leader = image.partition(home_of(group, homes).ok()?)?.leader?;
            (leader == self.id()).then(|| Arc::clone(group))
        });
        own.collect()
    }
}
