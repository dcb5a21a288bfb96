//! Tests of `run`, `sweep` and `floor`. They fail without io_uring. To skip them on such a host, run
//! `cargo test -p ringside-bench -- --skip io_uring::`, which counts them as filtered out.

mod closed_loop;
mod files;
mod open_loop;
