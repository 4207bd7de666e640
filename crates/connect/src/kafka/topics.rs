//! Gives each selected topic of the source a mirror with its partitions and settings.

use std::sync::Arc;

use millrace_broker::{Broker, Caller, Extent};
use millrace_metadata::{ConfigChange, ConfigEdit, Growth, Image, NewTopic, Overrides, Topic};
use millrace_settings::MIRROR_KEY;
use millrace_wire::{Offset, PartitionId, PartitionIndex};

use super::findings::Findings;
use super::remote::{Pair, Remote, SourceTopic};
use super::settings::{describe, differences};
use crate::Failure;

/// The value of `mirror.source`. It ties the copy to one connector, and to one life of the topic.
fn mark(connector: &str, topic: &SourceTopic) -> String {
    format!("{connector}/{}", topic.id)
}

fn connector_of(topic: &Topic) -> Option<&str> {
    Some(topic.overrides.get(MIRROR_KEY)?.rsplit_once('/')?.0)
}

/// The topics that `connector` has made read-only.
pub fn mirrors_of(image: &Image, connector: &str) -> Vec<Arc<Topic>> {
    image.topics().filter(|it| connector_of(it) == Some(connector)).cloned().collect()
}

/// Every partition of `topics`, in their order.
pub fn pairs(broker: &Broker, connector: &str, topics: &[SourceTopic]) -> Vec<Pair> {
    let (image, settings, mut pairs) = (broker.image(), broker.current_settings(), Vec::new());
    for there in topics {
        let (name, mark) = (Arc::<str>::from(there.name.as_str()), mark(connector, there));
        let copy = image.topic(&name).filter(|it| it.overrides.get(MIRROR_KEY) == Some(&mark));
        let compacted = copy.is_some_and(|it| settings.topic_config(&it.overrides).compact);
        for (index, &(leader, epoch)) in (0..).map(PartitionIndex).zip(&there.leaders) {
            let copy = copy.filter(|it| it.partition(index).is_some());
            let here = PartitionId { topic: copy.map(|it| it.id).unwrap_or_default(), index };
            let topic = Arc::clone(&name);
            pairs.push(Pair { here, topic, topic_id: there.id, leader, epoch, compacted });
        }
    }
    pairs
}

/// The extent of each pair's copy.
pub async fn extents(broker: &Broker, pairs: &[Pair]) -> Vec<Result<Extent, Failure>> {
    let (caller, mut extents) = (Caller::node(), Vec::new());
    let topics: Vec<_> = pairs.chunk_by(|a, b| a.here.topic == b.here.topic).collect();
    for pairs in topics {
        let indexes = pairs.iter().map(|it| it.here.index).collect();
        let found = broker.extents(&caller, pairs[0].here.topic, indexes).await;
        extents.extend(found.into_iter().map(|it| it.map_err(Failure::retry)));
    }
    extents
}

/// `image` must be older than the knowledge that the connector is not promoted, or a promoted topic
/// that is still empty would be taken again.
pub async fn reconcile(
    broker: &Broker,
    image: &Image,
    connector: &str,
    remote: &mut Remote,
    topics: &[SourceTopic],
    findings: &mut Findings,
) -> Result<(), Failure> {
    name_strays(&mirrors_of(image, connector), remote, topics, findings).await?;
    let described = describe(remote, topics).await?;
    let (mut new, mut edited, mut grown) = (Vec::new(), Vec::new(), Vec::new());
    for (there, settings) in topics.iter().zip(described) {
        let (name, here) = (&there.name, image.topic(&there.name));
        let settings = match settings {
            Ok(settings) => settings,
            Err(why) => {
                findings.problem(format!("topic {name}: {why}"));
                continue;
            }
        };
        let own = here.map(|it| it.overrides.clone()).unwrap_or_default();
        let mark = mark(connector, there);
        let is_marked = own.get(MIRROR_KEY) == Some(&mark);
        if let Some(here) = here.filter(|_| !is_marked) {
            if connector_of(here) == Some(connector) {
                return Err(Failure::fatal(format!(
                    "{name} was deleted and created again at the source. Delete the topic here and \
                     resume, to copy it anew"
                )));
            }
            if !is_unused(broker, here, there).await? {
                findings.problem(format!(
                    "topic {name} exists here with other data or another shape, and is not written \
                     to: delete it, or leave it out of `topics`"
                ));
                continue;
            }
        }
        let mut marked = own;
        marked.insert(MIRROR_KEY.to_owned(), mark.clone());
        let (mut changes, refused) = differences(broker, marked, &settings);
        refused.into_iter().for_each(|why| findings.note(format!("topic {name}: {why}")));
        changes.extend((!is_marked).then(|| (MIRROR_KEY.to_owned(), mark)));
        let partition_count = there.leaders.len() as i32;
        match here {
            None => new.push(NewTopic {
                partition_count: Some(partition_count),
                overrides: changes,
                ..NewTopic::named(name.as_str())
            }),
            Some(here) => {
                edited.extend((!changes.is_empty()).then(|| (name.clone(), setting(changes))));
                if here.partitions.len() < there.leaders.len() {
                    grown.push(Growth { name: name.clone(), partition_count, assignments: None });
                }
            }
        }
    }
    let names = new.iter().map(|it| &it.name).chain(edited.iter().map(|it| &it.0));
    let names: Vec<String> = names.chain(grown.iter().map(|it| &it.name)).cloned().collect();
    let caller = Caller::node();
    let mut results = broker.create_topics(&caller, new, false).await;
    results.extend(broker.configure_topics(&caller, edited, false).await);
    results.extend(broker.grow_topics(&caller, grown, false).await);
    let failures = names.into_iter().zip(results).filter_map(|(name, it)| Some((name, it.err()?)));
    for (name, why) in failures {
        findings.problem(format!("topic {name} cannot be made like the source's: {why}"));
    }
    Ok(())
}

/// A mirror that is not among `topics`, which are in order, stands still. Its source may not.
async fn name_strays(
    mirrors: &[Arc<Topic>],
    remote: &mut Remote,
    topics: &[SourceTopic],
    findings: &mut Findings,
) -> Result<(), Failure> {
    let is_stray =
        |name: &Arc<str>| topics.binary_search_by(|it| it.name.as_str().cmp(name)).is_err();
    let strays = Vec::from_iter(mirrors.iter().map(|it| Arc::clone(&it.name)).filter(is_stray));
    if strays.is_empty() {
        return Ok(());
    }
    let hidden = remote.hidden(&strays).await?;
    for name in strays {
        if hidden.iter().any(|it| *it == *name) {
            findings.problem(format!(
                "topic {name} is no longer copied, since the source's user may not describe it: allow that, or delete the topic here"
            ));
        } else {
            findings.note(format!(
                "topic {name} is no longer copied: the source has deleted it, or `topics` leaves it out"
            ));
        }
    }
    Ok(())
}

fn setting(changes: Overrides) -> ConfigChange {
    ConfigChange::Edit(changes.into_iter().map(|(key, it)| (key, ConfigEdit::Set(it))).collect())
}

/// Whether nothing was ever written to it, as when a consumer came early and created it.
async fn is_unused(broker: &Broker, here: &Topic, there: &SourceTopic) -> Result<bool, Failure> {
    let is_plain = here.lineage().is_none() && !here.is_inlet() && connector_of(here).is_none();
    if !is_plain || here.partitions.len() > there.leaders.len() {
        return Ok(false);
    }
    let indexes = (0..here.partitions.len() as i32).map(PartitionIndex).collect();
    for extent in broker.extents(&Caller::node(), here.id, indexes).await {
        if extent?.latest > Offset(0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Makes the connector's topics writable.
pub async fn release(broker: &Broker, connector: &str) -> Result<(), Failure> {
    let unmark = || ConfigChange::Edit(vec![(MIRROR_KEY.to_owned(), ConfigEdit::Unset)]);
    let mirrors = mirrors_of(&broker.image(), connector);
    let changes = mirrors.iter().map(|it| (it.name.to_string(), unmark())).collect();
    for result in broker.configure_topics(&Caller::node(), changes, false).await {
        result?;
    }
    Ok(())
}
