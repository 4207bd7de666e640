//! The charts of traffic, lag and disk, which several pages share.

use maud::{Markup, html};

use super::Reply;
use crate::console::kit::*;
use crate::console::visit::{Form, Visit};
use crate::model::{History, HistoryPoint, HistoryQuery, Traffic};

const PERIODS: [(u32, &str); 3] = [(15, "15 min"), (60, "1 hour"), (360, "6 hours")];
const DEFAULT_MINUTES: u32 = 360;

type Line = (&'static str, fn(&HistoryPoint) -> f64);

/// Over the period that [`period`] has chosen.
pub(super) async fn history(visit: &Visit, subject: HistoryQuery) -> Reply<History> {
    let minutes = visit.form.parse("minutes")?;
    visit.history(HistoryQuery { minutes, ..subject }).await
}

pub(super) fn period(form: &Form) -> Markup {
    let chosen = form.parse("minutes").ok().flatten().unwrap_or(DEFAULT_MINUTES);
    html! {
        div.section id="history" {
            h2 { "History" }
            nav.segments aria-label="Period" {
                @for (minutes, label) in PERIODS {
                    a href={ (form.here().with("minutes", minutes)) "#history" }
                        aria-current=[(minutes == chosen).then_some("true")] { (label) }
                }
            }
        }
    }
}

/// Three of the figures in a `dl.stats`.
pub(super) fn rates(traffic: &Traffic) -> Markup {
    html! {
        (stat("Messages in", per_second(traffic.messages_in_per_second)))
        (stat("Bytes in", rate(traffic.bytes_in_per_second)))
        (stat("Bytes out", rate(traffic.bytes_out_per_second)))
    }
}

pub(super) fn traffic(history: &History) -> Markup {
    let lines: [Line; 2] =
        [("In", |it| it.bytes_in_per_second), ("Out", |it| it.bytes_out_per_second)];
    plot("Traffic", Unit::BytesPerSecond, history, &lines)
}

pub(super) fn lag(history: &History) -> Markup {
    plot("Lag", Unit::Messages, history, &[("Messages", |it| it.lag as f64)])
}

pub(super) fn stored(history: &History) -> Markup {
    plot("Disk", Unit::Bytes, history, &[("Stored", |it| it.stored_bytes as f64)])
}

fn plot(title: &str, unit: Unit, history: &History, lines: &[Line]) -> Markup {
    let times = Vec::from_iter(history.points.iter().map(|point| point.time));
    let series = lines.iter().map(|&(label, value)| Series {
        label,
        values: history.points.iter().map(value).collect(),
    });
    chart(title, unit, &times, &Vec::from_iter(series))
}
