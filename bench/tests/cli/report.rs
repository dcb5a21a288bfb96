//! Runs `ringside-bench report` on files that need no server to produce.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{assert_fails, read_file, run_in_directory};

fn write_stall_results(directory: &TempDir, name: &str, results: &[(&str, f64)]) {
    let to_json = |&(title, max_ms)| json!({"scene": "del", "title": title, "worst_ms": max_ms, "p99.9_ms": 0.1, "command_ms": 1.0});
    fs::write(
        directory.path().join(name),
        json!(results.iter().map(to_json).collect::<Vec<_>>()).to_string(),
    )
    .unwrap();
}

#[test]
fn stall_chart_has_a_log_scaled_bar_for_each_result() {
    let directory = TempDir::new().unwrap();
    write_stall_results(&directory, "first.json", &[("<DEL>", 1.0), ("KEYS", 10.0)]);
    write_stall_results(&directory, "second.json", &[("KEYS", 2000.0)]);
    run_in_directory(&directory, "report -o @chart.svg @first.json other=@second.json").unwrap();

    let chart = read_file(&directory, "chart.svg");
    for text in [">first<", ">other<", ">&lt;DEL&gt;<", ">KEYS<", ">2 s<"] {
        assert_eq!(chart.matches(text).count(), 1, "{text} in {chart}");
    }
    // The axis has four decades in 580 pixels. Each series ends with its legend swatch.
    let bars = chart.lines().filter(|line| line.starts_with("<rect x="));
    let widths: Vec<_> = bars.map(|line| line.split('"').nth(5).unwrap()).collect();
    assert_eq!(widths, ["0.0", "145.0", "28.0", "478.6", "28.0"]);
}

#[test]
fn stall_chart_accepts_a_zero_latency() {
    let directory = TempDir::new().unwrap();
    write_stall_results(&directory, "zero.json", &[("DEL", 0.0)]);
    run_in_directory(&directory, "report -o @chart.svg @zero.json").unwrap();
    assert!(!read_file(&directory, "chart.svg").contains("NaN"));
}

#[test]
fn error_names_the_invalid_input_file() {
    let directory = TempDir::new().unwrap();
    for text in
        ["", "words", "{}", "[]", "[1]", "{\"steps\": 1}", "0.0,1.0,1.0,HISTxx\n", "1 0.5 9\n2 0.9 3\n"]
    {
        fs::write(directory.path().join("invalid"), text).unwrap();
        assert_fails(run_in_directory(&directory, "report -o @plot.svg @invalid"), "invalid: ");
    }
    assert_fails(run_in_directory(&directory, "report -o @plot.png @invalid"), ".svg or .html");
}
