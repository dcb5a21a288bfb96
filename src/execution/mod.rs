//! Runs one request: admission, dispatch, and what follows from it. Code here spans several subsystems, and reaches them
//! through [`ServerState`].
//!
//! ```text
//!  execute_request ─► admit_request ─► run_command ─► handler ─► finish_command ─► run_post_command_actions
//!                          │ Wait                        │ Offload      ▲
//!                          ▼                             ▼              │
//!                    suspend_client                  start_job ──► finish_task
//! ```

pub mod active_checks;
pub mod admission;
pub mod authorization;
pub mod blocking;
pub mod defragmenter;
pub mod dispatch;
pub mod durability;
pub mod effects;
pub mod environment;
pub mod eviction;
pub mod frame;
mod job_drain;
pub mod jobs;
mod key_locks;
pub mod lifecycle;
pub mod locking;
pub mod monitor;
pub mod post_command;
pub mod prefetch;
pub mod primary_errors;
pub mod request;
pub mod run_queue;
pub mod scripting;
mod server_context;
mod server_state;
pub mod slowlog;
pub mod stats;
mod tasks;
pub mod tracking;
pub mod tracking_cleanup;
pub mod transaction;
mod worker;

pub use server_context::{ServerContext, ServerHandler};
pub use server_state::{Callbacks, ServerState};
