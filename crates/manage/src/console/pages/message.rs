//! One message. JSON is formatted, text is text, and other bytes are shown in hexadecimal.

use std::num::NonZeroUsize;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use millrace_access::{Operation, Resource};
use millrace_broker::Flow;
use tokio::sync::OwnedSemaphorePermit;

use super::Reply;
use super::topic::below;
use crate::console::kit::*;
use crate::console::link::{Link, Named};
use crate::console::visit::Visit;
use crate::error::ApiError;
use crate::model::{Decoding, Message, MessagePage, MessageQuery, Payload};
use crate::read::holding;

/// How much of a payload is shown on one line, among other messages, and on its own page.
const INLINE_BYTES: usize = 160;
pub(super) const LISTED_BYTES: usize = 2 << 10;
const PAGE_BYTES: usize = 256 << 10;

type Room = Option<OwnedSemaphorePermit>;

pub(super) fn message_link(topic: &str, partition: i32, offset: i64) -> Link {
    Link::topic(topic).join("message").with("partition", partition).with("offset", offset)
}

/// Reads under the caller's quota.
pub(super) async fn read(
    visit: &Visit,
    topic: &str,
    query: &MessageQuery,
) -> Reply<(MessagePage, Room)> {
    let turn = visit.await_quota(Flow::Fetch).await?;
    let query = MessageQuery { decode: Some(true), ..query.clone() };
    let (page, room) = visit.read_messages(&visit.api, &turn, topic, &query).await?;
    let payloads = page.messages.iter().flat_map(|it| it.key.iter().chain(&it.value));
    turn.charge(payloads.map(|payload| payload.len()).sum());
    Ok((page, room))
}

async fn requested(visit: &Visit, topic: &str) -> Reply<(Message, Room)> {
    visit.require(Operation::Read, Resource::Topic(topic))?;
    let (partition, offset): (i32, i64) =
        (visit.form.need("partition")?, visit.form.need("offset")?);
    let query = MessageQuery {
        partition: Some(partition),
        offset: Some(offset),
        limit: Some(NonZeroUsize::MIN),
        ..MessageQuery::default()
    };
    let (mut page, room) = read(visit, topic, &query).await?;
    let message =
        page.messages.pop().filter(|message| message.offset == offset).ok_or_else(|| {
            let detail =
                format!("Partition {partition} has no committed message at offset {offset}.");
            ApiError::new(StatusCode::NOT_FOUND, detail)
        })?;
    Ok((message, room))
}

pub(super) async fn show(Named(name): Named, visit: Visit) -> Reply {
    let (message, _room) = requested(&visit, &name).await?;
    let Message { partition, offset, .. } = message;
    let at = |page: &str| {
        Link::topic(&name).join(page).with("partition", partition).with("offset", offset)
    };
    let actions = html! {
        (button(Icon::Message, "Browse from here", at("messages").with("order", "oldest")))
        @if message.value.is_some() { (button(Icon::Scroll, "Download the value", at("value"))) }
    };
    let page = below(&name, format!("Partition {partition}, offset {offset}")).actions(actions);
    Ok(page.body(html! { section.card.padded { (details(&message, PAGE_BYTES)) } }))
}

pub(super) async fn download(Named(name): Named, visit: Visit) -> Reply<Response> {
    let (Message { partition, offset, value, .. }, room) = requested(&visit, &name).await?;
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"message-{partition}-{offset}.bin\"")),
    ];
    Ok((headers, holding(value.map(|value| value.0).unwrap_or_default(), room)).into_response())
}

/// All of a message, with about `limit` bytes for each of its value and its headers.
pub(super) fn details(message: &Message, limit: usize) -> Markup {
    let most_headers = limit / INLINE_BYTES;
    let headers = html! {
        @for header in message.headers.iter().take(most_headers) {
            div { (inline(Some(&Payload::from(header.key.as_bytes())))) " = " (inline(header.value.as_ref())) }
        }
        @if message.headers.len() > most_headers { span.faint { (count(message.headers.len() - most_headers)) " more" } }
        @if message.headers.is_empty() { span.faint { "none" } }
    };
    facts([
        ("Time", maybe(message.time.map(moment))),
        (
            "Key",
            html! { (excerpt(message.readable_key(), limit / 4)) (schema_note(message.decoded_key.as_ref())) },
        ),
        ("Headers", headers),
        (
            "Value",
            html! { (block(message.readable_value(), limit)) (schema_note(message.decoded_value.as_ref())) },
        ),
    ])
}

fn schema_note(decoding: Option<&Decoding>) -> Markup {
    let Some(Decoding { schema_id, error, .. }) = decoding else { return html! {} };
    let schema =
        html! { a href=(Link::to("/schemas").with("id", schema_id)) { "schema " (schema_id) } };
    html! {
        div { small {
            @if let Some(error) = error { "It does not fit " (schema) ": " (text(error)) } @else { "Decoded by " (schema) }
        } }
    }
}

/// The key and the start of the value.
pub(super) fn snippet(message: &Message) -> Markup {
    html! { div.snippet { p { "Key " (inline(message.key.as_ref())) } (block(message.value.as_ref(), LISTED_BYTES)) } }
}

pub(super) fn inline(payload: Option<&Payload>) -> Markup {
    excerpt(payload, INLINE_BYTES)
}

fn excerpt(payload: Option<&Payload>, limit: usize) -> Markup {
    let Some(Payload(all)) = payload else { return html! { span.faint { "null" } } };
    html! {
        @match str::from_utf8(all) {
            Ok("") => { span.faint { "empty" } }
            Ok(words) => { code { (text(start(words, limit))) @if all.len() > limit { "…" } } }
            Err(_) => {
                (badge(Tone::Plain, "bytes")) " "
                code { (hex(&all[..all.len().min(limit / 3)])) @if all.len() > limit / 3 { "…" } }
            }
        }
    }
}

fn block(payload: Option<&Payload>, limit: usize) -> Markup {
    let Some(payload) = payload.filter(|payload| !payload.is_empty()) else {
        return inline(payload);
    };
    let json = Some(payload).filter(|it| it.len() <= PAGE_BYTES).and_then(Payload::formatted);
    let (kind, content, is_cut) = match (&json, str::from_utf8(&payload.0)) {
        (Some(json), _) => ("JSON", coloured(start(json, limit)), json.len() > limit),
        (None, Ok(words)) => ("Text", text(start(words, limit)), words.len() > limit),
        (None, Err(_)) => {
            let shown = &payload.0[..payload.len().min(limit / 3)];
            let dump = html! { @for line in shown.chunks(16) { (hex(line)) "\n" } };
            ("Bytes, in hexadecimal", dump, shown.len() < payload.len())
        }
    };
    html! {
        pre { (content) }
        small { (kind) ", " (bytes(payload.len() as u64)) @if is_cut { ". Only the start is shown." } }
    }
}

/// Sets the keys apart in JSON that has one member on each line.
fn coloured(json: &str) -> Markup {
    html! {
        @for line in json.lines() {
            @if let Some((key, value)) = line.split_once("\": ") {
                span.json-key { (visible(key)) "\":" } " " (text(value))
            } @else { (text(line)) }
            "\n"
        }
    }
}

fn start(words: &str, limit: usize) -> &str {
    &words[..words.floor_char_boundary(limit)]
}

fn hex(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(" ")
}
