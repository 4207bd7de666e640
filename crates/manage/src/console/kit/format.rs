//! Names, numbers and times, as people read them.

use std::fmt::Display;

use bytesize::ByteSize;
use jiff::Timestamp;
use maud::{Markup, html};

/// Something that a user wrote, or a sentence that quotes it. It cannot reorder what stands around it.
pub fn text(text: &str) -> Markup {
    html! { bdi { (visible(text)) } }
}

/// Spells out the characters that would hide, or turn their neighbours around.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for next in text.chars() {
        let is_formatting = matches!(next, '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}'
            | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
        if is_formatting || next.is_control() && !matches!(next, '\n' | '\t') {
            shown += &format!("‹U+{:04X}›", u32::from(next));
        } else {
            shown.push(next);
        }
    }
    shown
}

/// A whole number, with its thousands set apart. Offsets are shown without, to be copied.
pub fn count(number: impl Display) -> String {
    let mut digits = number.to_string();
    let (mut end, sign) = (digits.len(), usize::from(digits.starts_with('-')));
    while end > 3 + sign {
        end -= 3;
        digits.insert(end, ',');
    }
    digits
}

/// Such as `1 topic` or `2 topics`.
pub fn counted(number: impl Display, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn bytes(bytes: u64) -> String {
    ByteSize(bytes).to_string().replace(".0 ", " ")
}

pub fn rate(bytes_per_second: f64) -> String {
    format!("{}/s", bytes(bytes_per_second.round() as u64))
}

pub fn per_second(events: f64) -> String {
    if (0.05..9.95).contains(&events) {
        format!("{events:.1}/s")
    } else {
        format!("{}/s", count(events.round() as u64))
    }
}

pub fn duration(seconds: i64) -> String {
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..60 => format!("{} s", seconds.max(0)),
        60..3600 => format!("{minutes} min {} s", seconds % 60),
        3600..86_400 => format!("{hours} h {} min", minutes % 60),
        _ => format!("{} d {} h", count(hours / 24), hours % 24),
    }
}

pub fn moment(time: Timestamp) -> Markup {
    html! { time datetime=(time) title=(time) { (time.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

pub fn ago(time: Timestamp) -> Markup {
    let seconds = Timestamp::now().as_second() - time.as_second();
    html! { time datetime=(time) title=(time) { (duration(seconds)) " ago" } }
}

/// A dash stands for what is unknown or absent.
pub fn maybe(value: Option<impl maud::Render>) -> Markup {
    html! { @if let Some(value) = value { (value) } @else { span.faint { "–" } } }
}

pub fn id_list(ids: &[i32]) -> Markup {
    let list = Vec::from_iter(ids.iter().map(i32::to_string)).join(", ");
    maybe(Some(list).filter(|list| !list.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_durations_have_two_units() {
        let counts = [0, 999, 1000, -999, -1_234_567].map(count);
        assert_eq!(counts, ["0", "999", "1,000", "-999", "-1,234,567"]);
        let durations = [-1, 59, 61, 3660, 90_000].map(duration);
        assert_eq!(durations, ["0 s", "59 s", "1 min 1 s", "1 h 1 min", "1 d 1 h"]);
    }

    #[test]
    fn text_shows_what_would_hide_or_reorder() {
        let shown = text("<b>a\u{202e}b\0שלום").into_string();
        assert_eq!(shown, "<bdi>&lt;b&gt;a‹U+202E›b‹U+0000›שלום</bdi>");
    }
}
