//! Browsing, finding, tailing and sending a topic's messages.

use std::collections::BTreeMap;

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};
use millrace_access::{Operation, Resource};
use millrace_broker::Flow;

use super::Reply;
use super::message::{LISTED_BYTES, details, inline, message_link, read};
use super::topic::{below, frame};
use crate::console::kit::*;
use crate::console::link::{Done, Link, Named};
use crate::console::visit::{Form, PAGE_ROWS, Visit};
use crate::error::ApiError;
use crate::model::{
    Acks, Header, Message, MessageQuery, NewMessage, NewMessages, Payload, Position, Positions,
    Topic,
};

/// How long one step of a tail waits for a message, and so how late it may notice a new partition.
const TAIL_WAIT_SECONDS: f64 = 3.0;

/// With `after`, this is a step of a tail: it waits for messages after those positions. The script
/// takes the rows and the next step's address from the page.
pub(super) async fn browse(Named(name): Named, visit: Visit) -> Reply {
    visit.require(Operation::Read, Resource::Topic(&name))?;
    let (form, topic) = (&visit.form, visit.describe_topic(&name).await?);
    let (page, filters) = (frame(&visit, &topic, "Messages"), filters(form));
    let found = async { read(&visit, &name, &query(form, &topic)?).await };
    let (mut found, _room) = match found.await {
        Ok(found) => found,
        Err(error) => return Ok(page.body(filters).refused(error)),
    };
    let reached = String::from(found.next_positions);
    let is_tailing = form.raw("after").is_some();
    if is_tailing {
        found.messages.sort_by_key(|message| message.time);
    }
    let after = if is_tailing { reached.clone() } else { ends(form, &topic)? };
    let step = Link::topic(&name).join("messages").with("after", after);
    let step =
        step.with_some("partition", form.text("partition")).with_some("key", form.exact("key"));
    let tail = html! {
        span role="status" data-tail-status {}
        button.button.scripted type="button" aria-pressed="false" data-tail=(step) { (Icon::Play) "Tail" }
    };
    let list = html! {
        div.messages {
            div.columns aria-hidden="true" { span { "Time" } span { "Partition" } span { "Offset" } span { "Key" } span { "Value" } }
            div data-messages { @for message in &found.messages { (row(&name, message)) } }
            @if found.messages.is_empty() && found.at_end {
                (empty(Icon::Message, "No messages", "There are none here, or none that match."))
            } @else if found.messages.is_empty() {
                (empty(Icon::Search, "None so far", "One search looks at only so much. The next page goes on from there."))
            }
        }
        (pager(form, (!found.at_end).then_some(reached)))
    };
    Ok(page.body(html! { (filters) (card_with("Messages", tail, list)) }))
}

fn filters(form: &Form) -> Markup {
    html! {
        form.filters role="search" {
            (form.field("key", "Key").search().example("Any"))
            (form.field("partition", "Partition").number().example("All"))
            (form.field("offset", "From offset").number())
            (form.field("time", "From time (UTC)").time())
            (form.field("order", "Order").choice([("newest", "Backwards"), ("oldest", "Forwards")]))
            button.button { (Icon::Search) "Find" }
        }
    }
}

fn query(form: &Form, topic: &Topic) -> Reply<MessageQuery> {
    let common =
        MessageQuery { key: form.exact("key"), limit: Some(PAGE_ROWS), ..MessageQuery::default() };
    if let Some(after) = positions(form, "after")? {
        // A partition that was made since the tail began is read from its start.
        let known = BTreeMap::from_iter(after.0.iter().map(|at| (at.partition, at.offset)));
        let positions = Some(tailed(form, topic, |id, _| known.get(&id).copied())?);
        return Ok(MessageQuery { positions, wait_seconds: Some(TAIL_WAIT_SECONDS), ..common });
    }
    let newest_first = Some(form.raw("order") != Some("oldest"));
    Ok(match positions(form, "page")? {
        Some(page) => MessageQuery { positions: Some(page), newest_first, ..common },
        None => {
            let (partition, offset) = (form.parse("partition")?, form.parse("offset")?);
            MessageQuery { partition, offset, time: form.time("time")?, newest_first, ..common }
        }
    })
}

fn positions(form: &Form, name: &str) -> Reply<Option<Positions>> {
    form.text(name).map(Positions::try_from).transpose().map_err(ApiError::bad_request)
}

fn ends(form: &Form, topic: &Topic) -> Reply<String> {
    tailed(form, topic, |_, end| end).map(String::from)
}

/// A place in each partition that a tail follows. `offset` is given its id and its end.
fn tailed(
    form: &Form,
    topic: &Topic,
    offset: impl Fn(i32, Option<i64>) -> Option<i64>,
) -> Reply<Positions> {
    let only: Option<i32> = form.parse("partition")?;
    let followed = topic
        .partitions
        .iter()
        .filter(|it| !it.replicas.is_empty() && only.is_none_or(|id| id == it.id));
    let places = followed.map(|it| Position {
        partition: it.id,
        offset: offset(it.id, it.latest_offset).unwrap_or(0),
    });
    Ok(Positions(places.collect()))
}

fn row(topic: &str, message: &Message) -> Markup {
    let Message { partition, offset, .. } = *message;
    html! {
        details id={ "message-" (partition) "-" (offset) } {
            summary.columns {
                span { (maybe(message.time.map(moment))) }
                span { (partition) }
                span { (offset) }
                span { (inline(message.readable_key())) }
                span { (inline(message.readable_value())) }
            }
            div.opened {
                (details(message, LISTED_BYTES))
                a href=(message_link(topic, partition, offset)) { "Open this message" }
            }
        }
    }
}

pub(super) async fn send(Named(name): Named, visit: Visit) -> Reply<Response> {
    visit.require(Operation::Write, Resource::Topic(&name))?;
    let form = &visit.form;
    let encodings =
        [("text", "Text"), ("base64", "Base64, for any bytes"), ("null", "Null, a tombstone")];
    let fields = html! {
        div.pair {
            (form.field("key", "Key").example("None").focused())
            (form.field("partition", "Partition").number().example("By the key"))
        }
        (form.field("value", "Value").area(8))
        (form.field("encoding", "The value is").choice(encodings))
        (form.field("headers", "Headers").area(2).hint("One key=value on each line."))
    };
    let page = below(&name, "Send a message").body(save_form(fields, "Send", Link::topic(&name)));
    visit
        .answer(page, async {
            let new = NewMessages { acks: Acks::All, messages: vec![new_message(form)?] };
            let turn = visit.await_quota(Flow::Produce).await?;
            visit.write_messages(&visit.api, &turn, &name, &new).await?;
            let may_read = visit.may(Operation::Read, Resource::Topic(&name));
            Ok(Link::topic(&name)
                .join(if may_read { "messages" } else { "send" })
                .after(Done::Sent))
        })
        .await
}

fn new_message(form: &Form) -> Reply<NewMessage> {
    let typed = form.lines("value");
    let value = match form.raw("encoding") {
        Some("null") if typed.is_empty() => None,
        Some("null") => return Err(ApiError::bad_request("A tombstone has no value. Clear it.")),
        Some("base64") => {
            let decoded = BASE64_STANDARD.decode(String::from_iter(typed.split_whitespace()));
            Some(
                decoded
                    .map_err(|why| ApiError::bad_request(format!("value: bad base64: {why}")))?,
            )
        }
        _ => Some(typed.into_bytes()),
    };
    let headers = form.pairs("headers", '=')?.into_iter();
    Ok(NewMessage {
        key: form.exact("key").map(|key| Payload(key.into_bytes())),
        value: value.map(Payload),
        headers: headers
            .map(|(key, value)| Header { key, value: Some(Payload(value.into_bytes())) })
            .collect(),
        partition: form.parse("partition")?,
    })
}
