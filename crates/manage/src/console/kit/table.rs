//! Tables, and the ways to search them and to page through them.

use maud::{Markup, html};

use super::{Icon, count};
use crate::console::visit::{Form, PAGE_ROWS};

pub struct Column {
    label: &'static str,
    is_figure: bool,
    note: Option<&'static str>,
}

pub const fn words(label: &'static str) -> Column {
    Column { label, is_figure: false, note: None }
}

/// Its cells are `td.figure`.
pub const fn figure(label: &'static str) -> Column {
    Column { label, is_figure: true, note: None }
}

impl Column {
    /// The note stands below the table.
    pub const fn noted(self, note: &'static str) -> Self {
        Self { note: Some(note), ..self }
    }
}

/// Without rows, it is `otherwise`.
pub fn table(columns: &[Column], rows: Markup, otherwise: Markup) -> Markup {
    if rows.0.is_empty() {
        return otherwise;
    }
    html! {
        div.scroll {
            table {
                thead { tr {
                    @for column in columns {
                        th.figure[column.is_figure] scope="col" title=[column.note] { (column.label) }
                    }
                } }
                tbody { (rows) }
            }
        }
        @if columns.iter().any(|column| column.note.is_some()) {
            p.notes {
                @for column in columns {
                    @if let Some(note) = column.note { span { b { (column.label) } " " (note) } " " }
                }
            }
        }
    }
}

/// By name, and by whatever fields are in `more`.
pub fn search_bar(form: &Form, more: Markup) -> Markup {
    html! {
        form.filters role="search" {
            (form.field("search", "Search").search().example("Part of a name"))
            (more)
            button.button { (Icon::Search) "Search" }
        }
    }
}

/// For a list whose token is in the field `page`.
pub fn pager(form: &Form, next: Option<String>) -> Markup {
    let is_first = form.exact("page").is_none();
    html! {
        @if !is_first || next.is_some() {
            nav.pager aria-label="Pages" {
                @if !is_first { a.button href=(form.here().without("page")) { "First page" } }
                @if let Some(next) = next {
                    a.button rel="next" href=(form.here().with("page", next)) { "Next page" }
                }
            }
        }
    }
}

/// One page of rows that are all at hand, and its pager. The field `key` holds the first row's index.
pub fn window<'a, T>(form: &Form, key: &str, rows: &'a [T]) -> (&'a [T], Markup) {
    let (size, asked) = (PAGE_ROWS.get(), form.parse::<usize>(key).ok().flatten());
    let start = asked.filter(|start| *start < rows.len()).unwrap_or(0);
    let end = rows.len().min(start + size);
    let pager = html! {
        @if end - start < rows.len() {
            nav.pager aria-label="Pages" {
                span { (count(start + 1)) " to " (count(end)) " of " (count(rows.len())) }
                @if start > 0 {
                    a.button href=(form.here().with(key, start.saturating_sub(size))) { "Previous page" }
                }
                @if end < rows.len() { a.button href=(form.here().with(key, end)) { "Next page" } }
            }
        }
    };
    (&rows[start..end], pager)
}
