//! The process: start-up, signals, CPU affinity and paging.

mod cpu_affinity;
mod paging;
mod service;
mod startup;
