//! An operation on a resource, in the terms that policies use.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityUid, Request, RestrictedExpression as Value,
};
use millrace_metadata::{Role, Tags, is_internal_topic};

use crate::{Operation, Resource};

/// What a policy can permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Describe,
    Create,
    Alter,
    Tag,
    Delete,
    Read,
    Write,
}

impl Action {
    pub(super) const ALL: [Self; 7] = [
        Self::Describe,
        Self::Create,
        Self::Alter,
        Self::Tag,
        Self::Delete,
        Self::Read,
        Self::Write,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Describe => "Describe",
            Self::Create => "Create",
            Self::Alter => "Alter",
            Self::Tag => "Tag",
            Self::Delete => "Delete",
            Self::Read => "Read",
            Self::Write => "Write",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    pub user: &'a str,
    pub roles: &'a BTreeSet<Role>,
    pub operation: Operation,
    pub resource: Resource<'a>,
    /// The resource's own or, while it is being created, those that it is to have.
    pub tags: &'a Tags,
    pub creating: bool,
}

impl<'a> Question<'a> {
    pub(super) fn action(&self) -> Action {
        match self.operation {
            Operation::Describe | Operation::DescribeConfigs => Action::Describe,
            Operation::Read => Action::Read,
            Operation::Write | Operation::IdempotentWrite => Action::Write,
            Operation::Create => Action::Create,
            Operation::Delete => Action::Delete,
            Operation::Tag => Action::Tag,
            Operation::Alter | Operation::AlterConfigs | Operation::ClusterAction => Action::Alter,
        }
    }

    /// The type and the id of the resource's entity.
    pub(super) fn target(&self) -> (&'static str, &'a str) {
        match self.resource {
            Resource::Group(name) => ("Group", name),
            Resource::Subject(name) => ("Subject", name),
            Resource::Connector(name) => ("Connector", name),
            Resource::Instance(name) => ("Instance", name),
            // What an internal topic holds is the cluster's, so no grant on every topic reaches it.
            Resource::Topic(name)
                if !is_internal_topic(name) || self.action() == Action::Describe =>
            {
                ("Topic", name)
            }
            _ => ("Cluster", Resource::Cluster.name()),
        }
    }

    /// Kafka takes these on the cluster in place of a grant on each topic. Here that would pass by a
    /// `forbid` on the topic.
    pub(super) fn is_shortcut_of_acls(&self) -> bool {
        self.resource == Resource::Cluster
            && matches!(self.operation, Operation::Create | Operation::IdempotentWrite)
    }

    pub(super) fn role_names(&self) -> impl Iterator<Item = &'static str> {
        self.roles.iter().map(|role| role.name())
    }
}

/// A question as Cedar takes it. Nothing is built until a condition needs it.
pub(super) struct Facts<'a> {
    question: &'a Question<'a>,
    entities: OnceCell<Option<Entities>>,
}

impl<'a> Facts<'a> {
    pub fn new(question: &'a Question<'a>) -> Self {
        Self { question, entities: OnceCell::new() }
    }

    pub fn request(&self, action: Action) -> Option<Request> {
        let (question, (kind, name)) = (self.question, self.question.target());
        let context = [("creating".to_owned(), Value::new_bool(question.creating))];
        let (user, action) = (uid("User", question.user)?, uid("Action", action.name())?);
        Request::new(user, action, uid(kind, name)?, Context::from_pairs(context).ok()?, None).ok()
    }

    pub fn entities(&self) -> Option<&Entities> {
        let build = || {
            let (question, (kind, name)) = (self.question, self.question.target());
            let text = |text: &str| Value::new_string(text.to_owned());
            let named = |name: &str| [("name".to_owned(), text(name))];
            let roles = question.role_names().map(|role| uid("Role", role));
            let roles = roles.collect::<Option<Vec<_>>>()?;
            let tags = question.tags.iter().map(|(key, value)| (key.clone(), text(value)));
            let user = uid("User", question.user)?;
            let user = Entity::new_with_tags(user, named(question.user), roles, []).ok()?;
            let resource = Entity::new_with_tags(uid(kind, name)?, named(name), [], tags).ok()?;
            Entities::from_entities([user, resource], None).ok()
        };
        self.entities.get_or_init(build).as_ref()
    }
}

fn uid(kind: &str, id: &str) -> Option<EntityUid> {
    Some(EntityUid::from_type_name_and_id(kind.parse().ok()?, EntityId::new(id)))
}
