//! Runs `ringside-bench stalls` against a mock server whose `DEL` blocks every client.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::support::{RunResult, run_subcommand, start_mock_server};

const STALL_MS: u64 = 50;

/// Returns the scenario's JSON object, or the error message. The server sends `reply` for every command.
fn run_stalls(reply: &'static str) -> RunResult {
    let core_lock = Arc::new(Mutex::new(()));
    let port = start_mock_server(move |command| {
        let _guard = core_lock.lock().unwrap();
        if command == "DEL" {
            thread::sleep(Duration::from_millis(STALL_MS));
        }
        reply.into()
    });
    let args = format!("--port {port} --scene del --items 1000 --runs 1 --aftermath 10ms");
    run_subcommand("stalls", &args).map(|results| results[0].clone())
}

#[test]
fn scenario_reports_command_duration_and_probe_latency() {
    let row = run_stalls("+OK\r\n").unwrap();
    assert!(row["command_ms"].as_f64().unwrap() >= STALL_MS as f64, "{row}");
    assert!(row["worst_ms"].as_f64().unwrap() >= row["p99.9_ms"].as_f64().unwrap(), "{row}");
    assert!(row["p99.9_ms"].as_f64().unwrap() > 0.0, "{row}");
    assert!(row["control_worst_ms"].is_null());
}

#[test]
fn non_empty_server_is_rejected() {
    assert!(run_stalls("+db0:keys=1\r\n").unwrap_err().contains("pass --flush"));
}

#[test]
fn error_reply_fails_the_run() {
    assert!(run_stalls("-NOAUTH Authentication required\r\n").unwrap_err().contains("NOAUTH"));
}
