//! One generator thread: a pool of connections, each of which sends a batch and waits for all of its replies.
//!
//! In a closed loop, an idle connection sends again immediately, and latency is measured from the write. A
//! slow server receives less load, so these latencies describe saturation, and a stall affects only one batch
//! per connection.
//!
//! In an open loop, batches become due on a [schedule](super::schedule) and use the connection that has been
//! idle longest. Latency is measured from the due time, so it includes the wait for a connection, and a stall
//! affects every request that it delays.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::value_parser;
use humantime::format_duration;
use ringside_resp::ReplyCounts;
use rustix::time::{ClockId, clock_gettime};

use super::connection::{CONNECTION_CLOSED_MESSAGE, Connection};
use super::measurement::{Measurement, Recorder};
use super::parse_bounded_duration;
use super::pool::ThreadPartition;
use super::schedule::{ArrivalRate, Schedule};
use super::workload::Workload;
use crate::endpoint::Endpoint;
use crate::sys::ring::{Event, Ring, SocketId};

#[derive(Clone, Copy, clap::Args)]
#[group(id = "generator")]
#[command(next_help_heading = "Connections")]
pub struct Settings {
    /// Connections to open
    #[arg(short, long = "connections", value_name = "CONNECTIONS", default_value_t = 50)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub connection_count: u16,
    /// Requests that a connection sends at once
    #[arg(short = 'P', long = "pipeline", value_name = "PIPELINE", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(1..=1 << 20))]
    pipeline_depth: u64,
    /// Generator threads. The connections and the rate are divided among them
    #[arg(short, long = "threads", value_name = "THREADS", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=1024))]
    pub thread_count: u16,
    /// Fail if the server sends no reply for this long, or a request is overdue by this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_bounded_duration)]
    timeout: Duration,
    /// Sleep instead of busy-polling. Use it when the generator has no dedicated CPU
    #[arg(long)]
    no_spin: bool,
}

/// When to stop sending. Requests already sent are still awaited and counted.
#[derive(Clone, Copy)]
pub enum RunLimit {
    Time(Duration),
    Requests(u64),
}

/// The parameters of one measurement, totalled over all threads.
#[derive(Clone, Copy)]
pub struct MeasurementPlan {
    pub limit: RunLimit,
    /// `None` selects a closed loop.
    pub arrival_rate: Option<ArrivalRate>,
    pub log_interval: Option<Duration>,
}

impl MeasurementPlan {
    pub fn new_closed_loop(limit: RunLimit) -> Self {
        Self { limit, arrival_rate: None, log_interval: None }
    }

    /// Returns the total request count, if it is known. An open loop sends every due request, however late.
    pub fn get_request_count(&self) -> Option<u64> {
        match self.limit {
            RunLimit::Requests(request_count) => Some(request_count),
            RunLimit::Time(time) => self.arrival_rate.map(|arrival_rate| {
                ((arrival_rate.requests_per_second as f64 * time.as_secs_f64()).round() as u64).max(1)
            }),
        }
    }
}

/// The state of one call to `run_measurement`. Times are relative to `started_at`.
struct Progress {
    started_at: Instant,
    /// The time of the last reply, or the last time that no request was in flight.
    wait_start: Duration,
    unsent_count: u64,
    in_flight_count: u64,
    reply_count: u64,
    schedule: Option<Schedule>,
    recorder: Recorder,
}

pub struct Generator {
    ring: Ring,
    /// Indexed by socket id.
    connections: Vec<Connection>,
    idle_connections: VecDeque<SocketId>,
    workload: Workload,
    settings: Settings,
    partition: ThreadPartition,
}

impl Generator {
    pub fn connect(
        endpoint: &Endpoint,
        settings: Settings,
        mut workload: Workload,
        partition: ThreadPartition,
    ) -> anyhow::Result<Self> {
        let connection_count = partition.get_portion(settings.connection_count.into()) as usize;
        let mut ring = Ring::new(connection_count)?;
        let open_connection = |_| Connection::open(endpoint, &mut ring, &mut workload, settings.timeout);
        let connections = (0..connection_count).map(open_connection).collect::<anyhow::Result<_>>()?;
        Ok(Self {
            ring,
            connections,
            idle_connections: (0..connection_count).collect(),
            workload,
            settings,
            partition,
        })
    }

    /// Publishes the reply count in `reply_counter`, for the progress bar.
    pub fn run_measurement(
        &mut self,
        plan: MeasurementPlan,
        reply_counter: &AtomicU64,
    ) -> anyhow::Result<Measurement> {
        let mut progress = self.start_measurement(plan);
        let (initial_cpu_time, mut idle_time) = (get_thread_cpu_time(), Duration::ZERO);
        let (mut now, mut previous_poll) = (Duration::ZERO, Duration::ZERO);
        loop {
            if plan.arrival_rate.is_none() && matches!(plan.limit, RunLimit::Time(time) if now >= time) {
                progress.unsent_count = 0;
            }
            self.send_batches(now, previous_poll, &mut progress)?;
            if progress.unsent_count == 0 && progress.in_flight_count == 0 {
                break;
            }
            let poll_timeout = progress.get_poll_timeout(now, self.settings.timeout)?;
            if self.settings.no_spin {
                self.ring.wait_for_events(Some(poll_timeout))?;
            } else {
                idle_time += self.ring.spin_for_events(poll_timeout)?;
            }
            self.handle_events(&mut progress)?;
            reply_counter.store(progress.reply_count, Relaxed);
            (previous_poll, now) = (now, progress.started_at.elapsed());
        }
        let busy_time =
            if self.settings.no_spin { get_thread_cpu_time() - initial_cpu_time } else { now - idle_time };
        Ok(progress.recorder.finish_measurement(now, busy_time))
    }

    fn start_measurement(&mut self, plan: MeasurementPlan) -> Progress {
        let pipeline_depth = self.settings.pipeline_depth;
        let unsent_count = plan
            .get_request_count()
            .map_or(u64::MAX, |request_count| self.partition.get_portion(request_count));
        let rng = self.workload.fork_rng();
        Progress {
            wait_start: Duration::ZERO,
            unsent_count,
            in_flight_count: 0,
            reply_count: 0,
            schedule: plan.arrival_rate.map(|arrival_rate| {
                Schedule::new(
                    arrival_rate,
                    pipeline_depth,
                    unsent_count.div_ceil(pipeline_depth),
                    self.partition,
                    rng,
                )
            }),
            recorder: Recorder::new(plan.log_interval),
            started_at: Instant::now(),
        }
    }

    fn send_batches(
        &mut self,
        now: Duration,
        previous_poll: Duration,
        progress: &mut Progress,
    ) -> anyhow::Result<()> {
        if progress.in_flight_count == 0 {
            progress.wait_start = now;
        }
        if let Some(schedule) = &mut progress.schedule {
            schedule.enqueue_due_batches(now, |lag| progress.recorder.record_lag(lag));
        }
        while progress.unsent_count > 0
            && let Some(&socket_id) = self.idle_connections.front()
        {
            let due_time = match progress.schedule.as_mut().map(Schedule::pop_oldest_due_time) {
                Some(None) => break,
                due_time => due_time.flatten(),
            };
            let (connection, request_count) =
                (&mut self.connections[socket_id], progress.unsent_count.min(self.settings.pipeline_depth));
            connection.send_batch(&mut self.ring, &mut self.workload, request_count)?;
            connection.batch_start = due_time.unwrap_or_else(|| progress.started_at.elapsed());
            if due_time.is_some_and(|due_time| due_time <= previous_poll) {
                progress.recorder.record_queued_requests(request_count);
            }
            self.idle_connections.pop_front();
            progress.unsent_count -= request_count;
            progress.in_flight_count += request_count;
        }
        Ok(())
    }

    fn handle_events(&mut self, progress: &mut Progress) -> anyhow::Result<()> {
        while let Some(event) = self.ring.next_event()? {
            let socket_id = match event {
                Event::Received(socket_id, bytes) => {
                    let connection = &mut self.connections[socket_id];
                    let new_reply_count =
                        connection.process_input(bytes, progress.recorder.get_reply_counts_mut())?;
                    progress.record_replies(new_reply_count, connection.batch_start);
                    socket_id
                }
                Event::Sent(socket_id) => socket_id,
                Event::Closed(_, error) => {
                    return Err(create_disconnect_error(error, progress.recorder.get_reply_counts_mut()));
                }
                Event::Accepted(_) => unreachable!("the generator has no listener"),
            };
            if self.connections[socket_id].release_if_idle(&self.ring) {
                self.idle_connections.push_back(socket_id);
            }
        }
        Ok(())
    }
}

impl Progress {
    fn record_replies(&mut self, new_reply_count: u64, batch_start: Duration) {
        if new_reply_count > 0 {
            let now = self.started_at.elapsed();
            self.wait_start = now;
            self.in_flight_count -= new_reply_count;
            self.reply_count += new_reply_count;
            self.recorder.record_replies(now, now - batch_start, new_reply_count);
        }
    }

    /// Returns how long the generator may wait for events, or an error if `timeout` has been exceeded.
    fn get_poll_timeout(&self, now: Duration, timeout: Duration) -> anyhow::Result<Duration> {
        let wait_time = now.saturating_sub(self.wait_start);
        ensure!(wait_time < timeout, "the server sent no reply for {} (--timeout)", format_duration(timeout));
        let Some(schedule) = &self.schedule else { return Ok(timeout - wait_time) };
        ensure!(
            schedule.get_oldest_due_time().is_none_or(|due_time| now - due_time < timeout),
            "requests are {} overdue (--timeout): the rate exceeds the capacity of the server or the generator",
            format_duration(timeout)
        );
        // Wake for the next batch even if no connection is idle, so that a slow server never adds generator
        // lag.
        Ok(schedule.get_next_due_time().map_or(timeout, |due_time| due_time - now).min(timeout - wait_time))
    }
}

fn get_thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// A server usually sends an error before it disconnects, which is more informative than `error`.
fn create_disconnect_error(error: Option<std::io::Error>, reply_counts: &ReplyCounts) -> anyhow::Error {
    match reply_counts.first_error.clone().or(error.map(|error| error.to_string())) {
        Some(reason) => anyhow::anyhow!("{CONNECTION_CLOSED_MESSAGE}: {reason}"),
        None => anyhow::anyhow!(CONNECTION_CLOSED_MESSAGE),
    }
}
