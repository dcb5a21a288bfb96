//! A grouped horizontal bar chart in SVG, with latency on a logarithmic x axis.

use std::fmt::{self, Display, Formatter};

use super::svg::{
    COLOURS, Chart, LEGEND_LINE_HEIGHT, LatencyAxis, PLOT_TOP, WIDTH, format_latency, write_text,
    write_title, write_x_tick,
};

const TITLE_LEFT: f64 = 16.0;
const PLOT_LEFT: f64 = 250.0;
const PLOT_RIGHT: f64 = WIDTH - 70.0;
const BAR_HEIGHT: f64 = 12.0;
const BAR_PITCH: f64 = BAR_HEIGHT + 1.0;
const GROUP_GAP: f64 = 12.0;
const LEGEND_OFFSET: f64 = 48.0;
const MAX_SUBDIVIDED_RATIO: f64 = 100.0;

pub struct BarSeries {
    pub label: String,
    /// One for each group, or `None` if the series has no result for it.
    pub latencies_us: Vec<Option<f64>>,
}

pub struct BarChart {
    pub title: String,
    pub group_labels: Vec<String>,
    pub series: Vec<BarSeries>,
}

impl BarChart {
    fn get_group_top(&self, group_index: usize) -> f64 {
        PLOT_TOP + (BAR_PITCH * self.series.len() as f64 + GROUP_GAP) * group_index as f64
    }

    fn get_plot_bottom(&self) -> f64 {
        self.get_group_top(self.group_labels.len())
    }

    fn get_legend_baseline(&self, series_index: usize) -> f64 {
        self.get_plot_bottom() + LEGEND_OFFSET + LEGEND_LINE_HEIGHT * series_index as f64
    }
}

impl Chart for BarChart {
    fn get_height(&self) -> f64 {
        self.get_legend_baseline(self.series.len())
    }
}

impl Display for BarChart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let latencies_us = self.series.iter().flat_map(|series| &series.latencies_us).flatten().copied();
        let x_axis = LatencyAxis::new(latencies_us, MAX_SUBDIVIDED_RATIO);
        let get_width = |latency_us| (PLOT_RIGHT - PLOT_LEFT) * x_axis.get_position(latency_us);

        write_title(f, TITLE_LEFT, &self.title)?;
        for &tick_us in &x_axis.ticks_us {
            write_x_tick(
                f,
                PLOT_LEFT + get_width(tick_us),
                self.get_plot_bottom(),
                &format_latency(tick_us),
            )?;
        }
        for (group_index, label) in self.group_labels.iter().enumerate() {
            let y = self.get_group_top(group_index).midpoint(self.get_group_top(group_index + 1));
            write_text(f, (PLOT_LEFT - 8.0, y + 4.0), "end", label)?;
        }
        for (series_index, series) in self.series.iter().enumerate() {
            let colour = COLOURS[series_index % COLOURS.len()];
            writeln!(f, r#"<g font-size="11">"#)?;
            for (group_index, &latency_us) in series.latencies_us.iter().enumerate() {
                let Some(latency_us) = latency_us else { continue };
                let y = self.get_group_top(group_index) + GROUP_GAP / 2.0 + BAR_PITCH * series_index as f64;
                let width = get_width(latency_us);
                write_bar(f, y, width, colour)?;
                write_text(f, (PLOT_LEFT + width + 4.0, y + 10.0), "start", &format_latency(latency_us))?;
            }
            writeln!(f, "</g>")?;
            let y = self.get_legend_baseline(series_index);
            write_bar(f, y - 10.0, 28.0, colour)?;
            write_text(f, (PLOT_LEFT + 36.0, y), "start", &series.label)?;
        }
        Ok(())
    }
}

fn write_bar(f: &mut Formatter<'_>, y: f64, width: f64, colour: &str) -> fmt::Result {
    writeln!(f, r#"<rect x="{PLOT_LEFT}" y="{y}" width="{width:.1}" height="{BAR_HEIGHT}" fill="{colour}"/>"#)
}
