//! The engine without sockets, in virtual time. The modules follow those of `src/`.

mod acl;
mod benchmark_cases;
mod client_memory;
mod commands;
mod execution;
mod persistence;
mod replay;
mod replication;
mod scheduler;
mod script;
mod simulation;
mod support;
mod tracking;
