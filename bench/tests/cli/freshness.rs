//! Runs `ringside-bench freshness` against a mock server, with and without invalidations. `scripts/compat
//! caching` runs it against Ringside.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::{RunResult, run_subcommand, start_mock_server};

/// Its only value is the number of `SET`s so far, which is its reply to most commands.
#[derive(Default)]
struct MockServer {
    sends_invalidations: bool,
    has_keys: bool,
    set_count: u64,
    flush_count: u64,
}

impl MockServer {
    fn handle_command(&mut self, command: &str, notified_set_count: &mut u64) -> String {
        self.set_count += u64::from(command == "SET");
        self.flush_count += u64::from(command == "FLUSHALL");
        let has_changed = std::mem::replace(notified_set_count, self.set_count) != self.set_count;
        let push = if self.sends_invalidations && has_changed { ">2\r\n+invalidate\r\n_\r\n" } else { "" };
        match command {
            "INFO" if self.has_keys => "+db3:keys=1\r\n".into(),
            "CONFIG" => "%1\r\n+name\r\n+value\r\n".into(),
            "SWAPDB" => "-ERR unknown command\r\n".into(),
            _ => format!("{push}:{}\r\n", self.set_count),
        }
    }
}

/// Returns the JSON report or the error message, and the number of `FLUSHALL`s received.
fn run_freshness(server: MockServer, args: &str) -> (RunResult, u64) {
    let server = Arc::new(Mutex::new(server));
    let (shared_server, mut notified_set_count) = (server.clone(), 0);
    let port = start_mock_server(move |command| {
        shared_server.lock().unwrap().handle_command(command, &mut notified_set_count)
    });
    let result = run_subcommand("freshness", &format!("--port {port} {args}"));
    (result, server.lock().unwrap().flush_count)
}

fn count_stale_reads(report: &Value) -> u64 {
    report["random"].as_array().unwrap().iter().map(|counts| counts["stale_reads"].as_u64().unwrap()).sum()
}

fn get_verdict<'a>(report: &'a Value, title: &str) -> &'a Value {
    let has_title = |result: &&Value| result["case"].as_str().unwrap().starts_with(title);
    &report["cases"].as_array().unwrap().iter().find(has_title).unwrap()["verdict"]
}

#[test]
fn server_that_sends_invalidations_is_fresh() {
    let report = run_freshness(
        MockServer { sends_invalidations: true, ..MockServer::default() },
        "--part random,cases --reads 1000",
    )
    .0
    .unwrap();
    assert_eq!(count_stale_reads(&report), 0);
    assert_eq!(
        ["Two keys", "XACK", "SWAPDB"].map(|title| get_verdict(&report, title)),
        ["fresh", "unchanged", "refused"]
    );
}

#[test]
fn server_without_invalidations_is_stale() {
    let report =
        run_freshness(MockServer::default(), "--part random,cases,write --reads 1000 --patience 10ms")
            .0
            .unwrap();
    assert!(count_stale_reads(&report) > 0);
    assert_eq!(get_verdict(&report, "Two keys"), "stale");
    assert_eq!(report["write"]["missing"], report["write"]["samples"]);
}

#[test]
fn non_empty_server_is_flushed_only_with_the_flush_flag() {
    let create_server = || MockServer { has_keys: true, ..MockServer::default() };
    let (result, flush_count) = run_freshness(create_server(), "--part random");
    assert!(result.unwrap_err().contains("--flush"));
    assert_eq!(flush_count, 0);
    let (result, flush_count) = run_freshness(create_server(), "--part random --reads 1 --flush");
    assert!(result.is_ok() && flush_count > 0);
}
