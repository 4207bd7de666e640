//! Printing, with errors where `println!` would panic on a closed pipe.
//!
//! Names, keys and values come from any client, so nothing printed here can steer a terminal.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

pub fn line(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", harmless(&text.to_string(), true))?)
}

/// A remark on standard error. If that is closed there is nobody left to tell.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", harmless(&text.to_string(), true));
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut table = Table::new();
    let rows = rows.into_iter().map(|row| row.map(|cell| inline(&cell)));
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

/// Another's text, for use within a line.
pub fn inline(text: &str) -> String {
    harmless(text, false)
}

/// Spells control characters, and those that turn text around, as JSON does. So JSON keeps its meaning.
fn harmless(text: &str, keeps_lines: bool) -> String {
    let mut out = String::with_capacity(text.len());
    for next in text.chars() {
        let turns = matches!(next, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match next {
            '\n' if keeps_lines => out.push(next),
            '\n' | '\r' | '\t' => out.extend(next.escape_default()),
            _ if next.is_control() || turns => out += &format!("\\u{:04x}", u32::from(next)),
            _ => out.push(next),
        }
    }
    out
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// "a=1,b=2".
pub fn tags(tags: &BTreeMap<String, String>) -> String {
    Vec::from_iter(tags.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
}

pub fn rate(bytes_per_second: f64) -> String {
    format!("{}/s", size(bytes_per_second.round() as u64))
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// "1 message", "2 messages".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn numbers(numbers: &[i32], separator: &str) -> String {
    Vec::from_iter(numbers.iter().map(i32::to_string)).join(separator)
}

/// For a table, which is as wide as its longest cell.
pub fn shortened(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
