//! The `report` subcommand. It draws the files that `write_report`, `sweep` and `stalls` write, or HdrHistogram files
//! from other tools.

mod bar_chart;
mod line_chart;
mod page;
mod svg;

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, bail, ensure};

use crate::histogram::LatencyHistogram;
use crate::run::report::Report;
use crate::stalls::ScenarioResult;
pub use page::Page;

#[derive(clap::Args)]
pub struct Options {
    /// The JSON output of run, sweep or stalls, a .hgrm file or an interval log. Runs with the same label are
    /// merged
    #[arg(value_name = "[LABEL=]FILE", required = true)]
    inputs: Vec<String>,
    /// The .svg or .html file to write
    #[arg(short, long, value_name = "FILE")]
    output: PlotFile,
    /// Text to append to each chart's title
    #[arg(long)]
    title: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Format {
    Svg,
    Html,
}

#[derive(Clone)]
pub struct PlotFile {
    pub path: PathBuf,
    pub format: Format,
}

impl FromStr for PlotFile {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let format = match text.to_ascii_lowercase().rsplit_once('.') {
            Some((_, "svg")) => Format::Svg,
            Some((_, "html" | "htm")) => Format::Html,
            _ => bail!("the file name must end in .svg or .html"),
        };
        Ok(Self { path: text.into(), format })
    }
}

pub fn write_report(options: &Options) -> anyhow::Result<()> {
    let mut page = Page::new(options.title.clone().unwrap_or_default());
    let inputs: Vec<_> = options.inputs.iter().map(|input| split_label(input)).collect();
    for &(label, path) in &inputs {
        // Files in different directories must not be merged just because they have the same stem.
        let has_unique_stem =
            inputs.iter().filter(|(_, other)| other.file_stem() == path.file_stem()).count() == 1;
        let name = path.file_stem().filter(|_| has_unique_stem).unwrap_or(path.as_os_str()).to_string_lossy();
        let label = label.unwrap_or(&name).to_owned();
        add_file(&mut page, label, path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    let PlotFile { path, format } = &options.output;
    fs::write(path, page.render_document(*format)).with_context(|| format!("cannot write {}", path.display()))
}

/// A label and a path may both contain `=`, so the path is the longest suffix that names an existing file.
fn split_label(input: &str) -> (Option<&str>, &Path) {
    let whole_path = Path::new(input);
    let mut splits =
        input.match_indices('=').map(|(index, _)| (&input[..index], Path::new(&input[index + 1..])));
    match splits.find(|(_, path)| path.exists()) {
        Some((label, path)) if !whole_path.exists() => (Some(label), path),
        _ => (None, whole_path),
    }
}

fn add_file(page: &mut Page, label: String, path: &Path) -> anyhow::Result<()> {
    let text = fs::read_to_string(path)?;
    if text.trim_start().starts_with('[') {
        let results: Vec<ScenarioResult> = serde_json::from_str(&text)?;
        ensure!(!results.is_empty(), "the file contains no scenarios");
        page.add_stalls(label, results);
        return Ok(());
    }
    let mut latencies = LatencyHistogram::default();
    if text.trim_start().starts_with('{') {
        let json: serde_json::Value = serde_json::from_str(&text)?;
        if json.get("steps").is_some() {
            page.add_sweep(label, serde_json::from_value(json)?);
            return Ok(());
        }
        latencies.merge_base64(&serde_json::from_value::<Report>(json)?.histogram_ns)?;
    } else if text.contains(",HIST") {
        // `HIST` is the Base64 form of the cookie that starts every encoded histogram.
        latencies.merge_interval_log(&text)?;
    } else {
        latencies.merge_hgrm(&text)?;
    }
    ensure!(latencies.get_count() > 0, "the file contains no latencies");
    page.add_run(label, latencies);
    Ok(())
}
