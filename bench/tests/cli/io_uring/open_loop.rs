//! Open-loop runs: every request is counted, and a pause is attributed to the process that caused it.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{FloorServer, assert_fails, read_json, run_against_mock, spawn_bench, wait_for_exit};

/// Stops one of the two processes for 500 ms of a run of 5 s. Returns the report and the warnings.
fn run_with_paused_process(select_process: fn(server: Pid, generator: Pid) -> Pid) -> (Value, String) {
    let (floor, json_file) = (FloorServer::start_on_tcp(), tempfile::NamedTempFile::new().unwrap());
    let (port, path) = (floor.get_port(), json_file.path().display());
    let generator = spawn_bench(&format!("run --port {port} --rate 20000 --duration 5s --json '{path}'"));
    let paused_pid = select_process(floor.get_pid(), Pid::from_child(&generator));
    sleep(Duration::from_secs(2));
    kill_process(paused_pid, Signal::STOP).unwrap();
    sleep(Duration::from_millis(500));
    kill_process(paused_pid, Signal::CONT).unwrap();
    let warnings = wait_for_exit(generator).unwrap();

    let report = read_json(json_file.path());
    assert_eq!(report["requests"], 100_000);
    assert!(report["latency_us"]["p99"].as_f64().unwrap() > 400_000.0, "{report}");
    (report, warnings)
}

#[test]
fn paused_server_raises_tail_latency_but_not_generator_lag() {
    let (report, warnings) = run_with_paused_process(|server, _| server);
    assert!(report["open_loop"]["queued_requests"].as_u64().unwrap() > 9000, "{report}");
    // A busy host may also delay the generator, but by less than the pause.
    assert!(report["open_loop"]["generator_lag_us"]["p99"].as_f64().unwrap() < 400_000.0, "{report}");
    assert!(!warnings.contains("never idle"), "{warnings}");
}

#[test]
fn paused_generator_reports_a_warning() {
    let (report, warnings) = run_with_paused_process(|_, generator| generator);
    assert!(report["open_loop"]["generator_lag_us"]["p99"].as_f64().unwrap() > 400_000.0, "{report}");
    assert!(warnings.contains("the generator fell behind") && report["warning"].is_string(), "{warnings}");
}

#[test]
fn rate_determines_request_count_and_minimum_duration() {
    let floor = FloorServer::start_on_tcp();
    for mode in ["", "--no-spin", "-P 16", "-t 3 --no-spin", "--warmup 20ms"] {
        let report = floor.run_load(&format!("--rate 1000 --duration 200ms {mode}")).unwrap();
        assert_eq!(report["requests"], 200, "{mode}");
        assert!(report["seconds"].as_f64().unwrap() >= 0.2, "{mode}: {report}");
    }
}

#[test]
fn timeout_applies_only_while_a_request_is_in_flight() {
    let report = FloorServer::start_on_tcp().run_load("--rate 1 -n 1 --timeout 700ms --no-spin").unwrap();
    assert_eq!(report["requests"], 1);
    assert_fails(run_against_mock(&[""], "--rate 1 --timeout 200ms").0, "sent no reply for 200ms");
}

#[test]
fn unsustainable_rate_fails_the_run() {
    assert_fails(
        FloorServer::start_on_tcp().run_load("-c 1 --rate 1000000 --duration 1h --timeout 1s"),
        "overdue",
    );
}
