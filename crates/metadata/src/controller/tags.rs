//! Changes to tags.

use std::sync::Arc;

use uuid::Uuid;

use super::{Draft, ranges, topics};
use crate::{
    FeatureLevel, MAX_CONFIGURED_NAME_BYTES, MAX_TAGGED, NewTopic, Record, Refusal, Response,
    TagChange, TagRevision, Tagged, Tags, TopicDefaults,
};

impl Draft {
    pub(super) fn tag(
        &mut self,
        resource: Tagged,
        change: TagChange,
        validate_only: bool,
        revision: Uuid,
    ) -> Result<Response, Refusal> {
        self.require(FeatureLevel(3))?;
        match &resource {
            Tagged::Topic(name) => {
                // Policies on tags do not decide about these.
                let topic = self.topic_named(name)?;
                topics::refuse_internal(&topic)?;
                ranges::refuse_inlet(&topic)?;
            }
            Tagged::Group(name)
            | Tagged::Subject(name)
            | Tagged::Connector(name)
            | Tagged::Instance(name)
                if name.len() > MAX_CONFIGURED_NAME_BYTES =>
            {
                return Err(Refusal::InvalidRequest(format!(
                    "a resource with tags needs a name of at most {MAX_CONFIGURED_NAME_BYTES} bytes"
                )));
            }
            _ => {}
        }
        let current = self.image.tags(&resource);
        let tags = change.applied_to(current)?;
        if current.is_empty() && !tags.is_empty() && self.image.tagged().len() >= MAX_TAGGED {
            let fault = format!("at most {MAX_TAGGED} resources may have tags");
            return Err(Refusal::InvalidRequest(fault));
        }
        if !validate_only {
            let (tags, revision) = (Arc::new(tags), TagRevision(revision));
            self.emit(Record::Tagged { resource, tags, revision });
        }
        Ok(Response::Done)
    }

    /// The records commit together, so no image has the topic without its tags.
    pub(super) fn create_tagged(
        &mut self,
        new: NewTopic,
        defaults: TopicDefaults,
        tags: Tags,
        new_id: &mut dyn FnMut() -> Uuid,
    ) -> Result<Response, Refusal> {
        topics::check_total([topics::size_of(&new, defaults)].into_iter())?;
        let topic = self.create(new, defaults, new_id)?;
        let resource = Tagged::Topic(Arc::clone(&topic.name));
        self.tag(resource, TagChange::Replace(tags), false, new_id())?;
        Ok(Response::Topics(vec![Ok(topic)]))
    }

    pub(super) fn forget_tags(&mut self, stale: Vec<(Tagged, TagRevision)>) -> Response {
        for (resource, revision) in stale {
            if self.image.tag_revision(&resource) == Some(revision) {
                self.emit(Record::Tagged { resource, tags: Arc::default(), revision });
            }
        }
        Response::Done
    }
}
