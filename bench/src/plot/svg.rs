//! The SVG elements, colours and logarithmic latency axis that all charts share.

use std::fmt::{self, Display, Formatter};

pub const WIDTH: f64 = 900.0;
pub const PLOT_TOP: f64 = 52.0;
pub const LEGEND_LINE_HEIGHT: f64 = 20.0;
pub const GRID_COLOUR: &str = "#e2e2e2";
/// The Okabe-Ito palette, which colour-blind readers can distinguish.
pub const COLOURS: [&str; 7] = ["#009e73", "#d55e00", "#0072b2", "#e69f00", "#cc79a7", "#56b4e9", "#000000"];

/// `Display` writes the chart's SVG elements, in a box of `WIDTH` by `get_height()` at the origin.
pub trait Chart: Display {
    fn get_height(&self) -> f64;
}

pub struct LatencyAxis {
    /// At least two round latencies, in ascending order.
    pub ticks_us: Vec<f64>,
}

impl LatencyAxis {
    /// Encloses `latencies_us`. Ticks are at 1, 2 and 5 times each power of ten if the ratio of the maximum to
    /// the minimum is at most `max_subdivided_ratio`, and otherwise at the powers alone.
    pub fn new(latencies_us: impl Iterator<Item = f64> + Clone, max_subdivided_ratio: f64) -> Self {
        let min_us = latencies_us.clone().reduce(f64::min).unwrap_or(1.0);
        let max_us = latencies_us.fold(1.0, f64::max);
        let factors: &[f64] = if max_us / min_us > max_subdivided_ratio { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let candidates: Vec<_> = (-3..=10)
            .flat_map(|exponent| factors.iter().map(move |factor| factor * 10f64.powi(exponent)))
            .collect();
        let first_index = candidates
            .iter()
            .rposition(|&latency_us| latency_us <= min_us)
            .unwrap_or(0)
            .min(candidates.len() - 2);
        let last_index =
            candidates.iter().position(|&latency_us| latency_us > max_us).unwrap_or(candidates.len() - 1);
        Self { ticks_us: candidates[first_index..=last_index].to_vec() }
    }

    /// Returns the position of `latency_us` on the axis, from 0 to 1.
    pub fn get_position(&self, latency_us: f64) -> f64 {
        let (min_us, max_us) = (self.ticks_us[0], self.ticks_us[self.ticks_us.len() - 1]);
        (latency_us / min_us).max(1.0).log(max_us / min_us).min(1.0)
    }
}

pub fn write_title(f: &mut Formatter<'_>, x: f64, title: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x}" y="30" font-size="17">{}</text>"#, Escaped(title))
}

/// Writes a vertical grid line at `x`, with `label` below it.
pub fn write_x_tick(f: &mut Formatter<'_>, x: f64, plot_bottom: f64, label: &str) -> fmt::Result {
    writeln!(f, r#"<path d="M{x:.1} {PLOT_TOP}V{plot_bottom}" stroke="{GRID_COLOUR}"/>"#)?;
    write_text(f, (x, plot_bottom + 20.0), "middle", label)
}

pub fn write_text(f: &mut Formatter<'_>, (x, y): (f64, f64), anchor: &str, text: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, Escaped(text))
}

/// Rounds to at most three significant digits.
pub fn format_latency(latency_us: f64) -> String {
    let (value, unit) = match latency_us {
        ..999.5 => (latency_us, "µs"),
        ..999_500.0 => (latency_us / 1e3, "ms"),
        _ => (latency_us / 1e6, "s"),
    };
    let scale = if value < 10.0 {
        100.0
    } else if value < 100.0 {
        10.0
    } else {
        1.0
    };
    format!("{} {unit}", (value * scale).round() / scale)
}

/// Escapes text for use inside an SVG or HTML element.
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            // XML cannot represent these characters.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => f.write_str(" "),
            other => other.fmt(f),
        })
    }
}
