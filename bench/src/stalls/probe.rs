//! The probe client, which repeatedly reads one small key and records the latency of each request.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, Once};
use std::thread;
use std::time::{Duration, Instant};

use super::connection::BlockingConnection;
use crate::endpoint::Endpoint;
use crate::protocol::encode_command_line;
use crate::sys::set_realtime_priority;

/// The probe sleeps between requests, so that it can share a CPU with the heavy client and the server's
/// background threads.
const PROBE_INTERVAL: Duration = Duration::from_micros(200);

#[derive(Clone, Copy)]
pub struct ProbeLatency {
    pub max: Duration,
    pub p99_9: Duration,
}

/// Probes `endpoint` until `run_workload` returns.
pub fn measure_latency_during<T>(
    endpoint: &Endpoint,
    run_workload: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<(ProbeLatency, T)> {
    let (mut connection, mut request) = (BlockingConnection::connect(endpoint)?, Vec::new());
    encode_command_line(&mut request, "GET probe");
    connection.exchange_requests(&request, 1)?;
    let (should_stop, start_barrier) = (AtomicBool::new(false), Barrier::new(2));
    thread::scope(|scope| {
        let probe_thread = scope.spawn(|| {
            raise_priority();
            start_barrier.wait();
            let mut latencies = Vec::with_capacity(1 << 16);
            while latencies.is_empty() || !should_stop.load(Relaxed) {
                let sent_at = Instant::now();
                connection.exchange_requests(&request, 1)?;
                latencies.push(sent_at.elapsed());
                thread::sleep(PROBE_INTERVAL);
            }
            anyhow::Ok(latencies)
        });
        start_barrier.wait();
        let result = run_workload();
        should_stop.store(true, Relaxed);
        let mut latencies = probe_thread.join().expect("the probe thread does not panic")?;
        latencies.sort_unstable();
        Ok((
            ProbeLatency {
                max: latencies[latencies.len() - 1],
                p99_9: latencies[latencies.len() * 999 / 1000],
            },
            result?,
        ))
    })
}

/// Otherwise the time that the probe waits for a CPU would count as server latency.
fn raise_priority() {
    static WARNING: Once = Once::new();
    if set_realtime_priority().is_err() {
        WARNING.call_once(|| {
            eprintln!(
                "warning: cannot set real-time priority (it needs CAP_SYS_NICE), so latencies include scheduling delays"
            )
        });
    }
}
