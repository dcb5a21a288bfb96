//! Renders results as one self-contained file, with no script or external resource: percentile curves for
//! runs, latency against throughput for sweeps, and bars for stalls.

use std::fmt::Write;

use indicatif::HumanCount;

use super::Format;
use super::bar_chart::{BarChart, BarSeries};
use super::line_chart::{LineChart, Marker, Point, Series};
use super::svg::{Chart, Escaped, WIDTH, format_latency};
use crate::histogram::{LatencyHistogram, Percentiles};
use crate::run::report::Report;
use crate::run::sweep::Sweep;
use crate::stalls::ScenarioResult;

const POINTS_PER_NINE: f64 = 40.0;
const MAX_NINES: f64 = 7.0;
const MAX_RATE_TICKS: f64 = 10.0;
const STYLE: &str = "body{font:14px sans-serif;max-width:900px;margin:2em auto}svg{max-width:100%;height:auto}\
    table{border-collapse:collapse;margin:1em auto}td,th{padding:.3em 1em;text-align:right;\
    border-bottom:1px solid #ddd}td:first-child{text-align:left}";

pub struct Page {
    title: String,
    runs: Vec<(String, LatencyHistogram)>,
    sweeps: Vec<(String, Sweep)>,
    stalls: Vec<(String, Vec<ScenarioResult>)>,
}

impl Page {
    pub fn new(title: String) -> Self {
        Self { title, runs: Vec::new(), sweeps: Vec::new(), stalls: Vec::new() }
    }

    /// Runs with the same `label` are merged into one curve.
    pub fn add_run(&mut self, label: String, latencies: LatencyHistogram) {
        match self.runs.iter_mut().find(|(other, _)| *other == label) {
            Some((_, merged)) => merged.merge(&latencies),
            None => self.runs.push((label, latencies)),
        }
    }

    pub fn add_sweep(&mut self, label: String, sweep: Sweep) {
        self.sweeps.push((label, sweep));
    }

    pub fn add_stalls(&mut self, label: String, results: Vec<ScenarioResult>) {
        self.stalls.push((label, results));
    }

    pub fn render_document(&self, format: Format) -> String {
        let (mut charts, mut height) = (String::new(), 0.0);
        let candidates: [(bool, &dyn Chart); _] = [
            (self.runs.is_empty(), &self.build_percentile_chart()),
            (self.sweeps.is_empty(), &self.build_sweep_chart()),
            (self.stalls.is_empty(), &self.build_stall_chart()),
        ];
        for (_, chart) in candidates.iter().filter(|(is_empty, _)| !is_empty) {
            let _ = write!(charts, "<g transform=\"translate(0 {height})\">\n{chart}</g>\n");
            height += chart.get_height();
        }
        let svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
             viewBox=\"0 0 {WIDTH} {height}\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n\
             <rect width=\"{WIDTH}\" height=\"{height}\" fill=\"white\"/>\n{charts}</svg>\n"
        );
        match format {
            Format::Svg => svg,
            Format::Html => format!(
                "<!doctype html>\n<meta charset=\"utf-8\">\n<title>{}</title>\n<style>{STYLE}</style>\n{svg}{}",
                Escaped(&self.title),
                self.render_tables()
            ),
        }
    }

    fn format_title(&self, subject: &str) -> String {
        if self.title.is_empty() { subject.into() } else { format!("{subject}: {}", self.title) }
    }

    /// The x axis counts nines: 2 is the 99th percentile. A curve ends at the maximum latency, at the highest
    /// percentile that its sample count can resolve.
    fn build_percentile_chart(&self) -> LineChart {
        let get_max_nines =
            |latencies: &LatencyHistogram| (latencies.get_count() as f64).log10().min(MAX_NINES);
        let build_series = |(label, latencies): &(String, LatencyHistogram)| {
            let (end, Percentiles { p50, p99, p99_9, max }) =
                (get_max_nines(latencies), latencies.get_percentiles_us());
            let nines = (0..).map(|step| f64::from(step) / POINTS_PER_NINE).take_while(|&x| x < end);
            let points = nines.map(|x| Point {
                x,
                latency_us: latencies.get_quantile_us(1.0 - 0.1f64.powf(x)),
                marker: Marker::None,
            });
            let [p50, p99, p99_9, max_text] = [p50, p99, p99_9, max].map(format_latency);
            Series {
                label: format!("{label}: p50 {p50}, p99 {p99}, p99.9 {p99_9}, max {max_text}"),
                points: points.chain([Point { x: end, latency_us: max, marker: Marker::Solid }]).collect(),
            }
        };
        let max_nines =
            self.runs.iter().map(|(_, latencies)| get_max_nines(latencies)).fold(1.0, f64::max).ceil();
        let create_tick = |nines: i32| {
            let decimals = (nines - 2).max(0) as usize;
            (nines.into(), format!("{:.decimals$}%", 100.0 - 100.0 * 0.1f64.powi(nines)))
        };
        LineChart {
            title: self.format_title("Latency by percentile"),
            x_title: "Percentile".into(),
            x_ticks: (0..=max_nines as i32).map(create_tick).collect(),
            series: self.runs.iter().map(build_series).collect(),
        }
    }

    /// With a single sweep, p50 and p99 are drawn too.
    fn build_sweep_chart(&self) -> LineChart {
        let mut series = Vec::new();
        for (label, sweep) in &self.sweeps {
            let mut add_series = |name: &str, select_percentile: fn(Percentiles) -> f64| {
                let create_point = |step: &Report| Point {
                    x: step.requests_per_second,
                    latency_us: select_percentile(step.latency_us),
                    marker: if step.warning.is_some() { Marker::Hollow } else { Marker::Solid },
                };
                let label = if label.is_empty() { name.into() } else { format!("{label}: {name}") };
                series.push(Series { label, points: sweep.steps.iter().map(create_point).collect() });
            };
            add_series("p99.9", |latency| latency.p99_9);
            if self.sweeps.len() == 1 {
                add_series("p99", |latency| latency.p99);
                add_series("p50", |latency| latency.p50);
            }
        }
        let iter_points = || series.iter().flat_map(|series| &series.points);
        let has_warning = iter_points().any(|point| point.marker == Marker::Hollow);
        let marker_note = if has_warning { " (hollow where the generator fell behind)" } else { "" };
        LineChart {
            title: self.format_title("Latency against throughput"),
            x_title: format!("Requests per second{marker_note}"),
            x_ticks: compute_rate_ticks(iter_points().map(|point| point.x).fold(1.0, f64::max)),
            series,
        }
    }

    /// Has one group of bars for each scenario that occurs in any input.
    fn build_stall_chart(&self) -> BarChart {
        let mut group_labels = Vec::new();
        for result in self.stalls.iter().flat_map(|(_, results)| results) {
            if !group_labels.contains(&result.title) {
                group_labels.push(result.title.clone());
            }
        }
        let build_series = |(label, results): &(String, Vec<ScenarioResult>)| {
            let find_latency_us = |title: &String| {
                results
                    .iter()
                    .find(|result| result.title == *title)
                    .map(|result| result.metrics.max_latency_ms * 1e3)
            };
            BarSeries {
                label: label.clone(),
                latencies_us: group_labels.iter().map(find_latency_us).collect(),
            }
        };
        BarChart {
            title: self.format_title("Worst latency of a GET while another client runs a heavy command"),
            series: self.stalls.iter().map(build_series).collect(),
            group_labels,
        }
    }

    fn render_tables(&self) -> String {
        let runs = self.runs.iter().map(|(label, run)| (label, run.get_count(), run.get_percentiles_us()));
        let steps = self.sweeps.iter().flat_map(|(label, sweep)| {
            sweep
                .steps
                .iter()
                .map(move |step| (label, step.requests_per_second.round() as u64, step.latency_us))
        });
        render_table("Requests", runs) + &render_table("Requests per second", steps)
    }
}

fn compute_rate_ticks(max_rate: f64) -> Vec<(f64, String)> {
    let decade = 10f64.powf((max_rate / MAX_RATE_TICKS).log10().floor()).max(1.0);
    let step =
        [1.0, 2.0, 5.0].map(|step| step * decade).into_iter().find(|step| step * MAX_RATE_TICKS >= max_rate);
    let step = step.unwrap_or(10.0 * decade);
    let rates = (0..=(max_rate / step).ceil() as u32).map(|index| f64::from(index) * step);
    rates.map(|rate| (rate, HumanCount(rate as u64).to_string())).collect()
}

fn render_table<'a>(count_title: &str, rows: impl Iterator<Item = (&'a String, u64, Percentiles)>) -> String {
    let render_row = |(label, count, Percentiles { p50, p99, p99_9, max }): (&String, _, _)| {
        let latencies = [p50, p99, p99_9, max].map(format_latency).join("<td>");
        format!("<tr><td>{}<td>{}<td>{latencies}\n", Escaped(label), HumanCount(count))
    };
    match rows.map(render_row).collect::<String>() {
        body if body.is_empty() => body,
        body => format!("<table>\n<tr><th><th>{count_title}<th>p50<th>p99<th>p99.9<th>max\n{body}</table>\n"),
    }
}
