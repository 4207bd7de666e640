//! Charts over time, and bars. They are SVG, since the policy allows no inline style.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{bytes, count, rate};

/// Of the drawing's coordinates. It is stretched to its box, and the labels are outside it.
const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 120.0;

#[derive(Clone, Copy)]
pub enum Unit {
    Messages,
    Bytes,
    BytesPerSecond,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Messages => count(value.round() as u64),
            Self::Bytes => bytes(value as u64),
            Self::BytesPerSecond => rate(value),
        }
    }

    /// A round number to end the axis with, whose half is whole too.
    fn ceiling(self, peak: f64) -> f64 {
        let peak = peak.max(2.0);
        let base: f64 = if matches!(self, Self::Messages) { 10.0 } else { 1024.0 };
        let unit = base.powf(peak.log(base).floor());
        let step = unit * 10_f64.powf((peak / unit).log10().floor());
        let step = if step < 2.0 { 2.0 } else { step };
        (peak / step).ceil() * step
    }
}

/// Has a value for each of the chart's times.
pub struct Series {
    pub label: &'static str,
    pub values: Vec<f64>,
}

/// `times` are evenly spaced, oldest first.
pub fn chart(title: &str, unit: Unit, times: &[Timestamp], series: &[Series]) -> Markup {
    let peak = series.iter().flat_map(|it| &it.values).copied().fold(0.0, f64::max);
    let (top, step) = (unit.ceiling(peak), WIDTH / times.len().saturating_sub(1).max(1) as f64);
    let line = |series: &Series| {
        let points = series.values.iter().enumerate().map(|(index, value)| {
            format!("{:.1},{:.1}", index as f64 * step, HEIGHT * (1.0 - value / top))
        });
        Vec::from_iter(points).join(" ")
    };
    let reading = |index: usize| {
        let values = series.iter().filter_map(|it| Some((it.label, *it.values.get(index)?)));
        Vec::from_iter(values.map(|(label, value)| format!("{label} {}", unit.show(value))))
            .join(", ")
    };
    html! {
        figure.card.chart {
            figcaption {
                h2 { (title) }
                @for (number, it) in series.iter().enumerate() {
                    @if let Some(last) = it.values.last() {
                        span class={ "legend series-" (number) } { (it.label) " " b { (unit.show(*last)) } }
                    }
                }
            }
            @if let [first, .., last] = times {
                div.plot {
                    div.values { @for value in [top, top / 2.0, 0.0] { span { (unit.show(value)) } } }
                    svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                        aria-label={ (title) ", at most " (unit.show(peak)) } {
                        @for y in [0.0, HEIGHT / 2.0, HEIGHT] { line x1="0" x2=(WIDTH) y1=(y) y2=(y) {} }
                        @for (number, points) in series.iter().map(line).enumerate() {
                            g class={ "series-" (number) } {
                                polygon points={ "0," (HEIGHT) " " (points) " " (WIDTH) "," (HEIGHT) } {}
                                polyline points=(points) {}
                            }
                        }
                        @for (index, time) in times.iter().enumerate() {
                            rect x=(format!("{:.1}", (index as f64 - 0.5) * step)) width=(format!("{step:.1}"))
                                height=(HEIGHT) { title { (time.strftime("%H:%M:%S UTC: ")) (reading(index)) } }
                        }
                    }
                    div.times {
                        span { (first.strftime("%H:%M:%S")) }
                        span { (last.strftime("%H:%M:%S UTC")) }
                    }
                }
            } @else {
                p.unplotted { "Nothing is recorded yet." }
            }
        }
    }
}

/// A bar that is filled to `part` of `whole`. The figure must stand beside it.
pub fn meter(part: f64, whole: f64) -> Markup {
    let percent = if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 };
    html! {
        svg.meter aria-hidden="true" { rect width=(format!("{percent:.1}%")) height="100%" rx="3" {} }
    }
}

#[cfg(test)]
mod tests {
    use super::Unit;

    #[test]
    fn an_axis_ends_at_a_round_number_above_the_peak() {
        let messages = [0.0, 7.0, 45.0, 1234.0].map(|peak| Unit::Messages.ceiling(peak));
        assert_eq!(messages, [2.0, 8.0, 50.0, 2000.0]);
        assert_eq!(Unit::Bytes.ceiling(350.0 * 1024.0), 400.0 * 1024.0);
    }
}
