//! The generator threads and the progress bar.
//!
//! Each thread has its own ring and connections. During a measurement it shares only a reply counter, which
//! no other thread writes. The calling thread sleeps, or draws the progress bar from those counters.

use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::LoadOptions;
use super::generator::{Generator, MeasurementPlan, RunLimit};
use super::measurement::Measurement;
use super::workload::Workload;

const REDRAW_INTERVAL: Duration = Duration::from_millis(250);
const PROGRESS_BAR_STEPS: u64 = 1000;

/// One thread's part of the work that all generator threads divide.
#[derive(Clone, Copy)]
pub struct ThreadPartition {
    pub thread_index: u64,
    pub thread_count: u64,
}

impl ThreadPartition {
    /// Returns this thread's number of items when `total` items are distributed round-robin.
    pub fn get_portion(self, total: u64) -> u64 {
        total.saturating_sub(self.thread_index).div_ceil(self.thread_count)
    }
}

/// Aligned to prevent false sharing.
#[derive(Default)]
#[repr(align(128))]
struct ReplyCounter(AtomicU64);

struct GeneratorHandle {
    plan_sender: Sender<MeasurementPlan>,
    reply_counter: Arc<ReplyCounter>,
}

pub struct GeneratorPool {
    generators: Vec<GeneratorHandle>,
    /// Each thread sends an empty measurement when it has connected, and then one for each plan.
    result_receiver: Receiver<anyhow::Result<Measurement>>,
    shows_progress: bool,
}

impl GeneratorPool {
    pub fn connect(load: &LoadOptions) -> anyhow::Result<Self> {
        let (settings, thread_count) = (load.generator, u64::from(load.generator.thread_count));
        ensure!(
            settings.thread_count <= settings.connection_count,
            "--threads ({}) exceeds --connections ({})",
            settings.thread_count,
            settings.connection_count
        );
        let (result_sender, result_receiver) = channel();
        let mut generators = Vec::new();
        for partition in (0..thread_count).map(|thread_index| ThreadPartition { thread_index, thread_count })
        {
            let (workload, endpoint) = (Workload::new(&load.workload, partition)?, load.endpoint.clone());
            let ((plan_sender, plan_receiver), reply_counter) = (channel(), Arc::<ReplyCounter>::default());
            generators.push(GeneratorHandle { plan_sender, reply_counter: reply_counter.clone() });
            let result_sender = result_sender.clone();
            // A ring must be created on the thread that uses it. A send fails only after the run has failed.
            let run_generator = move || match Generator::connect(&endpoint, settings, workload, partition) {
                Err(error) => result_sender.send(Err(error)).ok(),
                Ok(mut generator) => {
                    result_sender.send(Ok(Measurement::default())).ok()?;
                    plan_receiver.iter().try_for_each(|plan| {
                        result_sender.send(generator.run_measurement(plan, &reply_counter.0)).ok()
                    })
                }
            };
            thread::Builder::new()
                .name("generator".into())
                .spawn(run_generator)
                .context("cannot start a generator thread")?;
        }
        // Without a CPU to spare, drawing would interrupt a generator and show in the latencies.
        let has_spare_cpu =
            thread::available_parallelism().is_ok_and(|cpu_count| cpu_count.get() > generators.len());
        let shows_progress = !load.no_progress && has_spare_cpu && stderr().is_terminal();
        let pool = Self { generators, result_receiver, shows_progress };
        pool.collect_measurements(Duration::MAX, || {})?;
        Ok(pool)
    }

    pub fn run_measurement(&self, title: &str, plan: MeasurementPlan) -> anyhow::Result<Measurement> {
        let bar = self.shows_progress.then(|| create_progress_bar(title));
        for generator in &self.generators {
            generator.reply_counter.0.store(0, Relaxed);
            generator.plan_sender.send(plan).context("a generator thread has exited")?;
        }
        match bar {
            Some(bar) => self.collect_measurements(REDRAW_INTERVAL, || self.update_progress_bar(&bar, plan)),
            None => self.collect_measurements(Duration::MAX, || {}),
        }
    }

    fn collect_measurements(
        &self,
        tick_interval: Duration,
        handle_tick: impl Fn(),
    ) -> anyhow::Result<Measurement> {
        let mut measurements = Vec::new();
        while measurements.len() < self.generators.len() {
            match self.result_receiver.recv_timeout(tick_interval) {
                Ok(result) => measurements.push(result?),
                Err(RecvTimeoutError::Timeout) => handle_tick(),
                Err(RecvTimeoutError::Disconnected) => bail!("a generator thread has exited"),
            }
        }
        let mut merged = Measurement::default();
        measurements.into_iter().for_each(|measurement| merged.merge(measurement));
        Ok(merged)
    }

    fn update_progress_bar(&self, bar: &ProgressBar, plan: MeasurementPlan) {
        let reply_count =
            self.generators.iter().map(|generator| generator.reply_counter.0.load(Relaxed)).sum::<u64>()
                as f64;
        let completed_fraction = match (plan.get_request_count(), plan.limit) {
            (None, RunLimit::Time(time)) => bar.elapsed().div_duration_f64(time),
            (request_count, _) => reply_count / request_count.unwrap_or(u64::MAX) as f64,
        };
        bar.set_position((completed_fraction * PROGRESS_BAR_STEPS as f64) as u64);
        bar.set_message(format!(
            "{} requests/s",
            HumanCount((reply_count / bar.elapsed().as_secs_f64()) as u64)
        ));
    }
}

fn create_progress_bar(title: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}%  {msg}").expect("a valid template");
    ProgressBar::new(PROGRESS_BAR_STEPS)
        .with_style(style)
        .with_prefix(title.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
