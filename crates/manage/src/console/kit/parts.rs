//! Cards, badges, buttons and notices.

use std::collections::BTreeMap;

use maud::{Markup, Render, html};

use super::{Icon, text};
use crate::console::link::Link;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Info,
    Good,
    Plain,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Warn => "warn",
            Self::Info => "info",
            Self::Good => "good",
            Self::Plain => "neutral",
        }
    }

    /// So that colour is never the only sign.
    pub fn icon(self) -> Icon {
        match self {
            Self::Bad | Self::Warn => Icon::Warning,
            Self::Good => Icon::Check,
            Self::Info | Self::Plain => Icon::Info,
        }
    }
}

pub fn badge(tone: Tone, words: &str) -> Markup {
    html! { span class={ "badge " (tone.class()) } { (words) } }
}

pub fn notice(tone: Tone, content: Markup) -> Markup {
    let role = if tone == Tone::Bad { "alert" } else { "status" };
    html! { div class={ "notice " (tone.class()) } role=(role) { (tone.icon()) div { (content) } } }
}

pub fn button(icon: Icon, label: &str, link: Link) -> Markup {
    html! { a.button href=(link) { (icon) (label) } }
}

pub fn primary_button(icon: Icon, label: &str, link: Link) -> Markup {
    html! { a.button.primary href=(link) { (icon) (label) } }
}

pub fn name_link(name: &str, link: Link) -> Markup {
    let shown = if name.trim().is_empty() { format!("{name:?}") } else { name.to_owned() };
    html! { a.name href=(link) { (text(&shown)) } }
}

pub fn card(title: &str, content: Markup) -> Markup {
    card_with(title, html! {}, content)
}

/// `aside` stands opposite the title.
pub fn card_with(title: &str, aside: Markup, content: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } div.aside { (aside) } } (content) } }
}

/// One of the figures in a `dl.stats`.
pub fn stat(label: &str, value: impl Render) -> Markup {
    html! { div { dt { (label) } dd { (value) } } }
}

pub fn facts<const N: usize>(facts: [(&str, Markup); N]) -> Markup {
    html! { dl.facts { @for (label, value) in facts { dt { (label) } dd { (value) } } } }
}

/// Stands where a list has nothing to show.
pub fn empty(icon: Icon, title: &str, advice: &str) -> Markup {
    html! { div.empty { (icon) strong { (title) } p { (advice) } } }
}

/// Each leads to what else in `list` has the tag.
pub fn tag_links(tags: &BTreeMap<String, String>, list: &'static str) -> Markup {
    html! {
        @for (key, value) in tags {
            a.tag href=(Link::to(list).with("tag", format!("{key}:{value}"))) {
                span { (text(key)) ":" } (text(value))
            }
        }
    }
}
