//! Copies the positions of the source's groups on mirrored topics.

use std::collections::BTreeMap;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, OffsetFetchRequest};
use millrace_broker::{Broker, Caller, is_sink_group};
use millrace_wire::{Offset, PartitionId};
use regex::RegexSet;

use super::findings::Findings;
use super::link::accepted;
use super::remote::{Pair, Remote};
use super::topics::extents;
use crate::Failure;

/// Each copy and its end, by topic and index.
type Copies = BTreeMap<(String, i32), (PartitionId, Result<Offset, Failure>)>;

pub async fn reconcile(
    broker: &Broker,
    remote: &mut Remote,
    selected: &RegexSet,
    pairs: &[Pair],
    findings: &mut Findings,
) -> Result<(), Failure> {
    let mut copies = Copies::new();
    let found = extents(broker, pairs).await;
    for (pair, extent) in pairs.iter().zip(found) {
        let key = (pair.topic.to_string(), pair.here.index.0);
        copies.insert(key, (pair.here, extent.map(|it| it.latest)));
    }
    for coordinator in Vec::from_iter(remote.brokers.keys().copied()) {
        let listed = remote.call(coordinator, &ListGroupsRequest::default()).await?;
        accepted(listed.error_code, "to list its groups")?;
        for group in listed.groups {
            let name = group.group_id.as_str();
            if !selected.is_match(name) || is_sink_group(name) {
                continue;
            }
            if group.protocol_type.as_str() == "share" {
                findings
                    .note(format!("group {name} is a share group, whose progress is not copied"));
                continue;
            }
            match copy(broker, remote, coordinator, &group, &copies).await {
                Ok(None) => {}
                Ok(Some(is_exact)) => {
                    findings.groups += 1;
                    findings.groups_behind += usize::from(!is_exact);
                    if !["", "Empty", "Dead"].contains(&group.group_state.as_str()) {
                        findings.note(format!("group {name} still has consumers at the source"));
                    }
                }
                Err(why) => findings.problem(format!("group {name}: {why}")),
            }
        }
    }
    Ok(())
}

/// If the group has positions on mirrored topics, says whether the copies have reached them all.
async fn copy(
    broker: &Broker,
    remote: &mut Remote,
    coordinator: i32,
    group: &ListedGroup,
    copies: &Copies,
) -> Result<Option<bool>, Failure> {
    let request = OffsetFetchRequest::default()
        .with_group_id(group.group_id.clone())
        .with_topics(None)
        .with_require_stable(true);
    let answer = remote.call(coordinator, &request).await?;
    accepted(answer.error_code, "its positions")?;
    let (mut positions, mut is_exact, mut outcome) = (Vec::new(), true, Ok(()));
    for topic in &answer.topics {
        for it in &topic.partitions {
            let key = (topic.name.to_string(), it.partition_index);
            let Some((id, end)) = copies.get(&key) else { continue };
            match accepted(it.error_code, "a position").and(end.clone()) {
                // Beyond the end, a consumer that came early would be reset.
                Ok(end) if it.committed_offset >= 0 => {
                    let metadata = it.metadata.as_deref().unwrap_or_default().to_owned();
                    is_exact &= it.committed_offset <= end.0;
                    positions.push((*id, Offset(it.committed_offset).min(end), metadata));
                }
                Ok(_) => {}
                Err(why) => outcome = Err(why),
            }
        }
    }
    if positions.is_empty() {
        return outcome.map(|()| None);
    }
    let copied = broker.mirror_cursors(&Caller::node(), group.group_id.as_str(), positions).await;
    copied.map_err(|why| {
        Failure::retry(format!(
            "its positions cannot be set, as while it has consumers here: {why}"
        ))
    })?;
    outcome.map(|()| Some(is_exact))
}
