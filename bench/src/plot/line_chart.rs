//! A line chart in SVG, with latency on a logarithmic y axis.

use std::fmt::{self, Display, Formatter};

use super::svg::{
    COLOURS, Chart, GRID_COLOUR, LEGEND_LINE_HEIGHT, LatencyAxis, PLOT_TOP, WIDTH, format_latency,
    write_text, write_title, write_x_tick,
};

const PLOT_LEFT: f64 = 76.0;
const PLOT_RIGHT: f64 = WIDTH - 40.0;
const PLOT_BOTTOM: f64 = 412.0;
const LEGEND_TOP: f64 = PLOT_BOTTOM + 68.0;
const MAX_SUBDIVIDED_RATIO: f64 = 5000.0;

/// Distinguishes series that have the same colour.
const DASH_PATTERNS: [&str; 3] = ["none", "7 4", "2 3"];

pub struct Point {
    pub x: f64,
    pub latency_us: f64,
    pub marker: Marker,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Marker {
    None,
    Solid,
    Hollow,
}

pub struct Series {
    pub label: String,
    pub points: Vec<Point>,
}

pub struct LineChart {
    pub title: String,
    pub x_title: String,
    /// Values and labels, ascending from 0 to the end of the axis.
    pub x_ticks: Vec<(f64, String)>,
    pub series: Vec<Series>,
}

impl Chart for LineChart {
    fn get_height(&self) -> f64 {
        LEGEND_TOP + LEGEND_LINE_HEIGHT * self.series.len() as f64
    }
}

impl Display for LineChart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let points = self.series.iter().flat_map(|series| &series.points);
        let y_axis = LatencyAxis::new(points.map(|point| point.latency_us), MAX_SUBDIVIDED_RATIO);
        let x_max = self.x_ticks.last().map_or(1.0, |tick| tick.0);
        let to_svg_x = |x: f64| PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * x / x_max;
        let to_svg_y =
            |latency_us: f64| PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * y_axis.get_position(latency_us);

        write_title(f, PLOT_LEFT, &self.title)?;
        for &latency_us in &y_axis.ticks_us {
            writeln!(
                f,
                r#"<path d="M{PLOT_LEFT} {:.1}H{PLOT_RIGHT}" stroke="{GRID_COLOUR}"/>"#,
                to_svg_y(latency_us)
            )?;
            write_text(f, (PLOT_LEFT - 8.0, to_svg_y(latency_us) + 4.0), "end", &format_latency(latency_us))?;
        }
        for (x, label) in &self.x_ticks {
            write_x_tick(f, to_svg_x(*x), PLOT_BOTTOM, label)?;
        }
        write_text(f, (PLOT_LEFT.midpoint(PLOT_RIGHT), PLOT_BOTTOM + 42.0), "middle", &self.x_title)?;

        for (series_index, series) in self.series.iter().enumerate() {
            let (colour, dashes) = (
                COLOURS[series_index % COLOURS.len()],
                DASH_PATTERNS[series_index / COLOURS.len() % DASH_PATTERNS.len()],
            );
            let stroke_attributes =
                format!(r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#);
            write!(f, r#"<polyline {stroke_attributes} stroke-linejoin="round" points=""#)?;
            series.points.iter().try_for_each(|point| {
                write!(f, "{:.1},{:.1} ", to_svg_x(point.x), to_svg_y(point.latency_us))
            })?;
            writeln!(f, r#""/>"#)?;
            for point in series.points.iter().filter(|point| point.marker != Marker::None) {
                let (x, y, fill) = (
                    to_svg_x(point.x),
                    to_svg_y(point.latency_us),
                    if point.marker == Marker::Solid { colour } else { "white" },
                );
                writeln!(f, r#"<circle cx="{x:.1}" cy="{y:.1}" r="4" fill="{fill}" stroke="{colour}"/>"#)?;
            }
            let y = LEGEND_TOP + LEGEND_LINE_HEIGHT * series_index as f64;
            writeln!(f, r#"<path d="M{PLOT_LEFT} {}h28" {stroke_attributes}/>"#, y - 4.0)?;
            write_text(f, (PLOT_LEFT + 36.0, y), "start", &series.label)?;
        }
        Ok(())
    }
}
