//! Server metrics: command statistics, latency histograms, I/O counters and host checks.

mod command_stats;
pub mod doctor;
mod histogram;
mod io_stats;
mod rate;
mod spikes;
mod stages;

pub use command_stats::CommandStats;
pub use histogram::{Histogram, export_histogram, new_histogram};
pub use io_stats::{Gauge, IoStats};
pub use rate::RateMeter;
pub use spikes::{LatencyMonitor, LatencySpike};
pub use stages::{Stage, StageHistograms};
