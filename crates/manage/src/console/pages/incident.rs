//! Why a group is behind in one partition, with the message and the ways to put it right.

use maud::{Markup, html};
use millrace_access::{Operation, Resource};

use super::message::{message_link, snippet};
use crate::console::kit::*;
use crate::console::link::Link;
use crate::console::visit::Visit;
use crate::model::{Cause, Diagnosis, Group};

pub(super) fn cause_of(diagnosis: &Diagnosis) -> (Tone, &'static str) {
    match diagnosis.cause {
        Cause::Stuck => (Tone::Bad, "Stuck on a message"),
        Cause::Rebalancing => (Tone::Bad, "Rebalancing"),
        Cause::NoConsumers => (Tone::Warn, "No consumers"),
        Cause::OpenTransaction => (Tone::Warn, "Open transaction"),
        Cause::Slow => (Tone::Warn, "Too slow"),
        Cause::Gate => (Tone::Info, "Waits for its ancestors"),
        Cause::CatchingUp => (Tone::Info, "Catching up"),
    }
}

/// Whether to offer a reset or a skip. A share group has no cursors to move.
pub(super) fn may_steer(visit: &Visit, group: &Group, topic: Option<&str>) -> bool {
    group.r#type != "share"
        && visit.may(Operation::Read, Resource::Group(&group.name))
        && topic.is_none_or(|topic| visit.may(Operation::Read, Resource::Topic(topic)))
}

pub(super) fn skip_link(group: &str, topic: &str, partition: i32) -> Link {
    Link::group(group).join("skip").with("topic", topic).with("partition", partition)
}

pub(super) fn incident(visit: &Visit, group: &Group, diagnosis: &Diagnosis) -> Markup {
    let Diagnosis { topic, partition, offset, .. } = diagnosis;
    let (tone, cause) = cause_of(diagnosis);
    let place = html! { "partition " (partition) ", offset " (offset) };
    html! {
        article class={ "card incident " (tone.class()) } {
            header {
                h3 { (name_link(&group.name, Link::group(&group.name))) }
                (badge(tone, cause))
                div.aside { "Lag " b { (counted(group.lag, "message")) } }
            }
            div.finding {
                (facts([
                    ("Since", html! { b { (ago(diagnosis.since)) } " " span.faint { (moment(diagnosis.since)) } }),
                    ("Message", html! {
                        (name_link(topic, Link::topic(topic))) ", "
                        @if visit.may(Operation::Read, Resource::Topic(topic)) {
                            a href=(message_link(topic, *partition, *offset)) { (place) }
                        } @else { (place) }
                    }),
                    ("Why", html! {
                        (text(&diagnosis.explanation))
                        @if let Some(consumer) = &diagnosis.consumer { " " span.faint { "Consumer: " (text(consumer)) } }
                    }),
                    ("What to do", text(&diagnosis.advice)),
                ]))
                @if let Some(message) = &diagnosis.message { (snippet(message)) }
            }
            @if may_steer(visit, group, Some(topic)) {
                footer.actions {
                    @if matches!(diagnosis.cause, Cause::Stuck | Cause::Rebalancing) {
                        (primary_button(Icon::Skip, "Skip this message…", skip_link(&group.name, topic, *partition)))
                    }
                    (button(Icon::Rewind, "Reset…", Link::group(&group.name).join("reset").with("topic", topic)
                        .with_some("partition", (diagnosis.cause == Cause::Stuck).then_some(partition))))
                }
            }
        }
    }
}
