//! The controller: a request and an image go in, records and a response come out.

mod acls;
mod configs;
mod elections;
mod isr;
mod nodes;
mod placement;
mod policies;
mod quotas;
mod ranges;
mod reassignments;
mod tags;
mod tasks;
mod tiers;
mod topics;
mod users;

use std::collections::BTreeMap;

use millrace_wire::{PartitionId, ProducerId};
use uuid::Uuid;

use crate::{FeatureLevel, Image, Partition, Record, Refusal, Request, Response, TopicOutcome};

/// How many producer ids a node takes at a time. Those it has not given out when it stops are lost.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// The response holds only once the records are committed, all together, on top of the image that they
/// were decided on.
#[derive(Debug)]
pub struct Decision {
    pub records: Vec<Record>,
    pub response: Response,
}

/// Decides on `request`. `new_id` yields ids that were never used before.
pub fn decide(
    image: &Image,
    request: Request,
    new_id: &mut dyn FnMut() -> Uuid,
) -> Result<Decision, Refusal> {
    let mut draft = Draft { image: image.clone(), records: Vec::new() };
    let response = match request {
        Request::RegisterNode(registration) => draft.register(registration)?,
        Request::Activate { node, incarnation, policy } => {
            draft.activate(node, incarnation, policy)?
        }
        Request::HandOver { node, incarnation } => draft.hand_over(node, incarnation)?,
        Request::Fence(nodes) => draft.fence(nodes),
        Request::ReturnLeadership(node) => draft.return_leadership(node),
        Request::ChangeIsr { leader, changes } => draft.change_isr(leader, changes),
        Request::ReportLoss { node, partitions } => draft.report_loss(node, partitions),
        Request::ReportLogEnds { node, incarnation, ends } => {
            draft.report_log_ends(node, incarnation, ends)?
        }
        Request::RenewLeadership { leader, partitions } => draft.renew(leader, partitions),
        Request::CreateTopics { topics, defaults, validate_only } => {
            topics::check_total(topics.iter().map(|topic| topics::size_of(topic, defaults)))?;
            draft.each(topics, validate_only, |draft, topic| draft.create(topic, defaults, new_id))
        }
        Request::GrowTopics { topics, validate_only } => {
            topics::check_total(topics.iter().map(|growth| topics::added_by(growth, image)))?;
            draft.each(topics, validate_only, Draft::grow)
        }
        Request::ConfigureTopics { topics, validate_only } => {
            draft.each(topics, validate_only, |draft, (name, change)| draft.configure(name, change))
        }
        Request::DeleteTopics(topics) => draft.each(topics, false, Draft::delete),
        Request::ConfirmRemoval { node, topics } => draft.confirm_removal(node, topics),
        Request::RaiseFeatureLevel => draft.raise_feature_level(),
        Request::Reshape { topic, reshape } => {
            draft.each(vec![(topic, reshape)], false, Draft::reshape)
        }
        Request::Convert { conversion, validate_only } => {
            draft.each(vec![conversion], validate_only, |draft, it| draft.convert(it, new_id()))
        }
        Request::ReportSeals(reports) => draft.record_seals(reports),
        Request::AllocateProducerIds => draft.allocate_producer_ids(),
        Request::Configure { changes, validate_only } => {
            draft.configure_scopes(changes, validate_only)?
        }
        Request::AlterQuotas { changes, validate_only } => {
            draft.alter_quotas(changes, validate_only)?
        }
        Request::Reassign { targets, may_resize } => draft.reassign(targets, may_resize)?,
        Request::Elect { election, partitions } => draft.hold(election, partitions),
        Request::ConfirmRetirement { node, incarnation, replicas } => {
            draft.confirm_retirement(node, incarnation, replicas)?
        }
        Request::CreateTaggedTopic { topic, defaults, tags } => {
            draft.create_tagged(topic, defaults, tags, new_id)?
        }
        Request::Tag { resource, change, validate_only } => {
            draft.tag(resource, change, validate_only, new_id())?
        }
        Request::ForgetTags(stale) => draft.forget_tags(stale),
        Request::SetAccessPolicy { name, cedar } => draft.set_policy(name, cedar)?,
        Request::Tiers(request) => draft.change_tiers(request)?,
        Request::RemoveNode(node) => draft.remove_node(node)?,
        Request::ChangeUsers(changes) => draft.change_users(changes)?,
        Request::Tasks(request) => draft.change_tasks(request)?,
        Request::CreateAcls(acls) => draft.create_acls(acls)?,
        Request::DeleteAcls(acls) => draft.delete_acls(acls),
        Request::DeclareLogins { node, has_logins } => draft.declare_logins(node, has_logins)?,
        Request::DeclareAuthorizer { node, authorizer } => {
            draft.declare_authorizer(node, authorizer)?
        }
    };
    draft.advance_reassignments_since(image);
    Ok(Decision { records: draft.records, response })
}

/// The records decided on so far, and the image with them applied, so each step sees those before it.
struct Draft {
    image: Image,
    records: Vec<Record>,
}

impl Draft {
    fn emit(&mut self, record: Record) {
        self.image.apply(&record);
        self.records.push(record);
    }

    /// Refuses what a release below `level` could not replay, while the cluster may still have one.
    fn require(&self, level: FeatureLevel) -> Result<(), Refusal> {
        (self.image.feature_level() >= level).then_some(()).ok_or(Refusal::NeedsFeatureLevel(level))
    }

    /// Records what `change` makes of each partition. Of two changes to one, the first holds.
    fn change_partitions<T>(
        &mut self,
        items: impl IntoIterator<Item = (PartitionId, T)>,
        change: impl Fn(&Image, PartitionId, &mut Partition, T),
    ) {
        let mut topics = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (id, item) in items {
            let Some(before) = self.image.partition(id) else { continue };
            let mut after = before.clone();
            change(&self.image, id, &mut after, item);
            if after != *before {
                topics.entry(id.topic).or_default().entry(id.index).or_insert(after);
            }
        }
        for (topic, partitions) in topics {
            self.emit(Record::PartitionsChanged {
                topic,
                partitions: partitions.into_iter().collect(),
            });
        }
    }

    fn each<T>(
        &mut self,
        items: Vec<T>,
        validate_only: bool,
        mut step: impl FnMut(&mut Self, T) -> TopicOutcome,
    ) -> Response {
        let outcomes = items.into_iter().map(|item| step(self, item)).collect();
        if validate_only {
            self.records.clear();
        }
        Response::Topics(outcomes)
    }

    fn allocate_producer_ids(&mut self) -> Response {
        let first = self.image.next_producer_id();
        let next = ProducerId(first.0 + PRODUCER_ID_BLOCK);
        self.emit(Record::ProducerIdsAllocated { next });
        Response::ProducerIds(first..next)
    }
}
