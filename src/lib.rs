//! Ringside: a Redis-compatible in-memory server for Linux.
//!
//! docs/architecture.md describes the modules, and tests/layering.rs checks which may import which.

mod acl;
pub mod background;
mod client;
pub mod command_api;
mod commands;
pub mod config;
mod control;
pub mod engine;
mod execution;
pub mod glob;
#[expect(unsafe_code, reason = "an entry stores a raw pointer to its boxed value")]
pub mod keyspace;
pub mod net;
mod observers;
mod persistence;
pub mod replication;
pub mod resp;
mod script;
pub mod server;
pub mod storage;
#[expect(unsafe_code, reason = "system calls, signal handlers and the allocator have no safe interface")]
pub mod sys;
#[expect(unsafe_code, reason = "large records are raw allocations, and buckets use SIMD intrinsics")]
pub mod table;
pub mod telemetry;
pub mod text;
pub mod tracking;
pub mod transport;
pub mod types;
