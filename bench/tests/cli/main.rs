//! End-to-end tests of the `ringside-bench` binary.

mod freshness;
mod io_uring;
mod report;
mod stalls;
mod support;
