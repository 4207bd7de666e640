//! Administrative changes. Those to the metadata all pass through [`Broker::administer`].

use std::fmt::Display;
use std::mem;

use millrace_access::audit::{AuditEntry, AuditKind};
use millrace_access::{Principal, Resource};
use millrace_metadata::{
    Acl, FeatureLevel, Image, NewTopic, Refusal, Request, Response, Scope, TaskRequest, TopicRef,
};
use millrace_quorum::ProposeError;
use millrace_wire::{PartitionId, TopicId};

use super::details;
use crate::{Broker, Caller, Fault, FaultKind};

pub struct Change {
    action: &'static str,
    resource: String,
    detail: String,
}

impl Change {
    pub fn new(action: &'static str, resource: impl Display, detail: impl Display) -> Self {
        Self { action, resource: resource.to_string(), detail: detail.to_string() }
    }

    pub fn of_group(action: &'static str, group: &str, detail: impl Display) -> Self {
        Self::new(action, Resource::Group(group), detail)
    }

    pub fn of_topic(action: &'static str, topic: &str, detail: impl Display) -> Self {
        Self::new(action, Resource::Topic(topic), detail)
    }

    pub fn of_partition(
        action: &'static str,
        image: &Image,
        id: PartitionId,
        what: impl Display,
    ) -> Self {
        let detail = format!("partition {}: {what}", id.index);
        Self::of_topic(action, &topic_name(image, id.topic), detail)
    }
}

/// Changes that may yet take effect. If they are never settled, as when their caller hangs up, they
/// are recorded all the same.
pub struct Underway<'a> {
    broker: &'a Broker,
    caller: &'a Caller,
    changes: Vec<Change>,
}

impl Underway<'_> {
    /// Records those that `took_effect`, by their place.
    pub fn settle(mut self, took_effect: impl Fn(usize) -> bool) {
        let changes = mem::take(&mut self.changes).into_iter().enumerate();
        let done = changes.filter(|(place, _)| took_effect(*place));
        done.for_each(|(_, change)| self.broker.enter_change(self.caller, change));
    }

    /// Settles all of them by an outcome that came from another node, and passes that on.
    pub fn conclude<T>(self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        if !outcome
            .as_ref()
            .is_err_and(|it| matches!(it.kind, FaultKind::Moving | FaultKind::Unavailable))
        {
            self.settle(|_| outcome.is_ok());
        }
        outcome
    }
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        for mut change in self.changes.drain(..) {
            change.detail.insert_str(0, "(outcome unknown) ");
            self.broker.enter_change(self.caller, change);
        }
    }
}

impl Broker {
    /// [`Self::propose`] on behalf of `caller`, who has been authorized.
    pub(crate) async fn administer(
        &self,
        caller: &Caller,
        request: Request,
    ) -> Result<Response, ProposeError> {
        let level = FeatureLevel(3);
        let is_early = || !request.is_known_at_level_2() && self.image().feature_level() < level;
        if is_early() {
            self.catch_up().await;
        }
        if is_early() {
            return Err(Refusal::NeedsFeatureLevel(level).into());
        }
        let underway = self.begin_changes(caller, |image| changes_in(&request, image));
        let outcome = self.propose(request).await;
        match &outcome {
            Ok(Response::Topics(each)) => {
                underway.settle(|at| each.get(at).is_none_or(Result::is_ok))
            }
            Ok(Response::Outcomes(each)) => {
                underway.settle(|at| each.get(at).is_none_or(Result::is_ok))
            }
            Ok(_) => underway.settle(|_| true),
            Err(ProposeError::Refused(_) | ProposeError::DiskFull) => underway.settle(|_| false),
            Err(_) => drop(underway),
        }
        outcome
    }

    /// Call it before the changes are tried.
    pub fn begin_changes<'a>(
        &'a self,
        caller: &'a Caller,
        describe: impl FnOnce(&Image) -> Vec<Change>,
    ) -> Underway<'a> {
        let is_recorded = caller.principal != Principal::Node && self.keeps_audit_log();
        let changes = if is_recorded { describe(&self.image()) } else { Vec::new() };
        Underway { broker: self, caller, changes }
    }

    /// For a change that this node has just made, outside the metadata.
    pub(crate) fn record_change(&self, caller: &Caller, describe: impl FnOnce(&Image) -> Change) {
        self.begin_changes(caller, |image| vec![describe(image)]).settle(|_| true);
    }

    fn enter_change(&self, caller: &Caller, Change { action, resource, detail }: Change) {
        let entry = self.entry_of(caller);
        // The backlog does not survive a crash, and this line does.
        tracing::info!(
            "{:?} at {} made the change {action} to {resource:?}",
            entry.principal,
            entry.host
        );
        let action = action.to_owned();
        self.enter(AuditEntry { kind: AuditKind::Change, action, resource, detail, ..entry });
    }
}

/// One for each item of the request, in the order of its outcomes. Every request is named here, so
/// that a new one cannot be forgotten.
fn changes_in(request: &Request, image: &Image) -> Vec<Change> {
    fn each<T>(items: &[T], describe: impl Fn(&T) -> Change) -> Vec<Change> {
        items.iter().map(describe).collect()
    }
    match request {
        Request::CreateTopics { validate_only: true, .. }
        | Request::GrowTopics { validate_only: true, .. }
        | Request::ConfigureTopics { validate_only: true, .. }
        | Request::Convert { validate_only: true, .. }
        | Request::Configure { validate_only: true, .. }
        | Request::AlterQuotas { validate_only: true, .. }
        | Request::Tag { validate_only: true, .. } => Vec::new(),

        Request::CreateTopics { topics, .. } => each(topics, creation),
        Request::CreateTaggedTopic { topic, tags, .. } => {
            vec![creation(topic), Change::of_topic("Tag", &topic.name, details::pairs(tags))]
        }
        Request::GrowTopics { topics, .. } => each(topics, |it| {
            Change::of_topic("GrowTopic", &it.name, format!("{} partitions", it.partition_count))
        }),
        Request::ConfigureTopics { topics, .. } => each(topics, |(name, change)| {
            Change::of_topic("Configure", name, details::settings(change))
        }),
        Request::DeleteTopics(topics) => each(topics, |topic| match topic {
            TopicRef::Name(name) => Change::of_topic("DeleteTopic", name, ""),
            TopicRef::Id(id) => Change::of_topic("DeleteTopic", &topic_name(image, *id), ""),
        }),
        Request::Reshape { topic, reshape } => {
            vec![Change::of_topic("Reshape", topic, details::reshape(reshape))]
        }
        Request::Convert { conversion, .. } => {
            vec![Change::of_topic("Convert", &conversion.name, "")]
        }
        Request::Configure { changes, .. } => each(changes, |(scope, change)| match scope {
            Scope::Group(group) => Change::of_group("Configure", group, details::settings(change)),
            Scope::Node(id) => {
                Change::new("Configure", format!("Node:{id}"), details::setting_keys(change))
            }
            Scope::Cluster => {
                Change::new("Configure", Resource::Cluster, details::setting_keys(change))
            }
        }),
        Request::Reassign { targets, .. } => each(targets, |(id, nodes)| {
            let nodes = nodes.as_ref().map(|nodes| format!("to nodes {}", details::list(nodes)));
            let what = nodes.unwrap_or_else(|| "cancelled".to_owned());
            Change::of_partition("Reassign", image, *id, what)
        }),
        Request::Elect { election, partitions } => each(partitions, |id| {
            Change::of_partition("ElectLeader", image, *id, details::election(election))
        }),
        Request::RemoveNode(id) => vec![Change::new("RemoveNode", format!("Node:{id}"), "")],
        Request::Tasks(request) => Vec::from_iter(of_task(request)),
        Request::RaiseFeatureLevel => vec![Change::new("Upgrade", Resource::Cluster, "")],
        Request::ChangeUsers(users) => each(users, |(name, steps)| {
            let steps = Vec::from_iter(steps.iter().filter_map(details::step_of_user));
            Change::new("ChangeUser", format!("User:{name}"), steps.join(", "))
        }),
        Request::CreateAcls(acls) => each(acls, |acl| of_acl("CreateAcl", acl)),
        Request::DeleteAcls(acls) => each(acls, |acl| of_acl("DeleteAcl", acl)),
        Request::AlterQuotas { changes, .. } => each(changes, |it| {
            Change::new("AlterQuota", format!("Quota:{}", it.entity), details::quota(it))
        }),
        Request::Tag { resource, change, .. } => {
            vec![Change::new("Tag", resource, details::tags(change))]
        }
        Request::SetAccessPolicy { name, cedar } => {
            let action = if cedar.is_some() { "PutPolicy" } else { "DeletePolicy" };
            vec![Change::new(
                action,
                format!("Policy:{name}"),
                cedar.as_deref().unwrap_or_default(),
            )]
        }

        // The cluster's own work.
        Request::RegisterNode(_)
        | Request::Activate { .. }
        | Request::HandOver { .. }
        | Request::Fence(_)
        | Request::ReturnLeadership(_)
        | Request::ChangeIsr { .. }
        | Request::ReportLoss { .. }
        | Request::ReportLogEnds { .. }
        | Request::RenewLeadership { .. }
        | Request::ConfirmRemoval { .. }
        | Request::AllocateProducerIds
        | Request::Tiers(_)
        | Request::ReportSeals(_)
        | Request::ConfirmRetirement { .. }
        | Request::DeclareAuthorizer { .. }
        | Request::DeclareLogins { .. }
        | Request::ForgetTags(_) => Vec::new(),
    }
}

fn topic_name(image: &Image, id: TopicId) -> String {
    image.topic_by_id(id).map_or_else(|| id.to_string(), |topic| topic.name.to_string())
}

fn creation(topic: &NewTopic) -> Change {
    let partitions = topic.partition_count.map(|count| format!("{count} partitions"));
    let replicas = topic.replication_factor.map(|count| format!("{count} replicas"));
    let settings = topic.overrides.iter().map(|(key, value)| format!("{key}={value}"));
    let parts = Vec::from_iter(partitions.into_iter().chain(replicas).chain(settings));
    Change::of_topic("CreateTopic", &topic.name, parts.join(", "))
}

fn of_task(request: &TaskRequest) -> Option<Change> {
    Some(match request {
        TaskRequest::Start { goal, .. } => {
            let resource = goal.topic().map_or(Resource::Cluster, Resource::Topic);
            Change::new("StartTask", resource, details::goal(goal))
        }
        TaskRequest::Cancel(task) => Change::new("CancelTask", format!("Task:{task}"), ""),
        TaskRequest::Throttle { task, bytes_per_second } => {
            let limit =
                bytes_per_second.map_or("no limit".to_owned(), |it| format!("{it} bytes a second"));
            Change::new("ThrottleTask", format!("Task:{task}"), limit)
        }
        TaskRequest::Readmit(node) => Change::new("ReadmitNode", format!("Node:{node}"), ""),
        TaskRequest::Run(..) => return None,
    })
}

fn of_acl(action: &'static str, acl: &Acl) -> Change {
    Change::new(action, format!("{:?}:{}", acl.resource, acl.name), acl)
}
