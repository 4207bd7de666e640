//! The ratios to Kafka as an SVG bar chart, those furthest from their goals first.

use maud::html;

use crate::figures::Rounded;

const WIDTH: usize = 860;
const ROW_HEIGHT: usize = 17;
const TOP: usize = 72;
/// Where the axis begins and ends, in pixels and in ratios. It is logarithmic.
const AXIS: [(f64, f64); 2] = [(370.0, 0.5), (800.0, 32.0)];
const MET: &str = "#1a7f64";
const MISSED: &str = "#d9822b";

pub(crate) struct Bar {
    pub(crate) label: String,
    pub(crate) ratio: f64,
    pub(crate) goal: f64,
    pub(crate) is_met: bool,
}

fn x_of(ratio: f64) -> f64 {
    let [(left, least), (right, most)] = AXIS;
    (left + (right - left) * (ratio.clamp(least, most) / least).log(most / least)).round()
}

pub(crate) fn draw(title: &str, mut bars: Vec<Bar>) -> String {
    bars.sort_by(|a, b| (a.ratio / a.goal).total_cmp(&(b.ratio / b.goal)));
    let bottom = TOP + bars.len() * ROW_HEIGHT;
    let (height, even) = (bottom + 12, x_of(1.0));
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) }
            font-family="sans-serif" font-size="12" {
            rect width=(WIDTH) height=(height) fill="white" {}
            text x="12" y="22" font-size="15" font-weight="bold" { (title) }
            text x="12" y="42" {
                "The black mark is the goal: "
                tspan fill=(MET) { "met, or met at the machine's limit" } "; "
                tspan fill=(MISSED) { "missed" } "."
            }
            @for ratio in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0] {
                line x1=(x_of(ratio)) x2=(x_of(ratio)) y1=(TOP) y2=(bottom) stroke="#ddd" {}
                text x=(x_of(ratio)) y=(TOP - 6) text-anchor="middle" { (ratio) "x" }
            }
            @for (row, bar) in bars.iter().enumerate() {
                @let (y, end, goal) = (TOP + row * ROW_HEIGHT, x_of(bar.ratio), x_of(bar.goal));
                text x=(AXIS[0].0 - 8.0) y=(y + 13) text-anchor="end" { (bar.label) }
                rect x=(end.min(even)) y=(y + 3) width=((end - even).abs().max(1.0)) height="11"
                    fill=(if bar.is_met { MET } else { MISSED }) {}
                rect x=(goal - 1.0) y=(y + 1) width="2" height="15" {}
                text x=(end.max(goal) + 6.0) y=(y + 13) { (Rounded(bar.ratio).to_string()) }
            }
        }
    };
    chart.into_string() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_furthest_from_its_goal_comes_first_and_none_leaves_the_axis() {
        let bar = |label: &str, ratio, goal| Bar { label: label.into(), ratio, goal, is_met: true };
        let chart = draw("", vec![bar("near", 1.9, 2.0), bar("far <", 5.0, 10.0)]);
        assert!(chart.find("far &lt;").unwrap() < chart.find("near").unwrap(), "{chart}");
        assert_eq!([0.1, 4.0, 137.0].map(x_of), [370.0, 585.0, 800.0]);
    }
}
