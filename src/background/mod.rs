//! Threads to which the core thread offloads slow work.

mod freer;
mod workers;

pub use freer::{FreeJob, FreeJobId, Freer, FreerThread, create_freer};
pub use workers::{WorkerThread, Workers, create_workers};
