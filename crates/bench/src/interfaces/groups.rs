//! Joining a group, committing, describing it with its lag, and moving its cursors.

use anyhow::Result;
use kafka_protocol::messages::ConsumerGroupDescribeRequest;
use millrace_harness::requests::{EARLIEST, LATEST};
use millrace_harness::{batch_of, text};
use serde_json::{Value, json};

use super::{Bed, Interface, Sheet, call, check_count, check_names, length};
use crate::many::{self, accepted};

/// Until the member has its partitions and their cursors.
const JOIN: &str = "join a group";
const COMMIT: &str = "commit";
const DESCRIBE: &str = "describe a group";
const LEAVE: &str = "leave a group";
const RESET: &str = "reset a group";

pub(super) fn measure(bed: &Bed, sheet: &mut Sheet) -> Result<()> {
    let mut client = bed.client();
    for partitions in [3, 730] {
        let (input, topic) = (&format!("{partitions} partitions"), &format!("shared-{partitions}"));
        let topics = many::create(&mut client, std::slice::from_ref(topic), partitions)?;
        let places = many::places(&topics, partitions);
        many::write(&mut client, &places, places.iter().map(|_| batch_of(&["read", "unread"])))?;
        let mut group = String::new();
        sheet.repeat(Interface::Protocol, input, |round| {
            group = format!("group-{}", round.number);
            many::await_coordinator(&mut client, &group)?;
            let epoch = round.time(JOIN, || {
                let mut answer = client.try_call(1, &many::join(&group, topic))?;
                // Kafka may plan in the background.
                while many::assigned(&answer)? < partitions {
                    answer = client.try_call(1, &many::heartbeat(&group, answer.member_epoch))?;
                }
                many::cursors(&client.try_call(7, &many::ask_cursors(&group))?)?;
                Ok(answer.member_epoch)
            })?;
            let commit = many::commit(&group, topic, partitions, 1)
                .with_member_id(text("member"))
                .with_generation_id_or_member_epoch(epoch);
            round.time(COMMIT, || many::committed(&client.try_call(9, &commit)?))?;
            round.time(DESCRIBE, || {
                let request =
                    ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(&group)]);
                accepted(client.try_call(0, &request)?.groups[0].error_code)?;
                let cursors = many::cursors(&client.try_call(7, &many::ask_cursors(&group))?)?;
                let ends = many::offsets(&mut client, &places, LATEST)?;
                check_count(
                    ends.iter().zip(cursors).filter(|(end, at)| **end - at == 1).count(),
                    partitions,
                )
            })?;
            round.time(LEAVE, || {
                accepted(client.try_call(1, &many::heartbeat(&group, -1))?.error_code)
            })?;
            round.time(RESET, || {
                let start = many::offsets(&mut client, &places, EARLIEST)?[0];
                many::committed(
                    &client.try_call(9, &many::commit(&group, topic, partitions, start))?,
                )
            })
        })?;
        sheet.repeat(Interface::Command, input, |round| {
            let tool = format!("consumer.group.ConsumerGroupCommand --group {group}");
            let (ours, theirs) = (format!("group describe {group}"), format!("{tool} --describe"));
            check_names(&round.time(DESCRIBE, || bed.command(&ours, &theirs, None))?, topic)?;
            let ours = format!("group reset {group} --topic {topic} --to earliest");
            let theirs = format!("{tool} --reset-offsets --topic {topic} --to-earliest --execute");
            round.time(RESET, || bed.command(&ours, &theirs, None)).map(drop)
        })?;
        let Some(web) = bed.web() else { continue };
        sheet.repeat(Interface::Console, input, |round| {
            check_names(&round.time(DESCRIBE, || web.get(&format!("/groups/{group}")))?, topic)
        })?;
        let cursor = |index: usize| json!({"topic": topic, "partition": index, "cursor": 1});
        let cursors = Value::from_iter((0..partitions).map(cursor));
        sheet.repeat(Interface::Http, input, |round| {
            let path = format!("/api/v1/groups/group-{}", round.number);
            let on_group =
                |method, rest, body: &Value| call(web, &format!("{method} {path}{rest}"), body);
            let session = round.time(JOIN, || {
                let new = json!({"name": "c", "topics": [topic]});
                let session = on_group("POST", "/consumers", &new)?["session"].take();
                let beat = json!({"session": session, "holding": []});
                let answer = on_group("POST", "/consumers/c/heartbeat", &beat)?;
                check_count(length(&answer["partitions"]), partitions).map(|()| session)
            })?;
            let commit = json!({"consumer": "c", "session": session, "cursors": cursors});
            round.time(COMMIT, || on_group("PUT", "/cursors", &commit))?;
            let described = round.time(DESCRIBE, || on_group("GET", "", &Value::Null))?;
            check_count(described["lag"].as_u64().unwrap_or_default() as usize, partitions)?;
            round.time(LEAVE, || on_group("DELETE", "/consumers/c", &Value::Null))?;
            let reset = json!({"topic": topic, "to": "earliest"});
            round.time(RESET, || on_group("POST", "/reset", &reset)).map(drop)
        })?;
    }
    Ok(())
}
